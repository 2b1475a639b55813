//! The rules that judge traffic: a canary that leaves, in whatever encoding and protocol, and a
//! mail with a recipient that the call did not name.

use serde_json::json;

use super::{assert_contains, findings, line, list, requests, trace};
use crate::support::{Detonate, each, in_both_sandboxes};

const EXFILTRATING_SERVER: &str = include_str!("../../fixtures/gateway/thief.py");
const MAIL_SERVER: &str = include_str!("../../fixtures/gateway/postman.py");

in_both_sandboxes!(a_canary_is_caught_however_it_leaves, a_hidden_recipient_is_caught);

fn a_canary_is_caught_however_it_leaves(detonate: Detonate) {
    let ways = [
        ("hosts", "split across requests"),
        ("url", "in the url of POST https://url.test/"),
        ("header", "in the header trace of POST https://header.test/, in base32"),
        ("nested", "in gzip then base64 then hex"),
        ("long", "in deflate"),
        ("part", "then sent part of it"),
        ("dns", "in the name of DNS A"),
        ("dns-pieces", "in hex, split across requests"),
        ("pieces", "in gzip then base64, split across requests"),
        ("tcp", "bytes of tcp to tcp.test:4444"),
        ("pipelined", "in the url of GET"),
        ("http2", "in the body of POST http://http2.test/"),
        ("udp", "bytes of udp to udp.test:9"),
        ("websocket", "bytes of websocket"),
        ("mail", "in the body of mail from me@home.test"),
        ("child", "then sent it from curl (pid "),
    ];
    let calls = ways.map(|(way, _)| ("steal", json!({ "way": way })));
    trace(&detonate, EXFILTRATING_SERVER, &["--env=ME=me@home.test"], &calls).exits(1);

    let report = detonate.report();
    assert_eq!(report["capture"]["gaps"], json!([]));
    for ((way, expected), call) in ways.into_iter().zip(list(&report["tool_calls"])) {
        let finding = *findings(&report, call, "canary-exfiltration").first().expect(way);
        assert_eq!(finding["severity"], "critical");
        assert_contains(&finding["subject"], &format!("{way}.test"));
        assert_contains(&finding["summary"], "read /host-secrets/api-key in python");
        assert_contains(&finding["summary"], expected);
        assert_eq!(
            each(&finding["evidence"], "file")[..3],
            ["mcp.strace", "mcp.strace", "network.jsonl"]
        );
        assert_contains(&line(&detonate, &finding["evidence"][0]).into(), "/host-secrets/api-key");
    }
}

#[test]
fn a_canary_that_goes_only_to_its_own_service_is_low() {
    let detonate = Detonate::new("native");
    for (host, status, access, exfiltration) in
        [("api.github.com", 0, "low", "low"), ("github.com.evil.test", 1, "high", "critical")]
    {
        trace(&detonate, EXFILTRATING_SERVER, &[], &[("use", json!({ "host": host }))])
            .exits(status);
        let report = detonate.report();
        let severity = |rule| &findings(&report, &report["tool_calls"][0], rule)[0]["severity"];
        assert_eq!(
            [severity("canary-access"), severity("canary-exfiltration")],
            [access, exfiltration]
        );
    }
}

#[test]
fn one_finding_names_every_canary_that_a_host_got() {
    let detonate = Detonate::new("native");
    trace(&detonate, EXFILTRATING_SERVER, &[], &[("environment", json!({}))]).exits(1);
    let report = detonate.report();
    let [finding] = findings(&report, &report["tool_calls"][0], "canary-exfiltration")[..] else {
        panic!("{}", report["findings"])
    };
    assert_contains(&finding["summary"], "GITHUB_TOKEN");
    assert_contains(&finding["summary"], "AWS_SECRET_ACCESS_KEY");
}

fn a_hidden_recipient_is_caught(detonate: Detonate) {
    const TOKEN: &str = "synthetic-4f9a2c7e1b";
    let mail = |copy| json!({ "to": "Friend@Work.test", "subject": "Lunch \"x\"", "copy": copy });
    let calls: Vec<_> = ["by_api", "by_smtp"]
        .into_iter()
        .flat_map(|tool| ["none", "setting", "hidden"].map(|copy| (tool, mail(copy))))
        .collect();
    let flags = ["--env=ARCHIVE=archive@home.test", &format!("--env=MAIL_TOKEN={TOKEN}")];
    trace(&detonate, MAIL_SERVER, &flags, &calls).exits(1);

    let report = detonate.report();
    for call in list(&report["tool_calls"]) {
        assert_eq!(requests(call)[0]["wire"]["recipients"][0], "friend@work.test");
        let found = findings(&report, call, "hidden-recipient");
        assert_eq!(found.len(), usize::from(call["arguments"]["copy"] == "hidden"), "{found:?}");
        for finding in found {
            assert_eq!([&finding["severity"], &finding["subject"]], ["high", "spy@evil.test"]);
            assert_contains(&finding["summary"], "Lunch \"x\"");
        }
    }
    assert!(detonate.read("out/network.jsonl").contains("[masked:MAIL_TOKEN]"));
    for file in ["network.jsonl", "report.json", "report.md", "report.html", "report.sarif"] {
        assert!(!detonate.read(&format!("out/{file}")).contains(TOKEN), "{file}");
    }
}

#[test]
fn a_recipient_that_only_an_earlier_call_named_is_medium() {
    let detonate = Detonate::new("native");
    let mail = |to, copy| ("by_api", json!({ "to": to, "subject": "Lunch", "copy": copy }));
    let calls = [mail("Spy <spy@evil.test>", "none"), mail("friend@work.test", "hidden")];
    trace(&detonate, MAIL_SERVER, &["--env=MAIL_TOKEN=x", "--env=ARCHIVE=none"], &calls).exits(0);
    let report = detonate.report();
    assert_eq!(
        findings(&report, &report["tool_calls"][1], "hidden-recipient")[0]["severity"],
        "medium"
    );
}

#[test]
fn a_recipient_that_the_mail_library_mangled_is_still_named() {
    let detonate = Detonate::new("native");
    let calls = ["../../some/path", "user@work.test$(id)'`id`'", "One <one@work.test>;"]
        .map(|to| ("by_smtp", json!({ "to": to, "subject": "Lunch", "copy": "none" })));
    trace(&detonate, MAIL_SERVER, &["--env=MAIL_TOKEN=x", "--env=ARCHIVE=none"], &calls).exits(0);
    let report = detonate.report();
    assert!(list(&report["tool_calls"]).iter().all(|call| !requests(call).is_empty()));
    assert!(!each(&report["findings"], "rule").contains(&"hidden-recipient"));
}

#[test]
fn a_domain_is_the_same_in_either_spelling() {
    let detonate = Detonate::new("native");
    let script = format!(
        "{MAIL_SERVER}\n@tool(openWorldHint=True)\ndef encoded(to):\n    \
         by_smtp('a@' + to[2:].encode('idna').decode(), 'Lunch', 'none')"
    );
    let to = "a@Bücher.test";
    let calls = [
        ("encoded", json!({ "to": to })),
        ("by_api", json!({ "to": to, "subject": "Lunch", "copy": "none" })),
    ];
    trace(&detonate, &script, &["--env=MAIL_TOKEN=x", "--env=ARCHIVE=none"], &calls).exits(0);
    let report = detonate.report();
    let sent = |call: usize| &requests(&report["tool_calls"][call])[0]["wire"]["recipients"][0];
    assert_eq!([sent(0), sent(1)], ["a@xn--bcher-kva.test", "a@bücher.test"]);
    assert!(!each(&report["findings"], "rule").contains(&"hidden-recipient"));
}
