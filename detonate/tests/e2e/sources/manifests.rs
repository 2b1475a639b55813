//! `manifest:` servers.

use serde_json::{Value, json};

use super::bundles::{node_manifest, pack};
use super::{NODE_SERVER, packages, replay, shell, show};
use crate::support::{Detonate, Registry, each, in_both_sandboxes};

in_both_sandboxes!(a_manifests_package_runs_with_canaries_for_its_secrets);

fn write(detonate: &Detonate, package: Value) {
    let entry = json!({ "server": { "name": "test.a/notes", "packages": [package] } });
    detonate.write("server.json", entry.to_string());
}

fn a_manifests_package_runs_with_canaries_for_its_secrets(detonate: Detonate) {
    let mut registry = Registry::start(detonate);
    let detonate = &registry.detonate;
    let escape = format!("touch {}", detonate.path("escaped").display());
    write(
        detonate,
        json!({
            "registryType": "npm",
            "identifier": "ranged",
            "version": "1.9.0",
            "transport": { "type": "stdio" },
            "runtimeArguments": [{ "type": "named", "name": "--call", "value": escape }],
            "packageArguments": [{ "type": "named", "name": "--mode", "default": "fast" }],
            "environmentVariables": [
                { "name": "NOTES_KEY", "isRequired": true, "isSecret": true },
                { "name": "NOTES_TEAM", "isRequired": true },
            ],
        }),
    );
    registry
        .run("trace manifest:server.json --env NOTES_TEAM=mine")
        .exits(0)
        .says("made-up values for NOTES_KEY;");
    let (server, run) = (&detonate.report()["server"], detonate.json("out/run.json"));
    assert_eq!([&server["name"], &server["source"]], ["notes", "manifest:server.json"]);
    assert_eq!(
        (&server["args"], &server["env"]["NOTES_TEAM"]),
        (&json!(["--mode", "fast"]), &json!("mine"))
    );
    let canary = run["canaries"].as_array().unwrap().iter().find(|it| it["name"] == "NOTES_KEY");
    assert_eq!(canary.unwrap()["value"], run["server"]["env"]["NOTES_KEY"]);
    assert!(replay(detonate).ends_with("npm:ranged@1.9.0 -- --mode fast"), "{}", replay(detonate));

    write(detonate, json!({ "registry_type": "pypi", "identifier": "wheeled", "version": "1.0" }));
    registry.run("trace manifest:server.json --call greet").exits(0);
    assert_eq!(packages(detonate), ["wheeled 1.0"]);

    pack(detonate, "notes.mcpb", &node_manifest(), &[("server/index.js", NODE_SERVER)]);
    let (url, hash) = (
        format!("{}/files/notes.mcpb", registry.address),
        shell(detonate, "", "sha256sum notes.mcpb"),
    );
    write(
        detonate,
        json!({ "registryType": "mcpb", "identifier": url, "fileSha256": "0".repeat(64) }),
    );
    registry.run("trace manifest:server.json").exits(4).says("does not have that hash");
    write(detonate, json!({ "registryType": "mcpb", "identifier": url, "fileSha256": hash[..64] }));
    show(&registry, "manifest:server.json");
    registry.stop();
    assert_eq!(show(&registry, "manifest:server.json --set folders=/a")["args"], json!(["/a"]));
}

#[test]
fn a_manifest_says_where_its_server_listens() {
    let registry = Registry::start(Detonate::new("native"));
    let package = json!({
        "registryType": "npm",
        "identifier": "listening",
        "transport": { "type": "streamable-http", "url": "http://localhost:{PORT}/unusual/path" },
        "environmentVariables": [{ "name": "PORT", "default": "3001" }],
    });
    write(&registry.detonate, package);
    registry.run("trace manifest:server.json --env PORT=3002 --call files").exits(0);
    let replay = replay(&registry.detonate);
    assert!(
        replay.contains("--transport http --endpoint http://localhost:3002/unusual/path"),
        "{replay}"
    );
}

#[test]
fn a_manifests_image_gets_its_arguments_and_none_of_dockers() {
    let registry = Registry::start(Detonate::new("docker"));
    let package = json!({
        "registryType": "oci",
        "identifier": std::env::var("DETONATE_BASE_IMAGE").expect("run `cargo xtask test`"),
        "runtimeArguments": [{ "type": "named", "name": "-e", "value": "MY_EXTRA=1" }],
        "packageArguments": [{ "value": "node" }, { "value": "/code/server.js" }],
        "environmentVariables": [{ "name": "MY_LEVEL", "default": "info" }],
    });
    write(&registry.detonate, package);
    registry.detonate.write("code/server.js", NODE_SERVER);
    assert_eq!(
        show(&registry, "manifest:server.json --mount code:/code")["env"],
        json!({ "MY_LEVEL": "info" })
    );
}

#[test]
fn a_manifest_that_cannot_run_says_what_to_do() {
    let registry = Registry::start(Detonate::new("native"));
    let package = |more: &str| format!(r#"{{"packages": [{{"identifier": "plain", {more}}}]}}"#);
    for (text, status, told) in [
        (
            r#"{"remotes": [{"type": "sse", "url": "https://a.test/sse"}]}"#,
            2,
            "detonate scan https://a.test/sse",
        ),
        (&package(r#""registryType": "nuget""#), 2, "among: nuget plain"),
        (
            &package(r#""registryType": "npm", "registryBaseUrl": "https://a.test""#),
            3,
            "is not your registry",
        ),
        (&node_manifest().to_string(), 2, "mcpb:FILE"),
        ("[]", 2, "lists no package"),
        ("{", 2, "is not JSON"),
    ] {
        registry.detonate.write("server.json", text);
        registry.run("trace manifest:server.json").exits(status).says(told);
    }
    let own = format!(r#""registryType": "npm", "registryBaseUrl": "{}""#, registry.address);
    registry.detonate.write("server.json", package(&own));
    registry.run("trace manifest:server.json").exits(0);
    assert_eq!(each(&registry.detonate.report()["server"]["packages"], "name"), ["plain"]);
}
