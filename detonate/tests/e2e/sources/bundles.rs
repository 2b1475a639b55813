//! `mcpb:` servers.

use std::io::Write as _;

use serde_json::{Value, json};
use zip::write::SimpleFileOptions;

use super::{NODE_SERVER, PYTHON_SERVER, packages, proxy, replay, show};
use crate::support::{Detonate, Registry, in_both_sandboxes};

in_both_sandboxes!(each_kind_of_bundle_starts_as_its_manifest_says);

/// Writes the bundle `name`. A file whose content begins with `->` is a link.
pub(super) fn pack(detonate: &Detonate, name: &str, manifest: &Value, files: &[(&str, &str)]) {
    let mut archive = zip::ZipWriter::new(std::fs::File::create(detonate.path(name)).unwrap());
    let manifest = format!("\u{feff}{manifest:#}").replace('\n', "\r\n");
    for (name, text) in [("manifest.json", &*manifest)].iter().chain(files) {
        if let Some(target) = text.strip_prefix("->") {
            archive.add_symlink(*name, target, SimpleFileOptions::default()).unwrap();
        } else {
            archive.start_file(*name, SimpleFileOptions::default()).unwrap();
            archive.write_all(text.as_bytes()).unwrap();
        }
    }
    archive.finish().unwrap();
}

pub(super) fn node_manifest() -> Value {
    json!({
        "name": "notes",
        "version": "1.2.3",
        "server": { "type": "node", "entry_point": "server/index.js", "mcp_config": {
            "command": "node",
            "args": ["${__dirname}/server/index.js", "${user_config.folders}"],
            "env": { "MY_KEY": "${user_config.key}" },
        }},
        "user_config": {
            "key": { "type": "string", "sensitive": true, "required": true },
            "folders": { "type": "directory", "multiple": true, "default": ["${HOME}/Desktop"] },
        },
    })
}

fn each_kind_of_bundle_starts_as_its_manifest_says(detonate: Detonate) {
    let registry = Registry::start(detonate);
    let detonate = &registry.detonate;
    pack(detonate, "node.mcpb", &node_manifest(), &[("server/index.js", NODE_SERVER)]);
    let shown = show(&registry, "mcpb:node.mcpb -- more");
    assert_eq!(shown["args"], json!(["/sandbox-data", "more"]));
    let canaries = detonate.json("out/run.json")["canaries"].clone();
    let canary = canaries.as_array().unwrap().iter().find(|it| it["name"] == "key").unwrap();
    assert_eq!((&canary["value"], &canary["grant"]), (&shown["env"]["MY_KEY"], &json!(true)));
    assert_eq!(packages(detonate), ["mcpb:notes 1.2.3"]);
    assert_eq!(show(&registry, &replay(detonate))["args"], shown["args"]);

    let server = |server: Value| json!({ "name": "x", "version": "1", "server": server });
    let needs_sdk = format!("import sdk\n{PYTHON_SERVER}");
    let python = json!({ "type": "python", "mcp_config": { "command": "python", "args": ["server/main.py", "a"] } });
    let uv = json!({ "type": "uv", "entry_point": "src/main.py" });
    let run = json!({ "mcp_config": { "command": "uv", "args": ["run", "--directory", "${__dirname}", "src/main.py", "a"] } });
    let binary = json!({ "type": "binary", "mcp_config": { "command": "bin\\server.exe",
        "platform_overrides": { "linux": { "command": "bin/server", "args": ["a"] } } } });
    let project = [
        ("src/main.py", &*needs_sdk),
        ("pyproject.toml", "[project]\nname = 'x'\ndependencies = ['sdk<2']"),
    ];
    for (kind, files, flags) in [
        (python, &[("server/main.py", &*needs_sdk), ("server\\lib\\sdk.py", "")][..], ""),
        (uv, &project, "-- a"),
        (run, &project, ""),
        (binary, &[("bin/server", NODE_SERVER)], ""),
    ] {
        pack(detonate, "x.mcpb", &server(kind), files);
        assert_eq!(show(&registry, &format!("mcpb:x.mcpb {flags}"))["args"], json!(["a"]));
    }
    let npx =
        json!({ "mcp_config": { "command": "npx", "args": ["-y", "--package=twins", "pollux"] } });
    pack(detonate, "x.mcpb", &server(npx), &[]);
    registry.run("trace mcpb:x.mcpb").exits(0);
    assert_eq!(packages(detonate), ["mcpb:x 1", "twins 1.0.0"]);
}

#[test]
fn a_bundle_takes_the_users_settings_and_is_held_to_its_hash() {
    let registry = Registry::start(Detonate::new("native"));
    let detonate = &registry.detonate;
    pack(detonate, "notes.mcpb", &node_manifest(), &[("server/index.js", NODE_SERVER)]);
    let shown =
        show(&registry, "mcpb:notes.mcpb --set folders=/a --set folders=/b --set key=made-up-word");
    assert_eq!(shown["args"], json!(["/a", "/b"]));
    for file in ["out/run.json", "out/report.json"] {
        assert!(!detonate.read(file).contains("made-up-word"), "{file}");
    }
    registry.run("trace mcpb:notes.mcpb --set kye=x").exits(2).says("one of: folders, key");

    detonate.write("list", "mcpb:notes.mcpb --set folders=/sandbox-data/a\n");
    registry
        .run("scan --list list --idle 0 --no-probes --write-lock locks --fail-on critical")
        .exits(0);
    let pinned =
        detonate.json("out/notes/report.json")["server"]["pinned"].as_str().unwrap().to_owned();
    proxy(&registry, "mcpb:notes.mcpb --enforce locks/notes.lock", "show").exits(0);
    pack(
        detonate,
        "notes.mcpb",
        &node_manifest(),
        &[("server/index.js", NODE_SERVER), ("more", "")],
    );
    proxy(&registry, "mcpb:notes.mcpb --enforce locks/notes.lock", "show")
        .exits(4)
        .says("with another hash");
    registry.run(&format!("trace {pinned}")).exits(4).says("does not have that hash");
}

#[test]
fn a_bundle_cannot_reach_out_of_its_folder() {
    let registry = Registry::start(Detonate::new("native"));
    let detonate = &registry.detonate;
    let (top, zeros) = (detonate.path("").display().to_string(), "0".repeat(4 << 20));
    let cases: [(&[(&str, &str)], &str); 5] = [
        (&[("../../../../escaped", "")], "leads out of its folder"),
        (&[(&format!("{top}escaped"), "")], "leads out of its folder"),
        (
            &[("link", &format!("->{top}")), ("link/escaped", "")],
            "a link has the name of another entry",
        ),
        (
            &[("link", &format!("->{top}")), ("link/escaped", "->x")],
            "a link has the name of another entry",
        ),
        (&[("zeros", &zeros)], "unpacks to more than 1.0 MiB"),
    ];
    for (files, told) in cases {
        pack(detonate, "x.mcpb", &node_manifest(), files);
        registry.run("trace mcpb:x.mcpb --max-disk 1MiB").exits(4).says(told);
    }
    pack(detonate, "x.mcpb", &json!([]), &[]);
    registry.run("trace mcpb:x.mcpb").exits(4).says("names no command");
    registry.run("trace mcpb:npmrc").exits(4).says("which is a ZIP archive");
    registry.run("trace mcpb:absent.mcpb").exits(2).says("there is no such file");
    registry.assert_cache_holds_nothing_special();
}
