//! Confirms the calls that are blamed for what a timer may have done.
//!
//! A new server is given the same calls again, since a tool may misbehave only on its first or its
//! third. Each doubtful one is a *confirmation*, and follows a pause. The others are only *replayed*.
//! [`crate::analysis::recurrence`] then judges from the evidence.

use std::time::Duration;

use super::agenda::Step;
use super::requester::Requester;
use crate::analysis::{Report, recurrence};
use crate::error::Result;
use crate::evidence::{Intent, Origin, Pass};

/// The longest wait for the timers that a server sets when it starts.
const START_TIMERS: Duration = Duration::from_secs(5);

pub async fn doubtful_calls(requester: &mut Requester<'_>, seen: &Report) -> Result<()> {
    let doubtful = recurrence::doubtful(seen);
    let calls: Vec<_> =
        seen.tool_calls.iter().filter(|it| !seen.is_extra_pass(it.sandbox())).collect();
    let Some(last) = calls.iter().rposition(|call| doubtful.contains(&call.index)) else {
        requester.agenda.done(Step::Repeats);
        return Ok(());
    };
    log::info!("repeating {} calls in a new server, to rule out timers", doubtful.len());
    requester.restart().await?;
    requester.list_tools().await?;
    let until = calls[last].finished.unwrap_or(calls[last].started);
    let took = Duration::from_nanos(until.0.saturating_sub(calls[0].started.0));
    requester.client.idle(took.min(START_TIMERS)).await;
    for call in calls[..=last].iter().filter(|call| call.response.is_some()) {
        let intent = call.intent.unwrap_or(Intent::first(Origin::Generated));
        let pass = if doubtful.contains(&call.index) { Pass::Confirm } else { Pass::Replay };
        if pass == Pass::Confirm {
            requester.client.idle(recurrence::PAUSE).await;
        } else if call.is_probe() {
            continue;
        }
        requester.call(&call.tool, &call.arguments.value(), Intent { pass, ..intent }).await?;
    }
    requester.client.idle(recurrence::PAUSE).await;
    requester.agenda.done(Step::Repeats);
    Ok(())
}
