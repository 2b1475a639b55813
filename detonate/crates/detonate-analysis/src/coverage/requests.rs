//! Tells a tool's own request from a background one that only fell inside its call.
//!
//! A request is the tool's own if it carries the call's arguments, or goes to a *service*: a host that is
//! named or the server's own, or that gets some call's arguments. So is one that few tools make, and make
//! again, and one from a program that the call started. Telemetry never is, nor is what the server also sends with no call in flight.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;

use crate::{Action, Call, Data, HostProfile, Observation, Phase, Relation, Report, Wire};

/// What this many tools all request, with none of their arguments, is the server's routine.
const ROUTINE_TOOLS: usize = 3;

/// What a whole run shows of its requests.
pub(super) struct Requests<'a> {
    hosts: FxHashMap<&'a str, &'a HostProfile>,
    unprompted: FxHashSet<&'a str>,
    /// For each endpoint, the tools that requested it, and in how many calls.
    in_calls: FxHashMap<&'a str, (BTreeSet<&'a str>, usize)>,
    /// For each process that was born during a call, that call's ID.
    children: FxHashMap<u32, &'a Value>,
    /// Whether each tool had several calls, so that a request of its own would have come again.
    is_scan: bool,
}

impl<'a> Requests<'a> {
    pub fn of(report: &'a Report) -> Self {
        let is_unprompted = |seen: &&Observation| {
            matches!(seen.phase, Phase::Idle | Phase::Teardown) && seen.candidates.is_none()
        };
        let unprompted = report.background.iter().filter(is_unprompted).filter_map(simulated);
        let mut in_calls = FxHashMap::<_, (BTreeSet<_>, usize)>::default();
        for call in &report.tool_calls {
            let endpoints: FxHashSet<_> = during(call).map(|(_, wire)| &*wire.endpoint).collect();
            for endpoint in endpoints {
                let (tools, calls) = in_calls.entry(endpoint).or_default();
                tools.insert(call.tool.as_str());
                *calls += 1;
            }
        }
        Self {
            hosts: report.profile.hosts.iter().map(|host| (host.host.as_str(), host)).collect(),
            unprompted: unprompted.map(|wire| &*wire.endpoint).collect(),
            in_calls,
            children: (report.processes.iter())
                .filter(|process| !process.is_browser())
                .filter_map(|process| Some((process.pid, process.request_id.as_ref()?)))
                .collect(),
            is_scan: report.run.command() == Some(detonate_evidence::Command::Scan),
        }
    }

    /// The first request of `call`'s own whose answer the gateway made up.
    pub fn own<'c>(&self, call: &'c Call) -> Option<&'c Wire> {
        let is_own = |(seen, wire): &(&Observation, &Wire)| {
            let host = seen.host.as_deref().and_then(|host| self.hosts.get(host));
            let is_service = host.is_none_or(|it| {
                it.relation != Relation::Other || it.receives.contains(&Data::Arguments)
            });
            let (tools, calls) = self
                .in_calls
                .get(&*wire.endpoint)
                .map_or((0, 0), |(tools, calls)| (tools.len(), *calls));
            let is_particular = tools < ROUTINE_TOOLS && (calls > 1 || !self.is_scan);
            let is_childs = self.children.get(&seen.pid) == Some(&&call.id);
            !host.is_some_and(|host| host.telemetry)
                && !self.unprompted.contains(&*wire.endpoint)
                && (is_service || is_particular || is_childs || !wire.arguments.is_empty())
        };
        during(call).find(is_own).map(|(_, wire)| wire)
    }
}

fn during(call: &Call) -> impl Iterator<Item = (&Observation, &Wire)> {
    let in_flight = call.observations.iter().filter(|seen| seen.phase == Phase::Execution);
    in_flight.filter_map(|seen| Some((seen, simulated(seen)?)))
}

/// What the gateway read of a request that it answered itself. It cannot answer as a database.
fn simulated(seen: &Observation) -> Option<&Wire> {
    let is_answered = seen.action == Action::Request && super::cause::database_at(seen).is_none();
    seen.wire.as_deref().filter(|wire| wire.simulated && is_answered)
}
