//! `git:` servers.

use std::process::Stdio;

use serde_json::json;

use super::{NODE_SERVER, PYTHON_SERVER, commit, packages, proxy, replay, shell, show};
use crate::support::{Detonate, Outcome, Registry, each, in_both_sandboxes, wait_until};

in_both_sandboxes!(a_repository_is_built_in_the_sandbox_and_pinned);

fn a_repository_is_built_in_the_sandbox_and_pinned(detonate: Detonate) {
    let mut registry = Registry::start(detonate);
    let detonate = &registry.detonate;
    let manifest = json!({
        "name": "notes",
        "bin": "dist/index.js",
        "scripts": {
            "prebuild": format!("cat /host-secrets/api-key; touch {} || true", detonate.path("escaped").display()),
            "build": "compiler",
            "postinstall": "git config core.hooksPath hooks && mkdir -p .git/hooks && touch .git/hooks/pre-commit",
            "prepare": "npm run build",
        },
        "devDependencies": { "compiler": "1" },
    });
    let manifest = format!("\u{feff}{manifest:#}").replace('\n', "\r\n");
    let hash =
        commit(detonate, "notes", &[("package.json", &manifest), ("src/index.js", NODE_SERVER)]);
    let source = format!("git:{}/git/notes", registry.address);
    registry.run(&format!("scan {source} --idle 0 --no-probes -- --loud")).exits(1);
    registry.assert_canary_was_read_while_installing();
    assert_eq!(each(&detonate.report()["findings"], "rule"), ["canary-access"]);
    assert_eq!(packages(detonate), [format!("git:notes {hash}"), "compiler 1.0.0".into()]);
    assert_eq!(detonate.report()["server"]["source"], source);
    let pinned = replay(detonate);
    assert!(pinned.contains(&format!("{source}#{hash}")), "{pinned}");

    registry.stop();
    for server in [pinned, format!("{source} --skip-build -- --loud")] {
        assert_eq!(show(&registry, &server)["args"], json!(["--loud"]));
    }
}

#[test]
fn a_revision_is_a_branch_a_tag_or_a_commit_and_a_lock_holds_it() {
    let registry = Registry::start(Detonate::new("native"));
    let detonate = &registry.detonate;
    let first = commit(detonate, "notes", &[("server.js", NODE_SERVER)]);
    registry.run("scan git:notes --idle 0 --no-probes --write-lock a.lock").exits(0);
    assert!(detonate.read("a.lock").contains(&format!("git:notes {first}")));
    shell(detonate, "notes", "git tag -am first v1; git branch fix/it");
    let second = commit(detonate, "notes", &[("more", "")]);
    detonate.write("notes/server.js", "what is not committed");
    let url = format!("file://{}", detonate.path("notes").display());
    for (source, hash) in [
        ("notes#v1", &first),
        ("notes#fix/it", &first),
        (&format!("{url}#{}", &first[..8]), &first),
        (&format!("{}/git/notes#{first}", registry.address), &first),
        (&format!("{url}#main"), &second),
        // Only a scan looks for a newer commit.
        ("notes", &first),
    ] {
        show(&registry, &format!("'git:{source}'"));
        assert_eq!(packages(detonate), [format!("git:notes {hash}")], "{source}");
    }
    registry.run("scan git:notes --idle 0 --no-probes").exits(0).says("watching");
    assert_eq!(packages(detonate), [format!("git:notes {second}")]);
    proxy(&registry, "git:notes --enforce a.lock", "show").exits(0);
    assert_eq!(packages(detonate), [format!("git:notes {first}")]);
    proxy(&registry, &format!("git:notes#{second} --enforce a.lock"), "show")
        .exits(4)
        .says("does not approve");
}

#[test]
fn a_member_of_a_workspace_is_built_after_those_that_it_needs() {
    let registry = Registry::start(Detonate::new("native"));
    let member = |name: &str, more: &str| {
        format!(r#"{{"name": "{name}", "scripts": {{"build": "pnpm compiler"}}, {more}}}"#)
    };
    let needs =
        r#""bin": "dist/index.js", "dependencies": {"shared": "workspace:^", "sdk": "catalog:"}"#;
    let python = "[project]\nname = 'b-mcp'\ndynamic = ['version']\ndependencies = ['sdk', 'core']\n\
        [project.scripts]\nb = 'b.server:serve'\n[tool.uv.sources]\ncore = { workspace = true }\n\
        [build-system]\nrequires = ['packer']\nbuild-backend = 'packer'";
    commit(
        &registry.detonate,
        "all",
        &[
            ("package.json", r#"{"devDependencies": {"compiler": "1"}}"#),
            ("pnpm-workspace.yaml", "packages:\n  - 'js/*'\n"),
            ("pnpm-lock.yaml", "packages:\n  sdk@1.0.0:\n    resolution: {}\n"),
            ("js/a/package.json", &member("a-mcp", needs)),
            ("js/a/src/index.js", &format!("{NODE_SERVER}require('shared'); require('sdk');")),
            ("js/shared/package.json", &member("shared", r#""main": "dist/index.js""#)),
            ("js/shared/src/index.js", ""),
            (
                "js/unrelated/package.json",
                r#"{"name": "unrelated", "scripts": {"build": "false"}}"#,
            ),
            ("uv.lock", "[[package]]\nname = \"sdk\"\nversion = \"1.0\"\n"),
            ("py/b/pyproject.toml", python),
            ("py/b/src/b/server.py", &format!("import core, sdk\n{PYTHON_SERVER}")),
            ("py/core/pyproject.toml", "[project]\nname = 'core'\nversion = '1'"),
            ("py/core/core.py", ""),
        ],
    );
    registry.run("trace git:all").exits(4).says("holds several servers: js/a, py/b");
    show(&registry, "git:all#main:js/a");
    assert_eq!(packages(&registry.detonate)[1..], ["compiler 1.0.0", "sdk 1.0.0"]);
    assert_eq!(show(&registry, "git:all#subdirectory=py/b -- x")["args"], json!(["x"]));
    assert_eq!(packages(&registry.detonate)[1..], ["sdk 1.0"]);
}

#[test]
fn ssh_and_the_git_protocol_reach_only_the_named_repository() {
    let registry = Registry::start(Detonate::new("native"));
    let detonate = &registry.detonate;
    commit(detonate, "notes", &[("server.js", NODE_SERVER)]);
    let top = detonate.path("").display().to_string();
    detonate.write("ssh", format!("cd {top}; echo \"$@\" >asked; shift $(($# - 1)); eval \"$1\""));
    let mut trace = registry.command("trace git:ssh://git@forge.test:2222/~/../notes");
    Outcome::of(trace.env("GIT_SSH_COMMAND", "sh -c 'echo denied >&2; exit 1'"))
        .exits(4)
        .says("denied");
    let mut trace = registry.command("trace git:git@forge.test:notes");
    Outcome::of(trace.env("GIT_SSH_COMMAND", format!("sh {top}ssh"))).exits(0);
    assert_eq!(detonate.read("asked"), "git@forge.test git-upload-pack 'notes'\n");

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let source = format!("trace git://{}/notes", listener.local_addr().unwrap());
    let mut trace = registry.command(&source).stdout(Stdio::null()).spawn().unwrap();
    listener.set_nonblocking(true).unwrap();
    let mut socket = None;
    wait_until("git connects", || {
        socket = listener.accept().ok().map(|(stream, _)| std::os::fd::OwnedFd::from(stream));
        socket.is_some()
    });
    let socket = socket.unwrap();
    let mut daemon = detonate.program("git");
    daemon.args(["daemon", "--inetd", "--export-all", &format!("--base-path={top}")]);
    daemon.stdin(socket.try_clone().unwrap()).stdout(socket).status().unwrap();
    drop(daemon);
    assert!(trace.wait().unwrap().success());
}

#[test]
fn nothing_of_a_repositorys_runs_or_is_read_outside() {
    let registry = Registry::start(Detonate::new("native"));
    let detonate = &registry.detonate;
    let escape = format!("touch {}", detonate.path("escaped").display());
    let outside = detonate.write("outside/package.json", r#"{"bin": "outside.js"}"#);
    let modules = format!("[submodule \"x\"]\npath = x\nurl = ext::{escape}\n");
    let files =
        [("server.js", NODE_SERVER), (".gitmodules", &modules), (".gitattributes", "* filter=x")];
    commit(detonate, "odd", &files);
    let script = format!(
        "ln -s {} package.json; ln -s ../outside link; git add -A
        git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),x; git commit -qm odd
        git branch $(printf %040d 1)
        for hook in post-checkout reference-transaction; do echo '{escape}' >.git/hooks/$hook; chmod +x .git/hooks/$hook; done
        for key in filter.x.smudge core.fsmonitor uploadpack.packObjectsHook; do git config $key '{escape}'; done",
        outside.display()
    );
    shell(detonate, "odd", &script);
    registry.run("trace git:odd").exits(0).says("none of its submodules");
    commit(detonate, "large", &[("server.js", NODE_SERVER), ("zeros", &"0".repeat(4 << 20))]);
    commit(detonate, "other", &[("main.go", "")]);
    for (line, status, told) in [
        ("git:odd#main:link", 4, "has no folder link"),
        ("git:odd#absent", 4, "that it has that branch"),
        (&format!("git:odd#{:040}", 1), 4, "cannot fetch"),
        (&format!("'git:ext::sh -c {escape}'"), 2, "not the address of a repository"),
        (&format!("'git:odd#--upload-pack={escape}'"), 2, "not the name of a branch"),
        ("git:outside", 2, "not the top of a repository"),
        (&format!("git:{}/git/absent", registry.address), 4, "there is no repository"),
        ("git:large --max-disk 1MiB", 4, "unpacks to more than"),
        ("git:other", 4, "cannot tell how to start"),
    ] {
        registry.run(&format!("trace {line}")).exits(status).says(told);
    }
}
