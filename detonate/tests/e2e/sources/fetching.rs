//! What a fetch can reach, and what an installation is given.

use super::{NODE_SERVER, commit, packages};
use crate::sandbox::grant::granted;
use crate::support::{Detonate, Outcome, Registry, in_both_sandboxes};

in_both_sandboxes!(an_ordinary_user_can_fetch, an_install_script_finds_what_npm_would_give_it);

#[test]
fn a_private_registry_is_reached_with_the_users_login_authority_and_proxy() {
    let registry = Registry::start(Detonate::new("native"));
    let (detonate, proxy) = (&registry.detonate, &registry.address);
    let authority = detonate.path("ca.pem").display().to_string();
    commit(detonate, "notes", &[("server.js", NODE_SERVER)]);
    let sources = ["npm:plain", "pypi:wheeled", "git:https://private.test/git/notes"];
    let (npmrc, pip) = (
        format!("registry=https://private.test/\nproxy={proxy}\ncafile={authority}\n"),
        format!(
            "[global]\nindex-url = https://private.test/simple\nproxy = {proxy}\ncert = {authority}\n"
        ),
    );
    let git = format!("[http]\nproxy = {proxy}\nsslCAInfo = {authority}\n");
    for (file, text) in [("npmrc", &npmrc), ("pip.conf", &pip), ("gitconfig", &git)] {
        detonate.write(file, text);
    }
    for source in sources {
        registry
            .run(&format!("trace {source}"))
            .exits(4)
            .says("401 Unauthorized")
            .says("your login");
    }

    detonate.write("npmrc", npmrc + "//private.test/:_authToken=${TOKEN}\n");
    detonate.write(
        "gitconfig",
        git + "[credential]\nhelper = \"!f() { echo username=me; echo password=$TOKEN; }; f\"\n",
    );
    detonate.write("pip.conf", pip.replace("https://", "https://me:made-up-token@"));
    for source in sources {
        Outcome::of(registry.command(&format!("trace {source}")).env("TOKEN", "made-up-token"))
            .exits(0);
    }

    detonate.write("pip.conf", "[global]\nindex-url = https://private.test/simple\n");
    detonate.write("netrc", "machine private.test login me password made-up-token\n");
    let mut trace = registry.command("trace pypi:modern==1.0");
    Outcome::of(trace.env("HTTPS_PROXY", proxy)).exits(4).says("certificate");
    Outcome::of(trace.env("SSL_CERT_FILE", &authority)).exits(0);
    let search = ["-r", "made-up-token", "cache", "out"];
    Outcome::of(detonate.program("grep").args(search)).exits(1);
}

fn an_ordinary_user_can_fetch(detonate: Detonate) {
    let user = granted(detonate.sandbox);
    let registry = Registry::start(detonate);
    commit(&registry.detonate, "notes", &[("server.js", NODE_SERVER)]);
    let repository = format!("git:{}", registry.detonate.path("notes").display());
    for source in ["npm:equipped", "pypi:wheeled", &repository] {
        let mut trace = user.command(&["trace", source]);
        trace.env("NPM_CONFIG_REGISTRY", &registry.address);
        Outcome::of(trace.env("PIP_INDEX_URL", format!("{}/simple", registry.address))).exits(0);
    }
    user.owns_all_at_home();
}

fn an_install_script_finds_what_npm_would_give_it(detonate: Detonate) {
    let registry = Registry::start(detonate);
    let traced = registry.run("trace npm:equipped --call files").exits(0);
    assert!(traced.json()["results"][0].to_string().contains("equipped"), "{traced:?}");
}

#[test]
fn a_build_gets_what_only_it_can_ask_for() {
    let mut registry = Registry::start(Detonate::new("native"));
    registry.run("trace pypi:dynamic --call greet").exits(0);
    assert_eq!(packages(&registry.detonate), ["dynamic 1.0", "sdk 1.0"]);
    registry.stop();
    registry.run("trace pypi:dynamic --call greet --skip-build").exits(0);
}
