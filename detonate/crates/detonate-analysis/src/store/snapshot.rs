//! Writes the store's contents into a report.

use std::collections::BTreeMap;

use detonate_evidence::clock::Timestamp;
use detonate_evidence::{Gap, GapKind, SandboxId};

use super::{CallEntry, Findings, Observations, Role, Store};
use crate::finding::Stored;
use crate::{Attribution, CallStatus, Report};

/// The contents of the store, copied or moved out.
pub(crate) struct Snapshot {
    calls: BTreeMap<usize, Box<CallEntry>>,
    backgrounds: BTreeMap<SandboxId, Observations>,
    findings: Findings,
}

impl Store {
    /// Copies the contents, for a store that goes on.
    pub fn copy(&self) -> Snapshot {
        let backgrounds = self.sandboxes.iter().map(|(id, it)| (*id, it.background.clone()));
        let (calls, findings) = (self.calls.clone(), self.findings.clone());
        Snapshot { calls, backgrounds: backgrounds.collect(), findings }
    }

    /// Empties the store, which spares a copy. Each request is then freed as its call is written,
    /// and the report grows into that memory.
    pub fn take(&mut self) -> Snapshot {
        let backgrounds = self.sandboxes.iter_mut().map(|(id, sandbox)| {
            sandbox.timeline.forget(Timestamp(u64::MAX));
            (*id, std::mem::take(&mut sandbox.background))
        });
        Snapshot {
            backgrounds: backgrounds.collect(),
            calls: std::mem::take(&mut self.calls),
            findings: std::mem::take(&mut self.findings),
        }
    }

    /// Fills in the calls and the background. Gives the findings, and the gaps that the calls show.
    pub fn write(
        &self,
        snapshot: Snapshot,
        is_running: bool,
        report: &mut Report,
    ) -> (Vec<Stored>, Vec<Gap>) {
        let Snapshot { calls, mut backgrounds, findings } = snapshot;
        let mut gaps = Vec::new();
        report.tool_calls.reserve_exact(calls.len());
        for entry in calls.into_values() {
            let CallEntry { mut call, is_settled, mut observations, .. } = *entry;
            let sandbox = self.sandboxes.get(&call.sandbox());
            if sandbox.is_some_and(|sandbox| sandbox.role == Role::OneCall) {
                call.attribution = Attribution::Cgroup;
                observations.absorb(backgrounds.remove(&call.sandbox()).unwrap_or_default());
            }
            let goes_on = is_running && !sandbox.is_some_and(|sandbox| sandbox.has_ended);
            if goes_on && !is_settled && call.status != CallStatus::Cancelled {
                call.status = CallStatus::Running;
            } else if !goes_on && call.status == CallStatus::Running {
                call.status = CallStatus::Unanswered;
                let (id, tool, at) = (&call.id, &call.tool, &call.evidence);
                let detail = format!("call {id} of {tool} ({at}) was never answered");
                let is_gap = !report.is_extra_pass(call.sandbox());
                gaps.extend(is_gap.then(|| Gap::of(GapKind::Unanswered, detail)));
            }
            (call.observations, call.folded) = observations.close();
            let is_tool = call.method == "tools/call";
            if is_tool { &mut report.tool_calls } else { &mut report.other_calls }.push(call);
        }
        let mut background = Observations::default();
        backgrounds.into_values().for_each(|observations| background.absorb(observations));
        (report.background, report.background_folded) = background.close();
        gaps.extend(self.unseen_starts(is_running));
        (findings.into_list(), gaps)
    }

    /// A gap for each server that answered, and whose trace is over without showing it start.
    fn unseen_starts(&self, is_running: bool) -> impl Iterator<Item = Gap> {
        let unseen = self.sandboxes.iter().filter(move |(_, sandbox)| {
            !self.is_hosted
                && sandbox.timeline.first_answer.is_some()
                && !sandbox.has_started
                && (sandbox.has_ended || !is_running)
        });
        unseen.map(|(id, _)| {
            let detail = format!("no trace shows the start of the server in sandbox {id}");
            Gap::of(GapKind::StartUnseen, detail)
        })
    }
}
