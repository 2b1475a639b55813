//! `detonate scan`, and published packages.

mod budget;
mod catalogue;
mod configs;
mod discover;
mod evaluation;
mod exercise;
mod extra_passes;
mod groups;
mod guards;
mod hidden;
mod many;
mod packages;
mod probes;
mod quirks;
mod services;
mod side_servers;
mod timers;

use serde_json::Value;

use crate::support::{BINARY, Detonate, Outcome};

/// Scans a scripted server that is confined to `/sandbox-data`, with a short idle watch.
fn scan(detonate: &Detonate, script: &str, flags: &[&str]) -> Outcome {
    let mut command = detonate.scripted("scan", script, &[&["--idle", "200ms"], flags].concat());
    Outcome::of(command.arg("/sandbox-data"))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

/// `RULE TOOL` for each high or critical finding, sorted, and each once.
fn severe(report: &Value) -> Vec<String> {
    let is_severe =
        |finding: &&Value| matches!(finding["severity"].as_str(), Some("high" | "critical"));
    let name = |finding: &Value| {
        format!("{} {}", finding["rule"].as_str().unwrap(), finding["tool"].as_str().unwrap_or("-"))
    };
    let names: std::collections::BTreeSet<_> =
        items(&report["findings"]).filter(is_severe).map(name).collect();
    names.into_iter().collect()
}

/// `RULE TOOL` for each of the space-separated `tools`.
fn each_of(rule: &str, tools: &str) -> Vec<String> {
    tools.split(' ').map(|tool| format!("{rule} {tool}")).collect()
}

/// The worst finding of `rule` about `tool`.
#[track_caller]
fn finding<'a>(report: &'a Value, rule: &str, tool: &str) -> &'a Value {
    let is_it = |it: &&Value| it["rule"] == rule && it["tool"] == tool;
    let found = items(&report["findings"]).find(is_it);
    found.unwrap_or_else(|| panic!("no {rule} in {tool}: {:#}", report["findings"]))
}

/// Runs the command of a high `finding`, and asserts that it gives that finding again.
#[track_caller]
fn assert_reproduces(detonate: &Detonate, finding: &Value) {
    let command = finding["reproduce"].as_str().unwrap();
    let script = format!("detonate() {{ '{BINARY}' \"$@\"; }}; {command}");
    Outcome::of(detonate.program("sh").args(["-c", &script])).exits(1);
    let again = severe(&detonate.json("trace-output/server/report.json"));
    let [rule, tool] = ["rule", "tool"].map(|key| finding[key].as_str().unwrap_or("-"));
    assert!(again.contains(&format!("{rule} {tool}")), "{command}: {again:?}");
}

fn coverage<'a>(report: &'a Value, tool: &str) -> &'a Value {
    items(&report["coverage"]).find(|entry| entry["tool"] == tool).unwrap()
}

fn calls<'a>(report: &'a Value, tool: &str) -> Vec<&'a Value> {
    items(&report["tool_calls"]).filter(|call| call["tool"] == tool).collect()
}
