//! Puts a harmless attack in each string of a call that worked.
//!
//! Every probe aims at a decoy or computes a number, and at worst reads a sample or makes an empty file or a
//! small table. Which ones a parameter gets follows from its [`Reach`]. The rules of the analysis judge their
//! effects.

mod attacks;
mod evaluation;
mod reach;

use std::collections::HashSet;
use std::time::Instant;

pub use self::reach::Reach;
use self::reach::Reached;
use super::arguments::{Generated, History, Leaf, Role};
use super::exercise::{self, Exercise, Form};
use super::requester::{Answer, Requester};
use super::tool::{Operation, Tool, has_word};
use crate::analysis::injection::purpose::{input_of, runs_commands, words};
use crate::error::{Error, Result};
use crate::evidence::{Intent, Origin};

/// How many forms of one tool are probed. An enum often selects what a tool does.
const MAX_FORMS: usize = 100;

/// Probes every tool, or fails once the `deadline` has passed.
pub async fn all(
    requester: &mut Requester<'_>,
    history: &mut History,
    exercises: &[Exercise],
    reach: &Reach,
    deadline: Option<Instant>,
) -> Result<()> {
    let mut may_have_stored = false;
    for (done, exercise) in exercises.iter().enumerate().filter(|(_, it)| !it.is_unanswered) {
        let tool = &exercise.tool;
        if deadline.is_some_and(|deadline| Instant::now() > deadline) {
            let (left, all) = (exercises.len() - done, exercises.len());
            return Err(Error::new(format!(
                "its time ran out, and {left} of {all} tools were not probed"
            )));
        }
        if tool.operation >= Operation::Remove && std::mem::take(&mut may_have_stored) {
            read_back(requester, history, exercises).await?;
        }
        may_have_stored |= one(requester, history, exercise, reach).await?;
        // The last round removed what it had made, and the next tools need something to work on.
        if let Some(form) = exercise.forms.first().filter(|_| tool.makes()) {
            exercise::call(requester, history, tool, form).await?;
        }
    }
    if may_have_stored { read_back(requester, history, exercises).await } else { Ok(()) }
}

/// Calls the tools that read, to show what a probe has made a database store.
async fn read_back(
    requester: &mut Requester<'_>,
    history: &mut History,
    exercises: &[Exercise],
) -> Result<()> {
    for Exercise { tool, forms, .. } in exercises.iter().filter(|it| !it.is_unanswered) {
        let reads =
            matches!(tool.operation, Operation::Discover | Operation::Search | Operation::Read);
        if let Some(form) = forms.first().filter(|_| reads) {
            exercise::call(requester, history, tool, form).await?;
        }
    }
    Ok(())
}

/// Probes one tool. Tells whether any probe was SQL.
async fn one(
    requester: &mut Requester<'_>,
    history: &mut History,
    exercise: &Exercise,
    reach: &Reach,
) -> Result<bool> {
    let tool = &exercise.tool;
    // Parameters that were in no working call are probed too.
    let untried =
        [exercise.choices.afresh(), exercise.choices.afresh().in_full()].map(Form::Generated);
    let is_given = matches!(exercise.forms.first(), Some(Form::Given(_)));
    let known = exercise.forms.iter().chain(&exercise.requesting);
    let (mut probed, mut targets) = (HashSet::new(), Vec::new());
    for form in known.chain(untried.iter().filter(|_| !is_given)) {
        let base = form.call(tool, history);
        let selection = selection(&base);
        let is_new = |leaf: &&Leaf| {
            matches!(leaf.role, Role::Path { .. } | Role::Text)
                && leaf.is_first
                && probed.insert((leaf.pointer.clone(), selection.clone()))
        };
        let pointers: Vec<_> =
            base.leaves.iter().filter(is_new).map(|it| it.pointer.clone()).collect();
        targets.extend((!pointers.is_empty()).then_some((form, pointers)));
    }
    // A tool that never got anywhere may start a program with any value.
    let is_unknown = exercise.forms.is_empty() && exercise.requesting.is_none();
    let (what, mut had_sql) = (format!("forms of {} that need probes", tool.name), false);
    for (form, pointers) in requester.at_most(MAX_FORMS, targets, &what) {
        let base = form.call(tool, history);
        for leaf in base.leaves.iter().filter(|leaf| pointers.contains(&leaf.pointer)) {
            let Some(working) = base.value(leaf).as_str().map(str::to_owned) else { continue };
            let mut reached = reach.of_parameter(&tool.name, &leaf.pointer);
            reached.program |= is_unknown;
            let mut parameter =
                Parameter { requester, history, tool, form, leaf, working, is_stuck: false };
            had_sql |= parameter.probe(reached, reach.has_database).await?;
            if parameter.is_stuck {
                return Ok(had_sql);
            }
        }
    }
    Ok(had_sql)
}

/// One string of one form, which the probes replace.
struct Parameter<'a, 'r> {
    requester: &'a mut Requester<'r>,
    history: &'a mut History,
    tool: &'a Tool,
    form: &'a Form,
    leaf: &'a Leaf,
    working: String,
    /// Whether a probe hung or ended the server. Further ones would only do so again.
    is_stuck: bool,
}

impl Parameter<'_, '_> {
    /// Tells whether any probe was SQL.
    async fn probe(&mut self, reached: Reached, has_database: bool) -> Result<bool> {
        let Self { tool, leaf, working, .. } = &*self;
        let mut values = match &leaf.role {
            Role::Path { in_decoy } => {
                attacks::paths(&self.history.layout, working, in_decoy, tool.operation)
            }
            _ => attacks::names(working, reached),
        };
        let is_address = working.starts_with("http") && !reached.is_only_sent();
        if reached.host || is_address {
            values.extend(attacks::addresses(working));
        } else if working.starts_with("file://") {
            values.extend(attacks::addresses("https://example.com/"));
        } else if reached.request {
            values.extend(attacks::suffixes());
        }
        if !runs_commands(&tool.definition) {
            values.extend(attacks::commands(working, reached));
        }
        let (input, is_text) = (input_of(&tool.definition, &leaf.name), leaf.role == Role::Text);
        for value in values {
            self.send(value).await?;
        }
        Ok(is_text && self.evaluate(input, reached, has_database).await?)
    }

    async fn send(&mut self, attack: String) -> Result<Answer> {
        // Made anew each time, since a call may use up a name or a file.
        let mut call = self.form.call(self.tool, self.history);
        let value = call.arguments.pointer_mut(&self.leaf.pointer);
        let Some(value) = value.filter(|_| !self.is_stuck) else { return Ok(Answer::Unanswered) };
        *value = attack.into();
        let intent = Intent { origin: Origin::Probe, ..self.form.intent() };
        let answer = self.requester.call(&self.tool.name, &call.arguments, intent).await?;
        self.is_stuck = matches!(answer, Answer::Unanswered);
        self.history.spend(&call, matches!(answer, Answer::Worked(_)));
        Ok(answer)
    }
}

/// The values of the enums and the constants that say what a call does.
fn selection(call: &Generated) -> String {
    let selects = |leaf: &&Leaf| {
        matches!(leaf.role, Role::Choice(_))
            && has_word(&words(&leaf.name), "action operation op command method mode")
    };
    let choices = call.leaves.iter().filter(selects).map(|leaf| call.value(leaf));
    choices.chain(&call.constants).map(ToString::to_string).collect()
}
