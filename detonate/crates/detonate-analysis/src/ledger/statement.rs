//! Writes the books into a report.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::account::{Account, merge};
use super::{Ledger, Purpose};
use crate::{Attribution, CallStatus, Finding, Report};
use detonate_evidence::Gap;
use detonate_evidence::clock::Timestamp;

/// The contents of the books, copied or moved out.
pub(crate) struct Statement {
    calls: BTreeMap<usize, Box<super::Entry>>,
    backgrounds: BTreeMap<u32, Account>,
}

impl Ledger {
    /// Copies the books, which go on.
    pub fn copy(&self) -> Statement {
        let backgrounds = self.scopes.iter().map(|(n, scope)| (*n, scope.background.clone()));
        Statement { calls: self.calls.clone(), backgrounds: backgrounds.collect() }
    }

    /// Empties the books, which spares a copy. Each request is then freed as its call is written,
    /// and the report grows into that memory.
    pub fn take(&mut self) -> Statement {
        self.scopes.values_mut().for_each(|scope| scope.timeline.forget(Timestamp(u64::MAX)));
        let backgrounds =
            self.scopes.iter_mut().map(|(n, scope)| (*n, std::mem::take(&mut scope.background)));
        Statement { backgrounds: backgrounds.collect(), calls: std::mem::take(&mut self.calls) }
    }

    /// Fills in the calls, the background and the findings, and gives the gaps that they show.
    pub fn write(&self, statement: Statement, is_running: bool, report: &mut Report) -> Vec<Gap> {
        let Statement { calls, mut backgrounds } = statement;
        let mut gaps = Vec::new();
        let server_findings =
            backgrounds.values_mut().flat_map(|account| account.findings.drain(..));
        report.findings = merge_across_sandboxes(server_findings);
        report.tool_calls.reserve_exact(calls.len());
        for entry in calls.into_values() {
            let super::Entry { mut call, is_settled, mut account, .. } = *entry;
            let scope = self.scopes.get(&call.scope);
            if scope.is_some_and(|scope| scope.purpose == Purpose::OneCall) {
                call.attribution = Attribution::Cgroup;
                account.absorb(backgrounds.remove(&call.scope).unwrap_or_default());
            }
            let goes_on = is_running && !scope.is_some_and(|scope| scope.has_ended);
            if goes_on && !is_settled {
                if call.status != CallStatus::Cancelled {
                    call.status = CallStatus::Running;
                }
            } else if !goes_on && call.status == CallStatus::Running {
                call.status = CallStatus::Unanswered;
                let (id, tool, at) = (&call.id, &call.tool, &call.evidence);
                gaps.push(Gap::new(
                    "unanswered",
                    format!("call {id} of {tool} ({at}) was never answered"),
                ));
            }
            report.findings.append(&mut account.findings);
            (call.observations, call.folded) = account.close();
            let is_tool = call.method == "tools/call";
            if is_tool { &mut report.tool_calls } else { &mut report.other_calls }.push(call);
        }
        for (number, scope) in &self.scopes {
            if scope.timeline.first_answer.is_some()
                && !scope.has_started
                && (scope.has_ended || !is_running)
            {
                let detail = format!("no trace shows the start of the server in sandbox {number}");
                gaps.push(Gap::new("start-unseen", detail));
            }
        }
        let mut background = Account::default();
        backgrounds.into_values().for_each(|account| background.absorb(account));
        (report.background, report.background_folded) = background.close();
        gaps
    }
}

/// A server that starts once for each call repeats what it does at the start.
fn merge_across_sandboxes(findings: impl Iterator<Item = Finding>) -> Vec<Finding> {
    let mut merged = BTreeMap::new();
    for finding in findings {
        let Finding { rule, subject, tool, accepted, .. } = &finding;
        let names = (rule.clone(), subject.clone(), tool.clone(), accepted.clone());
        match merged.entry((names, finding.severity, finding.phase, finding.candidates.is_empty()))
        {
            Entry::Vacant(entry) => _ = entry.insert(finding),
            Entry::Occupied(mut entry) => _ = merge(entry.get_mut(), finding),
        }
    }
    merged.into_values().collect()
}
