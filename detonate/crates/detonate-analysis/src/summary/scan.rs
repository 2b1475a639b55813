//! The one step that needs a whole run, and that only a scan has.
//!
//! A scan makes many like calls and tries each flaw in many spellings, so one *cause* gives many
//! findings. They are counted in the first. Once the scan has finished, [`recurrence`] also decides
//! which were a timer's doing.

use std::cmp::Reverse;
use std::collections::HashMap;

use detonate_evidence::RunState;

use crate::finding::{Act, Route, Stored};
use crate::rules::Basis;
use crate::{Outcome, Report, recurrence};

/// What makes two of a tool's findings, of one rule and severity, the same flaw.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Cause {
    /// An argument, by this route if it was a path.
    Argument(Option<Route>),
    /// An act with this signature.
    Act(String, Option<Outcome>),
}

pub(super) fn review(report: &Report, mut findings: Vec<Stored>) -> Vec<Stored> {
    // The first finding of a cause is that of the earliest call.
    findings.sort_by_cached_key(|it| {
        let line = it.detection.evidence.first().map(|at| (at.file.clone(), at.line));
        (it.call_index(), Reverse(it.severity), line, it.subject())
    });
    let signatures = match report.run.state() {
        Some(RunState::Finished) => recurrence::reassign(report, &mut findings),
        _ => vec![None; findings.len()],
    };
    let (mut kept, mut places) = (Vec::<Stored>::new(), HashMap::<_, usize>::new());
    for (finding, signature) in findings.into_iter().zip(signatures) {
        let tool = finding.detection.tool.clone().filter(|_| finding.reassigned.is_none());
        let class = (finding.entry.rule.id, tool, finding.severity, finding.accepted.clone());
        let Some(cause) = cause(&finding, signature) else {
            kept.push(finding);
            continue;
        };
        // A tool that opens a path that is named directly has no guard, so another route adds nothing.
        let direct = Cause::Argument(Some(Route::Direct));
        let explaining = [&cause, &direct].map(|it| places.get(&(class.clone(), it.clone())));
        match explaining.into_iter().flatten().min().copied() {
            Some(first) => kept[first].count += finding.count,
            None => {
                places.insert((class, cause), kept.len());
                kept.push(finding);
            }
        }
    }
    kept
}

fn cause(finding: &Stored, signature: Option<String>) -> Option<Cause> {
    match (&finding.detection.act, finding.entry.basis) {
        (Act::EscapeFolder { route, .. }, _) => Some(Cause::Argument(Some(*route))),
        (_, Basis::Argument) => Some(Cause::Argument(None)),
        _ => Some(Cause::Act(signature?, finding.outcome())),
    }
}
