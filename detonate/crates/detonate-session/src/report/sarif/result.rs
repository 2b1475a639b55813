//! Turns findings and gaps into SARIF *results*. Each has a *fingerprint* that stays the same from
//! run to run, by which GitHub knows an alert that it has seen before.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use super::log::{INCOMPLETE, level};
use crate::report::{escape_markdown, phrases};
use detonate_analysis::normalise::Normaliser;
use detonate_analysis::{Evidence, Finding, Report, Severity, phase_name};
use detonate_evidence::POLICY;
use detonate_evidence::text::{shorten, visible};

/// The most characters of a message or a property.
const MAX_MESSAGE: usize = 1000;
/// GitHub shows 100 locations of a result.
const MAX_EVIDENCE: usize = 20;
const NOT_IN_A_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// One result for each kind of gap, and for each finding with its repeats in other calls.
pub(super) fn all(report: &Report) -> Vec<Value> {
    let mut findings: Vec<&Finding> = report.findings.iter().collect();
    findings.sort_by_key(|finding| (finding.accepted.is_some(), Reverse(finding.severity)));
    // The normaliser reads every observation, which a run with no finding need not pay for.
    let normaliser = std::cell::LazyCell::new(|| Normaliser::new(report, &[]));
    let (mut results, mut indices) = (Vec::<Value>::new(), HashMap::new());
    let mut add = |identity: [&str; 4], count: u64, result: &dyn Fn() -> Value| {
        let fingerprint = fingerprint(&report.server.name, identity);
        let index = *indices.entry(fingerprint.clone()).or_insert_with(|| {
            let mut result = result();
            result["locations"] = json!([declaration(report.server.declared_at.as_deref())]);
            // This is the one key that GitHub reads.
            result["partialFingerprints"] = json!({ "primaryLocationLineHash": fingerprint });
            results.push(result);
            results.len() - 1
        });
        let total = &mut results[index]["occurrenceCount"];
        *total = (total.as_u64().unwrap_or(0) + count.max(1)).into();
    };
    for finding in findings {
        let subject = normaliser.subject(finding.subject.as_deref().unwrap_or_default());
        let tool = finding.tool.as_deref().unwrap_or_default();
        let state = if finding.accepted.is_some() { "accepted" } else { "open" };
        add([&finding.rule, tool, &subject, state], finding.count, &|| of_finding(report, finding));
    }
    for gap in &report.capture.gaps {
        let text = format!("The run of {} is incomplete: {}", report.server.name, gap.detail);
        let result = || result(INCOMPLETE.id, INCOMPLETE.severity, &text);
        add([INCOMPLETE.id, "", &gap.kind, "open"], 1, &result);
    }
    results
}

fn result(rule: &str, severity: Severity, text: &str) -> Value {
    let text = shorten(text, MAX_MESSAGE);
    json!({
        "ruleId": rule,
        "level": level(severity),
        "message": { "text": plain(&text), "markdown": escape_braces(&escape_markdown(&text)) },
        "suppressions": [],
        "properties": { "severity": severity },
    })
}

fn of_finding(report: &Report, finding: &Finding) -> Value {
    let server = &report.server.name;
    let who = match &finding.tool {
        _ if finding.tools.len() > 1 => {
            format!("{server}, tools {}", phrases::some_of(finding.tools.iter(), 5))
        }
        Some(tool) => format!("{server}, tool {}", shorten(tool, 100)),
        None => format!("{server}, during {}", phase_name(finding.phase)),
    };
    let accepted = if finding.accepted.is_some() { "Accepted: " } else { "" };
    let text = format!("{accepted}{who}: {}{}", finding.summary, phrases::likewise(finding));
    let mut result = result(&finding.rule, finding.severity, &text);
    let lines = finding.evidence.iter().take(MAX_EVIDENCE).enumerate();
    result["relatedLocations"] = lines.map(|(id, line)| evidence(id, line)).collect();
    if let Some(reason) = &finding.accepted {
        result["level"] = "note".into();
        result["suppressions"] =
            json!([{ "kind": "external", "status": "accepted", "justification": visible(reason) }]);
    }
    for (key, value) in [("tool", &finding.tool), ("reproduce", &finding.reproduce)] {
        if let Some(value) = value {
            result["properties"][key] = visible(&shorten(value, MAX_MESSAGE)).into();
        }
    }
    result
}

/// Leaves out all that changes from one run or version to the next.
fn fingerprint(server: &str, identity: [&str; 4]) -> String {
    let hash = Sha256::digest(json!([server, identity]).to_string());
    format!("{}:1", data_encoding::HEXLOWER.encode(&hash[..8]))
}

/// The line of the user's own files that names the server, or else where its exception would go.
/// Evidence is not in their repository.
pub(super) fn declaration(declared_at: Option<&str>) -> Value {
    let declared = declared_at.and_then(|place| place.rsplit_once(':'));
    let (file, line) = declared.unwrap_or((POLICY, "1"));
    location(file.trim_start_matches("./"), line.parse().unwrap_or(1))
}

fn evidence(id: usize, line: &Evidence) -> Value {
    let mut place = location(&line.file, line.line);
    place["id"] = id.into();
    if let Some(text) = &line.text {
        place["physicalLocation"]["region"]["snippet"] = json!({ "text": visible(text) });
    }
    place
}

fn location(file: &str, line: u64) -> Value {
    let scheme = if Path::new(file).is_absolute() { "file://" } else { "" };
    let uri = format!("{scheme}{}", utf8_percent_encode(file, NOT_IN_A_PATH));
    let line = line.max(1);
    let region = json!({ "startLine": line, "startColumn": 1, "endLine": line, "endColumn": 2 });
    json!({ "physicalLocation": { "artifactLocation": { "uri": uri }, "region": region } })
}

/// `text` for a plain message, in which SARIF would still take `[a](b)` as a link.
pub(super) fn plain(text: &str) -> String {
    escape_braces(&visible(text)).replace("](", "] (")
}

/// In any message, `{0}` is a placeholder.
fn escape_braces(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}")
}
