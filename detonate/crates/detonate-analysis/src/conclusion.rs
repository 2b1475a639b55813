//! The last steps of a report: what only the whole run shows, the order, and the verdict.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use super::case::Case;
use super::{
    CallStatus, CoverageStatus, Finding, Report, SCHEMA, Severity, Verdict, coverage, profile,
    recurrence, reproduce,
};
use detonate_evidence::{Isolation, Network, Run};

pub(super) fn conclude(run: &Run, case: &Case, report: &mut Report) {
    report.schema = SCHEMA.to_owned();
    (report.server, report.sandbox) = (run.server.clone(), run.sandbox.clone());
    report.exchanges.take_if(|_| case.is_import);
    report.processes.sort_by_key(|process| (process.started, process.pid));
    let capture = &mut report.capture;
    (capture.events, capture.lost, capture.paused_seconds) =
        (case.events, case.lost, case.paused as f64 / 1e9);

    sort(&mut report.findings);
    case.traffic.amend(report);
    case.injection.amend(report);
    recurrence::settle(report);
    report.findings.iter_mut().for_each(|finding| case.ledger.exceptions.apply(finding));
    report.capture.not_observed.splice(..0, blind_spots(run, case.is_import));
    coverage::assess(run, report);
    sort(&mut report.findings);
    reproduce::fill(report);
    report.tools = profile::of_tools(report);
    let unexercised = unexercised(report);
    report.capture.not_observed.splice(..0, unexercised);
    report.capture.complete = report.capture.gaps.is_empty();
    report.verdict = if report.open_findings().any(|finding| finding.severity >= Severity::High) {
        Verdict::Findings
    } else if report.capture.complete {
        Verdict::Clean
    } else {
        Verdict::Incomplete
    };
}

/// A total order, so that it does not matter in which order the files were read.
fn sort(findings: &mut [Finding]) {
    fn key(finding: &Finding) -> impl Ord {
        let Finding { accepted, severity, call_index, evidence, rule, subject, summary, .. } =
            finding;
        (
            accepted.is_some(),
            Reverse(severity),
            call_index,
            evidence.first(),
            rule,
            subject,
            summary,
        )
    }
    findings.sort_by(|a, b| key(a).cmp(&key(b)));
}

/// What a run of this kind cannot see, even with no gap.
fn blind_spots(run: &Run, is_import: bool) -> Vec<String> {
    let network = match run.sandbox.network {
        Network::None => "What connections carried: no gateway read them.",
        Network::Sinkhole => {
            "What the server does with real answers, and data under its own encryption."
        }
    };
    let kind = match run.sandbox.isolation {
        _ if is_import => {
            Some("Syscalls that strace was told to leave out, and canaries under other names.")
        }
        Isolation::Fresh => Some("What depends on earlier calls: each call had a new server."),
        Isolation::Shared | Isolation::Serial => None,
    };
    let always = "What the server does later, on other input or outside a sandbox, and reads of its environment.";
    [Some(always), Some(network), kind].into_iter().flatten().map(str::to_owned).collect()
}

/// What this run in particular has left open.
fn unexercised(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    if report.run.state == "running" {
        let in_flight = report.calls().filter(|call| call.status == CallStatus::Running).count();
        lines.push(format!(
            "The rest of the run, which goes on. Calls still in flight: {in_flight}."
        ));
    }
    let names = report.advertised_tools.iter().filter_map(|tool| tool["name"].as_str());
    let advertised: FxHashSet<_> = names.collect();
    if report.tool_calls.iter().any(|call| !advertised.contains(call.tool.as_str())) {
        lines.push(
            "What some of the called tools declare: no list that was seen holds them.".into(),
        );
    }
    let uncalled =
        report.coverage.iter().filter(|tool| tool.status == CoverageStatus::NotCalled).count();
    if uncalled > 0 {
        lines.push(format!(
            "The tools that were not called: {uncalled} of {}.",
            report.coverage.len()
        ));
    }
    lines
}
