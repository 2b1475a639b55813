//! Writes a SARIF *log*, which is the standard's name for the whole file: the rules with their
//! help, and as many results as GitHub accepts.

use std::cmp::Reverse;
use std::io::{self, Write};

use serde::Deserialize as _;
use serde_json::{Value, json};

use crate::report::escape::EscapingWriter;
use detonate_analysis::Severity;
use detonate_analysis::rules::{self, Rule};
use detonate_evidence::text::shorten;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
/// GitHub shows this many results of a run, and refuses a run with five times as many.
pub(super) const MAX_RESULTS: usize = 5000;
/// GitHub refuses a file of over 10 MB after compression.
const MAX_RESULT_BYTES: usize = 8 << 20;
/// GitHub takes 1,000 characters, and shortening adds one.
const MAX_DESCRIPTION: usize = 999;

/// Code scanning shows nothing but results, so without this a run that was blind would look clean.
pub(super) const INCOMPLETE: Rule = Rule {
    id: "incomplete-run",
    severity: Severity::Medium,
    title: "The run missed something",
    help: "The evidence has a gap, so the absence of a finding proves nothing. The message names \
           the gap. Remove its cause and run again.",
};

/// One run of SARIF.
#[derive(Default)]
pub(super) struct Log {
    pub results: Vec<Value>,
    pub invocations: Vec<Value>,
    pub category: Option<String>,
    /// How many results have been dropped to stay within the limits.
    pub left_out: usize,
}

impl Log {
    pub fn write(mut self, out: &mut dyn Write) -> io::Result<()> {
        self.keep_within_limits();
        self.say_what_is_left_out();
        let rules: Vec<_> = rules::all().chain([&INCOMPLETE]).collect();
        for result in &mut self.results {
            if let Some(index) = rules.iter().position(|rule| result["ruleId"] == rule.id) {
                result["ruleIndex"] = index.into();
            }
        }
        let rules: Vec<_> = rules.iter().map(|rule| self.describe(rule)).collect();
        let version = env!("CARGO_PKG_VERSION");
        let mut run = json!({
            "tool": { "driver": { "name": "detonate", "semanticVersion": version, "rules": rules } },
        });
        if let Some(category) = self.category {
            run["automationDetails"] = json!({ "id": category });
        }
        run["invocations"] = self.invocations.into();
        run["results"] = self.results.into();
        let mut log = json!({ "$schema": SCHEMA, "version": "2.1.0" });
        log["runs"] = vec![run].into();
        serde_json::to_writer(EscapingWriter(&mut *out), &log)?;
        writeln!(out)
    }

    /// Keeps the most severe results.
    pub fn keep_within_limits(&mut self) {
        self.results.sort_by_cached_key(|result| Reverse(open_severity(result)));
        let mut bytes = 0;
        let fits = |result: &&Value| {
            bytes += written_size(result);
            bytes <= MAX_RESULT_BYTES
        };
        let kept = self.results.iter().take(MAX_RESULTS).take_while(fits).count();
        self.left_out += self.results.drain(kept..).count();
    }

    fn say_what_is_left_out(&mut self) {
        if self.left_out == 0 {
            return;
        } else if self.invocations.is_empty() {
            self.invocations.push(json!({ "executionSuccessful": true }));
        }
        let text = format!("The {} least severe findings are only in report.json.", self.left_out);
        self.invocations[0]["toolExecutionNotifications"] =
            json!([{ "level": "warning", "message": { "text": text } }]);
    }

    fn describe(&self, rule: &Rule) -> Value {
        // GitHub ranks an alert by its rule's score, so that is the score of the rule's worst result.
        let worst = self.results.iter().find(|result| result["ruleId"] == rule.id);
        let score = match worst.map_or(Some(rule.severity), open_severity) {
            Some(Severity::Critical) => "9.5",
            Some(Severity::High) => "8.0",
            Some(Severity::Medium) => "5.5",
            Some(Severity::Low) => "3.0",
            Some(Severity::Info) | None => "0.1",
        };
        json!({
            "id": rule.id,
            "shortDescription": { "text": rule.title },
            "fullDescription": { "text": shorten(rule.help, MAX_DESCRIPTION) },
            "help": { "text": rule.help },
            "defaultConfiguration": { "level": level(rule.severity) },
            "properties": { "tags": ["security", "mcp"], "security-severity": score },
        })
    }
}

/// How many bytes `value` takes in a log.
pub(super) fn written_size(value: &Value) -> usize {
    let mut text = Vec::new();
    _ = serde_json::to_writer(EscapingWriter(&mut text), value);
    text.len()
}

/// SARIF's word for a severity.
pub(super) fn level(severity: Severity) -> &'static str {
    match severity {
        Severity::Critical | Severity::High => "error",
        Severity::Medium => "warning",
        Severity::Low | Severity::Info => "note",
    }
}

/// A result's severity, unless an exception accepts it.
fn open_severity(result: &Value) -> Option<Severity> {
    let severity = Severity::deserialize(&result["properties"]["severity"]).ok();
    severity.filter(|_| result["suppressions"].get(0).is_none())
}
