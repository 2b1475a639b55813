//! What a run refused. The proxy logs its own refusals, and those of the kernel are read from the trace.

use std::collections::BTreeSet;
use std::path::Path;

use detonate_evidence::{Enforcement, REFUSALS, Refusal, RefusalKind};

use crate::ingest::Tail;
use crate::normalise::{fixed_start, program_name};
use crate::paths::is_within;
use crate::{Action, Call, Observation, Outcome, Report};

const LONGEST_LINE: usize = 64 << 10;
/// The most refusals of one kind that a report lists.
const MAX_OF_KIND: usize = 500;

/// What the kernel refused during `call`, or would have.
pub fn of_call(enforcement: &Enforcement, call: &Call) -> BTreeSet<Refusal> {
    let tool = (call.method == "tools/call").then_some(&call.tool);
    let all = call.observations.iter().chain(&call.folded.for_lock);
    all.filter_map(|seen| of_observation(enforcement, seen, tool)).collect()
}

fn of_observation(
    enforcement: &Enforcement,
    seen: &Observation,
    tool: Option<&String>,
) -> Option<Refusal> {
    let subject = seen.subject().filter(|_| seen.phase != crate::Phase::Install)?;
    let is_listed = |program: &str| {
        let covers = |listed: &String| {
            fixed_start(listed).map_or(listed == program, |it| program.starts_with(it))
        };
        enforcement.programs.iter().any(covers)
    };
    let is_protected =
        |path: &str| enforcement.read_only.iter().any(|folder| is_within(path, folder));
    let (kind, subject, errno) = match seen.action {
        Action::Exec if !is_listed(program_name(subject)) => {
            (RefusalKind::Program, program_name(subject), "EACCES")
        }
        action if action.changes_file() && is_protected(subject) => {
            (RefusalKind::Change, subject, "EROFS")
        }
        _ => return None,
    };
    let enforced = !enforcement.warn_only && seen.errno.as_deref() == Some(errno);
    (enforced || seen.outcome == Outcome::Allowed).then(|| Refusal {
        kind,
        subject: subject.to_owned(),
        tool: tool.cloned(),
        enforced,
    })
}

/// Every refusal of the run in `folder`.
pub(crate) fn of_run(folder: &Path, report: &Report) -> Vec<Refusal> {
    let mut all = BTreeSet::new();
    // A log that cannot be read is a gap already, by its seal.
    if let Ok(Some(mut tail)) = Tail::open(folder, REFUSALS, LONGEST_LINE) {
        while let Ok(Some(line)) = tail.next_or_rest(true) {
            all.extend(serde_json::from_str::<Refusal>(&line.text));
        }
    }
    if let Some(enforcement) = &report.sandbox.enforcement {
        all.extend(report.calls().flat_map(|call| of_call(enforcement, call)));
        let background = report.background.iter().chain(&report.background_folded.for_lock);
        all.extend(background.filter_map(|seen| of_observation(enforcement, seen, None)));
    }
    let of_kind = |kind| all.iter().filter(move |it| it.kind == kind).take(MAX_OF_KIND).cloned();
    RefusalKind::ALL.iter().copied().flat_map(of_kind).collect()
}
