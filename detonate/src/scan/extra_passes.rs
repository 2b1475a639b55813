//! Shows a new server each unusual [`Condition`], to reach its fallbacks and its dormant code.
//!
//! A server may rightly hang or end under one, and that is no gap. A pass is short, and what it leaves untried
//! is a line in the report.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::exercise::{self, Exercise};
use super::probe::{self, Reach};
use super::progress::Progress;
use super::requester::{Answer, Requester};
use crate::analysis::{Action, Call, Observation, Phase, Report};
use crate::error::{Error, Result};
use crate::evidence::Condition;

/// How long one request may take, and after how long a pass makes no more.
const PATIENCE: Duration = Duration::from_secs(10);
const BUDGET: Duration = Duration::from_secs(60);
/// How long a server gets to act on an answer that came outside any call.
const AFTER_ANSWER: Duration = Duration::from_millis(400);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The most programs that get a stand-in.
const MAX_STAND_INS: usize = 32;

/// Makes each pass that can show something, given what the scan has `seen` so far.
pub async fn all(
    requester: &mut Requester<'_>,
    progress: &mut Progress<'_>,
    seen: &Report,
) -> Result<()> {
    let mut exercises = std::mem::take(&mut progress.exercised);
    exercises.retain(|exercise| !exercise.is_unanswered);
    let (programs, needy) = missing_programs(seen, &exercises);
    let requesting: Vec<_> =
        exercises.iter().filter(|it| it.requesting.is_some()).cloned().collect();
    let is_request = |it: &Observation| it.action == Action::Request && it.phase != Phase::Install;
    let requests_unasked = seen.background.iter().any(is_request);
    let has_requests = requests_unasked || !requesting.is_empty();
    let passes = [
        (Condition::StandIns, &needy, !needy.is_empty()),
        (Condition::NetworkFails, &requesting, !requesting.is_empty()),
        (Condition::ScriptAnswer, &requesting, has_requests),
        (Condition::ScriptInJson, &requesting, has_requests),
        (Condition::LaterDate, &exercises, true),
        (Condition::FastTimers, &exercises, !progress.scan.idle.is_zero()),
    ];
    let session = requester.session;
    for (condition, exercises, _) in passes.into_iter().filter(|(.., is_wanted)| *is_wanted) {
        let stand_ins = if condition == Condition::StandIns { &programs[..] } else { &[] };
        if let Err(Error { message, remedy, .. }) =
            session.set_condition(Some(condition), stand_ins)
        {
            let remedy = remedy.unwrap_or_default();
            session.left_untried(format!(
                "What waits for a date or a long timer: {message} ({remedy})."
            ));
            break;
        }
        log::info!("an extra pass: {condition}");
        requester.client.set_patience(Some(PATIENCE));
        let deadline = Instant::now() + BUDGET;
        let mut pass =
            ExtraPass { requester, progress, seen, condition, deadline, requests_unasked };
        if let Err(error) = pass.run(exercises).await {
            session.left_untried(format!("Some of the pass {condition}: {}.", error.message));
        }
        requester.forget_unanswered();
    }
    requester.client.set_patience(None);
    session.set_condition(None, &[])
}

/// The programs that the server looked for in vain, and the tools that may have needed one.
fn missing_programs(seen: &Report, exercises: &[Exercise]) -> (Vec<String>, Vec<Exercise>) {
    let at_start = seen.background.iter().filter(|it| it.phase == Phase::Setup);
    let at_start: Vec<&str> = at_start.filter_map(Observation::missing_program).collect();
    let (mut programs, mut needy) = (BTreeSet::new(), Vec::new());
    for exercise in exercises {
        let is_own = |call: &&Call| call.tool == exercise.tool.name && !call.is_probe();
        let calls = seen.tool_calls.iter().filter(is_own);
        let observations = calls.flat_map(|call| &call.observations);
        let mut missing: Vec<&str> =
            observations.filter_map(Observation::missing_program).collect();
        if exercise.forms.is_empty() && exercise.requesting.is_none() {
            missing.extend(&at_start);
        }
        needy.extend((!missing.is_empty()).then(|| exercise.clone()));
        programs.extend(missing);
    }
    let is_name = |name: &&str| name.starts_with(char::is_alphanumeric) && name.len() < 256;
    (programs.into_iter().filter(is_name).take(MAX_STAND_INS).map(str::to_owned).collect(), needy)
}

struct ExtraPass<'a, 'r, 'p> {
    requester: &'a mut Requester<'r>,
    progress: &'a mut Progress<'p>,
    /// The report on the usual passes.
    seen: &'a Report,
    condition: Condition,
    deadline: Instant,
    /// Whether the server makes requests with no call in flight.
    requests_unasked: bool,
}

impl ExtraPass<'_, '_, '_> {
    async fn run(&mut self, exercises: &[Exercise]) -> Result<()> {
        let answered = self.requester.session.made_up_answers();
        self.requester.restart().await.map_err(|Error { message, .. }| {
            let clock = if self.condition.moves_clock() {
                "the clock could not be moved, since "
            } else {
                ""
            };
            Error::new(format!("{clock}the server did not start under it: {message}"))
        })?;
        let new_tools = self.progress.new_tools(self.requester, false).await?;
        let (scan, history) = (self.progress.scan, &mut self.progress.history);
        match self.condition {
            Condition::StandIns => {
                let tools = exercises.iter().map(|exercise| exercise.tool.clone()).collect();
                let exercised = exercise::all(self.requester, history, tools, &scan.calls).await?;
                self.probe(exercised, |_, _| true).await
            }
            Condition::NetworkFails => {
                let worked = self.call_each(exercises).await?;
                // Only a tool that goes on after the failure has a fallback to probe.
                let usual = Reach::of(self.seen, None);
                let goes_on = |tool: &str, reach: &Reach| {
                    worked.contains(tool) || reach.is_beyond(&usual, tool)
                };
                self.probe(exercises.to_vec(), goes_on).await
            }
            Condition::ScriptAnswer | Condition::ScriptInJson => {
                if self.requests_unasked {
                    self.await_request(answered).await;
                }
                self.call_each(exercises).await?;
                self.requester.client.idle(AFTER_ANSWER).await;
                Ok(())
            }
            Condition::LaterDate | Condition::FastTimers => {
                exercise::all(self.requester, history, new_tools, &scan.calls).await?;
                self.call_each(exercises).await?;
                if self.condition == Condition::FastTimers {
                    self.requester.client.idle(scan.idle).await;
                    // A call may look at how long the server has been up.
                    self.call_each(exercises).await?;
                }
                Ok(())
            }
        }
    }

    /// Waits until the gateway has answered more than `answered` requests, but no longer than the idle watch.
    async fn await_request(&mut self, answered: u64) {
        let (started, session) = (Instant::now(), self.requester.session);
        while session.made_up_answers() == answered && started.elapsed() < self.progress.scan.idle {
            self.requester.client.idle(POLL_INTERVAL).await;
        }
    }

    /// Makes one ordinary call of each tool, and gives the names of those that worked.
    async fn call_each(&mut self, exercises: &[Exercise]) -> Result<BTreeSet<String>> {
        let (mut worked, mut has_hung) = (BTreeSet::new(), false);
        for (done, exercise) in exercises.iter().enumerate() {
            let left = || {
                format!("{} of {} tools were not called", exercises.len() - done, exercises.len())
            };
            if Instant::now() > self.deadline {
                return Err(Error::new(format!("its time ran out, and {}", left())));
            }
            let requesting = exercise.requesting.clone().filter(|_| !self.condition.moves_clock());
            let (form, tool) = (requesting.unwrap_or_else(|| exercise.best_form()), &exercise.tool);
            match exercise::call(self.requester, &mut self.progress.history, tool, &form).await?.1 {
                Answer::Worked(_) => _ = worked.insert(tool.name.clone()),
                Answer::Unanswered if std::mem::replace(&mut has_hung, true) => {
                    return Err(Error::new(format!(
                        "two calls got no answer, and {} to the end",
                        left()
                    )));
                }
                Answer::Failed(_) | Answer::Unanswered => {}
            }
        }
        Ok(worked)
    }

    /// Probes those of `exercises` that are wanted, given what their values reached in this pass.
    async fn probe(
        &mut self,
        mut exercises: Vec<Exercise>,
        is_wanted: impl Fn(&str, &Reach) -> bool,
    ) -> Result<()> {
        if !self.progress.scan.plan.decoys {
            return Ok(());
        }
        let reach = Reach::of(&self.progress.report().await?, Some(self.condition));
        exercises.retain(|exercise| is_wanted(&exercise.tool.name, &reach));
        let (history, deadline) = (&mut self.progress.history, Some(self.deadline));
        probe::all(self.requester, history, &exercises, &reach, deadline).await
    }
}
