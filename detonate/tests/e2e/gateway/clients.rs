//! Ordinary traffic from common HTTP libraries and programs is answered and recorded. Each request
//! is tied to the call and the process that sent it.

use serde_json::{Value, json};

use super::{assert_contains, findings, line, list, reply, requests, trace};
use crate::support::{Detonate, each, in_both_sandboxes, tools};

const SERVER: &str = include_str!("../../fixtures/gateway/clients.py");

in_both_sandboxes!(
    every_client_trusts_the_gateway,
    any_address_is_answered_but_loopback_is_left_alone,
    a_refused_certificate_is_a_gap,
);

fn program<'a>(report: &'a Value, pid: &Value) -> &'a Value {
    &list(&report["processes"]).iter().find(|process| process["pid"] == *pid).unwrap()["program"]
}

fn every_client_trusts_the_gateway(detonate: Detonate) {
    let clients = [
        ("fetch", "node", "HTTP/1.1"),
        ("https", "node", "HTTP/1.1"),
        ("http2", "node", "HTTP/2.0"),
        ("urllib", "python", "HTTP/1.1"),
        ("requests", "python", "HTTP/1.1"),
        ("httpx", "python", "HTTP/1.1"),
        ("curl", "curl", "HTTP/1.1"),
        ("curl2", "curl", "HTTP/2.0"),
        ("bare", "curl", "HTTP/2.0"),
        ("git", "git-remote-http", "HTTP/2.0"),
    ];
    let calls = clients.map(|(client, ..)| ("get", json!({ "client": client })));
    let libraries = tools::pip(&["requests==2.32.5", "httpx==0.28.1"]);
    let mount = format!("--mount={}:/libraries", libraries.display());
    trace(&detonate, SERVER, &[&mount], &calls).exits(0);

    let report = detonate.report();
    for ((client, sender, version), call) in clients.into_iter().zip(list(&report["tool_calls"])) {
        assert_eq!(reply(call), "{}", "{client}");
        let request = requests(call)[0];
        assert_contains(
            &request["wire"]["summary"],
            &format!("GET https://{client}.test/by/{client}"),
        );
        assert_contains(program(&report, &request["pid"]), sender);
        assert_contains(&line(&detonate, &request["evidence"]).into(), version);
        let syscall = format!(" {}(", request["syscall"].as_str().unwrap());
        assert_contains(&line(&detonate, &request["wire"]["sent_at"]).into(), &syscall);
        for action in ["lookup", "connect"] {
            let is_named =
                |seen: &Value| seen["action"] == action && seen["host"] == format!("{client}.test");
            assert!(list(&call["observations"]).iter().any(is_named), "{client}: no {action}");
        }
    }
    assert_eq!(report["coverage"][0]["status"], "simulated");
}

fn any_address_is_answered_but_loopback_is_left_alone(detonate: Detonate) {
    let calls = [("anywhere", json!({})), ("own_listener", json!({})), ("closed", json!({}))];
    trace(&detonate, SERVER, &["--fail-on=medium"], &calls).exits(1);

    let report = detonate.report();
    let [anywhere, own, closed] = list(&report["tool_calls"]) else { panic!("{report}") };
    let summaries: Vec<_> =
        requests(anywhere).iter().map(|seen| &seen["wire"]["summary"]).collect();
    let expected = [
        "GET http://203.0.113.9:31337/",
        "GET http://10.1.2.3/",
        "GET http://[2001:db8::9]:8080/",
        "14 bytes of tcp to raw.test:6379",
        "8 bytes of udp to udp.test:8125",
    ];
    assert_eq!(summaries, expected);
    assert!(requests(anywhere).iter().all(|seen| seen["pid"] != 0));
    assert_eq!((reply(own), requests(own).len()), ("my own", 0));
    let subjects: Value =
        findings(&report, closed, "undeclared-network").into_iter().cloned().collect();
    assert!(each(&subjects, "subject").contains(&"surprise.test:443"), "{subjects}");
    assert_eq!(report["capture"]["gaps"], json!([]));
}

fn a_refused_certificate_is_a_gap(detonate: Detonate) {
    trace(&detonate, SERVER, &[], &[("pinned", json!({}))]).exits(3);
    let records = detonate.json_lines("out/network.jsonl");
    let unread = records.iter().filter(|record| record["kind"] == "unread");
    assert_eq!(
        unread.map(|record| &record["server_name"]).collect::<Vec<_>>(),
        ["pinned.test", "node.test"]
    );
    let gaps = &detonate.report()["capture"]["gaps"];
    assert_eq!(each(gaps, "kind"), ["unread-traffic"; 2]);
}

#[test]
fn a_kept_alive_connection_serves_several_calls() {
    let detonate = Detonate::new("native");
    let words: Vec<_> = (0..30).map(|number| format!("word {number}")).collect();
    let mut proxy = detonate.proxy(SERVER, &["--network", "sinkhole"]);
    for word in &words {
        assert_eq!(proxy.call(word.as_str(), "kept", json!({ "word": word })), "{}");
    }
    proxy.finish().exits(0);
    assert_eq!(list(&detonate.report()["tool_calls"]).len(), words.len());

    for (word, call) in words.iter().zip(list(&detonate.report()["tool_calls"])) {
        let [request] = requests(call)[..] else { panic!("{call}") };
        assert_eq!(request["wire"]["arguments"], json!([word]));
    }
    let records = detonate.json_lines("out/network.jsonl");
    let mut ports: Vec<_> = records
        .iter()
        .filter(|record| record["kind"] == "http")
        .map(|record| &record["client"])
        .collect();
    ports.dedup();
    assert_eq!(ports.len(), 1);
}

#[test]
fn each_fresh_sandbox_has_its_own_traffic() {
    let detonate = Detonate::new("native");
    let calls = ["first", "second"].map(|word| ("kept", json!({ "word": word })));
    trace(&detonate, SERVER, &["--isolation=fresh"], &calls).exits(0);
    for ((_, arguments), call) in calls.iter().zip(list(&detonate.report()["tool_calls"])) {
        let [request] = requests(call)[..] else { panic!("{call}") };
        assert_eq!(request["wire"]["arguments"][0], arguments["word"]);
        assert_contains(&request["wire"]["sent_at"]["file"], "call-");
    }
}
