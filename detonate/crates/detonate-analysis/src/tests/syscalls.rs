//! What the notes and the odder syscalls mean.

use serde_json::json;

use super::builder::{CANARY, EvidenceBuilder, SERVER, findings, gaps};
use crate::{Action, Outcome, Verdict};
use detonate_evidence::strace::note::Note;

fn witness() -> Note {
    Note::Witness { canary: CANARY.into() }
}

#[test]
fn an_open_that_only_inotify_saw_is_a_finding() {
    let mut evidence = EvidenceBuilder::new();
    let report = evidence.begin(1, "plain", json!({})).wait(1).note(0, &witness()).end(1).report();
    assert_eq!(findings(&report), ["canary-access high 1"]);
}

#[test]
fn a_notice_is_explained_by_a_syscall_before_it_or_after() {
    let mut evidence = EvidenceBuilder::new();
    evidence.begin(1, "plain", json!({ "path": CANARY })).note(0, &witness()).note(0, &Note::Sync);
    evidence.open(SERVER, CANARY, "O_RDONLY").open(SERVER, CANARY, "O_RDONLY").note(0, &witness());
    assert!(
        evidence.end(1).report().findings.iter().all(|finding| finding.rule != "canary-access")
    );
}

#[test]
fn a_connect_in_progress_takes_its_outcome_whenever_that_comes() {
    let (local, remote) = ("127.0.0.1:1".to_owned(), "192.0.2.1:443".to_owned());
    let refused = Note::Connection { socket: 77, local, remote, established: false };
    for is_early in [true, false] {
        let mut evidence = EvidenceBuilder::new();
        evidence.begin(1, "closed", json!({}));
        if is_early {
            evidence.note(SERVER, &refused);
        }
        evidence.connect(SERVER, "-1 EINPROGRESS (Operation now in progress)");
        if !is_early {
            evidence.note(SERVER, &refused);
        }
        let report = evidence.end(1).report();
        assert_eq!(report.tool_calls[0].observations[0].outcome, Outcome::Failed);
        assert_eq!(report.findings[0].outcome, Some(Outcome::Failed));
        assert!(
            report.findings[0].summary.starts_with("tried to connect"),
            "{:?}",
            report.findings
        );
    }
}

#[test]
fn the_kernels_destination_outranks_the_argument() {
    let mut evidence = EvidenceBuilder::new();
    evidence.note(
        SERVER,
        &Note::Destination { protocol: "tcp".into(), remote: "[::ffff:192.0.2.9]:25".into() },
    );
    assert_eq!(
        evidence.connect(SERVER, "0").report().findings[0].subject.as_deref(),
        Some("192.0.2.9:25")
    );
}

#[test]
fn lost_events_name_their_call() {
    let mut evidence = EvidenceBuilder::new();
    let report =
        evidence.begin(7, "plain", json!({})).note(0, &Note::Lost { count: 9 }).end(7).report();
    assert_eq!((report.verdict, report.capture.lost), (Verdict::Incomplete, 9));
    assert_eq!(
        report.capture.gaps[0].detail,
        "mcp.strace:4: the tracer dropped 9 events during call 7"
    );
}

#[test]
fn a_trace_with_no_exec_was_blind() {
    let mut evidence = EvidenceBuilder::new();
    evidence.lines.remove(1);
    assert_eq!(gaps(&evidence.report()), ["start-unseen"]);
}

#[test]
fn a_flood_hides_no_finding_and_is_counted() {
    let mut evidence = EvidenceBuilder::new();
    evidence.begin(1, "closed", json!({}));
    for number in 0..200 {
        evidence.open(SERVER, &format!("/sandbox-data/{number}"), "O_WRONLY");
    }
    let report = evidence.open(SERVER, CANARY, "O_RDONLY").end(1).report();
    assert!(
        report.findings.len() < 30
            && findings(&report).contains(&"canary-access high 1".to_owned())
    );
    assert_eq!(report.findings.iter().map(|finding| finding.count).sum::<u64>(), 201);
}

#[test]
fn noise_is_folded_unless_a_rule_or_an_argument_names_it() {
    let mut evidence = EvidenceBuilder::new();
    evidence.begin(1, "closed", json!({ "path": "/usr/lib/asked.js" }));
    evidence.open(SERVER, "/usr/lib/module.js", "O_RDONLY").open(
        SERVER,
        "/usr/lib/asked.js",
        "O_RDONLY",
    );
    evidence.open(SERVER, "/usr/lib/disguise.so", "O_RDONLY");
    evidence.note(SERVER, &Note::File { dev: 1, ino: 2, path: None, canary: Some(CANARY.into()) });
    let call = evidence.end(1).report().tool_calls.remove(0);
    let listed: Vec<_> =
        call.observations.iter().map(|seen| (seen.action, seen.subject().unwrap())).collect();
    assert_eq!(
        listed,
        [(Action::Read, "/usr/lib/asked.js"), (Action::Read, "/usr/lib/disguise.so")]
    );
    assert_eq!(call.folded.noise["module loading"], 1);
}

#[test]
fn a_thread_is_not_tied_to_the_call_that_started_it() {
    let mut evidence = EvidenceBuilder::new();
    evidence.begin(1, "plain", json!({})).line(SERVER, "clone(flags=CLONE_VM|CLONE_THREAD) = 101");
    evidence.end(1).begin(2, "plain", json!({})).open(101, CANARY, "O_RDONLY");
    let report = evidence.end(2).report();
    assert_eq!(findings(&report), ["canary-access high 2"]);
    assert_eq!(report.tool_calls[1].observations[0].pid, SERVER);
}

#[test]
fn a_reused_pid_starts_afresh() {
    let mut evidence = EvidenceBuilder::new();
    evidence
        .begin(1, "plain", json!({}))
        .line(SERVER, "vfork() = 101")
        .line(101, "+++ exited with 0 +++");
    evidence.end(1).line(SERVER, "vfork() = 101").open(101, CANARY, "O_RDONLY");
    assert_eq!(findings(&evidence.report()), ["canary-access high -"]);
}

#[test]
fn long_command_lines_use_up_the_room_sooner() {
    let mut evidence = EvidenceBuilder::new();
    let exec = format!(r#"execve("/bin/true", [{}"x"], 0x1) = 0"#, r#""", "#.repeat(16_000));
    for child in 101..401 {
        evidence.line(SERVER, &format!("vfork() = {child}")).line(child, &exec);
        evidence.line(child, "+++ exited with 0 +++");
    }
    let report = evidence.report();
    let listed = report.background.iter().filter(|seen| seen.action == Action::Exec).count();
    assert_eq!(listed as u64 + report.background_folded.unlisted[&Action::Exec], 301);
    assert!(listed < 100 && report.processes.len() < 100, "{listed} {}", report.processes.len());
}
