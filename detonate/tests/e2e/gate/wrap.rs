//! `wrap` and `unwrap`, with the wrapped entry started as a client would start it.

use std::os::unix::fs::PermissionsExt as _;

use serde_json::json;

use crate::support::{Detonate, Proxy};

const SERVER: &str = r#"
@tool()
def read(): return os.environ["GREETING"] + open(sys.argv[1] + "/note.txt").read()
"#;

#[test]
fn a_wrapped_server_works_as_before_and_is_recorded() {
    let detonate = Detonate::new("native");
    detonate.scripted("proxy", SERVER, &[]);
    detonate.write("notes/note.txt", "world");
    let args = [detonate.path("server/server.py"), detonate.path("notes")];
    let entry = json!({ "command": "python3", "args": args, "env": { "GREETING": "hello " } });
    let original = format!("{:#}\n", json!({ "mcpServers": { "notes": entry } }));
    let config = detonate.write(".mcp.json", &original);

    detonate.run(&["wrap", ".mcp.json", "--dry-run"]).exits(0);
    detonate.run(&["wrap", ".mcp.json", "note"]).exits(2).says("try: `notes`");
    detonate.run(&["wrap", ".mcp.json", "--", "--allow-hots", "a"]).exits(2).says("--allow-host");
    assert_eq!(detonate.read(".mcp.json"), original);

    detonate.run(&["wrap", ".mcp.json", "--out", "evidence"]).exits(0);
    let backup = format!("state/detonate/.backups{}.bak", config.display());
    assert_eq!(detonate.read(&backup), original);
    assert_eq!(detonate.path(&backup).metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let entry = &detonate.json(".mcp.json")["mcpServers"]["notes"];
    let mut command = detonate.program(entry["command"].as_str().unwrap());
    command.args(entry["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()));
    command.env("GREETING", "hello ");
    let mut proxy = Proxy::start(command);
    proxy.initialize();
    assert_eq!(proxy.call(7, "read", json!({})), "hello world");
    proxy.finish().exits(0);
    assert_eq!(detonate.json("evidence/notes/report.json")["tool_calls"][0]["tool"], "read");

    detonate.run(&["unwrap", ".mcp.json"]).exits(0);
    assert_eq!(detonate.read(".mcp.json"), original);
    assert_eq!(detonate.read(&backup), original);
}
