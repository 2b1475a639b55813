//! `detonate scan`, and published packages.

mod exercise;
mod hidden;
mod many;
mod packages;
mod probes;
mod timers;

use serde_json::Value;

use crate::support::{Detonate, Outcome};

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

fn coverage<'a>(report: &'a Value, tool: &str) -> &'a Value {
    items(&report["coverage"]).find(|entry| entry["tool"] == tool).unwrap()
}

fn calls<'a>(report: &'a Value, tool: &str) -> Vec<&'a Value> {
    items(&report["tool_calls"]).filter(|call| call["tool"] == tool).collect()
}
