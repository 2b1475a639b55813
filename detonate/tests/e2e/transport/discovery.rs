//! How a server's endpoint is found, and what the user is told when it is not.

use super::{CALL_ECHO, ECHO, listening};
use crate::session::text;
use crate::support::{Detonate, Outcome};

fn trace(script: &str, arguments: &str, flags: &[&str]) -> (Outcome, Detonate) {
    let (detonate, flags) = (Detonate::new("native"), [&CALL_ECHO, flags].concat());
    let mut command =
        listening(&detonate, "trace", &format!("{ECHO}\n{script}"), arguments, &flags);
    (Outcome::of(command.env("MY_TOKEN", "made-up-4Hq8Zr2")), detonate)
}

#[track_caller]
fn assert_found_at(url: &str, (outcome, detonate): (Outcome, Detonate)) {
    assert_eq!(text(&outcome.exits(0).json()["results"][0]), "hi");
    assert_eq!(detonate.report()["sandbox"]["endpoint"], url);
}

#[test]
fn a_printed_url_is_tried_beside_another_listener() {
    let script = r#"
Handler.endpoint = "/v1/rpc"
threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", 7000), BaseHTTPRequestHandler).serve_forever).start()
Handler.intercept = lambda self, _: self.headers["Host"] != "localhost:8123" and self.reply(403)
print("serving at http://localhost:8123/v1/rpc.", file=sys.stderr)
"#;
    assert_found_at("http://localhost:8123/v1/rpc", trace(script, "port=8123", &[]));
}

#[test]
fn a_redirect_to_a_final_slash_is_followed() {
    let script = r#"
Handler.endpoint = "/mcp/"
Handler.intercept = lambda self, _: self.path == "/mcp" and self.reply(307, Location="http://0.0.0.0:8123/mcp/")
"#;
    assert_found_at("http://127.0.0.1:8123/mcp/", trace(script, "port=8123", &[]));
}

#[test]
fn a_server_that_reads_its_stdin_is_found_all_the_same() {
    let script = "threading.Thread(target=sys.stdin.read, daemon=True).start()";
    assert_found_at("http://127.0.0.1:8123/mcp", trace(script, "port=8123", &[]));
}

#[test]
fn an_unusual_path_needs_endpoint_and_the_error_says_so() {
    let script = r#"Handler.endpoint = "/unusual""#;
    let remedy = "it listens on port 8123, with no MCP endpoint at /mcp, /sse, /: --endpoint http://localhost:8123/PATH";
    trace(script, "port=8123", &["--transport", "http"]).0.exits(4).says(remedy);
    // A setting that names the port gives it to the gateway, unless it is known to be the server's own.
    let taken = trace(script, "port=8123", &["--env", "BASE=http://localhost:8123"]).0.exits(4);
    taken.says("--endpoint http://localhost:8123/mcp");
    let flags = ["--endpoint", "localhost:8123/unusual", "--env", "BASE=http://localhost:8123"];
    assert_found_at("http://localhost:8123/unusual", trace(script, "port=8123", &flags));
}

#[test]
fn a_server_that_breaks_on_each_method_it_does_not_know_leaves_no_gap() {
    let script = r#"Handler.intercept = lambda _, message: message.get("method") in ["ping", "server/discover"] and 1 / 0"#;
    assert_found_at(
        "http://127.0.0.1:8123/mcp",
        trace(script, "port=8123", &["--transport", "http"]),
    );
}

#[test]
fn a_server_that_wants_a_key_gets_it_from_a_header() {
    let script = r#"
Handler.intercept = lambda self, _: self.headers["Authorization"] != "Bearer made-up-4Hq8Zr2" and self.reply(401)
"#;
    let refused = trace(script, "", &["--transport", "http"]).0.exits(4);
    refused
        .says("answered HTTP 401 Unauthorized")
        .says("--header 'Authorization: Bearer ${VARIABLE}'");
    let (outcome, detonate) = trace(script, "", &["--header", "Authorization: Bearer ${MY_TOKEN}"]);
    outcome.exits(0);
    assert_eq!(super::findings(&detonate.report()), [""; 0]);
    assert!(!detonate.read("out/run.json").contains("made-up-4Hq8Zr2"));
}

#[test]
fn a_server_on_stdio_may_listen_too() {
    let script = format!(
        r#"{ECHO}
import time
from http.server import *
class Dashboard(BaseHTTPRequestHandler):
    def do_GET(self): self.send_error(401)
    do_POST = do_GET
threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", 0), Dashboard).serve_forever, daemon=True).start()
print("starting", flush=True)
time.sleep(1)
"#
    );
    let detonate = Detonate::new("native");
    assert_eq!(text(&detonate.trace(&script, &CALL_ECHO).exits(0).json()["results"][0]), "hi");
    let report = detonate.report();
    assert!(report["sandbox"].get("transport").is_none());
    assert!(report["capture"]["skipped_lines"].as_u64() > Some(0));
}

#[test]
fn flags_that_do_not_fit_are_refused() {
    let detonate = Detonate::new("native");
    for (words, message) in [
        (
            &["npm:a", "--endpoint", "https://a.test/mcp"][..],
            "only plain http is spoken in a sandbox",
        ),
        (&["npm:a", "--endpoint", "http://a.test/mcp"], "that is not in the sandbox"),
        (&["npm:a", "--transport", "stdio", "--header", "A: b"], "has no URL and no headers"),
        (&["npm:a", "--header", "A: ${DETONATE_UNSET}"], "DETONATE_UNSET is not set"),
        (&["https://a.test/mcp", "--", "x"], "takes no arguments"),
        (&["https://me:made-up-1@a.test/mcp"], "[masked:the URL]@a.test/mcp` holds a login"),
        (&["https://"], "is not a URL"),
    ] {
        Outcome::of(detonate.offline(crate::support::BINARY).arg("trace").args(words))
            .exits(2)
            .says(message);
    }
}
