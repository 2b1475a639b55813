//! Servers on the official SDKs, in each of their HTTP transports, with no flag to say so.

use super::findings;
use crate::session::sdks::SdkProgram;
use crate::session::{gaps, text, touches};
use crate::support::{BINARY, Detonate, Outcome, in_both_sandboxes};

in_both_sandboxes!(the_driver_finds_each_sdks_endpoint, server_everything_speaks_both_transports);

const EVERYTHING: &str = "npm:@modelcontextprotocol/server-everything@2026.8.31";

fn the_driver_finds_each_sdks_endpoint(detonate: Detonate) {
    for (script, argument, transport, revision, expected) in [
        ("server_1.py", "sse", "sse", "2025-11-25", None),
        ("server_1.py", "streamable-http", "http", "2025-11-25", None),
        ("server_2.py", "streamable-http", "http", "2026-07-28", None),
        ("server-2-http.mjs", "", "http", "2026-07-28", Some("medium foreign-origin")),
    ] {
        let mut command =
            SdkProgram::new(script).in_a_sandbox(&["trace", "--call", r#"echo={"text":"é"}"#]);
        command.push(argument.to_owned());
        let (printed, report) = (detonate.run(&command).exits(0).json(), detonate.report());
        assert_eq!(printed["handshake"]["protocolVersion"], revision, "{script}");
        assert_eq!(text(&printed["results"][0]), "é", "{script}");
        assert_eq!(report["sandbox"]["transport"], transport, "{script}");
        assert!(touches(&report["tool_calls"][0], "/tmp/echoed"), "{script}");
        assert_eq!(findings(&report), Vec::from_iter(expected), "{script}");
    }
}

fn server_everything_speaks_both_transports(detonate: Detonate) {
    for (argument, path) in [("streamableHttp", "/mcp"), ("sse", "/sse")] {
        let calls = ["--call", r#"echo={"message":"hi"}"#, "--call", "get-roots-list"];
        let words = [
            &["trace", "--out", "out", "--client-features"][..],
            &calls,
            &[EVERYTHING, "--", argument],
        ];
        let (printed, report) = (detonate.run(&words.concat()).exits(0).json(), detonate.report());
        assert_eq!(text(&printed["results"][0]), "Echo: hi");
        // It asks for the roots in a request of its own.
        assert!(text(&printed["results"][1]).contains("file:///sandbox-data"), "{printed}");
        assert_eq!(report["sandbox"]["endpoint"], format!("http://127.0.0.1:3001{path}"));
        assert_eq!(findings(&report), ["medium foreign-origin", "medium open-listener"]);
        assert_eq!(report["capture"]["skipped_lines"], 0);
    }
}

/// `greet` asks the user: in a request of the server's own, or in a second round if `mode` is `auto`.
fn a_client_on_stdio_reaches_it(
    mode: &str,
    transport: &str,
    isolation: &str,
    sandbox: &'static str,
) {
    let (detonate, client) = (Detonate::new(sandbox), SdkProgram::new("client.mjs"));
    let server =
        SdkProgram::new("server_2.py").in_a_sandbox(&[BINARY, "proxy", "--isolation", isolation]);
    let mut command = detonate.offline("env");
    command.args(client.on_the_host()).arg(mode).args(server).arg(transport);
    let results = Outcome::of(&mut command).exits(0).json()["results"].take();
    assert_eq!(results[0]["content"][0]["text"], "é\u{2028}🙂");
    assert_eq!(results[1]["content"][0]["text"], "hello you");
    // A client gives its server 2 s to end, which a loaded machine may miss.
    detonate.run(&["report", "out"]).exits(0);
    let report = detonate.report();
    assert!(touches(&report["tool_calls"][0], "/tmp/echoed"));
    assert_eq!(gaps(&report), [""; 0]);
}

#[test]
fn the_proxy_presents_a_session_on_stdio() {
    a_client_on_stdio_reaches_it("legacy", "streamable-http", "fresh", "native");
}

#[test]
fn the_proxy_presents_a_stateless_server_on_stdio() {
    a_client_on_stdio_reaches_it("auto", "streamable-http", "shared", "docker");
}

#[test]
fn the_proxy_presents_the_older_transport_on_stdio() {
    a_client_on_stdio_reaches_it("legacy", "sse", "serial", "native");
}
