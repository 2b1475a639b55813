//! What a scan's extra passes could not show. A server may hang or end under an unusual condition, which is
//! its own doing and no gap.

use std::collections::BTreeSet;

use detonate_evidence::text::shorten;
use detonate_evidence::{Condition, Run};

use crate::Report;
use crate::state::AnalysisState;

/// Lines for `not_observed`.
pub(super) fn blind_spots(run: &Run, state: &AnalysisState, report: &Report) -> Vec<String> {
    let is_moved = |sandbox| run.sandbox.condition(sandbox).is_some_and(Condition::moves_clock);
    let programs: BTreeSet<&str> = state.engine.memory.unmoved.programs(is_moved);
    let unmoved = (!programs.is_empty()).then(|| {
        let names = Vec::from_iter(programs).join(", ");
        format!(
            "What waits for a date or a long timer in {}: its clock could not be moved, as that of a static \
             program cannot.",
            shorten(&names, 200)
        )
    });
    let unanswered = report.tool_calls.iter().filter(|call| call.response.is_none());
    let unanswered =
        unanswered.filter(|call| report.is_extra_pass(call.sandbox())).filter_map(|call| {
            let condition = run.sandbox.condition(call.sandbox())?;
            Some(format!(
                "The end of a call of `{}` in the pass {condition}: it got no answer.",
                call.tool
            ))
        });
    run.untried.iter().cloned().chain(unmoved).chain(unanswered).collect()
}
