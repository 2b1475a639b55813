//! Tests of the gateway. A Python server in a real sandbox sends traffic with real programs and
//! libraries, and each test reads the report and `network.jsonl`.

mod allowed;
mod clients;
mod encodings;
pub mod fake_internet;
mod findings;
mod har;
mod limits;

use serde_json::Value;

use crate::support::{Detonate, Outcome};

/// Runs `trace` on `script` with `flags`, and makes each call: a tool and its arguments.
fn trace(detonate: &Detonate, script: &str, flags: &[&str], calls: &[(&str, Value)]) -> Outcome {
    Outcome::of(&mut command(detonate, script, flags, calls))
}

fn command(
    detonate: &Detonate,
    script: &str,
    flags: &[&str],
    calls: &[(&str, Value)],
) -> std::process::Command {
    let calls: Vec<_> =
        calls.iter().map(|(tool, arguments)| format!("--call={tool}={arguments}")).collect();
    let flags: Vec<_> = flags.iter().copied().chain(calls.iter().map(String::as_str)).collect();
    detonate.scripted("trace", script, &[&["--timeout=120s"], &flags[..]].concat())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// The text that a call returned.
fn reply(call: &Value) -> &str {
    call["response"]["result"]["content"][0]["text"].as_str().unwrap()
}

/// What the gateway read during a call, apart from DNS.
fn requests(call: &Value) -> Vec<&Value> {
    list(&call["observations"]).iter().filter(|seen| seen["action"] == "request").collect()
}

/// The findings of `rule` that belong to `call`.
fn findings<'a>(report: &'a Value, call: &Value, rule: &str) -> Vec<&'a Value> {
    let is_wanted = |finding: &&Value| {
        let is_merged =
            finding["request_ids"].as_array().is_some_and(|ids| ids.contains(&call["id"]));
        finding["rule"] == rule && (finding["request_id"] == call["id"] || is_merged)
    };
    list(&report["findings"]).iter().filter(is_wanted).collect()
}

/// The line that `evidence` points at.
fn line(detonate: &Detonate, evidence: &Value) -> String {
    let text = detonate.read(&format!("out/{}", evidence["file"].as_str().unwrap()));
    text.lines().nth(evidence["line"].as_u64().unwrap() as usize - 1).unwrap().to_owned()
}

#[track_caller]
fn assert_contains(text: &Value, part: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(part)), "{part:?} is not in {text}");
}
