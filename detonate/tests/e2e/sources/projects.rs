//! `dir:` servers with `--install`.

use serde_json::json;

use super::{NODE_SERVER, PYTHON_SERVER, packages, shell, show, write_all};
use crate::support::{Detonate, Registry, in_both_sandboxes};

in_both_sandboxes!(a_folder_is_installed_in_a_copy);

fn a_folder_is_installed_in_a_copy(detonate: Detonate) {
    let registry = Registry::start(detonate);
    let detonate = &registry.detonate;
    let scripts = json!({ "build": "compiler", "start": "node dist/index.js first" });
    let manifest =
        json!({ "scripts": scripts, "devDependencies": { "compiler": "1" } }).to_string();
    // The lock file was made with another registry, and what is installed may be for another machine.
    let locked = json!({ "version": "1.0.0", "dev": true, "bin": { "compiler": "server.js" },
        "resolved": "https://registry.example/compiler-1.0.0.tgz" });
    let lock = json!({ "lockfileVersion": 3, "packages": { "node_modules/compiler": locked } })
        .to_string();
    let files = [
        ("package.json", &*manifest),
        ("package-lock.json", &lock),
        (".npmrc", "registry=https://registry.example"),
        ("node_modules/compiler/package.json", "damaged"),
        ("src/index.js", NODE_SERVER),
    ];
    write_all(detonate, "notes", &files);
    let listing = || shell(detonate, "notes", "find . -printf '%p %C@\\n'");
    let before = listing();
    assert_eq!(
        show(&registry, "dir:notes --install -- --second")["args"],
        json!(["first", "--second"])
    );
    assert_eq!((listing(), packages(detonate)), (before, vec!["compiler 1.0.0".to_owned()]));
    assert!(detonate.read("out/install.strace").contains("/srv/server/dist/index.js"));
    show(&registry, "dir:notes --install --skip-build -- node dist/index.js");

    detonate.write("notes/src/added", "");
    assert_eq!(show(&registry, "dir:notes --install")["files"], json!(["added", "index.js"]));
}

#[test]
fn a_python_project_tells_what_it_needs_in_any_of_three_ways() {
    let registry = Registry::start(Detonate::new("native"));
    let server = format!("import sdk\n{PYTHON_SERVER}");
    let script = format!("# /// script\n# dependencies = [\n#   'sdk<2',\n# ]\n# ///\n{server}");
    let project = "[project]\nname = 'c'\nversion = '1'\ndependencies = ['sdk<2']\nscripts.c = 'c.server:serve'";
    let cases: [(&str, &[(&str, &str)]); 3] = [
        ("a", &[("server.py", &server), ("requirements.txt", "\u{feff}sdk==1.0  # why\r\n")]),
        ("b", &[("notes.py", &script)]),
        ("c", &[("src/c/server.py", &server), ("pyproject.toml", project)]),
    ];
    for (folder, files) in cases {
        write_all(&registry.detonate, folder, files);
        show(&registry, &format!("dir:{folder} --install"));
        assert_eq!(packages(&registry.detonate), ["sdk 1.0"]);
    }
    registry.detonate.write("a/requirements.txt", "sdk @ git+https://a.test/sdk");
    registry.run("trace dir:a --install").exits(4).says("which is not in an index");
    registry.run("trace dir:a --with sdk -- python3 server.py").exits(2).says("add --install");
}
