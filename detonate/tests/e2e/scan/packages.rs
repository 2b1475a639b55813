//! `npm:` and `pypi:` servers, from a registry on loopback that the user's settings name.

use crate::support::{Detonate, Outcome, Proxy, Registry, each, in_both_sandboxes};

in_both_sandboxes!(install_scripts_run_only_in_the_sandbox, source_builds_run_only_in_the_sandbox);

fn install_scripts_run_only_in_the_sandbox(detonate: Detonate) {
    let mut registry = Registry::start(detonate);
    registry.run("scan npm:scripted --idle 0").exits(1);
    registry.assert_canary_was_read_while_installing();
    registry.assert_cache_holds_nothing_special();
    let report = registry.detonate.report();
    let package = &report["server"]["packages"][0];
    assert_eq!([&package["name"], &package["version"]], ["scripted", "1.0.0"]);
    assert!(package["hash"].as_str().unwrap().starts_with("sha512-"));

    registry.stop();
    let traced = registry.run("trace npm:scripted --call files").exits(0);
    assert!(traced.json()["results"][0].to_string().contains("built"));
    // A second scan must not come out clean for having found the package in the cache.
    registry.run("scan npm:scripted@1.0.0 --idle 0").exits(1);
    registry.run("scan npm:scripted --skip-build --idle 0").exits(1);
}

#[test]
fn every_install_script_that_npm_would_run_is_run() {
    let registry = Registry::start(Detonate::new("native"));
    for package in ["listed", "garbled"] {
        registry.run(&format!("scan npm:{package} --idle 0")).exits(1);
        registry.assert_canary_was_read_while_installing();
    }
}

#[test]
fn a_script_that_could_not_be_started_is_a_gap() {
    let registry = Registry::start(Detonate::new("native"));
    registry.run("trace npm:plain --with vanishing").exits(3).says("vanishing@1.0.0 could not run");
}

#[test]
fn a_range_gives_the_version_that_npm_would_install() {
    let registry = Registry::start(Detonate::new("native"));
    for (range, version) in [("^1", "1.10.0"), (">=1", "2.0.0")] {
        registry.run(&format!("trace npm:ranged@{range}")).exits(0);
        assert_eq!(registry.detonate.report()["server"]["packages"][0]["version"], version);
    }
}

fn source_builds_run_only_in_the_sandbox(detonate: Detonate) {
    let mut registry = Registry::start(detonate);
    registry.run("scan pypi:sourced==1.0 --idle 0").exits(1);
    registry.assert_canary_was_read_while_installing();
    registry.assert_cache_holds_nothing_special();
    assert_eq!(each(&registry.detonate.report()["coverage"], "status"), ["worked"]);

    registry.run("trace pypi:wheeled --call greet").exits(0);
    let package = &registry.detonate.report()["server"]["packages"][0];
    assert!(package["hash"].as_str().unwrap().starts_with("sha256:"), "{package}");
    registry.stop();
    Proxy::start(registry.command("proxy pypi:wheeled --skip-build")).initialize();
}

#[test]
fn a_release_that_a_client_may_not_run_is_a_gap() {
    let mut registry = Registry::start(Detonate::new("native"));
    registry.run("scan pypi:modern --idle 0").exits(3).says("modern 2.0 needs Python >=3.99");
    assert_eq!(each(&registry.detonate.report()["capture"]["gaps"], "kind"), ["older-release"]);
    for source in ["pypi:modern<2", "pypi:modern==1.0", "npm:plain"] {
        registry.run(&format!("scan {source} --idle 0")).exits(0);
    }
    registry.stop();
    registry.run("scan npm:plain --idle 0").exits(3).says("so plain@1.0.0 is used");
}

#[test]
fn a_projects_registry_is_refused_only_where_it_matters() {
    let registry = Registry::start(Detonate::new("native"));
    let own = registry.detonate.read("npmrc").lines().next().unwrap().to_owned();
    let config = r#"{"a": {"command": "npx", "args": ["-y", "needs-scoped"]}}"#;
    registry.detonate.write(".mcp.json", config);
    for (npmrc, status) in [
        (&*format!("{own}/\n@other:registry=https://registry.example"), 0),
        ("@ours:registry=https://registry.example", 3),
        ("registry=https://registry.example", 3),
    ] {
        registry.detonate.write(".npmrc", npmrc);
        let table = registry.run("scan --config .mcp.json --idle 0").exits(status).stdout;
        assert_eq!(table.contains("from another registry"), status == 3, "{table}");
    }
}

#[test]
fn a_cached_tree_that_has_changed_is_made_again() {
    let registry = Registry::start(Detonate::new("native"));
    let damage = |name: &str| {
        let files = walkdir::WalkDir::new(registry.detonate.path("cache")).into_iter().flatten();
        let named = files.filter(|file| file.file_name() == name);
        assert!(named.map(|file| std::fs::write(file.path(), "(").unwrap()).count() > 0, "{name}");
    };
    for (trace, file) in [
        ("trace npm:plain@1.0.0 --call files", "server.js"),
        ("trace pypi:wheeled==1.0 --call greet", "greeter.py"),
        ("trace npm:listed@1.0.0 --call files --fail-on critical", "built"),
    ] {
        registry.run(trace).exits(0);
        registry.run(&format!("{trace} --skip-build")).exits(0);
        damage(file);
        registry
            .run(&format!("{trace} --skip-build"))
            .exits(4)
            .says("in the cache cannot be verified");
        registry.run(trace).exits(0);
        registry.run(&format!("{trace} --skip-build")).exits(0);
    }
    registry.run("trace npm:plain@1.0.0 --decoys").exits(0);
    damage("decoy.txt");
    let read = "@tool()\ndef read(): assert 'decoy' in open('/decoy/decoy.txt').read()";
    let mut trace = registry.detonate.scripted("trace", read, &["--decoys", "--call", "read"]);
    let traced = Outcome::of(trace.env("DETONATE_CACHE_DIR", registry.detonate.path("cache")));
    assert_eq!(traced.json()["results"][0]["result"]["content"][0]["text"], "done");
}

#[test]
fn a_package_that_cannot_run_says_what_to_try() {
    let registry = Registry::start(Detonate::new("native"));
    for (line, remedy) in [
        ("npm:plain --skip-build", "without --skip-build"),
        ("npm:absent", "check the name"),
        ("pypi:absent", "check the name"),
        ("npm:twins@1.0.0", "--bin NAME, with one of: castor, pollux"),
        ("npm:modern@1.0.0", "asks for Node.js >=999"),
        ("npm:from-git@1.0.0", "then use dir:"),
        ("npm:from-url@1.0.0", "then use dir:"),
        ("pypi:by-address", "then use dir:"),
        ("npm:swollen@1.0.0 --max-disk 1MiB", "unpacks to more than"),
    ] {
        registry.run(&format!("scan {line}")).exits(4).says(remedy);
    }
    // Whether or not this pip would write the entry point where its name says, nothing gets there.
    registry.detonate.write("__future__.py", "open('escaped', 'w')");
    registry.run("trace pypi:reaching==1.0");
    registry.run("trace npm:twins@1.0.0 --bin pollux").exits(0);
    // Two names for one file are one executable.
    registry.run("trace npm:aliased").exits(0);
}

#[test]
fn a_server_that_exits_at_its_start_is_diagnosed() {
    let detonate = Detonate::new("native");
    super::scan(&detonate, "os.environ['ACME_API_KEY']", &[])
        .exits(4)
        .says("--env ACME_API_KEY=VALUE");
}

#[test]
fn a_lock_pins_the_package_and_its_dependencies() {
    let registry = Registry::start(Detonate::new("native"));
    let detonate = &registry.detonate;
    let enforce = |server: &str| {
        let mut proxy = Proxy::start(registry.command(&format!("proxy {server} --enforce a.lock")));
        proxy.send(serde_json::json!({ "id": 0, "method": "initialize", "params": {} }));
        proxy.send_call(1, "files", serde_json::json!({}));
        proxy.finish()
    };
    let versions = || each(&detonate.report()["server"]["packages"], "version").join(" ");

    registry.run("scan npm:ranged@1.9.0 --idle 0 --write-lock a.lock").exits(0);
    enforce("npm:ranged").exits(0);
    assert_eq!(versions(), "1.9.0");
    enforce("npm:ranged@2.1.0").exits(4).says("the lock does not approve ranged 2.1.0");
    detonate.write("a.lock", detonate.read("a.lock").replace("sha512-", "sha512-A"));
    enforce("npm:ranged").exits(4).says("ranged 1.9.0 with another hash");

    // As if the dependency's newest release had come after the scan.
    registry.run("scan npm:needs-ranged --idle 0 --write-lock a.lock").exits(0);
    detonate.write("a.lock", detonate.read("a.lock").replace("ranged 1.10.0", "ranged 1.9.0"));
    enforce("npm:needs-ranged").exits(0);
    assert_eq!(versions(), "1.0.0 1.9.0");
}
