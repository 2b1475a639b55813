//! Tests of SARIF's fingerprints, limits, escaping and merging.

use std::fs;

use serde_json::Value;

use super::log::MAX_RESULTS;
use super::*;
use detonate_analysis::{Evidence, Finding, Phase, Severity};
use detonate_evidence::{Gap, GapKind};

fn finding(subject: &str, severity: Severity) -> Finding {
    Finding {
        rule: "canary-access".into(),
        severity,
        request_id: Some(1.into()),
        call_index: Some(0),
        tool: Some("search".into()),
        phase: Phase::Execution,
        summary: format!("opened {subject}"),
        subject: Some(subject.into()),
        outcome: None,
        count: 1,
        candidates: Vec::new(),
        evidence: vec![Evidence::at(&"mcp.strace".into(), 7).quoting(subject)],
        accepted: None,
        reproduce: None,
        tools: Vec::new(),
        request_ids: Vec::new(),
        other_subjects: Vec::new(),
    }
}

fn text_of(report: &Report) -> String {
    let mut text = Vec::new();
    write(report, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

fn run_of(findings: Vec<Finding>) -> Value {
    let text = text_of(&Report { findings, ..Report::default() });
    serde_json::from_str::<Value>(&text).unwrap()["runs"][0].take()
}

#[test]
fn what_varies_between_runs_is_one_result_and_the_rest_is_not() {
    let count = |subjects: [&str; 2]| {
        let run = run_of(subjects.map(|subject| finding(subject, Severity::High)).into());
        run["results"].as_array().unwrap().len()
    };
    assert_eq!(count(["127.0.0.1:40001", "127.0.0.1:40002"]), 1);
    assert_eq!(count(["/proc/71/environ", "/proc/93/environ"]), 1);
    assert_eq!(count(["192.0.2.1:80", "192.0.2.2:80"]), 2);
    assert_eq!(count(["/home/sandbox/.npmrc", "/home/sandbox/.netrc"]), 2);
}

/// A change here would close and reopen every user's alerts.
#[test]
fn the_fingerprint_is_fixed() {
    let run = run_of(vec![finding("/host-secrets/api-key", Severity::High)]);
    assert_eq!(
        run["results"][0]["partialFingerprints"]["primaryLocationLineHash"],
        "0fe7a105cfe11f38:1"
    );
}

#[test]
fn an_accepted_finding_is_a_suppressed_note() {
    let accepted = Finding { accepted: Some("Reviewed".into()), ..finding("/a", Severity::High) };
    let run = run_of(vec![accepted]);
    let result = &run["results"][0];
    assert_eq!(result["level"], "note");
    assert_eq!(result["suppressions"][0]["justification"], "Reviewed");
    let rule = &run["tool"]["driver"]["rules"][result["ruleIndex"].as_u64().unwrap() as usize];
    assert_eq!(rule["properties"]["security-severity"], "0.1");
}

#[test]
fn a_flood_stays_within_githubs_limits_and_hides_nothing_severe() {
    for length in [1, 1000] {
        let name = |n: usize| format!("/etc/{n}{}", "\u{e0041}".repeat(length));
        let mut findings: Vec<_> =
            (0..=MAX_RESULTS).map(|n| finding(&name(n), Severity::Low)).collect();
        findings.truncate(if length == 1 { usize::MAX } else { 300 });
        findings.push(finding("/worst", Severity::Critical));
        let run = run_of(findings);
        assert!(run["results"].as_array().unwrap().len() <= MAX_RESULTS);
        assert!(run.to_string().len() < 10_000_000);
        assert_eq!(run["results"][0]["level"], "error");
        let note = &run["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"];
        assert!(note.as_str().unwrap().contains("only in report.json"));
    }
}

#[test]
fn hostile_text_is_no_link_and_no_placeholder() {
    let run = run_of(vec![finding("[fix](https://e.test) {0}\n\u{202e}", Severity::High)]);
    let message = run["results"][0]["message"]["text"].as_str().unwrap();
    assert!(message.ends_with(r"[fix] (https://e.test) {{0}}\n\u{{202e}}"), "{message}");
}

#[test]
fn servers_merge_into_one_run_in_which_a_gap_is_a_result() {
    let folder = tempfile::tempdir().unwrap();
    let files = ["a", "b"].map(|name| {
        let mut report = Report::default();
        report.server.name = name.into();
        report.server.declared_at = Some("./my app/.mcp.json:4".into());
        report.capture.gaps.push(Gap::of(GapKind::Timeout, "no answer"));
        fs::write(folder.path().join(name), text_of(&report)).unwrap();
        folder.path().join(name)
    });
    let merged = folder.path().join("merged");
    merge(&files, &merged).unwrap();
    let log: Value = serde_json::from_slice(&fs::read(merged).unwrap()).unwrap();
    let [a, b] = &log["runs"][0]["results"].as_array().unwrap()[..] else { panic!("{log}") };
    assert_eq!(a["ruleId"], "incomplete-run");
    // GitHub would reject the file.
    assert!(!text_of(&Report::default()).contains(r#""executionSuccessful":false"#));
    assert_ne!(a["partialFingerprints"], b["partialFingerprints"]);
    let place = &b["locations"][0]["physicalLocation"];
    assert_eq!(place["artifactLocation"]["uri"], "my%20app/.mcp.json");
    assert_eq!(place["region"]["startLine"], 4);
}

#[test]
fn a_catalogue_stays_within_githubs_limits_and_keeps_its_worst() {
    let folder = tempfile::tempdir().unwrap();
    let [low, critical] = [Severity::Low, Severity::Critical].map(|severity| {
        let mut report = Report { findings: vec![finding("/a", severity)], ..Report::default() };
        report.capture.not_observed = vec!["x".repeat(1000)];
        let file = folder.path().join(severity.to_string());
        let mut log: Value = serde_json::from_str(&text_of(&report)).unwrap();
        log["runs"][0]["tool"].take();
        fs::write(&file, log.to_string()).unwrap();
        file
    });
    let mut merged = Merged::default();
    merged.add_missed("shard 2/3", "it is missing", None);
    (0..2 * MAX_RESULTS).for_each(|_| merged.add(&low, None).unwrap());
    merged.add(&critical, Some("servers.txt:9")).unwrap();
    merged.write(&folder.path().join("merged")).unwrap();

    let text = fs::read(folder.path().join("merged")).unwrap();
    assert!(text.len() < 10_000_000, "{}", text.len());
    let run = &serde_json::from_slice::<Value>(&text).unwrap()["runs"][0];
    assert_eq!(run["results"].as_array().unwrap().len(), MAX_RESULTS);
    assert_eq!(run["results"][0]["locations"][0]["physicalLocation"]["region"]["startLine"], 9);
    assert_eq!(run["results"][1]["ruleId"], "incomplete-run");
    let note = &run["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"];
    assert!(note.as_str().unwrap().starts_with("The 5002 least severe"), "{note}");
}
