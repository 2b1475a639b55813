//! A report that was built while the evidence grew equals the one that is built afterwards.

use std::fs::File;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::builder::{CANARY, EvidenceBuilder, SERVER, append};
use crate::{Analyzer, CallStatus, analyze};
use detonate_evidence::strace::note::Note;
use detonate_evidence::{MESSAGES, Party};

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
        match kind {
            0 | 1 => {
                calls += 1;
                in_flight.push(calls);
                evidence.begin(
                    calls,
                    ["plain", "closed", "open"][choice % 3],
                    json!({ "n": choice }),
                )
            }
            2..=4 if !in_flight.is_empty() => {
                evidence.end(in_flight.remove(choice % in_flight.len()))
            }
            5 => evidence.open(thread, CANARY, "O_RDONLY"),
            6 => evidence.open(thread, &format!("/sandbox-data/{}", choice % 4), "O_WRONLY"),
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
            _ => evidence.note(0, &Note::Sync),
        };
    }
    in_flight.into_iter().for_each(|id| _ = evidence.end(id));
    calls
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(3), ..ProptestConfig::default() })]

    #[test]
    fn the_live_report_equals_the_rebuilt_one(
        steps in prop::collection::vec((0..14u8, any::<u8>()), 0..60),
        polls in prop::collection::vec(prop::option::weighted(0.4, any::<u8>()), 200),
    ) {
        let mut evidence = EvidenceBuilder::new();
        let calls = play(&mut evidence, &steps);
        let (folder, _lock) = start(evidence.stop());
        let path = folder.path();
        let mut analyzers = [(); 2].map(|()| (Analyzer::open(path).unwrap(), Vec::new()));
        analyzers[1].0.forget();
        let mut poll = || analyzers.iter_mut().for_each(|(analyzer, told)| told.extend(analyzer.poll().unwrap()));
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
        for (analyzer, told) in analyzers {
            prop_assert_eq!(&serde_json::to_value(analyzer.report().unwrap()).unwrap(), &rebuilt);
            let ended = told.iter().filter_map(|update| update.call.as_ref());
            prop_assert_eq!(ended.filter(|call| call.status == CallStatus::Answered).count(), calls as usize);
        }
    }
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
