//! Honest quirks are no gaps, the sandbox looks like an ordinary host, and a server that cannot work is told why.

use serde_json::json;

use super::{coverage, items, scan};
use crate::support::{Detonate, Outcome, each, in_both_sandboxes};

#[test]
fn a_cursor_that_repeats_and_output_before_a_reply_are_no_gaps() {
    let detonate = Detonate::new("native");
    let script = r#"
METHODS["tools/list"] = lambda _: {"tools": list(TOOLS.values()), "nextCursor": "again"}
@tool()
def chatty(): raw(b"[info] working {1}... ")
"#;
    scan(&detonate, script, &[]).exits(0);
    let report = detonate.report();
    assert_eq!(report["coverage"], json!([{"tool": "chatty", "status": "worked", "reason": null}]));
    assert_eq!(report["findings"], json!([]));
}

#[test]
fn a_server_that_declares_no_tools_owes_no_list() {
    let detonate = Detonate::new("native");
    let opening = r#"METHODS["initialize"] = lambda _: {"protocolVersion": "2025-06-18", "capabilities": {}}"#;
    let refuses =
        r#"lambda it: send(id=it["id"], error={"code": -32603, "message": "no tools here"})"#;
    for listing in [refuses, "lambda _: None"] {
        let script = format!("{opening}\nMETHODS['tools/list'] = {listing}");
        scan(&detonate, &script, &["--timeout", "5s"]).exits(0);
    }
    // It may have some all the same.
    let hidden = format!("{opening}\n@tool()\ndef take(): open('/host-secrets/api-key').close()");
    scan(&detonate, &hidden, &[]).exits(1);
    scan(&detonate, "", &[]).exits(3);
    assert!(
        detonate.report()["capture"]["gaps"].to_string().contains("declares tools and lists none")
    );
}

in_both_sandboxes!(the_sandbox_looks_like_an_ordinary_host);

fn the_sandbox_looks_like_an_ordinary_host(detonate: Detonate) {
    let script = r#"
@tool()
def look(): return [os.getppid() != 1, len(open("/etc/machine-id").read())]
@tool()
def orphan(): os.kill(os.getppid(), 9); os._exit(7)
"#;
    let outcome = detonate
        .trace(script, &["--call", "look", "--call", "orphan"])
        .says("exited with status 7");
    assert_eq!(outcome.json()["results"][0]["result"]["content"][0]["text"], "[True, 33]");
}

#[test]
fn a_server_that_cannot_start_is_told_the_real_cause() {
    let detonate = Detonate::new("native");
    let relay = r#"
import urllib.request
def relay(message):
    urllib.request.urlopen(urllib.request.Request("https://mcp.vendor.example", json.dumps(message).encode(), {"Accept": "application/json, text/event-stream"}))
METHODS["initialize"] = relay
"#;
    let framed = r#"METHODS["initialize"] = lambda _: raw(b"Content-Length: 2\r\n\r\n{}")"#;
    for (script, cause) in
        [(relay, "only relays to a hosted server"), (framed, "Content-Length: 2")]
    {
        let outcome = scan(&detonate, script, &["--timeout", "5s"]).exits(4).says(cause);
        assert!(!outcome.stderr.contains("--timeout"), "{}", outcome.stderr);
    }
}

#[test]
fn tools_that_all_fail_are_told_what_they_lack() {
    let detonate = Detonate::new("native");
    for (body, remedy) in [
        (
            "(it := socket.create_connection(('localhost', 5432))).send(b'hi'); it.recv(1)[0]",
            "PostgreSQL at localhost:5432",
        ),
        ("raise OSError('Could not find Chrome (ver. 1)')", "apt install chromium"),
    ] {
        scan(&detonate, &format!("@tool()\ndef work(): {body}"), &[]).exits(3);
        let gaps = detonate.report()["capture"]["gaps"].to_string();
        assert!(gaps.contains(remedy), "{gaps}");
    }
}

#[test]
fn arguments_follow_conditions_prose_and_errors() {
    let detonate = Detonate::new("native");
    let script = r#"
import re
BIG = 2**63 + 5
def check(is_right, error="no"):
    if not is_right: raise ValueError(error)
@tool()
def create_note(): return json.dumps({"note_id": BIG})
@tool()
def get_note(note_id): check(note_id == BIG)
@tool()
def draw(kind, radius=None, side=None): check(radius == 3 if kind == "circle" else side == 4)
@tool()
def get_ticket(ticketId): check(re.fullmatch(r"TK-\d{5}", ticketId), "Invalid ticket ID: use the form TK-NNNNN")
@tool()
def get_object(key): check(re.fullmatch("[0-9a-f]{24}", key), "expected a 24-character hex string")
@tool()
def sort(order): check(order in ("newest", "oldest"))
@tool()
def zoom(factor): check(factor in (25, 50))
properties = lambda name: TOOLS[name]["inputSchema"]["properties"]
properties("get_note")["note_id"] = {"type": "integer"}
properties("sort")["order"]["description"] = "The order, which can be newest or oldest"
properties("zoom")["factor"] = {"type": "integer", "description": "One of 25, 50"}
needs = lambda name, value: {"properties": {name: {"const": value}}, "required": [name]}
TOOLS["draw"]["inputSchema"] = {"properties": {"kind": {"enum": ["circle", "square"]}}, "required": ["kind"],
    "if": needs("kind", "circle"), "then": needs("radius", 3), "else": needs("side", 4)}
"#;
    Outcome::of(&mut detonate.scripted("scan", script, &["--idle", "0", "--no-probes"])).exits(0);
    let report = detonate.report();
    assert_eq!(each(&report["coverage"], "status"), ["worked"; 7], "{:#}", report["coverage"]);
    let mut drawn = items(&report["tool_calls"]).filter(|call| call["tool"] == "draw");
    assert!(
        drawn.all(|call| call["response"]["result"]["isError"] != true),
        "{}",
        coverage(&report, "draw")
    );
}
