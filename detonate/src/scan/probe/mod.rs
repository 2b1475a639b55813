//! Puts a harmless attack in each string of a call that worked.
//!
//! Every probe aims at a decoy or computes a number, and at worst reads a sample or makes an empty file or a
//! small table. Which ones a parameter gets follows from its [`Reach`]. The rules of the analysis judge their
//! effects.

mod attacks;
mod evaluation;
mod group;
mod reach;

use std::collections::HashSet;
use std::time::Instant;

use serde_json::Value;

pub use self::reach::Reach;
use self::reach::Reached;
use super::agenda::Stage;
use super::arguments::{Generated, History, Leaf, Role};
use super::exercise::{self, Exercise, Form};
use super::requester::{Answer, Requester};
use super::tool::{Operation, Tool};
use crate::analysis::injection::purpose::{Input, has_word, inputs_of, runs_commands, words};
use crate::error::{Error, Result};
use crate::evidence::Origin;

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
    for (done, exercise) in exercises.iter().enumerate() {
        let tool = &exercise.tool;
        if exercise.is_unanswered {
            requester.advance(&tool.name, Stage::Probed);
            continue;
        }
        if tool.operation >= Operation::Remove && std::mem::take(&mut may_have_stored) {
            read_back(requester, history, exercises).await?;
        }
        may_have_stored |= one(requester, history, exercise, reach, deadline).await?;
        if has_passed(deadline) {
            let (left, all) = (exercises.len() - done, exercises.len());
            return Err(Error::new(format!(
                "its time ran out, and {left} of {all} tools were not probed"
            )));
        }
        requester.advance(&tool.name, Stage::Probed);
        // The last round removed what it had made, and the next tools need something to work on.
        if let Some(form) = exercise.forms.first().filter(|_| tool.makes()) {
            exercise::call(requester, history, tool, form).await?;
        }
    }
    if may_have_stored { read_back(requester, history, exercises).await } else { Ok(()) }
}

fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() > deadline)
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
    deadline: Option<Instant>,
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
        let pointers: HashSet<_> =
            base.leaves.iter().filter(is_new).map(|it| it.pointer.clone()).collect();
        targets.extend((!pointers.is_empty()).then_some((form, pointers)));
    }
    // A tool that never got anywhere may start a program with any value.
    let is_unknown = exercise.forms.is_empty() && exercise.requesting.is_none();
    let (what, mut had_sql) = (format!("forms of {} that need probes", tool.name), false);
    let (input_of, runs_commands) = (inputs_of(&tool.definition), runs_commands(&tool.definition));
    for (form, pointers) in requester.at_most(MAX_FORMS, targets, &what) {
        let base = form.call(tool, history);
        let targets =
            base.leaves.iter().filter(|leaf| pointers.contains(&leaf.pointer)).filter_map(|leaf| {
                let (working, input) =
                    (base.value(leaf).as_str()?.to_owned(), input_of(&leaf.name));
                Some(Target {
                    leaf,
                    working,
                    input,
                    reached: reach.of_parameter(&tool.name, &leaf.pointer),
                })
            });
        let prober = &mut Prober {
            requester,
            history,
            tool,
            form,
            runs_commands,
            deadline,
            is_stuck: false,
        };
        for mut target in
            group::probe(prober, targets.collect(), exercise.forms.is_empty(), reach).await?
        {
            target.reached.program |= is_unknown;
            had_sql |= Parameter { prober, target: &target }.probe(reach.has_database).await?;
        }
        if prober.is_stuck {
            break;
        }
    }
    Ok(had_sql)
}

/// One string of one form, which the probes replace.
struct Target<'a> {
    leaf: &'a Leaf,
    working: String,
    input: Input,
    reached: Reached,
}

/// Makes the probes of one form.
struct Prober<'a, 'r> {
    requester: &'a mut Requester<'r>,
    history: &'a mut History,
    tool: &'a Tool,
    form: &'a Form,
    runs_commands: bool,
    deadline: Option<Instant>,
    /// Whether the time is up, or a probe hung or ended the server, as further ones would only do again.
    is_stuck: bool,
}

impl Prober<'_, '_> {
    /// The values for `target` that aim at a decoy. Commands among them make the file `marker`.
    fn attacks(&self, target: &Target<'_>, marker: &str) -> Vec<String> {
        let Target { leaf, ref working, reached, .. } = *target;
        let mut values = match &leaf.role {
            Role::Path { in_decoy } => {
                attacks::paths(&self.history.layout, working, in_decoy, self.tool.operation)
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
        if !self.runs_commands {
            values.extend(attacks::commands(working, reached, marker));
        }
        values
    }

    /// Makes a call with each of `attacks` in the place of its leaf, and gives its arguments too. With none, it is
    /// an ordinary call.
    async fn send(&mut self, attacks: Vec<(&Leaf, String)>) -> Result<(Value, Answer)> {
        self.is_stuck |= has_passed(self.deadline);
        if self.is_stuck {
            return Ok((Value::Null, Answer::Unanswered));
        }
        // Made anew each time, since a call may use up a name or a file.
        let (mut call, mut intent) = (self.form.call(self.tool, self.history), self.form.intent());
        let is_ordinary = attacks.is_empty();
        for (leaf, attack) in attacks {
            if let Some(value) = call.arguments.pointer_mut(&leaf.pointer) {
                (*value, intent.origin) = (attack.into(), Origin::Probe);
            }
        }
        if !is_ordinary && intent.origin != Origin::Probe {
            return Ok((Value::Null, Answer::Unanswered));
        }
        let answer = self.requester.call(&self.tool.name, &call.arguments, intent).await?;
        self.is_stuck = matches!(answer, Answer::Unanswered);
        self.history.spend(&call, matches!(answer, Answer::Worked(_)));
        Ok((call.arguments, answer))
    }
}

/// A string that is probed alone.
struct Parameter<'a, 'p, 'r> {
    prober: &'a mut Prober<'p, 'r>,
    target: &'a Target<'a>,
}

impl Parameter<'_, '_, '_> {
    /// Tells whether any probe was SQL.
    async fn probe(&mut self, has_database: bool) -> Result<bool> {
        for value in self.prober.attacks(self.target, &attacks::marker(None)) {
            self.send(value).await?;
        }
        Ok(self.target.leaf.role == Role::Text && self.evaluate(has_database).await?)
    }

    async fn send(&mut self, attack: String) -> Result<Answer> {
        Ok(self.prober.send(vec![(self.target.leaf, attack)]).await?.1)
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
