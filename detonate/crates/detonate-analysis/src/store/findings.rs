//! The findings of a run, with their repeats merged and their number bounded.
//!
//! Two findings of one holder are *repeats* if they have the same class and subject. Past a limit on
//! subjects, one *overflow* finding counts all further ones of its class. So a flood of one kind can
//! neither exhaust memory nor hide a finding of another kind.

use std::collections::hash_map::Entry;

use detonate_evidence::SandboxId;
use rustc_hash::FxHashMap;

use crate::Outcome;
use crate::finding::Stored;

/// How many subjects of one class have a finding of their own in one holder.
const SUBJECTS_PER_CLASS: usize = 25;

/// The call, by index, that is answerable for a finding, or else the sandbox in which it happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Holder {
    Sandbox(SandboxId),
    Call(usize),
}

impl Holder {
    pub fn of(sandbox: SandboxId, call: Option<usize>) -> Self {
        call.map_or(Self::Sandbox(sandbox), Self::Call)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct FindingId {
    pub holder: Holder,
    place: usize,
}

/// Whether a detection told anything that was not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Novelty {
    Repeat,
    /// It is the first of its subject, or the first that took effect.
    New,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Findings {
    lists: FxHashMap<Holder, Vec<Stored>>,
    /// How many of them calls hold.
    held_by_calls: usize,
}

impl Findings {
    /// Adds a finding or merges it. Once the sandbox's `quota` is used up, a class gets one subject.
    pub fn add(
        &mut self,
        holder: Holder,
        mut new: Stored,
        quota: &mut usize,
    ) -> (FindingId, Novelty) {
        let list = self.lists.entry(holder).or_default();
        let alike = || list.iter().enumerate().filter(|(_, old)| old.class() == new.class());
        // The overflow is the last of its class, so a finding with the same subject comes first.
        let mut repeated = alike()
            .filter(|(_, old)| old.is_overflow || old.detection.subject == new.detection.subject);
        if let Some((place, _)) = repeated.next() {
            let novelty = if list[place].absorb(new) { Novelty::New } else { Novelty::Repeat };
            return (FindingId { holder, place }, novelty);
        }
        new.is_overflow = alike().count() >= if *quota > 0 { SUBJECTS_PER_CLASS } else { 1 };
        *quota = quota.saturating_sub(1);
        self.held_by_calls += usize::from(new.call.is_some());
        // Most calls that have a finding have only one.
        list.reserve_exact(usize::from(list.is_empty()));
        list.push(new);
        (FindingId { holder, place: list.len() - 1 }, Novelty::New)
    }

    /// Marks as failed the findings that rest on the syscall at `line` alone, and gives them.
    pub fn fail(&mut self, holder: Holder, line: u64) -> Vec<FindingId> {
        let mut corrected = Vec::new();
        for (place, finding) in self.lists.get_mut(&holder).into_iter().flatten().enumerate() {
            let is_there = finding.detection.evidence.first().is_some_and(|at| at.line == line);
            if let Some(attempt) = &mut finding.detection.attempt
                && attempt.is_pending
                && is_there
                && finding.count == 1
            {
                (attempt.outcome, attempt.is_pending) = (Outcome::Failed, false);
                corrected.push(FindingId { holder, place });
            }
        }
        corrected
    }

    pub fn get(&self, id: FindingId) -> Option<&Stored> {
        self.lists.get(&id.holder)?.get(id.place)
    }

    pub fn of_call(&self, index: usize) -> impl ExactSizeIterator<Item = FindingId> + use<> {
        let holder = Holder::Call(index);
        (0..self.lists.get(&holder).map_or(0, Vec::len))
            .map(move |place| FindingId { holder, place })
    }

    pub fn held_by_calls(&self) -> usize {
        self.held_by_calls
    }

    /// Drops the findings of the holders that are not to be kept.
    pub fn retain(&mut self, is_kept: impl Fn(Holder) -> bool) {
        let dropped = self.lists.extract_if(|holder, _| !is_kept(*holder));
        self.held_by_calls -= dropped.map(|(_, list)| list.len()).sum::<usize>();
    }

    /// Every finding. A server that starts once for each call repeats what it does at the start, so
    /// the background's repeats are merged across sandboxes.
    pub fn into_list(self) -> Vec<Stored> {
        let (mut of_calls, mut background) = (Vec::new(), FxHashMap::default());
        let mut lists = Vec::from_iter(self.lists);
        lists.sort_unstable_by_key(|(holder, _)| *holder);
        for finding in lists.into_iter().flat_map(|(_, list)| list) {
            if finding.call.is_some() {
                of_calls.push(finding);
                continue;
            }
            let (severity, phase, rule, accepted, is_shared) = finding.class();
            let class = (severity, phase, rule, accepted.map(str::to_owned), is_shared);
            let subject = (!finding.is_overflow).then(|| finding.detection.subject.clone());
            match background.entry((class, subject, finding.detection.tool.clone())) {
                Entry::Vacant(entry) => _ = entry.insert(finding),
                Entry::Occupied(mut entry) => _ = entry.get_mut().absorb(finding),
            }
        }
        of_calls.extend(background.into_values());
        of_calls
    }
}
