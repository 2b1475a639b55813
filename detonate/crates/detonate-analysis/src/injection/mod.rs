//! The rules about what an argument made the server do.
//!
//! They look only at a call's arguments and the kernel's evidence, so they fire for an agent's call
//! through the proxy just as for a scan's probe. A reply proves nothing: a working injection may
//! answer with an error, and a refusal may look like success.

mod command;
pub mod confinement;
mod option;
mod path;
pub mod purpose;

use std::collections::BTreeMap;

use serde_json::Value;

use super::rules::Rule;
use super::{Action, Event, Finding, Outcome, Report, Request, Sink};
use detonate_evidence::Run;

/// The rules of this module.
pub(super) const RULES: &[&Rule] = &[&path::RULE, &command::RULE, &option::RULE];

/// How many calls' arguments are kept in their prepared form.
const REMEMBERED_CALLS: usize = 128;
/// How many strings of each kind are followed in one call, which bounds the work for each event.
const FOLLOWED_STRINGS: usize = 256;

/// What these rules remember.
#[derive(Debug)]
pub struct Injection {
    paths: path::Boundary,
    options: option::Started,
    suspects: BTreeMap<usize, Suspects>,
    is_scan: bool,
}

/// The strings of one call that could do harm.
#[derive(Debug, Default)]
struct Suspects {
    paths: Vec<Argument>,
    commands: Vec<Argument>,
    options: Vec<Argument>,
}

/// A string, with the name of the parameter that holds it.
#[derive(Clone, Debug)]
struct Argument {
    name: String,
    text: String,
}

impl Injection {
    /// Starts on a run.
    pub fn new(run: &Run) -> Self {
        Self {
            paths: path::Boundary::new(run),
            options: option::Started::default(),
            suspects: BTreeMap::new(),
            is_scan: run.command == "scan",
        }
    }

    /// Takes every event of every phase, noise too, in the order of its trace.
    pub fn observe(&mut self, event: &Event<'_>, sink: &mut dyn Sink) {
        self.options.follow(event, sink);
        let opens =
            matches!(event.action, Action::Read | Action::List) || event.action.changes_file();
        if event.outcome == Outcome::Failed || !(opens || event.action == Action::Exec) {
            return;
        }
        for request in event.owner.candidates() {
            if self.suspects.len() > REMEMBERED_CALLS && !self.suspects.contains_key(&request.index)
            {
                self.suspects.pop_first();
            }
            let suspects =
                self.suspects.entry(request.index).or_insert_with(|| Suspects::of(request));
            let escape = opens.then(|| self.paths.check(&suspects.paths, event)).flatten();
            for draft in escape.into_iter().chain(command::check(&suspects.commands, event)) {
                sink.finding(event.owner, draft.citing(request.evidence.clone()));
            }
            self.options.start(&suspects.options, request, event);
        }
    }

    /// A scan tries each flaw in many spellings. One finding for each tool and way is enough.
    pub fn amend(&self, report: &mut Report) {
        if !self.is_scan {
            return;
        }
        let (mut ours, others): (Vec<_>, Vec<_>) =
            std::mem::take(&mut report.findings).into_iter().partition(is_about_an_argument);
        ours.sort_by_key(|finding| finding.call_index);
        let mut kept: Vec<Finding> = Vec::new();
        for finding in ours {
            let covers = |first: &&mut Finding| {
                (&first.rule, &first.tool, first.severity, &first.accepted)
                    == (&finding.rule, &finding.tool, finding.severity, &finding.accepted)
                    && path::implies(&first.summary, &finding.summary)
            };
            match kept.iter_mut().find(covers) {
                Some(first) => first.count += finding.count,
                None => kept.push(finding),
            }
        }
        report.findings = others;
        report.findings.extend(kept);
    }
}

impl Suspects {
    fn of(request: &Request) -> Self {
        let runs_commands =
            std::cell::LazyCell::new(|| purpose::runs_commands(&request.definition));
        let mut suspects = Self::default();
        let mut stack = vec![("", &request.arguments)];
        while let Some((name, value)) = stack.pop() {
            match value {
                Value::Array(items) => stack.extend(items.iter().rev().map(|item| (name, item))),
                Value::Object(fields) => {
                    stack.extend(fields.iter().rev().map(|(name, field)| (name.as_str(), field)));
                }
                Value::String(text) => {
                    let add = |list: &mut Vec<Argument>, text: String| {
                        if list.len() < FOLLOWED_STRINGS {
                            list.push(Argument { name: name.to_owned(), text });
                        }
                    };
                    path::named_by(text)
                        .into_iter()
                        .for_each(|path| add(&mut suspects.paths, path));
                    if command::is_suspect(text) && !*runs_commands {
                        add(&mut suspects.commands, text.clone());
                    }
                    if option::is_suspect(text) && !*runs_commands && !purpose::takes_options(name)
                    {
                        add(&mut suspects.options, text.clone());
                    }
                }
                _ => {}
            }
        }
        suspects
    }
}

/// Whether `finding` is of one of these rules.
pub fn is_about_an_argument(finding: &Finding) -> bool {
    RULES.iter().any(|rule| rule.id == finding.rule)
}
