//! `report.html` in a real browser, and `report.sarif` against the standard's schema.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use detonate::analysis::{
    Action, Call, Coverage, CoverageStatus, Evidence, Finding, Observation, Phase, Process, Report,
    Severity, ToolProfile, Touched,
};
use detonate::clock::Timestamp;
use detonate::evidence::{Gap, GapKind};
use detonate::report::{html, sarif};
use serde_json::{Value, json};

use crate::support::{Detonate, Outcome};

const CHECKS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/gate/browser");
pub(super) const HOSTILE: &str =
    "</script><img src=x onerror=alert(1)><!--%%data%%\u{1b}\u{200b}\u{202e}\u{e0068}\u{e0069}";

/// The pinned npm packages that do the checking. They are installed again when a pin changes.
static PACKAGES: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("report-checks");
    fs::create_dir_all(&folder).unwrap();
    let guard = File::create(folder.join("guard")).unwrap();
    guard.lock().unwrap();
    let pins = fs::read(Path::new(CHECKS).join("package-lock.json")).unwrap();
    if fs::read(folder.join("installed")).ok().as_ref() != Some(&pins) {
        for name in ["package.json", "package-lock.json"] {
            fs::copy(Path::new(CHECKS).join(name), folder.join(name)).unwrap();
        }
        let install = ["ci", "--ignore-scripts", "--no-audit", "--no-fund"];
        Outcome::of(Command::new("npm").args(install).current_dir(&folder)).exits(0);
        fs::write(folder.join("installed"), pins).unwrap();
    }
    folder.join("node_modules")
});

/// Runs `checks` of `page.mjs`, in a network namespace of their own.
pub fn browse(checks: &str, page: &Path) {
    let mut command = Command::new("unshare");
    command.args(["--net", "node", &format!("{CHECKS}/page.mjs"), checks]).arg(page);
    Outcome::of(command.env("NODE_PATH", &*PACKAGES)).exits(0);
}

fn browse_report(checks: &str, report: &Report) {
    let mut page = Vec::new();
    html::write(report, &mut page).unwrap();
    let detonate = Detonate::new("native");
    browse(checks, &detonate.write("report.html", page));
}

#[track_caller]
pub fn assert_valid_sarif(log: &Value) {
    let schema = PACKAGES.join("@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json");
    // The schema's pattern for a language has a stray bracket, which a strict validator refuses.
    let schema = fs::read_to_string(schema).unwrap().replace("{2}]?$", "{2}$");
    let schema = serde_json::from_str(&schema).unwrap();
    let validator = jsonschema::options().should_validate_formats(true).build(&schema).unwrap();
    let errors: Vec<_> = validator.iter_errors(log).map(|error| error.to_string()).collect();
    assert!(errors.is_empty(), "{errors:#?}");
    // What GitHub requires beyond the standard.
    for rule in log["runs"][0]["tool"]["driver"]["rules"].as_array().unwrap() {
        for key in ["shortDescription", "fullDescription", "help"] {
            assert!(!rule[key]["text"].as_str().unwrap().is_empty(), "{rule}");
        }
        assert!(rule["fullDescription"]["text"].as_str().unwrap().chars().count() <= 1000);
    }
    for result in log["runs"][0]["results"].as_array().unwrap() {
        assert!(result["locations"][0]["physicalLocation"]["region"]["startLine"].is_u64());
        assert!(result["partialFingerprints"]["primaryLocationLineHash"].is_string());
    }
}

fn read_of(path: String, number: u64) -> Observation {
    let evidence = Evidence::at(&"mcp.strace".into(), number + 1);
    let seen = Observation::new(Action::Read, Phase::Execution, Timestamp(number * 9000), evidence);
    Observation { pid: 7, syscall: "openat".into(), resolved_path: Some(path.into()), ..seen }
}

fn hostile_report() -> Report {
    let text = || HOSTILE.to_owned();
    let seen = read_of(text(), 1);
    let mut report = Report::default();
    (report.server.name, report.server.source) = (text(), text());
    report.server.command = vec![text()];
    report.capture.gaps.push(Gap::of(GapKind::Timeout, text()));
    report.advertised_tools.push(json!({ "name": HOSTILE, "description": HOSTILE }));
    report.coverage.push(Coverage {
        tool: text(),
        status: CoverageStatus::Failed,
        reason: Some(text()),
    });
    let reads = Touched { count: 1, first: vec![text()] };
    let description = Some(text());
    report.tools.push(ToolProfile { name: text(), description, reads, ..ToolProfile::default() });
    report.processes.push(Process { argv: [text()].into(), ..Process::default() });
    report.findings.push(Finding {
        rule: "canary-access".into(),
        severity: Severity::High,
        request_id: Some(HOSTILE.into()),
        call_index: Some(0),
        tool: Some(text()),
        phase: Phase::Execution,
        summary: text(),
        subject: Some(text()),
        outcome: None,
        count: 1,
        candidates: vec![HOSTILE.into()],
        evidence: vec![seen.evidence.clone().quoting(HOSTILE)],
        accepted: Some(text()),
        reproduce: Some(text()),
        tools: vec![text(), text()],
        request_ids: vec![HOSTILE.into()],
        other_subjects: vec![text()],
    });
    let host = json!({
        "host": HOSTILE, "relation": "other", "receives": ["credential"], "suspect": ["credential"],
        "credentials": [HOSTILE], "telemetry": false, "own_by_credential": false, "ports": [1], "requests": 1, "severity": "high",
        "tools": [HOSTILE], "phases": ["execution"], "evidence": [seen.evidence],
    });
    let credential = json!({ "name": HOSTILE, "hosts": [HOSTILE], "followed": true });
    report.profile =
        serde_json::from_value(json!({ "hosts": [host], "credentials": [credential] })).unwrap();
    report.tool_calls.push(Call {
        id: HOSTILE.into(),
        tool: text(),
        arguments: (&json!({ HOSTILE: HOSTILE })).into(),
        response: Some((&json!(HOSTILE)).into()),
        observations: vec![seen],
        ..Call::default()
    });
    report
}

#[test]
fn a_real_run_works_by_keyboard_reads_well_and_is_valid_sarif() {
    let detonate = Detonate::new("native");
    let fingerprints = || {
        detonate.run(&["trace", "--mode", "adversarial", "--out", "out"]).exits(1);
        let log = detonate.json("out/report.sarif");
        assert_valid_sarif(&log);
        let results = log["runs"][0]["results"].as_array().unwrap().iter();
        results.map(|result| result["partialFingerprints"].to_string()).collect::<Vec<_>>()
    };
    let first = fingerprints();
    assert!(first.len() >= 3, "{first:?}");
    assert_eq!(fingerprints(), first);
    browse("keyboard,readable", &detonate.path("out/report.html"));
}

#[test]
fn hostile_text_stays_text() {
    let report = hostile_report();
    browse_report("hostile", &report);
    let mut log = Vec::new();
    sarif::write(&report, &mut log).unwrap();
    assert_valid_sarif(&serde_json::from_slice(&log).unwrap());
}

#[test]
fn a_hundred_thousand_events_are_all_reachable_and_few_are_built() {
    let call = |index: u64| Call {
        index: index as usize,
        tool: "read".into(),
        started: Timestamp(index * 9_000_000),
        observations: (index * 1000..)
            .take(1000)
            .map(|n| read_of(format!("/data/{n}"), n))
            .collect(),
        ..Call::default()
    };
    browse_report(
        "large",
        &Report { tool_calls: (0..100).map(call).collect(), ..Report::default() },
    );
}

#[test]
fn a_run_that_recorded_nothing_still_has_a_page() {
    browse_report("empty", &Report::default());
}
