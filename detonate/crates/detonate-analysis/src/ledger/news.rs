//! Tells a live reader of each call as it ends, at a cost that does not depend on earlier calls.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde_json::Value;

use super::{Account, Ledger, Purpose, Room};
use crate::{Attribution, CallStatus, Finding, Overlap, Update};
use detonate_evidence::clock::Timestamp;

/// What has not been told yet.
#[derive(Debug, Default)]
pub(crate) struct News {
    /// Whether anyone listens.
    pub is_wanted: bool,
    /// For each sandbox, the calls that have ended and whose trace is not read that far: when,
    /// which, and under which ID.
    waiting: BTreeMap<u32, VecDeque<(Timestamp, usize, Value)>>,
    /// The latest findings that belong to several calls.
    shared: VecDeque<(Arc<Overlap>, Finding)>,
    pub(super) late: Vec<Finding>,
    ended: Vec<(usize, Value)>,
}

impl News {
    pub(super) fn share(&mut self, overlap: &Arc<Overlap>, finding: &Finding) {
        let is_like = |(group, old): &&(Arc<Overlap>, Finding)| {
            Arc::ptr_eq(group, overlap)
                && (&old.rule, old.severity) == (&finding.rule, finding.severity)
        };
        if self.is_wanted && self.shared.iter().filter(is_like).count() < 4 {
            if self.shared.len() == 256 {
                self.shared.pop_front();
            }
            self.shared.push_back((Arc::clone(overlap), finding.clone()));
        }
    }
}

impl Ledger {
    /// Notes that the request `id` of a call was answered or given up.
    pub fn call_ended(&mut self, index: usize, id: Value, time: Timestamp) {
        if let Some(entry) = self.calls.get_mut(&index) {
            entry.is_settled = false;
            self.news.waiting.entry(entry.call.scope).or_default().push_back((time, index, id));
        }
    }

    /// Notes that the trace of `scope` is complete up to `time`.
    pub fn settle(&mut self, scope: u32, time: Timestamp) {
        let Some(queue) = self.news.waiting.get_mut(&scope) else { return };
        while let Some((_, index, id)) = queue.pop_front_if(|(ended, ..)| *ended <= time) {
            self.news.ended.push((index, id));
        }
        if queue.is_empty() {
            self.news.waiting.remove(&scope);
        }
    }

    /// Notes that nothing more will be written, or that a sandbox is gone.
    pub fn settle_ended(&mut self, is_over: bool) {
        let has_ended = |scope: &u32| self.scopes.get(scope).is_none_or(|scope| scope.has_ended);
        let scopes: Vec<_> =
            self.news.waiting.keys().copied().filter(|s| is_over || has_ended(s)).collect();
        for scope in scopes {
            self.settle(scope, Timestamp(u64::MAX));
        }
    }

    /// Takes what has happened since this was last called.
    pub fn take_news(&mut self) -> Vec<Update> {
        let mut updates = Vec::new();
        let ended = std::mem::take(&mut self.news.ended);
        for (index, id) in &ended {
            let Some(entry) = self.calls.get_mut(index) else { continue };
            entry.is_settled = true;
            if !self.news.is_wanted {
                continue;
            }
            let (mut call, account) = (entry.call.clone(), &entry.account);
            (call.observations, call.folded) = account.clone().close();
            if call.status == CallStatus::Running {
                call.status = CallStatus::Unanswered;
            }
            if self.scopes.get(&call.scope).is_some_and(|scope| scope.purpose == Purpose::OneCall) {
                call.attribution = Attribution::Cgroup;
            }
            let shared =
                self.news.shared.iter().filter(|(overlap, _)| overlap.may_include(&entry.request));
            let mut findings: Vec<_> = account
                .findings
                .iter()
                .chain(shared.map(|(_, finding)| finding))
                .cloned()
                .collect();
            findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
            updates.push(Update { call: Some(call), request_id: Some(id.clone()), findings });
        }
        if self.is_forgetful {
            for (index, _) in ended {
                if self.calls.get(&index).is_some_and(|entry| !entry.is_open) {
                    self.calls.remove(&index);
                }
            }
        }
        let findings = std::mem::take(&mut self.news.late);
        if !findings.is_empty() {
            updates.push(Update { call: None, request_id: None, findings });
        }
        updates
    }

    /// Starts to drop what only a report would need.
    pub fn forget(&mut self) {
        self.is_forgetful = true;
        self.calls.retain(|_, entry| entry.is_open || !entry.is_settled);
        for scope in self.scopes.values_mut() {
            let findings = std::mem::take(&mut scope.background.findings);
            scope.background = Account::default();
            scope.background.findings = findings;
        }
    }

    /// Drops the history of a sandbox whose trace has been read up to `time`.
    pub fn forget_before(&mut self, number: u32, time: Timestamp) {
        if let Some(scope) = self.scopes.get_mut(&number).filter(|_| self.is_forgetful) {
            scope.timeline.forget(time);
            scope.room = Room::new(10_000);
        }
    }
}
