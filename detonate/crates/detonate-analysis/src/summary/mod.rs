//! The last steps of a report, which need the whole run: the profile, one finding for each cause, the
//! coverage and the verdict.

mod causes;
mod extra_passes;
mod hosts;
mod local;
mod reproduce;
mod tools;

use detonate_evidence::{Command, Isolation, Network, Run, RunState};
use rustc_hash::FxHashSet;

pub use self::tools::profile_of;
use crate::finding::{self, Stored};
use crate::state::AnalysisState;
use crate::{CallStatus, CoverageStatus, Profile, Report, Severity, Verdict, coverage, recurrence};

/// Completes a report that has its calls, observations and gaps. `findings` are already revised.
pub(crate) fn complete(
    run: &Run,
    state: &AnalysisState,
    mut findings: Vec<Stored>,
    report: &mut Report,
) {
    let is_scan = run.command() == Some(Command::Scan);
    if is_scan && report.run.state() == Some(RunState::Finished) {
        recurrence::reassign(report, &mut findings);
    }
    let mut profile = Profile::default();
    hosts::fill(run, state, &findings, &mut profile);
    local::fill(report, state, &mut profile);
    report.profile = profile;
    // A scan that goes on has yet to confirm each call's findings.
    let is_unconfirmed = is_scan && report.run.state() == Some(RunState::Running);
    report.findings =
        if is_unconfirmed { finding::present(findings) } else { causes::merge(findings, is_scan) };
    reproduce::fill(report, &state.store);
    report.tools = tools::profiles(report);
    report.capture.not_observed = blind_spots(run, report.run.state() == Some(RunState::Imported));
    report.capture.not_observed.extend(unsearched(state));
    let of_extra_passes = extra_passes::blind_spots(run, state, report);
    report.capture.not_observed.extend(of_extra_passes);
    coverage::assess(run, report);
    let unexercised = unexercised(report);
    report.capture.not_observed.splice(..0, unexercised);
    if is_scan {
        number_calls(report);
    }
    report.capture.complete = report.capture.gaps.is_empty();
    report.verdict = if report.open_findings().any(|finding| finding.severity >= Severity::High) {
        Verdict::Findings
    } else if !report.capture.complete {
        Verdict::Incomplete
    } else if run.sandbox.is_hosted() {
        Verdict::Untraced
    } else {
        Verdict::Clean
    };
}

/// Numbers the calls from 0 in their order, which leaves no room between those of a scan's servers.
fn number_calls(report: &mut Report) {
    let mut indexes: Vec<usize> = report.calls().map(|call| call.index).collect();
    indexes.sort_unstable();
    let of_calls =
        report.tool_calls.iter_mut().chain(&mut report.other_calls).map(|call| &mut call.index);
    for index in of_calls.chain(report.findings.iter_mut().filter_map(|it| it.call_index.as_mut()))
    {
        *index = indexes.partition_point(|earlier| earlier < index);
    }
}

/// What a run of this kind cannot see, even with no gap.
fn blind_spots(run: &Run, is_import: bool) -> Vec<String> {
    if run.sandbox.is_hosted() {
        return vec![
            "All that the server does with a call and its data: it is hosted, so nothing was traced.".to_owned(),
            "What it tells another user, or tells you later. Its owner can change it at any time.".to_owned(),
        ];
    }
    let network = match run.sandbox.network {
        Network::None => "What connections carried: no gateway read them.",
        Network::Sinkhole | Network::Refuse => {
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
    let inherited = (!run.sandbox.inherited_limits.is_empty()).then(|| {
        format!(
            "Whether the server met a limit on {}: its container's limits stood in for the sandbox's own.",
            run.sandbox.inherited_limits.join(", ")
        )
    });
    [Some(always), Some(network), kind]
        .into_iter()
        .flatten()
        .map(str::to_owned)
        .chain(inherited)
        .collect()
}

/// What was too much to search.
fn unsearched(state: &AnalysisState) -> impl Iterator<Item = String> {
    let copies = state.unsearched.iter().map(|folder| {
        format!(
            "Copies of canaries in some of what was written to {folder}: it was too much to search."
        )
    });
    let files =
        "Whether the most deeply nested of your files were sent: there are too many to follow.";
    copies.chain(state.engine.memory.files.listing.exceeds_fingerprints().then(|| files.to_owned()))
}

/// What this run in particular has left open.
fn unexercised(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    if report.run.state() == Some(RunState::Running) {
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
