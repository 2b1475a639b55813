//! A run in which detonate's own client does the talking, within the plan's budget if it has one.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{Finished, Host, Plan, Session, plan};
use crate::mcp::{Client, Handshake};
use detonate_evidence::error::{Error, Result, Status};
use detonate_evidence::{Gap, GapKind};

/// A tenth of a budget, within these bounds, is kept for ending the servers and writing the report.
const RESERVE: [Duration; 2] = [Duration::from_millis(750), Duration::from_secs(10)];

/// Starts the server, shakes hands, does `work`, and writes the report.
///
/// Once there is evidence, a failure or Ctrl-C is given in [`Finished::error`] rather than returned.
pub async fn drive(
    host: &Host,
    plan: &Plan,
    work: impl AsyncFnOnce(&Session, &mut Client, Handshake) -> Result<()>,
) -> Result<Finished> {
    drive_with_agenda(host, plan, work, || vec!["the work was done".to_owned()]).await
}

/// [`drive`], where `left` names what the work has yet to do when the budget runs out. Each of its clauses
/// follows "before" in a gap.
pub async fn drive_with_agenda(
    host: &Host,
    plan: &Plan,
    work: impl AsyncFnOnce(&Session, &mut Client, Handshake) -> Result<()>,
    left: impl FnOnce() -> Vec<String>,
) -> Result<Finished> {
    let budget = Budget::begin(plan.budget);
    let opened = budget.limit(host.interruptible(Session::open(host, plan))).await;
    let mut session =
        opened.ok_or_else(|| budget.error("the server and its sandbox were ready"))??;
    let mut connected = false;
    let result = budget.limit(host.interruptible(async {
        let link = session.start(plan).await?;
        let mut client =
            Client::new(link, plan.timeout.unwrap_or(plan::DEFAULT_TIMEOUT), plan.limits);
        client.masker = session.context.masker.clone();
        client.offer(plan.client_features.then(|| session.client_features(plan)));
        let handshake =
            client.handshake_explained(|error| session.context.diagnose_running(error)).await?;
        connected = true;
        work(&session, &mut client, handshake).await
    }));
    let error = match result.await {
        Some(result) => result.err(),
        None => {
            session.context.run_out_of_time();
            let unstarted = "the server had answered";
            for clause in if connected { left() } else { vec![unstarted.to_owned()] } {
                session.context.gap(Gap::of(GapKind::Budget, budget.error(&clause).message));
            }
            (!connected).then(|| budget.error(unstarted))
        }
    };
    Ok(Finished { connected, ..session.finish(error).await? })
}

struct Budget {
    whole: Duration,
    /// When the work must stop.
    deadline: Option<Instant>,
}

impl Budget {
    fn begin(budget: Option<Duration>) -> Self {
        let whole = budget.unwrap_or_default();
        let reserve = (whole / 10).clamp(RESERVE[0], RESERVE[1]).min(whole / 2);
        Self { whole, deadline: budget.and_then(|_| Instant::now().checked_add(whole - reserve)) }
    }

    /// The result of `work`, unless the deadline comes first.
    async fn limit<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        match self.deadline {
            Some(deadline) => timeout_at(deadline, work).await.ok(),
            None => Some(work.await),
        }
    }

    fn error(&self, clause: &str) -> Error {
        let whole = humantime::format_duration(self.whole);
        Error::new(format!("the --budget of {whole} ran out before {clause}"))
            .status(Status::CouldNotRun)
            .remedy("a longer --budget")
    }
}
