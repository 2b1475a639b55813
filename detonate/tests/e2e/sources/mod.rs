//! Servers from repositories, bundles, manifests and projects, and how any server is fetched.

mod bundles;
mod fetching;
mod git;
mod manifests;
mod projects;
mod versions;

use serde_json::Value;

use crate::support::{Detonate, Outcome, Registry};

/// A server whose tool `show` gives its arguments, its variables that begin with `MY_`, and its folder's files.
const NODE_SERVER: &str = r#"#!/usr/bin/env node
const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => name.startsWith("MY_")));
const shown = { args: process.argv.slice(2), env, files: require("fs").readdirSync(__dirname) };
const results = {
  initialize: { protocolVersion: "2025-06-18", capabilities: { tools: {} } },
  "tools/list": { tools: [{ name: "show", inputSchema: { type: "object" } }] },
  "tools/call": { content: [{ type: "text", text: JSON.stringify(shown) }] },
};
require("readline").createInterface(process.stdin).on("line", (line) => {
  const { id, method } = JSON.parse(line);
  const answer = results[method] ? { result: results[method] } : { error: { code: -32601 } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
});
"#;

/// The same for Python, but for the files. `serve` starts it.
const PYTHON_SERVER: &str = concat!(
    include_str!("../../fixtures/session/mini.py"),
    "\n@tool()\ndef show(): return json.dumps({'args': sys.argv[1:], ",
    "'env': {name: value for name, value in os.environ.items() if name.startswith('MY_')}})\n",
    "if __name__ == '__main__': serve()\n",
);

fn write_all(detonate: &Detonate, folder: &str, files: &[(&str, &str)]) {
    for (name, text) in files {
        detonate.write(&format!("{folder}/{name}"), text);
    }
}

/// Runs `script` in `folder`, and gives what it prints.
#[track_caller]
fn shell(detonate: &Detonate, folder: &str, script: &str) -> String {
    let mut shell = detonate.program("sh");
    shell
        .args(["-ec", script])
        .current_dir(detonate.path(folder))
        .env("GIT_CONFIG_GLOBAL", "/dev/null");
    for role in ["AUTHOR", "COMMITTER"] {
        shell
            .env(format!("GIT_{role}_NAME"), "Test")
            .env(format!("GIT_{role}_EMAIL"), "test@a.test");
    }
    Outcome::of(&mut shell).exits(0).stdout.trim().to_owned()
}

/// Adds `files` to the repository `folder`, making it if need be, and gives the new commit.
fn commit(detonate: &Detonate, folder: &str, files: &[(&str, &str)]) -> String {
    write_all(detonate, folder, files);
    shell(
        detonate,
        folder,
        "git init -qb main; git add -A; git commit -qm change; git rev-parse HEAD",
    )
}

/// Traces `server`, and gives what its tool `show` said.
#[track_caller]
fn show(registry: &Registry, server: &str) -> Value {
    let traced = registry.run(&format!("trace --call show {server}")).exits(0).json();
    traced["results"][0]["result"]["content"][0]["text"].as_str().unwrap().parse().unwrap()
}

/// Each package of the last report, as `NAME VERSION`.
fn packages(detonate: &Detonate) -> Vec<String> {
    let report = detonate.report();
    let named = |it: &Value| {
        format!("{} {}", it["name"].as_str().unwrap(), it["version"].as_str().unwrap())
    };
    report["server"]["packages"].as_array().unwrap().iter().map(named).collect()
}

/// The last report's command that starts the same server, after `detonate trace`.
fn replay(detonate: &Detonate) -> String {
    let words: Vec<String> =
        serde_json::from_value(detonate.report()["server"]["replay"].clone()).unwrap();
    shlex::try_join(words[2..].iter().map(String::as_str)).unwrap()
}

/// Starts `line` as a proxy, calls `tool`, and gives how that ended.
fn proxy(registry: &Registry, line: &str, tool: &str) -> Outcome {
    let mut proxy = crate::support::Proxy::start(registry.command(&format!("proxy {line}")));
    proxy.send(serde_json::json!({ "id": 0, "method": "initialize", "params": { "protocolVersion": "2025-06-18" } }));
    proxy.send_call(1, tool, serde_json::json!({}));
    proxy.finish()
}
