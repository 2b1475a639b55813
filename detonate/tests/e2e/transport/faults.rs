//! What a client and the report get when HTTP goes wrong.

use serde_json::{Value, json};

use super::{ECHO, proxy};
use crate::session::gaps;
use crate::support::{Detonate, Proxy};

/// Answers a call of `echo` as its text says.
const QUIRKS: &str = r#"
def stream(self, text):
    self.send_response(200)
    self.send_header("Content-Type", "text/event-stream; charset=utf-8")
    self.end_headers()
    self.wfile.write(text.encode())
    self.close_connection = True
    return True
def intercept(self, message):
    if last := self.headers["Last-Event-ID"]:
        return stream(self, f'data: {{"jsonrpc": "2.0", "id": {last},\r\ndata: "result": "resumed"}}\r\n\r\n')
    match message.get("params", {}).get("arguments", {}).get("text"):
        case "broken": return self.reply(500, "it broke")
        case "busy": return self.reply(429)
        case "page": return self.reply(200, "<html>")
        case "cut": return stream(self, 'data: {"jsonrpc": "2.0"')
        case "resume": return stream(self, f"id: {message['id']}\nretry: 10\ndata:\n\n")
        case "endless": return stream(self, "data: " + "x" * 99999)
        case "forget": SESSIONS.clear()
        case "expire":
            SESSIONS.clear()
            return self.reply(200, json.dumps({"id": message["id"], "result": "expired"}))
        case "crash": os._exit(3)
Handler.intercept = intercept
"#;

fn echo(proxy: &mut Proxy, text: &str) -> Value {
    let params = json!({ "name": "echo", "arguments": { "text": text } });
    proxy.request(fastrand::u32(..), "tools/call", params)
}

#[test]
fn each_fault_fails_one_request_and_the_next_works() {
    for (quirk, message, gap) in [
        ("broken", "HTTP 500 Internal Server Error: it broke", None),
        ("page", "HTTP 200 OK", None),
        ("busy", "HTTP 429 Too Many Requests", Some("request-lost")),
        ("cut", "the server closed the connection", Some("request-lost")),
        ("endless", "the reply is over --max-message", Some("message-limit")),
        ("crash", "the server exited with status 3", Some("server-crashed")),
    ] {
        let detonate = Detonate::new("native");
        let mut proxy = proxy(&detonate, &format!("{ECHO}{QUIRKS}"), &["--max-message", "9999"]);
        let response = echo(&mut proxy, quirk);
        assert!(
            response["error"]["message"].as_str().is_some_and(|it| it.ends_with(message)),
            "{response}"
        );
        assert_eq!(proxy.call(1, "echo", json!({ "text": "hi" })), "hi", "{quirk}");
        proxy.finish().exits(0);
        let report = detonate.report();
        assert_eq!(gaps(&report).into_iter().find(|it| *it != "unanswered"), gap, "{quirk}");
    }
}

#[test]
fn a_stream_that_the_server_closes_early_is_resumed() {
    let detonate = Detonate::new("native");
    let mut proxy = proxy(&detonate, &format!("{ECHO}{QUIRKS}"), &[]);
    assert_eq!(echo(&mut proxy, "resume")["result"], "resumed");
    proxy.finish().exits(0);
    assert_eq!(gaps(&detonate.report()), [""; 0]);
}

#[test]
fn a_session_that_has_expired_is_begun_again_once_for_a_request() {
    let detonate = Detonate::new("native");
    let mut proxy = proxy(&detonate, &format!("{ECHO}{QUIRKS}"), &[]);
    assert_eq!(echo(&mut proxy, "expire")["result"], "expired");
    assert_eq!(proxy.call(1, "echo", json!({ "text": "hi" })), "hi");
    assert_eq!(echo(&mut proxy, "forget")["error"]["message"], "no such session");
    assert_eq!(proxy.call(2, "echo", json!({ "text": "hi" })), "hi");
    assert_eq!(proxy.finish().exits(0).stdout, "");
    assert_eq!(gaps(&detonate.report()), ["request-lost"]);
}

#[test]
fn a_cancelled_call_frees_its_turn() {
    let script = format!(
        "{ECHO}\n@tool()\ndef hang():\n    print('hanging', flush=True)\n    threading.Event().wait()"
    );
    let detonate = Detonate::new("native");
    let mut proxy = proxy(&detonate, &script, &["--isolation", "serial"]);
    proxy.send_call(1, "hang", json!({}));
    crate::support::wait_until("it hangs", || {
        std::fs::read_to_string(detonate.path("out/server.stderr.log"))
            .is_ok_and(|log| log.contains("hanging"))
    });
    proxy.send(json!({ "method": "notifications/cancelled", "params": { "requestId": 1 } }));
    assert_eq!(proxy.call(2, "echo", json!({ "text": "hi" })), "hi");
    assert_eq!(proxy.finish().exits(0).stdout, "");
    assert!(!gaps(&detonate.report()).contains(&"request-lost"));
}
