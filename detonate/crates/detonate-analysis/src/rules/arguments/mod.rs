//! The rules about what an argument made the server do: `path-escape`, `command-injection`,
//! `argument-injection`, `request-forgery`, `sql-injection` and `code-injection`.
//!
//! A *suspect* is a string among a call's arguments that could do harm as a path, a command or an
//! option. These rules hold suspects against their effects, so they fire for an agent's call through
//! the proxy just as for a scan's probe. Whether a call succeeded proves nothing: a working injection
//! may answer with an error, and a refusal may look like success.

pub(super) mod command;
pub(super) mod evaluation;
pub(super) mod forgery;
pub(super) mod option;
pub(super) mod path;

use std::cell::LazyCell;

use serde_json::Value;

pub(super) use self::evaluation::Expected;
pub(super) use self::option::Watched;
pub(super) use self::path::Boundary;
use crate::injection::purpose;
use crate::recent::Recent;
use crate::{Event, Outcome, Request};

/// How many calls' suspects are kept.
const CACHED_CALLS: usize = 128;
/// How many suspects of each kind are followed in one call, which bounds the work for each syscall.
const MAX_SUSPECTS: usize = 256;
/// How many of the parameters that hold the same text are named.
const MAX_HOLDERS: usize = 8;

/// The suspects of the latest calls, by index.
#[derive(Debug)]
pub(super) struct SuspectCache(Recent<usize, Option<Suspects>>);

impl Default for SuspectCache {
    fn default() -> Self {
        Self(Recent::new(CACHED_CALLS))
    }
}

#[derive(Debug, Default)]
struct Suspects {
    paths: Vec<Argument>,
    commands: Vec<Argument>,
    options: Vec<Argument>,
}

/// A string, with the name of the parameter that holds it.
#[derive(Clone, Debug)]
struct Argument {
    parameter: String,
    text: String,
}

impl SuspectCache {
    /// The first result of `check` on the calls that may be behind `event`. A syscall that failed by
    /// itself shows no flaw.
    fn find_map<T>(
        &mut self,
        event: &Event<'_>,
        check: impl FnMut(&Suspects, &Request) -> Option<T>,
    ) -> Option<T> {
        (event.outcome != Outcome::Failed).then(|| self.find_map_any(event, check))?
    }

    /// The same for a syscall with any outcome.
    fn find_map_any<T>(
        &mut self,
        event: &Event<'_>,
        mut check: impl FnMut(&Suspects, &Request) -> Option<T>,
    ) -> Option<T> {
        event.owner.candidates().iter().find_map(|request| check(self.of(request), request))
    }

    fn of(&mut self, request: &Request) -> &Suspects {
        self.0.entry(request.index).get_or_insert_with(|| Suspects::of(request))
    }
}

impl Suspects {
    fn of(request: &Request) -> Self {
        let runs_commands = LazyCell::new(|| purpose::runs_commands(&request.definition));
        let mut suspects = Self::default();
        let strings = strings(&request.arguments);
        for &(parameter, text) in &strings {
            let add = |list: &mut Vec<Argument>, suspect: &str| {
                if list.len() < MAX_SUSPECTS && list.iter().all(|known| known.text != suspect) {
                    list.push(Argument {
                        parameter: holders(&strings, text),
                        text: suspect.to_owned(),
                    });
                }
            };
            if let Some(path) = path::named_by(text) {
                add(&mut suspects.paths, &path);
            }
            if command::is_suspect(text) && !*runs_commands {
                add(&mut suspects.commands, text);
            }
            if option::is_suspect(text) && !*runs_commands && !purpose::takes_options(parameter) {
                add(&mut suspects.options, text);
            }
        }
        suspects
    }
}

/// The parameter among `strings` that holds `text`, as a sentence quotes it. If several do, any may be the one.
fn holders(strings: &[(&str, &str)], text: &str) -> String {
    let mut names: Vec<&str> = strings.iter().filter(|it| it.1 == text).map(|it| it.0).collect();
    names.dedup();
    if names.len() > MAX_HOLDERS {
        names.splice(MAX_HOLDERS.., ["…"]);
    }
    names.join("` or `")
}

/// Every string in `arguments`, with the name of the nearest field that holds it.
fn strings(arguments: &Value) -> Vec<(&str, &str)> {
    let (mut stack, mut found) = (vec![("", arguments)], Vec::new());
    while let Some((name, value)) = stack.pop() {
        match value {
            Value::Array(items) => stack.extend(items.iter().rev().map(|item| (name, item))),
            Value::Object(fields) => {
                stack.extend(fields.iter().rev().map(|(name, field)| (name.as_str(), field)));
            }
            Value::String(text) => found.push((name, text.as_str())),
            _ => {}
        }
    }
    found
}
