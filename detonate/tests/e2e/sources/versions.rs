//! Which interpreter a server gets, and which releases of its dependencies.

use super::{NODE_SERVER, packages, proxy, replay, show, write_all};
use crate::support::{Detonate, Registry, in_both_sandboxes};

in_both_sandboxes!(a_server_gets_a_python_that_it_accepts);

fn a_server_gets_a_python_that_it_accepts(detonate: Detonate) {
    let registry = Registry::start(detonate);
    // pip itself refuses the package on any Python before 3.12.
    registry.run("trace pypi:newer --call greet").exits(0);
    let script = "import sys; assert sys.version_info[:2] == (3, 12)";
    registry.detonate.trace(script, &["--python", "3.12"]).exits(0);
    registry.run("trace pypi:newer --python 3.99").exits(4).says("no such Python can be had");
}

#[test]
fn a_node_that_the_package_accepts_fetches_it_too() {
    let registry = Registry::start(Detonate::new("native"));
    for sandbox in ["native", "docker"] {
        registry.run(&format!("trace npm:newer --sandbox {sandbox}")).exits(0);
        assert_eq!(packages(&registry.detonate), ["addon 1.0.0", "newer 1.0.0"]);
    }

    // This Node's npm would run a member's `prepare` script while it fetches, whatever it is told.
    let member =
        r#"{"name": "a", "bin": "server.js", "scripts": {"prepare": "mktemp -p . prepared-XXX"}}"#;
    let top = r#"{"workspaces": ["a"], "dependencies": {"sdk": "1"}}"#;
    let files = [("package.json", top), ("a/package.json", member), ("a/server.js", NODE_SERVER)];
    write_all(&registry.detonate, "project", &files);
    let files = show(&registry, "dir:project --install --node 22")["files"].to_string();
    assert_eq!(files.matches("prepared").count(), 1, "{files}");
}

#[test]
fn a_server_that_fails_today_gets_the_dependencies_of_its_release_date() {
    let mut registry = Registry::start(Detonate::new("native"));
    let detonate = &registry.detonate;
    for _ in 0..2 {
        registry
            .run("scan pypi:aged --idle 0 --no-probes --write-lock a.lock")
            .exits(0)
            .says("are tried");
        assert_eq!(packages(detonate), ["aged 1.0", "sdk 1.0"]);
        assert!(!detonate.path("out/sandbox-data/newer").exists());
        assert!(detonate.path("out/sandbox-data/repo").exists());
    }
    assert!(detonate.read("out/report.md").contains("the dependencies of its release date"));
    assert!(replay(detonate).ends_with("--before 2021-06-02"), "{}", replay(detonate));
    assert!(
        !registry.run(&format!("trace {}", replay(detonate))).exits(0).stderr.contains("are tried")
    );
    // The user's own choice is kept, and the error is that of today's dependencies.
    registry.run("trace pypi:aged --with sdk==2.0").exits(4).says("ImportError");

    let served = proxy(&registry, "npm:aged", "files").exits(0);
    assert!(served.stdout.contains("server.js") && !served.stdout.contains("error"), "{served:?}");
    assert_eq!(packages(detonate), ["aged 1.0.0", "sdk 1.0.0"]);
    std::fs::rename(detonate.path("cache"), detonate.path("kept")).unwrap();
    proxy(&registry, "pypi:aged --enforce a.lock", "greet").exits(0);
    std::fs::remove_dir_all(detonate.path("cache")).unwrap();
    std::fs::rename(detonate.path("kept"), detonate.path("cache")).unwrap();

    registry.stop();
    for source in ["npm:aged", "pypi:aged"] {
        let traced = registry.run(&format!("trace {source}")).exits(0).says("release date");
        assert!(!traced.stderr.contains("detonate: "), "{traced:?}");
    }
}
