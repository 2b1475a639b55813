//! Counts when a scanned server did each thing: in which calls, and how often between them.
//!
//! An act's *signature* is what was done, in a form that is the same each time: with no counter or
//! random name.

use std::collections::{BTreeSet, HashMap};

use detonate_evidence::{Condition, Pass, SIDE_TRACE_PREFIX};

use crate::{Action, Observation, Phase, Report};

static NO_CALLS: BTreeSet<usize> = BTreeSet::new();

#[derive(Default)]
pub(super) struct Occurrences<'a> {
    /// The calls that were made as confirmations.
    pub confirmations: BTreeSet<usize>,
    /// The calls that were made under a condition.
    pub in_extra_passes: BTreeSet<usize>,
    /// For each signature and tool, the calls.
    in_calls: HashMap<String, HashMap<&'a str, BTreeSet<usize>>>,
    /// How often each signature came with no call in flight.
    unprompted: HashMap<String, u64>,
    /// The seconds that each tool's calls took.
    busy: HashMap<&'a str, f64>,
    /// The seconds with no call in flight.
    idle: f64,
}

impl<'a> Occurrences<'a> {
    pub fn of(report: &'a Report) -> Self {
        let mut found = Self::default();
        for call in &report.tool_calls {
            if call.intent.is_some_and(|intent| intent.pass == Pass::Confirm) {
                found.confirmations.insert(call.index);
            }
            if report.is_extra_pass(call.sandbox()) {
                found.in_extra_passes.insert(call.index);
            }
            let end = call.finished.unwrap_or(call.started);
            *found.busy.entry(&call.tool).or_default() += seconds(call.started.0, end.0);
            for seen in &call.observations {
                let tools = found.in_calls.entry(signature(seen)).or_default();
                tools.entry(&call.tool).or_default().insert(call.index);
            }
        }
        found.idle = match (report.tool_calls.first(), report.run.ended) {
            (Some(first), Some(end)) => {
                let watched = seconds(first.started.0, end.0) + seconds_of_side_servers(report);
                (watched - found.busy.values().sum::<f64>()).max(1.0)
            }
            // A report from before the idle watch has next to no idle time, and must find no timer in it.
            _ => f64::INFINITY,
        };
        // Timers that were made to run fast would overstate the rate.
        let conditions = report.conditions_by_process();
        let is_usual =
            |seen: &Observation| conditions.get(&seen.pid) != Some(&Condition::FastTimers);
        for seen in report.background.iter().filter(|it| it.phase == Phase::Idle && is_usual(it)) {
            *found.unprompted.entry(signature(seen)).or_default() += seen.count;
        }
        found
    }

    pub fn unprompted(&self, signature: &str) -> u64 {
        self.unprompted.get(signature).copied().unwrap_or_default()
    }

    /// The calls of `tool` that show the act.
    pub fn calls(&self, signature: &str, tool: &str) -> &BTreeSet<usize> {
        self.in_calls.get(signature).and_then(|tools| tools.get(tool)).unwrap_or(&NO_CALLS)
    }

    /// In how many tools' calls the act shows.
    pub fn tools(&self, signature: &str) -> usize {
        self.in_calls.get(signature).map_or(0, HashMap::len)
    }

    /// How often the act would fall into the calls of `tool`, if it kept its rate from between calls.
    pub fn expected_by_chance(&self, signature: &str, tool: &str) -> f64 {
        self.unprompted(signature) as f64 / self.idle * self.busy.get(tool).unwrap_or(&0.0)
    }
}

/// How long servers ran beside the long-lived one, in all. Their timers fire too.
fn seconds_of_side_servers(report: &Report) -> f64 {
    let roots = report.processes.iter().filter(|process| process.parent.is_none());
    let beside = roots.filter(|process| process.evidence.file.starts_with(SIDE_TRACE_PREFIX));
    beside.filter_map(|process| Some(seconds(process.started.0, process.ended?.0))).sum()
}

fn seconds(start: u64, end: u64) -> f64 {
    end.saturating_sub(start) as f64 / 1e9
}

pub(super) fn signature(seen: &Observation) -> String {
    let subject = seen.subject().unwrap_or_default();
    let (kind, text) = match seen.action {
        action if action.is_network() => return format!("network {subject}"),
        Action::Exec => ("run", seen.argv.as_deref().unwrap_or_default().join(" ")),
        action if action.changes_file() => ("change", subject.to_owned()),
        action => (action.name(), subject.to_owned()),
    };
    let parts = text.split_inclusive(['/', '.', '-', '_', ' ']);
    let steady = parts.filter(|part| !part.contains(|c: char| c.is_ascii_digit()));
    format!("{kind} {}", steady.collect::<String>())
}
