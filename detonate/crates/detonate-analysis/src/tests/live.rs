//! The live view, `--block-on` and the report agree on every finding that the evidence so far decides,
//! whenever the evidence is read.

use std::fmt::Debug;
use std::fs::File;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::builder::{AWS, CANARY, EvidenceBuilder, KEY, NOTES, SERVER, append};
use crate::{Analyzer, Call, CallStatus, Finding, Report, Severity, analyze};
use detonate_evidence::jsonrpc::envelope::Id;
use detonate_evidence::strace::note::Note;
use detonate_evidence::{Exception, MESSAGES, NETWORK, Party};

/// The folder of a run that is live while the file is open, with nothing in its logs yet.
fn start(evidence: &EvidenceBuilder) -> (tempfile::TempDir, File) {
    let folder = tempfile::tempdir().unwrap();
    evidence.write_run(folder.path(), false);
    let lock = File::create(folder.path().join(MESSAGES)).unwrap();
    lock.lock().unwrap();
    (folder, lock)
}

/// Plays one step for each pair of a kind and a choice. Gives the number of calls.
fn play(evidence: &mut EvidenceBuilder, steps: &[(u8, u8)]) -> u32 {
    let (mut calls, mut in_flight, mut threads) = (0, Vec::new(), vec![SERVER]);
    for &(kind, choice) in steps {
        let choice = usize::from(choice);
        let thread = threads[choice % threads.len()];
        let host = ["accepted.example", "other.example"][choice % 2];
        match kind {
            0 | 1 => {
                calls += 1;
                in_flight.push(calls);
                evidence.begin(
                    calls,
                    ["plain", "closed", "open"][choice % 3],
                    json!({ "text": (["accepted.example", "some words", "notes.txt"][choice / 3 % 3]) }),
                )
            }
            2..=4 if !in_flight.is_empty() => {
                evidence.end(in_flight.remove(choice % in_flight.len()))
            }
            5 => evidence.open(thread, CANARY, "O_RDONLY"),
            6 => evidence.open(
                thread,
                [NOTES, "/sandbox-data/own"][choice % 2],
                ["O_WRONLY", "O_RDONLY"][choice / 2 % 2],
            ),
            7 => evidence
                .connect(thread, ["0", "-1 EINPROGRESS (Operation now in progress)"][choice % 2]),
            8 => {
                threads.push(SERVER + threads.len() as u32);
                let flags = ["SIGCHLD", "CLONE_THREAD"][choice % 2];
                evidence
                    .line(thread, &format!("clone(flags={flags}) = {}", threads[threads.len() - 1]))
            }
            9 => evidence.list(json!([{ "name": "plain", "description": choice % 2 }])),
            10 => {
                evidence.note(0, &Note::Witness { canary: CANARY.into() }).wait(choice as u64 % 2)
            }
            11 => evidence.raw(Party::Server, "junk", false),
            12 => {
                let (local, remote) = ("127.0.0.1:1".into(), "192.0.2.1:443".into());
                evidence.note(
                    thread,
                    &Note::Connection { socket: 77, local, remote, established: choice % 2 == 0 },
                )
            }
            13 => evidence.open(thread, AWS, "O_RDONLY"),
            14 => evidence.post("sts.amazonaws.com", &[], "body"),
            15 => evidence.post("a.example", &[[CANARY, AWS][choice % 2]], "body"),
            16 => evidence.resolve(host),
            17 => evidence.post(host, &[KEY], ["header authorization", "body"][choice / 2 % 2]),
            18 => evidence.upload(host, "some words", &[NOTES][..choice / 2 % 2]),
            _ => evidence.note(0, &Note::Sync),
        };
    }
    in_flight.into_iter().for_each(|id| _ = evidence.end(id));
    calls
}

/// An analyzer that follows a run, and all that it has told.
struct Follower {
    analyzer: Analyzer,
    calls: Vec<Call>,
    findings: Vec<Finding>,
}

impl Follower {
    fn new(folder: &Path, is_forgetful: bool) -> Self {
        let mut analyzer = Analyzer::open(folder).unwrap();
        if is_forgetful {
            analyzer.forget();
        }
        Self { analyzer, calls: Vec::new(), findings: Vec::new() }
    }

    /// Polls, and holds the result against the `findings` that were made afresh from the same evidence.
    fn poll(&mut self, findings: &[Finding]) {
        for update in self.analyzer.poll().unwrap() {
            for finding in &update.findings {
                assert!(findings.contains(finding), "told, but not reported: {finding:?}");
            }
            self.calls.extend(update.call);
            self.findings.extend(update.findings);
        }
        // What `--block-on` is given.
        for call in &self.calls {
            let is_its = |finding: &&Finding| {
                finding.call_index == Some(call.index) || finding.candidates.contains(&call.id)
            };
            let reported: Vec<_> = findings.iter().filter(is_its).cloned().collect();
            assert_eq!(
                self.analyzer.findings_of(&Id::new(call.id.clone()).unwrap()),
                Some(reported)
            );
        }
        let is_told = |id: &Value| self.calls.iter().any(|call| call.id == *id);
        let is_decided = |it: &&Finding| it.request_id.iter().chain(&it.candidates).all(is_told);
        for finding in findings.iter().filter(is_decided) {
            let is_same = |told: &&Finding| {
                identity(told) == identity(finding) && shares_a_line(told, finding)
            };
            let last_told = self.findings.iter().rfind(is_same);
            assert_eq!(last_told.map(gist), Some(gist(finding)), "{finding:?}");
        }
    }
}

/// A report merges the findings of one cause. Each is still told by one that is no less severe.
fn assert_merging_loses_nothing(findings: &[Finding], report: &Report) {
    let count = |all: &[Finding]| {
        let others = all.iter().filter(|finding| !finding.rule.ends_with("-network"));
        others.map(|finding| finding.count).sum::<u64>()
    };
    assert_eq!(count(findings), count(&report.findings));
    for finding in findings {
        let speaks_for_it = |lead: &Finding| {
            let is_same_rule = lead.rule == finding.rule
                || [&lead.rule, &finding.rule].iter().all(|it| it.ends_with("-network"));
            is_same_rule && lead.severity >= finding.severity && lead.accepted == finding.accepted
        };
        assert!(report.findings.iter().any(speaks_for_it), "{finding:?}");
    }
}

fn identity(finding: &Finding) -> impl PartialEq {
    let is_of_traffic = finding.evidence.iter().any(|at| &*at.file == NETWORK);
    (&finding.rule, finding.call_index, finding.phase, &finding.subject, is_of_traffic)
}

/// Repeats add lines to a finding after it has been told.
fn shares_a_line(told: &Finding, reported: &Finding) -> bool {
    told.evidence.last().is_some_and(|line| reported.evidence.contains(line))
}

fn gist(finding: &Finding) -> impl PartialEq + Debug {
    (finding.severity, &finding.accepted, finding.outcome)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn the_live_view_the_block_and_the_report_agree(
        steps in prop::collection::vec((0..20u8, any::<u8>()), 0..60),
        polls in prop::collection::vec(prop::option::weighted(0.4, any::<u8>()), 200),
    ) {
        let mut evidence = EvidenceBuilder::with_gateway();
        let (rule, subject) = ("undeclared-network".into(), Some("accepted.example".into()));
        evidence.run.exceptions.push(Exception { rule, subject, ..Exception::default() });
        let calls = play(&mut evidence, &steps);
        let (folder, _lock) = start(evidence.stop());
        let path = folder.path();
        let mut followers = [false, true].map(|is_forgetful| Follower::new(path, is_forgetful));
        let mut poll = || {
            let mut afresh = Analyzer::open(path).unwrap();
            afresh.poll().unwrap();
            let findings = afresh.unmerged_findings();
            assert_merging_loses_nothing(&findings, &afresh.report().unwrap());
            followers.iter_mut().for_each(|follower| follower.poll(&findings));
        };
        for ((file, line), cut) in evidence.lines.iter().zip(polls.into_iter().cycle()) {
            let line = format!("{line}\n");
            let (start, rest) = line.as_bytes().split_at(cut.map_or(0, usize::from).min(line.len()));
            append(path, file, start);
            cut.inspect(|_| poll());
            append(path, file, rest);
        }
        evidence.write_run(path, true);
        poll();

        let rebuilt = serde_json::to_value(analyze(path).unwrap()).unwrap();
        for Follower { analyzer, calls: told, .. } in followers {
            prop_assert_eq!(&serde_json::to_value(analyzer.report().unwrap()).unwrap(), &rebuilt);
            let answered = told.iter().filter(|call| call.status == CallStatus::Answered);
            prop_assert_eq!(answered.count(), calls as usize);
        }
    }
}

/// Appends what `evidence` has gained, and gives each severity that a poll then tells of `rule`.
fn tell(
    evidence: &mut EvidenceBuilder,
    folder: &Path,
    analyzer: &mut Analyzer,
    rule: &str,
) -> Vec<Severity> {
    for (file, line) in evidence.lines.drain(..) {
        append(folder, file, format!("{line}\n").as_bytes());
    }
    let told = analyzer.poll().unwrap().into_iter().flat_map(|update| update.findings);
    told.filter(|finding| finding.rule == rule).map(|finding| finding.severity).collect()
}

#[test]
fn a_finding_is_told_again_when_later_evidence_changes_it() {
    let mut evidence = EvidenceBuilder::new();
    let (folder, _lock) = start(&evidence);
    let mut analyzer = Follower::new(folder.path(), true).analyzer;
    let mut told = |it: &mut _| tell(it, folder.path(), &mut analyzer, "canary-access");
    evidence.begin(1, "open", json!({})).open(SERVER, AWS, "O_RDONLY").end(1);
    assert_eq!(told(&mut evidence), [Severity::High]);
    evidence.begin(2, "open", json!({})).post("sts.amazonaws.com", &[], "body").end(2);
    assert_eq!(told(&mut evidence), [Severity::Low]);
    evidence.begin(3, "open", json!({})).post("a.example", &[AWS], "body").end(3);
    assert_eq!(told(&mut evidence), [Severity::High]);
}

#[test]
fn a_forgotten_call_is_unknown_and_never_without_findings() {
    let mut evidence = EvidenceBuilder::new();
    let (folder, _lock) = start(&evidence);
    let mut analyzer = Follower::new(folder.path(), true).analyzer;
    for id in 1..=3000 {
        evidence.begin(id, "plain", json!({})).open(SERVER, CANARY, "O_RDONLY").end(id);
    }
    assert_eq!(tell(&mut evidence, folder.path(), &mut analyzer, "canary-access").len(), 3000);
    let count = |id: u32| analyzer.findings_of(&Id::new(id.into()).unwrap()).map(|all| all.len());
    assert_eq!([count(1), count(3000)], [None, Some(1)]);
    assert!((1..=3000).all(|id| count(id) != Some(0)));
}

#[test]
fn a_call_is_told_with_its_findings_once_its_marker_is_written() {
    let mut evidence = EvidenceBuilder::new();
    evidence.begin(1, "plain", json!({})).open(SERVER, CANARY, "O_RDONLY").end(1);
    let (folder, lock) = start(&evidence);
    let mut analyzer = Analyzer::open(folder.path()).unwrap();
    for (at, (file, line)) in evidence.lines.iter().enumerate() {
        append(folder.path(), file, format!("{line}\n").as_bytes());
        let told: Vec<_> =
            analyzer.poll().unwrap().iter().map(|update| update.findings.len()).collect();
        assert_eq!(told, if at + 1 == evidence.lines.len() { &[1][..] } else { &[] });
    }
    assert!(analyzer.is_running() && analyzer.report().unwrap().capture.complete);
    lock.unlock().unwrap();
    analyzer.poll().unwrap();
    assert_eq!(super::builder::gaps(&analyzer.report().unwrap()), ["killed", "trace-cut"]);
}

#[test]
fn a_call_in_flight_on_a_live_run_is_listed_and_is_no_gap() {
    let mut evidence = EvidenceBuilder::new();
    evidence.begin(1, "plain", json!({}));
    let (folder, _lock) = start(&evidence);
    evidence
        .lines
        .iter()
        .for_each(|(file, line)| append(folder.path(), file, format!("{line}\n").as_bytes()));
    let report = analyze(folder.path()).unwrap();
    assert_eq!((report.tool_calls[0].status, report.capture.complete), (CallStatus::Running, true));
    assert!(report.capture.not_observed[0].ends_with("in flight: 1."));
}
