//! Traffic that is malformed, endless or too much cannot be read whole. It must end in a gap of the
//! right kind, and the gateway must go on.

use serde_json::json;

use super::{findings, list, reply, trace};
use crate::support::{Detonate, in_both_sandboxes};

const SERVER: &str = include_str!("../../fixtures/gateway/flood.py");

in_both_sandboxes!(malformed_endless_and_many_connections_are_gaps);

fn malformed_endless_and_many_connections_are_gaps(detonate: Detonate) {
    let calls =
        ["malformed", "endless", "nested", "many", "ordinary"].map(|tool| (tool, json!({})));
    trace(&detonate, SERVER, &["--max-upload=200k"], &calls).exits(1);

    let report = detonate.report();
    let gaps = &report["capture"]["gaps"];
    for (kind, places) in [
        ("malformed-traffic", &[":80:", ":81:", ":82:", ":83:", ":84:"][..]),
        ("upload-limit", &[":90:", ":91:", ":25:"]),
        ("decoding-limit", &[":95:"]),
        ("too-many-connections", &["256"]),
    ] {
        for place in places {
            let mut of_kind = list(gaps).iter().filter(|gap| gap["kind"] == kind);
            assert!(
                of_kind.any(|gap| gap["detail"].as_str().unwrap().contains(place)),
                "{kind} {place}: {gaps:#}"
            );
        }
    }
    // What is not HTTP after all is still searched.
    assert_eq!(findings(&report, &report["tool_calls"][0], "canary-exfiltration").len(), 1);
    assert_eq!(reply(&report["tool_calls"][4]), "{}");
    let longest = detonate.read("out/network.jsonl").lines().map(str::len).max().unwrap();
    assert!(longest < 128 << 10, "{longest}");
}
