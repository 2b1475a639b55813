//! What a scan has yet to do. A terminal shows it as a bar, and the gap of a `--budget` that ran out names it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use indicatif::ProgressBar;

use crate::evidence::Condition;
use crate::text::{shorten, visible};

/// The most characters of one list of names.
const MAX_LIST: usize = 8000;

/// How far a tool has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Listed,
    Called,
    Exercised,
    Probed,
}

/// A part of a scan that is not about one tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Content,
    Count,
    Idle,
    /// Stands for the extra passes, until it is known which are made.
    ExtraPasses,
    Features,
    Pass(Condition),
    Repeats,
    Loopback,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Content => "reading resources and prompts",
            Self::Count => "the calls for a server that counts them",
            Self::Idle => "the idle watch",
            Self::ExtraPasses => "the extra passes",
            Self::Features => "the client with roots, sampling and elicitation",
            Self::Pass(condition) => return write!(f, "the pass {condition}"),
            Self::Repeats => "the repeats that rule out timers",
            Self::Loopback => "answering closed loopback ports",
        })
    }
}

pub struct Agenda {
    /// The stage at which a tool is done.
    last_stage: Stage,
    state: Mutex<State>,
    bar: ProgressBar,
}

#[derive(Default)]
struct State {
    tools: BTreeMap<String, Stage>,
    steps: Vec<Step>,
    calls: u64,
}

impl Agenda {
    pub fn new(has_probes: bool) -> Self {
        Self {
            last_stage: if has_probes { Stage::Probed } else { Stage::Exercised },
            state: Mutex::default(),
            bar: crate::console::progress_bar("{bar:30} {elapsed} {wide_msg}"),
        }
    }

    /// Adds a tool, or puts one back to the start.
    pub fn add_tool(&self, name: &str) {
        let before = self.state().tools.insert(name.to_owned(), Stage::Listed);
        self.bar.inc_length(before.unwrap_or(self.last_stage) as u64);
    }

    pub fn advance(&self, tool: &str, stage: Stage) {
        let stage = stage.min(self.last_stage);
        if let Some(known) = self.state().tools.get_mut(tool).filter(|known| **known < stage) {
            self.bar.inc(stage as u64 - std::mem::replace(known, stage) as u64);
        }
    }

    pub fn add(&self, step: Step) {
        let steps = &mut self.state().steps;
        if !steps.contains(&step) {
            steps.push(step);
            self.bar.inc_length(1);
        }
    }

    pub fn done(&self, step: Step) {
        let done = self.state().steps.extract_if(.., |known| *known == step).count();
        self.bar.inc(done as u64);
    }

    /// Counts a call of `tool`, and shows it as the `activity`.
    pub fn count_call(&self, activity: impl fmt::Display, tool: &str) {
        self.state().calls += 1;
        self.show(format_args!("{activity}: {}", visible(&shorten(tool, 100))));
    }

    pub fn show(&self, activity: impl fmt::Display) {
        if !self.bar.is_hidden() {
            self.bar.set_message(format!("{} calls; {activity}", self.state().calls));
        }
    }

    /// What is left, as clauses that can follow "before".
    pub fn left(&self) -> Vec<String> {
        let State { tools, steps, .. } = &*self.state();
        let list = |names: Vec<String>| shorten(&names.join(", "), MAX_LIST).into_owned();
        let stages = [
            (Stage::Listed, "called"),
            (Stage::Called, "called in every way"),
            (Stage::Exercised, "probed"),
        ];
        let of_tools = stages.into_iter().filter(|(stage, _)| *stage < self.last_stage).filter_map(
            |(stage, verb)| {
                let names: Vec<_> = tools
                    .iter()
                    .filter(|(_, it)| **it == stage)
                    .map(|(name, _)| name.clone())
                    .collect();
                let verb =
                    if names.len() == 1 { format!("was {verb}") } else { format!("were {verb}") };
                (!names.is_empty()).then(|| {
                    format!("{} of {} tools {verb}: {}", names.len(), tools.len(), list(names))
                })
            },
        );
        let mut clauses: Vec<String> = of_tools.collect();
        if !steps.is_empty() {
            clauses.push(format!(
                "these steps were done: {}",
                list(steps.iter().map(Step::to_string).collect())
            ));
        } else if clauses.is_empty() {
            clauses.push("the scan had ended".to_owned());
        }
        clauses
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
