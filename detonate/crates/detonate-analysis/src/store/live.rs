//! Tells a live reader of each call as it ends, and of each finding as it appears or changes.
//!
//! A call is *settled* once the trace has been read past its response, so that all that it did has
//! been judged. A finding is told with its call. One that comes later or belongs to no call, and one
//! that further evidence changes, is told by itself.

use std::collections::VecDeque;
use std::sync::Arc;

use detonate_evidence::clock::Timestamp;
use detonate_evidence::jsonrpc::envelope::Id;
use detonate_evidence::{Gap, SandboxId};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;

use super::{FindingId, Holder, Novelty, Observations, Quota, Role, Store};
use crate::finding::{self, Hindsight, Stored};
use crate::{Attribution, Call, CallStatus, Finding, Outcome, Overlap, Severity};

/// How many calls that have ended can still be asked about, with each of their findings counting as
/// one more. Up to twice as many are held, so that dropping the oldest is rare.
const REMEMBERED: usize = 2048;

/// What a poll has brought to light.
#[derive(Clone, Debug)]
pub struct Update {
    /// The call that has ended, or `None` for findings that came outside calls or after a response,
    /// or that were told before and have changed.
    pub call: Option<Call>,
    /// The request that was answered or cancelled. In a later round it is not the call's own ID.
    pub request_id: Option<Value>,
    /// Its findings, with those for which it is one of several candidates.
    pub findings: Vec<Finding>,
}

#[derive(Debug, Default)]
pub(crate) struct LiveUpdates {
    /// Whether anyone listens.
    pub is_wanted: bool,
    /// For each sandbox, the calls that have ended and are not settled, with the time of the end.
    unsettled: FxHashMap<SandboxId, VecDeque<(Timestamp, Ended)>>,
    /// The calls that have settled since the last poll.
    settled: Vec<Ended>,
    /// The latest calls that were told, by index, under each ID that a result of theirs may bear.
    recent: VecDeque<(usize, Id)>,
    /// For each call, the findings of the overlaps that it was in.
    shared: FxHashMap<usize, Vec<FindingId>>,
    /// For each call, the first gap that came before it was told.
    gaps: FxHashMap<usize, Gap>,
    /// The latest overlap that had a finding, with those that its calls have already been given.
    last_shared: Option<(Arc<Overlap>, Vec<FindingId>)>,
    /// The findings that may have to be told, each with the call that it waits for.
    changed: FxHashMap<FindingId, Option<usize>>,
    /// What was last told of each. It is `None` for one that did not stand then.
    told: FxHashMap<FindingId, Option<Gist>>,
    /// [`Hindsight::version`] at the last poll.
    hindsight: u64,
}

/// The request `id` of a call was answered or given up.
#[derive(Debug)]
struct Ended {
    index: usize,
    id: Value,
}

/// The parts of a finding whose change is worth telling.
#[derive(Debug, PartialEq)]
struct Gist {
    severity: Severity,
    is_accepted: bool,
    outcome: Option<Outcome>,
    host: Option<String>,
}

impl Gist {
    fn of(finding: &Stored) -> Self {
        let (is_accepted, host) = (finding.accepted.is_some(), finding.host.clone());
        Self { severity: finding.severity, is_accepted, outcome: finding.outcome(), host }
    }
}

impl Store {
    /// Notes that the request `id` of a call was answered or given up.
    pub fn call_ended(&mut self, index: usize, id: Value, time: Timestamp) {
        if let Some(entry) = self.calls.get_mut(&index) {
            entry.is_settled = false;
            let queue = self.live.unsettled.entry(entry.request.sandbox()).or_default();
            queue.push_back((time, Ended { index, id }));
        }
    }

    /// Notes that the trace of `sandbox` is complete up to `time`.
    pub fn settle(&mut self, sandbox: SandboxId, time: Timestamp) {
        let Some(queue) = self.live.unsettled.get_mut(&sandbox) else { return };
        while let Some((_, ended)) = queue.pop_front_if(|(ended, _)| *ended <= time) {
            self.live.settled.push(ended);
        }
        if queue.is_empty() {
            self.live.unsettled.remove(&sandbox);
        }
    }

    /// Notes that a finding was added, or changed, on behalf of its holder or of `overlap`.
    pub(super) fn note_finding(
        &mut self,
        id: FindingId,
        novelty: Novelty,
        overlap: Option<&Arc<Overlap>>,
    ) {
        if !self.live.is_wanted {
            return;
        }
        if let Some(overlap) = overlap {
            self.share(id, overlap);
        }
        if novelty == Novelty::New {
            let call = match id.holder {
                Holder::Call(index) => Some(index),
                Holder::Sandbox(_) => overlap.and_then(|overlap| self.members(overlap).next()),
            };
            self.live.changed.entry(id).or_insert(call);
        }
    }

    /// Gives a finding to each call of `overlap`.
    fn share(&mut self, id: FindingId, overlap: &Arc<Overlap>) {
        self.live.last_shared.take_if(|(last, _)| !Arc::ptr_eq(last, overlap));
        let (_, given) =
            self.live.last_shared.get_or_insert_with(|| (Arc::clone(overlap), Vec::new()));
        if given.contains(&id) {
            return;
        }
        given.push(id);
        for index in self.members(overlap).collect::<Vec<_>>() {
            let shared = self.live.shared.entry(index).or_default();
            if !shared.contains(&id) {
                shared.push(id);
            }
        }
    }

    /// The indexes of the calls that may have been in `overlap`, of those that are not forgotten.
    fn members(&self, overlap: &Overlap) -> impl Iterator<Item = usize> {
        let listed = overlap.first.iter().map(|request| request.index);
        let after_listed = overlap.first.last().map_or(0, |last| last.index + 1);
        let later = self.calls.range(after_listed..);
        let unlisted = later.take_while(|(index, _)| **index <= overlap.last_index);
        let unlisted = unlisted.filter(|(_, entry)| overlap.may_include(&entry.request));
        listed.chain(unlisted.map(|(index, _)| *index))
    }

    /// Takes what has happened since this was last called. When the run `is_over`, that is all the rest.
    pub fn take_updates(&mut self, hindsight: Hindsight<'_>, is_over: bool) -> Vec<Update> {
        if let Some(gap) = self.gaps.newest.take().filter(|_| self.live.is_wanted) {
            let untold = self.calls.iter().filter(|(_, entry)| entry.is_open || !entry.is_settled);
            for (index, _) in untold {
                self.live.gaps.entry(*index).or_insert_with(|| gap.clone());
            }
        }
        let has_ended = |id: &SandboxId| self.sandboxes.get(id).is_none_or(|it| it.has_ended);
        let over = self.live.unsettled.keys().filter(|id| is_over || has_ended(id));
        for sandbox in over.copied().collect::<Vec<_>>() {
            self.settle(sandbox, Timestamp(u64::MAX));
        }
        let settled = std::mem::take(&mut self.live.settled);
        let mut updates: Vec<_> =
            settled.iter().filter_map(|ended| self.tell_call(ended, hindsight)).collect();
        updates.extend(self.tell_changes(hindsight, is_over));
        if self.is_forgetful {
            for Ended { index, .. } in settled {
                if self.calls.get(&index).is_some_and(|entry| !entry.is_open) {
                    self.calls.remove(&index);
                }
            }
        }
        self.drop_oldest();
        updates
    }

    fn tell_call(&mut self, ended: &Ended, hindsight: Hindsight<'_>) -> Option<Update> {
        let entry = self.calls.get_mut(&ended.index)?;
        entry.is_settled = true;
        if !self.live.is_wanted {
            return None;
        }
        let mut call = entry.call.clone();
        (call.observations, call.folded) = entry.observations.clone().close();
        hindsight.hosts.name_all(&mut call.observations);
        if call.status == CallStatus::Running {
            call.status = CallStatus::Unanswered;
        }
        if self.sandboxes.get(&call.sandbox()).is_some_and(|it| it.role == Role::OneCall) {
            call.attribution = Attribution::Cgroup;
        }
        let ids = [&call.id].into_iter().chain((ended.id != call.id).then_some(&ended.id));
        self.live.recent.extend(ids.cloned().filter_map(Id::new).map(|id| (ended.index, id)));
        let revised = self.revised_for_call(ended.index, hindsight);
        self.live.told.extend(revised.iter().map(|(id, it)| (*id, it.as_ref().map(Gist::of))));
        let findings = finding::present(revised.into_iter().filter_map(|(_, finding)| finding));
        Some(Update { call: Some(call), request_id: Some(ended.id.clone()), findings })
    }

    /// The findings that no call is about to bring, and that are not as they were last told.
    fn tell_changes(&mut self, hindsight: Hindsight<'_>, is_over: bool) -> Option<Update> {
        let Self { live, findings, calls, .. } = self;
        let version = hindsight.version();
        if std::mem::replace(&mut live.hindsight, version) != version {
            let is_revisable =
                |id: &&FindingId| findings.get(**id).is_some_and(Stored::is_revisable);
            for id in live.told.keys().filter(is_revisable) {
                live.changed.entry(*id).or_default();
            }
        }
        let is_unsettled = |index: usize| calls.get(&index).is_some_and(|entry| !entry.is_settled);
        let due = live.changed.extract_if(|_, call| is_over || !call.is_some_and(is_unsettled));
        let changed = due.filter_map(|(id, _)| {
            let finding = findings.get(id)?.clone().revised(hindsight);
            let before = live.told.insert(id, finding.as_ref().map(Gist::of)).flatten();
            finding.filter(|finding| before != Some(Gist::of(finding)))
        });
        let findings = finding::present(changed);
        (!findings.is_empty()).then_some(Update { call: None, request_id: None, findings })
    }

    /// The present findings of the latest settled call that has `id`, unless that is forgotten.
    pub fn findings_of(&self, id: &Id, hindsight: Hindsight<'_>) -> Option<Vec<Finding>> {
        let (index, _) = self.live.recent.iter().rfind(|(_, known)| known == id)?;
        let revised = self.revised_for_call(*index, hindsight);
        Some(finding::present(revised.into_iter().filter_map(|(_, finding)| finding)))
    }

    /// A gap that may hide something of the latest settled call that has `id`.
    pub fn gap_of(&self, id: &Id) -> Option<&Gap> {
        let call = self.live.recent.iter().rfind(|(_, known)| known == id);
        call.and_then(|(index, _)| self.live.gaps.get(index)).or(self.gaps.lasting.as_ref())
    }

    /// A call's own findings, and those for which it is one of several candidates. One that no longer
    /// stands is `None`.
    fn revised_for_call(
        &self,
        index: usize,
        hindsight: Hindsight<'_>,
    ) -> Vec<(FindingId, Option<Stored>)> {
        let shared = self.live.shared.get(&index).into_iter().flatten().copied();
        let revise = |id| Some((id, self.findings.get(id)?.clone().revised(hindsight)));
        self.findings.of_call(index).chain(shared).filter_map(revise).collect()
    }

    /// Bounds what is remembered of the calls that have been told.
    fn drop_oldest(&mut self) {
        let Self { live, findings, calls, is_forgetful, .. } = self;
        let held = if *is_forgetful { findings.held_by_calls() } else { 0 };
        if live.recent.len() + held <= 2 * REMEMBERED {
            return;
        }
        let mut cost = 0;
        let latest = live.recent.iter().rev().take_while(|(index, _)| {
            let fits = cost < REMEMBERED;
            cost += 1 + findings.of_call(*index).len();
            fits
        });
        let oldest = live.recent.len() - latest.count();
        live.recent.drain(..oldest);
        if *is_forgetful {
            let recent: FxHashSet<usize> = live.recent.iter().map(|(index, _)| *index).collect();
            let is_kept = |holder| match holder {
                Holder::Call(index) => recent.contains(&index) || calls.contains_key(&index),
                Holder::Sandbox(_) => true,
            };
            findings.retain(is_kept);
            live.shared.retain(|index, _| is_kept(Holder::Call(*index)));
            live.gaps.retain(|index, _| is_kept(Holder::Call(*index)));
            live.told.retain(|id, _| is_kept(id.holder));
        }
    }

    /// Makes the store forgetful.
    pub fn forget(&mut self) {
        self.is_forgetful = true;
        self.calls.retain(|_, entry| entry.is_open || !entry.is_settled);
        for sandbox in self.sandboxes.values_mut() {
            sandbox.background = Observations::default();
        }
    }

    /// If the store is forgetful, drops the history of a sandbox whose trace has been read up to `time`.
    pub fn forget_before(&mut self, id: SandboxId, time: Timestamp) {
        if let Some(sandbox) = self.sandboxes.get_mut(&id).filter(|_| self.is_forgetful) {
            sandbox.timeline.forget(time);
            sandbox.quota = Quota::small();
        }
    }
}
