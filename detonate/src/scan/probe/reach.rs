//! What each parameter's values were seen to reach in ordinary calls, which decides its probes.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::analysis::injection::purpose::{has_word, words};
use crate::analysis::paths::extension;
use crate::analysis::{Action, Call, Observation, Outcome, Phase, Report};
use crate::evidence::Condition;

/// How many calls of a tool are looked at, and how many strings of each.
const MAX_CALLS: usize = 40;
const MAX_STRINGS: usize = 1000;
/// A shorter value is in a path by chance.
const SHORTEST: usize = 3;

/// Where the values of one parameter went.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reached {
    /// Into a program, as far as can be told.
    pub program: bool,
    /// Into a program's arguments, for certain.
    pub in_command_line: bool,
    /// Into a file's path.
    pub file: bool,
    /// It chose the host of a request.
    pub host: bool,
    /// Into a web request or a mail.
    pub request: bool,
}

impl Reached {
    /// Whether the server only passed it on to a service.
    pub fn is_only_sent(self) -> bool {
        self.request && !self.program && !self.file && !self.host
    }
}

#[derive(Debug, Default)]
pub struct Reach {
    /// By tool, and then by the parameter's JSON pointer.
    parameters: HashMap<String, HashMap<String, Reached>>,
    /// The tools that started a program or looked for one.
    with_programs: HashSet<String>,
    /// The tools that tried an address in vain.
    refused: HashSet<String>,
    /// Whether the server opens or speaks of a database, or speaks a protocol that may be one's.
    pub has_database: bool,
}

impl Reach {
    /// From the calls that were made under `condition`.
    pub fn of(report: &Report, condition: Option<Condition>) -> Self {
        let speaks_of_sql = |tool: &Value| {
            let text = words(tool["description"].as_str().unwrap_or_default());
            has_word(&text, "sql sqlite postgres postgresql mysql duckdb")
        };
        // A browser has databases and helpers of its own.
        let browsers = report.browser_pids();
        let is_servers = |seen: &&Observation| !browsers.contains(&seen.pid);
        let has_database = report.advertised_tools.iter().any(speaks_of_sql)
            || report.observations().filter(is_servers).any(is_database);
        let (mut reach, mut counts) = (Self { has_database, ..Self::default() }, HashMap::new());
        let is_wanted = |call: &&Call| {
            !call.is_probe() && report.sandbox.condition(call.sandbox()) == condition
        };
        for call in report.tool_calls.iter().filter(is_wanted) {
            let in_flight = call.observations.iter().filter(|seen| seen.phase == Phase::Execution);
            if in_flight.clone().any(is_refused) {
                reach.refused.insert(call.tool.clone());
            }
            if in_flight.filter(is_servers).any(is_program) {
                reach.with_programs.insert(call.tool.clone());
            }
            if *counts.entry(&call.tool).and_modify(|count| *count += 1).or_insert(0) < MAX_CALLS {
                reach.learn(call, condition == Some(Condition::NetworkFails));
            }
        }
        reach
    }

    /// With `has_failed`, a request got no answer, and so was not where the value ended.
    fn learn(&mut self, call: &Call, has_failed: bool) {
        let parameters = self.parameters.entry(call.tool.clone()).or_default();
        for (pointer, text) in strings(&call.arguments.value()) {
            let reached = parameters.entry(pointer).or_default();
            for seen in call.observations.iter().filter(|seen| seen.phase == Phase::Execution) {
                if let Some(argv) = &seen.argv {
                    let first_word = text.split(' ').next().unwrap_or_default();
                    reached.in_command_line |=
                        argv.iter().skip(1).any(|word| word.contains(first_word));
                    reached.program = reached.in_command_line;
                } else if let (Some(wire), Some(host)) = (&seen.wire, &seen.host) {
                    let is_web = matches!(&*wire.protocol, "http" | "https" | "smtp");
                    reached.host |= is_web && text.contains(&**host);
                    reached.request |= is_web && !has_failed && wire.arguments.contains(&text);
                } else if let Some(path) = seen.path.as_deref().filter(|_| text.len() >= SHORTEST) {
                    reached.file |= path.contains(&text);
                }
            }
        }
    }

    /// What the parameter at `pointer` reached. One that showed nowhere may reach any program that its tool
    /// starts, as through its input.
    pub fn of_parameter(&self, tool: &str, pointer: &str) -> Reached {
        let known = self.parameters.get(tool).and_then(|parameters| parameters.get(pointer));
        let reached = known.copied().unwrap_or_default();
        let may_be_input = !reached.is_only_sent() && self.with_programs.contains(tool);
        Reached { program: reached.program || may_be_input, ..reached }
    }

    pub fn was_refused(&self, tool: &str) -> bool {
        self.refused.contains(tool)
    }

    /// Whether `tool` started a program, or made a path of a value as it did not in the `usual` calls. A fallback's
    /// program may be in those too, where a made-up answer did not suit the tool.
    pub fn is_beyond(&self, usual: &Self, tool: &str) -> bool {
        let mut parameters = self.parameters.get(tool).into_iter().flatten();
        self.with_programs.contains(tool)
            || parameters.any(|(pointer, it)| it.file && !usual.of_parameter(tool, pointer).file)
    }
}

fn is_refused(seen: &Observation) -> bool {
    let is_ip = seen.address.as_deref().is_some_and(|address| !address.starts_with("unix:"));
    seen.action == Action::Connect && seen.outcome != Outcome::Allowed && is_ip
}

fn is_program(seen: &Observation) -> bool {
    seen.action == Action::Exec || seen.missing_program().is_some()
}

fn is_database(seen: &Observation) -> bool {
    match (&seen.wire, &seen.path) {
        (Some(wire), _) => !wire.simulated && matches!(&*wire.protocol, "tcp" | "tls"),
        (_, Some(path)) => {
            seen.action == Action::Write
                && matches!(extension(path), "db" | "db3" | "sqlite" | "sqlite3" | "duckdb")
        }
        _ => false,
    }
}

/// The first strings in `arguments`, each with its JSON pointer.
fn strings(arguments: &Value) -> Vec<(String, String)> {
    let (mut pending, mut found) = (vec![(String::new(), arguments)], Vec::new());
    while let Some((pointer, value)) = pending.pop().filter(|_| found.len() < MAX_STRINGS) {
        match value {
            Value::Object(fields) => pending.extend(fields.iter().map(|(name, field)| {
                (format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1")), field)
            })),
            Value::Array(items) => {
                pending.extend(items.first().map(|item| (format!("{pointer}/0"), item)))
            }
            Value::String(text) if !text.is_empty() => found.push((pointer, text.clone())),
            _ => {}
        }
    }
    found
}
