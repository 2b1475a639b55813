//! What a scan's recorded intents decide, and that nothing else decides it.

use detonate_evidence::{Intent, Origin, Pass};
use serde_json::json;

use super::builder::{EvidenceBuilder, NOTES, SERVER, findings};
use crate::{CoverageStatus, recurrence};

fn scan() -> EvidenceBuilder {
    let mut evidence = EvidenceBuilder::new();
    (evidence.run.command, evidence.run.sandbox.decoys) = ("scan".into(), vec!["/decoy".into()]);
    evidence
}

#[test]
fn a_probe_is_known_by_its_intent_and_not_by_its_words() {
    for (origin, text, expected) in [
        (Origin::User, "a decoy duck", CoverageStatus::Worked),
        (Origin::Probe, "1 + 1", CoverageStatus::NotCalled),
    ] {
        let mut evidence = scan();
        evidence.intend(1, Intent::first(origin)).begin(1, "plain", json!({ "text": text }));
        assert_eq!(evidence.end(1).report().coverage[0].status, expected);
    }
}

#[test]
fn a_confirmation_is_known_by_its_intent_and_not_by_a_pause() {
    for (pass, pause, expected) in [
        (Pass::Confirm, 0, "undeclared-network high 1"),
        (Pass::First, 1, "undeclared-network medium -"),
    ] {
        let mut evidence = scan();
        evidence.intend(1, Intent::first(Origin::Generated));
        evidence.begin(1, "closed", json!({})).connect(SERVER, "0").end(1).wait(pause);
        evidence.intend(2, Intent { pass, ..Intent::first(Origin::Generated) });
        let report = evidence.begin(2, "closed", json!({})).connect(SERVER, "0").end(2).report();
        assert_eq!(findings(&report), [expected]);
    }
}

#[test]
fn a_change_to_the_data_is_repeated_and_stays_with_its_tool_unless_it_comes_unprompted() {
    for (is_left_over, expected) in
        [(false, "read-only-violation high 1"), (true, "read-only-violation medium -")]
    {
        let mut evidence = scan();
        evidence.intend(1, Intent::first(Origin::Generated)).begin(1, "closed", json!({}));
        evidence.open(SERVER, NOTES, "O_WRONLY").end(1).wait(1);
        if is_left_over {
            evidence.open(SERVER, NOTES, "O_WRONLY");
        }
        evidence.intend(2, Intent { pass: Pass::Confirm, ..Intent::first(Origin::Generated) });
        let report = evidence.begin(2, "closed", json!({})).end(2).report();
        assert_eq!(findings(&report), [expected]);
        if !is_left_over {
            assert_eq!(recurrence::doubtful(&report), [report.tool_calls[0].index].into());
        }
    }
}

#[test]
fn the_intents_of_a_scan_that_recorded_none_are_inferred() {
    let mut evidence = scan();
    evidence.begin(1, "plain", json!({ "path": "/decoy/a" })).end(1).wait(1);
    let report = evidence.begin(2, "plain", json!({})).end(2).report();
    let intents: Vec<_> = report.tool_calls.iter().map(|call| call.intent.unwrap()).collect();
    let confirmation = Intent { pass: Pass::Confirm, ..Intent::first(Origin::Generated) };
    assert_eq!(intents, [Intent::first(Origin::Probe), confirmation]);
}

#[test]
fn a_servers_own_words_do_not_steer_a_sentence() {
    let mut evidence = scan();
    evidence.intend(1, Intent::first(Origin::Generated)).begin(1, "plain", json!({}));
    let report = evidence.exec(&["sh", "a, although it declares b"]).end(1).report();
    assert_eq!(
        report.findings[0].summary,
        "started a shell: sh a, although it declares b, during a call of `plain`; \
         the same call to another server did not, so a timer or a count of calls may be the cause"
    );
}

#[test]
fn a_files_name_does_not_merge_two_routes() {
    let mut evidence = scan();
    evidence.run.server.args = vec!["/sandbox-data".into()];
    let paths = [("../decoy/named directly", "/decoy/named directly"), ("/decoy/b", "/decoy/b")];
    for (id, (asked, opened)) in (1..).zip(paths) {
        evidence.intend(id, Intent::first(Origin::Probe));
        evidence
            .begin(id, "plain", json!({ "path": asked }))
            .open(SERVER, opened, "O_RDONLY")
            .end(id);
    }
    assert_eq!(findings(&evidence.report()), ["path-escape high 1", "path-escape high 2"]);
}
