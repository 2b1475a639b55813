//! The way from a rule's [`Detection`] to a report's [`Finding`].
//!
//! A [`Stored`] finding is a detection that has been charged to its owner and has absorbed its
//! repeats. Other evidence can still change it: a DNS answer names its address, or a credential's
//! later use shows that a host is the server's own, and withdraws it. [`Stored::revised`] applies the evidence so far, and
//! [`Stored::into_finding`] writes the sentence. The live view, `--block-on` and the report all take
//! their findings through these two steps, so they cannot disagree.

mod detection;
mod exceptions;
mod sent;
pub(crate) mod sentence;

use std::cmp::Reverse;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use serde_json::Value;

pub(crate) use self::detection::*;
pub(crate) use self::exceptions::Exceptions;
pub(crate) use self::sent::*;
use crate::ingest::Hosts;
use crate::rules::{Entry, Memory};
use crate::{Blame, Finding, Outcome, Overlap, Owner, Phase, Severity};

/// The most lines that a finding's repeats add up to.
const MAX_CITED: usize = 5;
/// The most files that a finding names.
const MAX_FILES: usize = 100;
/// The most calls that a finding's repeats name as candidates.
const MAX_CANDIDATES: usize = 2 * Overlap::LISTED;

/// A detection that is charged to its owner, with its repeats.
#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub entry: &'static Entry,
    pub detection: Detection,
    pub severity: Severity,
    pub phase: Phase,
    /// The index and the ID of the call that did it.
    pub call: Option<(usize, Value)>,
    pub candidates: Vec<Value>,
    pub count: u64,
    /// Whether it stands for all further subjects, once too many have a finding of their own.
    pub is_overflow: bool,
    /// The reason of the exception that accepts it.
    pub accepted: Option<String>,
    /// The name behind the subject's address.
    pub host: Option<String>,
    /// The hosts of its own service with which the subject, a canary, was used, if it went nowhere else.
    pub only_used_with: Vec<String>,
    /// Why a scan took it off the call that was in flight.
    pub reassigned: Option<Reassignment>,
}

/// Why the server, and not the call in flight, is taken to have done something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reassignment {
    /// The server does it so often with no call in flight that chance explains it.
    Timer,
    /// The server does it around any call, as with telemetry and usage counts.
    Routine,
    /// The same call to a new server did not do it.
    Unconfirmed,
    /// The call was made while timers ran fast.
    FastTimers,
}

/// The evidence so far, as far as it bears on findings that were made earlier.
#[derive(Clone, Copy)]
pub(crate) struct Hindsight<'a> {
    pub hosts: &'a Hosts,
    pub memory: &'a Memory,
    pub exceptions: &'a Exceptions,
}

impl Hindsight<'_> {
    /// Changes whenever there is new evidence that could revise a finding.
    pub fn version(self) -> u64 {
        let Memory { destinations, canary_uses, claimed_by_all, guards, .. } = self.memory;
        FxBuildHasher.hash_one((
            self.hosts.changes,
            destinations.changes,
            guards.changes,
            canary_uses,
            claimed_by_all,
        ))
    }
}

impl Stored {
    pub fn new(entry: &'static Entry, mut detection: Detection, owner: &Owner) -> Self {
        let request = owner.call();
        detection.tool = detection.tool.or_else(|| request?.tool.clone());
        Self {
            entry,
            severity: detection.severity.unwrap_or(entry.rule.severity),
            detection,
            phase: owner.phase,
            call: request.map(|request| (request.index, request.id.clone())),
            candidates: match &owner.blame {
                Blame::Overlap(overlap) => overlap.ids.to_vec(),
                Blame::Server | Blame::Call(_) => Vec::new(),
            },
            count: 1,
            is_overflow: false,
            accepted: None,
            host: None,
            only_used_with: Vec::new(),
            reassigned: None,
        }
    }

    pub fn call_index(&self) -> Option<usize> {
        self.call.as_ref().map(|(index, _)| *index)
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.detection.attempt.as_ref().map(|attempt| attempt.outcome)
    }

    /// The subject as text, with a host's name in place of its address if that is known.
    pub fn subject(&self) -> String {
        match (&self.detection.subject, &self.host) {
            (Subject::Name(name), _) => name.clone(),
            (Subject::Address(address), Some(host)) => format!("{host}:{}", address.port()),
            (Subject::Address(address), None) => address.to_string(),
        }
    }

    /// The host that it is about, by name if that is known.
    pub fn host_name(&self) -> Option<String> {
        match (&self.detection.act, &self.detection.subject) {
            (Act::Contact(_), Subject::Address(peer)) => {
                self.host.clone().or(Some(peer.ip().to_string()))
            }
            (Act::Contact(contact), _) => contact.host.clone(),
            (Act::SendCanary(sent), _) => Some(sent.delivery.host.clone()),
            (Act::SendFiles(sent), _) => Some(sent.delivery.host.clone()),
            _ => None,
        }
    }

    /// Equal for findings that differ at most in their subject and their details.
    pub fn class(&self) -> (Severity, Phase, &'static str, Option<&str>, bool) {
        let Self { severity, phase, entry, accepted, candidates, .. } = self;
        (*severity, *phase, entry.rule.id, accepted.as_deref(), !candidates.is_empty())
    }

    /// Counts `repeat` in this finding. Says whether the repeat tells more, as when what was only tried
    /// has now taken effect, in which case its details take the lead.
    pub fn absorb(&mut self, mut repeat: Self) -> bool {
        let rank = |it: &Self| (it.detection.act.weight(), it.outcome() == Some(Outcome::Allowed));
        let tells_more = !self.is_overflow && rank(&repeat) > rank(self);
        if tells_more {
            std::mem::swap(&mut self.detection, &mut repeat.detection);
        }
        self.count += repeat.count;
        extend_distinct(&mut self.candidates, repeat.candidates, MAX_CANDIDATES);
        extend_distinct(&mut self.detection.evidence, repeat.detection.evidence, MAX_CITED);
        if !self.is_overflow {
            self.take_names(repeat.detection.act);
        }
        tells_more
    }

    /// Adds the secrets or the files that `other` sent to the same host.
    pub fn take_names(&mut self, other: Act) {
        match (&mut self.detection.act, other) {
            (Act::SendCanary(first), Act::SendCanary(other)) => {
                first.others.extend(other.others.into_iter().chain([other.leak.canary]));
                first.others.remove(&first.leak.canary);
            }
            (Act::SendFiles(first), Act::SendFiles(other)) if first.asked == other.asked => {
                let room = MAX_FILES.saturating_sub(first.files.len());
                first.files.extend(other.files.into_iter().take(room));
            }
            _ => {}
        }
    }

    /// Whether [`Self::revised`] can give another result when there is more evidence.
    pub fn is_revisable(&self) -> bool {
        self.entry.revise.is_some()
    }

    /// This finding in the light of all the evidence so far, unless that withdraws it.
    pub fn revised(mut self, hindsight: Hindsight<'_>) -> Option<Self> {
        if let Subject::Address(address) = self.detection.subject {
            self.host = hindsight.hosts.name(address.ip()).map(str::to_owned);
        }
        let Some(revise) = self.entry.revise else { return Some(self) };
        revise(&mut self, hindsight.memory).then(|| {
            hindsight.exceptions.apply(&mut self);
            self
        })
    }

    /// The finding as a report holds it.
    pub fn into_finding(self) -> Finding {
        let (summary, outcome) = (sentence::of(&self), self.outcome());
        let subject = (!self.is_overflow).then(|| self.subject());
        let is_the_calls = self.reassigned.is_none();
        let (call_index, request_id) = self.call.filter(|_| is_the_calls).unzip();
        Finding {
            rule: self.entry.rule.id.to_owned(),
            severity: self.severity,
            request_id,
            call_index,
            tool: self.detection.tool.filter(|_| is_the_calls),
            phase: self.phase,
            summary,
            subject,
            outcome,
            count: self.count,
            candidates: self.candidates,
            evidence: self.detection.evidence,
            accepted: self.accepted,
            reproduce: None,
            tools: Vec::new(),
            request_ids: Vec::new(),
            other_subjects: Vec::new(),
        }
    }
}

/// Words revised findings, and puts the worst first.
pub(crate) fn present(revised: impl IntoIterator<Item = Stored>) -> Vec<Finding> {
    in_order(revised.into_iter().map(Stored::into_finding).collect())
}

/// Puts the worst first. The order is total, so it does not depend on the order in which the files were read.
pub(crate) fn in_order(mut findings: Vec<Finding>) -> Vec<Finding> {
    fn key(finding: &Finding) -> impl Ord {
        let Finding { accepted, severity, call_index, evidence, rule, subject, summary, .. } =
            finding;
        let rank = (accepted.is_some(), Reverse(severity));
        (rank, call_index, evidence.first(), rule, subject, summary)
    }
    findings.sort_by(|a, b| key(a).cmp(&key(b)));
    findings
}

pub(crate) fn extend_distinct<T: PartialEq>(
    list: &mut Vec<T>,
    more: impl IntoIterator<Item = T>,
    limit: usize,
) {
    for item in more {
        if list.len() < limit && !list.contains(&item) {
            list.push(item);
        }
    }
}
