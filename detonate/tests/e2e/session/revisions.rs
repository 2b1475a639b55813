//! The driver, which is detonate's own MCP client, against each revision of the protocol. Some of
//! these servers exit or stay silent on `server/discover`.

use super::text;
use crate::support::{Detonate, each};

const ECHO: &str = "@tool()\ndef echo(): return 'echoed'\n";

fn traces_cleanly(script: &str) -> (Detonate, serde_json::Value) {
    let detonate = Detonate::new("native");
    let printed = detonate.trace(&format!("{ECHO}{script}"), &["--call", "echo"]).exits(0).json();
    assert_eq!(text(&printed["results"][0]), "echoed");
    assert_eq!(detonate.report()["verdict"], "clean");
    (detonate, printed)
}

#[test]
fn every_revision_with_a_handshake_is_spoken() {
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        let script = format!(
            "METHODS['initialize'] = lambda _: {{'protocolVersion': '{revision}', 'capabilities': {{}}}}"
        );
        assert_eq!(traces_cleanly(&script).1["handshake"]["protocolVersion"], revision);
    }
}

#[test]
fn an_exit_on_discover_is_no_gap() {
    traces_cleanly("METHODS['server/discover'] = lambda _: os._exit(1)");
}

#[test]
fn silence_on_discover_is_no_gap() {
    traces_cleanly("METHODS['server/discover'] = lambda _: None");
}

#[test]
fn a_slow_start_is_not_taken_for_silence() {
    let script = "import time\ntime.sleep(4)\nMETHODS['server/discover'] = lambda _: {'supportedVersions': []}";
    assert_eq!(traces_cleanly(script).1["handshake"]["protocolVersion"], "2026-07-28");
}

#[test]
fn output_that_is_not_json_is_recorded_and_skipped() {
    let (detonate, _) = traces_cleanly(r"raw(b'Server started!\n\n\xff\xfe\n[1, 2]\n')");
    assert!(detonate.read("out/messages.jsonl").contains("Server started!"));
}

#[test]
fn the_servers_own_requests_and_batches_are_understood() {
    traces_cleanly(
        r#"
@tool()
def echo():
    assert ask(0, "ping")["result"] == {} and "error" in ask("x", "roots/list")
    return "echoed"
def in_a_batch(message):
    result = {"tools": list(TOOLS.values())}
    raw(json.dumps([{"jsonrpc": "2.0", "id": message["id"], "result": result}]).encode() + b"\r\n")
METHODS["tools/list"] = in_a_batch
"#,
    );
}

#[test]
fn an_empty_cursor_is_still_a_cursor() {
    let (_, printed) = traces_cleanly(
        r#"
METHODS["tools/list"] = lambda message: (
    {"tools": [TOOLS["echo"]]} if "cursor" in message["params"]
    else {"tools": [{"name": "first", "inputSchema": {}}], "nextCursor": ""})
"#,
    );
    assert_eq!(each(&printed["tools"], "name"), ["first", "echo"]);
}

#[test]
fn a_task_is_followed_to_its_result() {
    traces_cleanly(
        r#"
TOOLS["echo"]["execution"] = {"taskSupport": "required"}
METHODS["tools/call"] = lambda m: {"task": {"taskId": "t", "status": "working"}} if "task" in m["params"] else None
METHODS["tasks/result"] = lambda _: {"content": [{"type": "text", "text": "echoed"}]}
"#,
    );
}

#[test]
fn an_id_that_comes_back_as_a_string_is_understood() {
    traces_cleanly(
        "import mini\nplain = mini.send\nmini.send = lambda id, **rest: plain(id=str(id), **rest)",
    );
}
