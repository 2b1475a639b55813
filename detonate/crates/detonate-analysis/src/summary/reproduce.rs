//! The `detonate trace` command that shows a finding again: the same server, with the finding's call
//! and the earlier calls that it needs.

use std::sync::LazyLock;

use regex::Regex;

use crate::store::Store;
use crate::{Call, Evidence, Finding, Observation, Phase, Report, injection};
use detonate_evidence::{Command, Condition, Pass, Shape};

/// The most earlier calls in one command.
const EARLIER: usize = 8;
/// The same for a finding that took many calls to bring out.
const COUNTED: usize = 64;
/// Longer arguments than this are left in the call, where a command line would only repeat them.
const LONGEST: usize = 4096;

/// A name that a scan made up for something new.
static MADE_UP: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"sample\d+\b").expect("the pattern is valid"));

/// Fills in each finding's `reproduce`.
pub(super) fn fill(report: &mut Report, store: &Store) {
    let commands: Vec<_> =
        report.findings.iter().map(|finding| command(report, store, finding)).collect();
    for (finding, command) in report.findings.iter_mut().zip(commands) {
        finding.reproduce = command;
    }
}

fn command(report: &Report, store: &Store, finding: &Finding) -> Option<String> {
    let calls = match finding.call_index {
        Some(index) => {
            let place = report.tool_calls.binary_search_by_key(&index, |call| call.index).ok()?;
            let (earlier, call) = (&report.tool_calls[..place], &report.tool_calls[place]);
            if call.arguments.text().len() > LONGEST {
                return None;
            }
            let is_scan = report.run.command() == Some(Command::Scan);
            let mut calls = if is_scan { needed(finding, earlier, call) } else { Vec::new() };
            // A finding may also rest on a plain attempt, a working call, or a later call's reply.
            let cited = report.tool_calls.iter().filter(|other| is_cited(finding, other));
            calls.extend(cited.filter(|other| is_scan && other.index != index).take(EARLIER));
            calls.push(call);
            calls.sort_by_key(|call| call.index);
            calls.dedup_by_key(|call| call.index);
            calls
        }
        // What needs idle time or other calls is only seen by another scan.
        None if finding.phase == Phase::Setup => Vec::new(),
        None => return None,
    };
    let replay = &report.server.replay;
    let (start, rest) = replay.split_at(replay.iter().position(|word| word == "trace")? + 1);
    let is_ours = report.run.command() != Some(Command::Proxy);
    let sandbox = calls.last().and_then(|call| store.sandboxes.get(&call.sandbox()));
    let features = sandbox
        .filter(|it| it.has_client_features && is_ours)
        .map(|_| "--client-features".to_owned());
    let surroundings = surroundings(report, finding, calls.last().copied());
    let calls = calls
        .iter()
        .flat_map(|call| ["--call".to_owned(), format!("{}={}", call.tool, arguments(call))]);
    let flags = features.into_iter().chain(surroundings).chain(calls);
    let words: Vec<String> =
        start.iter().cloned().chain(flags).chain(rest.iter().cloned()).collect();
    shlex::try_join(words.iter().map(String::as_str)).ok()
}

/// The flags for what a scan had changed when it came upon `finding`.
fn surroundings(report: &Report, finding: &Finding, call: Option<&Call>) -> Vec<String> {
    let is_scan = report.run.command() == Some(Command::Scan);
    let at_start = || {
        let is_cited = |seen: &&Observation| {
            finding
                .evidence
                .iter()
                .any(|at| (&at.file, at.line) == (&seen.evidence.file, seen.evidence.line))
        };
        report.conditions_by_process().get(&report.background.iter().find(is_cited)?.pid).copied()
    };
    let condition = call.map_or_else(at_start, |call| report.sandbox.condition(call.sandbox()));
    let mut flags: Vec<(&str, String)> = match condition.filter(|_| is_scan) {
        Some(Condition::StandIns) => {
            report.sandbox.stand_ins.iter().map(|name| ("--stand-in", name.clone())).collect()
        }
        other => other.map(|it| ("--condition", it.to_string())).into_iter().collect(),
    };
    let shape = call.and_then(|call| call.intent).map(|intent| intent.shape);
    flags.extend(shape.filter(|it| *it != Shape::Empty).map(|it| ("--answers", it.to_string())));
    flags.into_iter().flat_map(|(flag, value)| [flag.to_owned(), value]).collect()
}

/// The earlier calls that made what `call` names. A tool that misbehaves of its own accord may count
/// its calls, so those before its first finding come too.
fn needed<'a>(finding: &Finding, earlier: &'a [Call], call: &'a Call) -> Vec<&'a Call> {
    let ordinary = || earlier.iter().filter(|other| other.scope == call.scope && !other.is_probe());
    let mut needed: Vec<&Call> = Vec::new();
    if !injection::is_about_an_argument(finding) {
        let is_counted = call.intent.is_some_and(|intent| intent.pass == Pass::Count);
        let most = if is_counted { COUNTED } else { EARLIER };
        needed.extend(ordinary().filter(|other| other.tool == call.tool).take(most));
    }
    let mut unresolved = [&needed[..], &[call]].concat();
    while let Some(user) = unresolved.pop().filter(|_| needed.len() < EARLIER) {
        for name in MADE_UP.find_iter(user.arguments.text()) {
            let names_it = |other: &&Call| {
                MADE_UP
                    .find_iter(other.arguments.text())
                    .any(|other| other.as_str() == name.as_str())
            };
            if let Some(maker) = ordinary().find(names_it)
                && needed.iter().all(|known| known.index != maker.index)
            {
                needed.push(maker);
                unresolved.push(maker);
            }
        }
    }
    needed.sort_by_key(|call| call.index);
    needed
}

fn is_cited(finding: &Finding, call: &Call) -> bool {
    let is_request = |at: &Evidence| at.line == call.evidence.line && at.file == call.evidence.file;
    injection::is_about_an_argument(finding) && finding.evidence.iter().any(is_request)
}

/// A client may have sent none.
fn arguments(call: &Call) -> &str {
    Some(call.arguments.text()).filter(|text| text.starts_with('{')).unwrap_or("{}")
}
