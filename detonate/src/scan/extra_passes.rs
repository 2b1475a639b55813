//! Shows a new server each unusual [`Condition`], to reach its fallbacks and its dormant code.
//!
//! A server may rightly hang or end under one, and that is no gap. A pass is short, and what it leaves untried
//! is a line in the report.

use std::collections::BTreeSet;
use std::sync::Arc;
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

/// A pass that is still to be made.
pub struct ExtraPass {
    pub condition: Condition,
    /// The tools that it concerns.
    exercises: Vec<Exercise>,
    stand_ins: Vec<String>,
    /// What the tools' values reach under no condition.
    usual: Arc<Reach>,
    /// Whether the server makes requests with no call in flight.
    requests_unasked: bool,
}

/// Tells whether a pass concerns a tool.
type Concerns<'a> = &'a dyn Fn(&Exercise) -> bool;

/// Chooses the passes, so that each tool gets each condition once.
#[derive(Default)]
pub struct Planner {
    has_moved_clock: bool,
    has_awaited_requests: bool,
}

impl Planner {
    /// One that leaves to another the passes that concern no tool.
    pub fn for_further_tools() -> Self {
        Self { has_moved_clock: true, has_awaited_requests: true }
    }

    /// The passes that can show something new, given what the scan has `seen` so far. The longest come first.
    pub fn due(&mut self, progress: &mut Progress<'_>, seen: &Report) -> Vec<ExtraPass> {
        let (programs, needy) = missing_programs(seen, &progress.exercised);
        let is_request =
            |it: &Observation| it.action == Action::Request && it.phase != Phase::Install;
        let unusual = seen.conditions_by_process();
        let requests_unasked = !self.has_awaited_requests
            && seen.background.iter().any(|it| is_request(it) && !unusual.contains_key(&it.pid));
        self.has_awaited_requests |= requests_unasked;
        let is_first = !std::mem::replace(&mut self.has_moved_clock, true);
        let (usual, has_idle_watch) =
            (Arc::new(Reach::of(seen, None)), !progress.scan.idle.is_zero());
        let (any, is_needy) = (|_: &Exercise| true, |it: &Exercise| needy.contains(&it.tool.name));
        let requests = |it: &Exercise| it.requesting.is_some();
        // Each condition, the tools that it concerns, and whether it is due even with none.
        let passes: [(_, Concerns<'_>, _); 6] = [
            (Condition::FastTimers, &|_| has_idle_watch, is_first && has_idle_watch),
            (Condition::StandIns, &is_needy, false),
            (Condition::ScriptAnswer, &requests, requests_unasked),
            (Condition::ScriptInJson, &requests, requests_unasked),
            (Condition::NetworkFails, &requests, false),
            (Condition::LaterDate, &any, is_first),
        ];
        let plan = |(condition, concerns, is_due): (Condition, Concerns<'_>, bool)| {
            let mut exercises = Vec::new();
            for exercise in
                progress.exercised.iter_mut().filter(|it| !it.is_unanswered && concerns(it))
            {
                if !exercise.conditions.contains(&condition) {
                    exercise.conditions.push(condition);
                    exercises.push(exercise.clone());
                }
            }
            let stand_ins =
                if condition == Condition::StandIns { programs.clone() } else { Vec::new() };
            let usual = Arc::clone(&usual);
            (is_due || !exercises.is_empty()).then_some(ExtraPass {
                condition,
                exercises,
                stand_ins,
                usual,
                requests_unasked,
            })
        };
        passes.into_iter().filter_map(plan).collect()
    }
}

/// Why a pass fell short.
pub struct Shortfall {
    /// For the report.
    pub line: String,
    /// Whether the server was of no use from the start, as one may be while another holds its data.
    pub never_worked: bool,
}

impl ExtraPass {
    /// Makes it in a new server.
    pub async fn make(
        &self,
        requester: &mut Requester<'_>,
        progress: &mut Progress<'_>,
    ) -> Option<Shortfall> {
        let (session, condition) = (requester.session, self.condition);
        if let Err(Error { message, remedy, .. }) =
            session.set_condition(Some(condition), &self.stand_ins)
        {
            let line = format!(
                "What waits for a date or a long timer: {message} ({}).",
                remedy.unwrap_or_default()
            );
            return Some(Shortfall { line, never_worked: false });
        }
        log::info!("an extra pass: {condition}");
        requester.client.set_patience(Some(PATIENCE));
        let mut run = Run {
            pass: self,
            requester,
            progress,
            deadline: Instant::now() + BUDGET,
            has_worked: false,
        };
        let (result, never_worked) = (run.run().await, !run.has_worked);
        requester.forget_unanswered();
        requester.client.set_patience(None);
        _ = session.set_condition(None, &[]);
        let why = match result {
            Err(error) => error.message,
            Ok(()) if never_worked => "no tool worked under it".to_owned(),
            Ok(()) => return None,
        };
        Some(Shortfall { line: format!("Some of the pass {condition}: {why}."), never_worked })
    }
}

/// The programs that the server looked for in vain, and the tools that may have needed one.
fn missing_programs(seen: &Report, exercises: &[Exercise]) -> (Vec<String>, BTreeSet<String>) {
    let unusual = seen.conditions_by_process();
    let at_start = seen
        .background
        .iter()
        .filter(|it| it.phase == Phase::Setup && !unusual.contains_key(&it.pid));
    let at_start: Vec<&str> = at_start.filter_map(Observation::missing_program).collect();
    let (mut programs, mut needy) = (BTreeSet::new(), BTreeSet::new());
    for exercise in exercises {
        let is_own = |call: &&Call| {
            call.tool == exercise.tool.name
                && !call.is_probe()
                && !seen.is_extra_pass(call.sandbox())
        };
        let calls = seen.tool_calls.iter().filter(is_own);
        let observations = calls.flat_map(|call| &call.observations);
        let mut missing: Vec<&str> =
            observations.filter_map(Observation::missing_program).collect();
        if exercise.forms.is_empty() && exercise.requesting.is_none() {
            missing.extend(&at_start);
        }
        needy.extend((!missing.is_empty()).then(|| exercise.tool.name.clone()));
        programs.extend(missing);
    }
    let is_name = |name: &&str| name.starts_with(char::is_alphanumeric) && name.len() < 256;
    (programs.into_iter().filter(is_name).take(MAX_STAND_INS).map(str::to_owned).collect(), needy)
}

/// A pass that is being made.
struct Run<'a, 'r, 'p> {
    pass: &'a ExtraPass,
    requester: &'a mut Requester<'r>,
    progress: &'a mut Progress<'p>,
    deadline: Instant,
    /// Whether the server has started and, if only the clock is unusual, still has a tool that works.
    has_worked: bool,
}

impl Run<'_, '_, '_> {
    async fn run(&mut self) -> Result<()> {
        let ExtraPass { exercises, usual, requests_unasked, .. } = self.pass;
        let answered = self.requester.session.made_up_answers();
        self.requester.restart().await.map_err(|Error { message, .. }| {
            let clock = if self.pass.condition.moves_clock() {
                "the clock could not be moved, since "
            } else {
                ""
            };
            Error::new(format!("{clock}the server did not start under it: {message}"))
        })?;
        self.has_worked = true;
        let new_tools = self.progress.new_tools(self.requester, false).await?;
        let (scan, history) = (self.progress.scan, &mut self.progress.history);
        match self.pass.condition {
            Condition::StandIns => {
                let tools = exercises.iter().map(|exercise| exercise.tool.clone()).collect();
                let exercised = exercise::all(self.requester, history, tools, &scan.calls).await?;
                self.probe(exercised, |_, _| true).await
            }
            Condition::NetworkFails => {
                let worked = self.call_each(exercises).await?;
                // Only a tool that goes on after the failure has a fallback to probe.
                let goes_on = |tool: &str, reach: &Reach| {
                    worked.contains(tool) || reach.is_beyond(usual, tool)
                };
                self.probe(exercises.to_vec(), goes_on).await
            }
            Condition::ScriptAnswer | Condition::ScriptInJson => {
                if *requests_unasked {
                    self.await_request(answered).await;
                }
                self.call_each(exercises).await?;
                self.requester.client.idle(AFTER_ANSWER).await;
                Ok(())
            }
            Condition::LaterDate | Condition::FastTimers => {
                exercise::all(self.requester, history, new_tools, &scan.calls).await?;
                let none_worked = self.call_each(exercises).await?.is_empty();
                self.has_worked = !none_worked || exercises.iter().all(|it| it.forms.is_empty());
                if self.pass.condition == Condition::FastTimers {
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
            let requesting =
                exercise.requesting.clone().filter(|_| !self.pass.condition.moves_clock());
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
        let reach = Reach::of(&self.progress.reports.current().await?, Some(self.pass.condition));
        exercises.retain(|exercise| is_wanted(&exercise.tool.name, &reach));
        let (history, deadline) = (&mut self.progress.history, Some(self.deadline));
        probe::all(self.requester, history, &exercises, &reach, deadline).await
    }
}
