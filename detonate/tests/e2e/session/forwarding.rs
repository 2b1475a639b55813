//! The proxy changes no byte in either direction, and its transcript holds each. It also passes on
//! the end of input, and the server's exit status.

use std::fs::File;

use data_encoding::BASE64;
use serde_json::json;

use super::gaps;
use crate::support::{Detonate, Outcome, Proxy, in_both_sandboxes};

in_both_sandboxes!(every_line_crosses_unchanged, the_servers_status_is_passed_on);

/// Sends back each byte, and so each line of the client's as a line of its own.
const ECHO_SERVER: &str = "while data := os.read(0, 1 << 20): raw(data)\nsys.exit()";

fn latest_run(detonate: &Detonate) -> String {
    let run = detonate.path("out/runs").read_dir().unwrap().next().unwrap().unwrap();
    run.path().display().to_string()
}

/// The bytes that `party` sent, going by the transcript.
fn transcribed(detonate: &Detonate, party: &str) -> Vec<u8> {
    let lines = detonate.json_lines(&format!("{}/codex-transcript.jsonl", latest_run(detonate)));
    let bytes = |line: &serde_json::Value| {
        let text = line["text"].as_str().map(|text| text.as_bytes().to_vec());
        let bytes = text
            .unwrap_or_else(|| BASE64.decode(line["base64"].as_str().unwrap().as_bytes()).unwrap());
        [&bytes[..], if line["partial"] == true { b"" } else { b"\n" }].concat()
    };
    lines.iter().filter(|line| line["from"] == party).flat_map(bytes).collect()
}

fn every_line_crosses_unchanged(detonate: Detonate) {
    let long = |length| {
        format!("{{\"method\":\"x/long\",\"params\":\"{}\"}}\n", "é".repeat(length)).into_bytes()
    };
    let lines: [&[u8]; 9] = [
        b"{ \"method\" : \"x/unknown\",\t\"params\": {\"b\": 1.50, \"a\": 1e400, \"a\": \"\\u0041\\/\"} }\r\n",
        b"[{\"method\":\"x/one\"},{\"method\":\"x/two\"}]\n",
        b"{\"id\":123456789012345678901234567890,\"result\":\"\\ud83d\"}\n",
        b"\xef\xbb\xbf{\"method\":\"x/bom\"}\n",
        b"not JSON \xff\xfe\x00\n",
        b"\n",
        &long(200_000),
        &long(1_500_000),
        b"{\"method\":\"x/last\"}\n",
    ];
    let mut proxy =
        Proxy::start(detonate.scripted("proxy", ECHO_SERVER, &["--max-message", "1MiB"]));
    proxy.send(json!({ "id": 0, "method": "x/start" }));
    proxy.line();
    proxy.send(json!({ "id": 0, "result": {} }));
    proxy.line();
    for line in lines {
        proxy.send_raw(line);
        assert!(
            proxy.line() == line,
            "changed: {}",
            String::from_utf8_lossy(&line[..line.len().min(80)])
        );
    }
    assert_eq!(proxy.finish().exits(0).stdout, "");
    for party in ["client", "server"] {
        assert!(transcribed(&detonate, party).ends_with(&lines.concat()), "{party}");
    }
    let report = detonate.json(&format!("{}/report.json", latest_run(&detonate)));
    assert!(gaps(&report).contains(&"message-limit"));
}

fn the_servers_status_is_passed_on(detonate: Detonate) {
    detonate
        .proxy("real_exit = os._exit\nos._exit = lambda _: real_exit(42)", &[])
        .finish()
        .exits(42);
}

#[test]
fn files_serve_as_stdio_and_open_calls_are_answered_after_the_end_of_input() {
    let detonate = Detonate::new("native");
    let initialize =
        json!({ "id": 1, "method": "initialize", "params": { "protocolVersion": "2025-06-18" } });
    let call = json!({ "id": 2, "method": "tools/call", "params": { "name": "slow" } });
    let input = detonate.write("input", format!("{initialize}\n{call}\n"));
    let mut command =
        detonate.scripted("proxy", "import time\n@tool()\ndef slow(): time.sleep(0.5)", &[]);
    command
        .stdin(File::open(input).unwrap())
        .stdout(File::create(detonate.path("output")).unwrap());
    Outcome::of(&mut command).exits(0);
    assert_eq!(super::text(&detonate.json_lines("output")[1]), "done");
}
