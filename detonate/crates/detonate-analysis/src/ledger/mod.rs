//! The books of a run: its calls and sandboxes, and what each is charged with.

mod account;
mod exceptions;
mod gaps;
mod news;
mod statement;
mod timeline;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use account::weight;
use account::{Account, Room};
pub(super) use exceptions::Exceptions;
pub(super) use gaps::Gaps;
use news::News;
pub(super) use statement::Statement;
use timeline::Timeline;

use super::event::Names;
use super::{
    Attribution, Blame, Call, Declared, Draft, Event, Finding, Observation, Outcome, Overlap,
    Owner, Phase, Request, Sink,
};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::{Gap, Run};

/// One call.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    /// Its messages and times. The observations are in the account until a report is made.
    pub call: Call,
    pub request: Arc<Request>,
    /// Whether a response, another round or a task's result may still come.
    pub is_open: bool,
    /// Whether the trace has been read past its last response.
    is_settled: bool,
    account: Account,
}

/// What a sandbox is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Purpose {
    Install,
    #[default]
    Server,
    OneCall,
}

/// One sandbox.
#[derive(Debug)]
pub(super) struct Scope {
    pub timeline: Timeline,
    pub purpose: Purpose,
    /// When the server first read from its input.
    pub first_read: Option<Timestamp>,
    pub teardown: Option<Timestamp>,
    /// Whether a trace holds it.
    pub is_traced: bool,
    /// Whether that trace shows its entrypoint's exec.
    pub has_started: bool,
    pub has_ended: bool,
    background: Account,
    room: Room,
}

/// Where an observation is listed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    scope: u32,
    call: Option<usize>,
    at: usize,
}

/// The books of a run.
#[derive(Debug, Default)]
pub(super) struct Ledger {
    pub calls: BTreeMap<usize, Box<Entry>>,
    pub scopes: BTreeMap<u32, Scope>,
    pub gaps: Gaps,
    pub exceptions: Exceptions,
    pub news: News,
    /// Whether finished calls and the background are dropped.
    pub is_forgetful: bool,
    /// Whether a finding was charged since this was last cleared.
    pub citation: Option<Citation>,
    /// The sandboxes that the messages have named for the first time.
    pub mentioned: Vec<u32>,
    /// What all tools declare, from each time on.
    promises: Vec<(Timestamp, Declared)>,
    names: Names,
}

/// What the findings about one event came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Citation {
    /// They repeat earlier ones, so the event is no noise.
    Repeat,
    /// One says something new, so the event is listed even if there is no room.
    New,
}

impl Ledger {
    pub fn new(run: &Run) -> Self {
        Self { exceptions: Exceptions::new(&run.exceptions), ..Self::default() }
    }

    /// The sandbox with this number, which is added if it is new.
    pub fn scope(&mut self, number: u32) -> &mut Scope {
        self.scopes.entry(number).or_insert_with(|| Scope {
            timeline: Timeline::default(),
            purpose: Purpose::Server,
            first_read: None,
            teardown: None,
            is_traced: false,
            has_started: false,
            has_ended: false,
            background: Account::default(),
            room: Room::new(100_000),
        })
    }

    /// Notes that a message names a sandbox.
    pub fn mention(&mut self, number: u32) {
        if !self.scopes.contains_key(&number) {
            self.scope(number);
            self.mentioned.push(number);
        }
    }

    /// Notes what all tools declare from `time` on.
    pub fn promise(&mut self, time: Timestamp, promised: Declared) {
        if self.promised_at(time) != promised {
            self.promises.push((time, promised));
        }
    }

    /// What all tools declared at `time`.
    pub fn promised_at(&self, time: Timestamp) -> Declared {
        let after = self.promises.partition_point(|(since, _)| *since <= time);
        after.checked_sub(1).map(|at| self.promises[at].1).unwrap_or_default()
    }

    /// Who answers for a message of the server's: the call that it belongs to, or else the server.
    pub fn speaker(&self, number: u32, time: Timestamp, call: Option<usize>) -> Owner {
        let has_begun =
            self.scopes.get(&number).is_some_and(|scope| scope.timeline.has_begun(time));
        match call.and_then(|index| self.calls.get(&index)) {
            Some(entry) => Owner::of(&entry.request),
            None => Owner::server(number, if has_begun { Phase::Idle } else { Phase::Setup }),
        }
    }

    /// Notes that a trace of a sandbox begins.
    pub fn trace_begins(&mut self, number: u32, purpose: Purpose) {
        let scope = self.scope(number);
        (scope.purpose, scope.is_traced) = (purpose, true);
        if purpose == Purpose::OneCall {
            scope.room = Room::new(10_000);
        }
    }

    /// Adds a call.
    pub fn add_call(&mut self, call: Call, request: Arc<Request>) {
        let entry =
            Entry { call, request, is_open: true, is_settled: false, account: Account::default() };
        self.calls.insert(entry.call.index, Box::new(entry));
    }

    /// Puts a call in flight, and notes which others it overlaps.
    pub fn put_in_flight(&mut self, index: usize, time: Timestamp) {
        let Some(request) = self.calls.get(&index).map(|entry| Arc::clone(&entry.request)) else {
            return;
        };
        let timeline = &mut self.scope(request.scope).timeline;
        let others: Vec<_> =
            timeline.oldest().filter(|other| other.index != index).cloned().collect();
        timeline.begin(&request, time);
        for (one, other) in others.iter().flat_map(|other| [(&request, other), (other, &request)]) {
            if let Some(entry) = self.calls.get_mut(&one.index)
                && entry.call.overlaps.len() < Overlap::LISTED
            {
                entry.call.attribution = Attribution::Overlap;
                entry.call.overlaps.push(other.id.clone());
            }
        }
    }

    fn account(&mut self, scope: u32, call: Option<usize>) -> (&mut Account, &mut Room) {
        if !self.scopes.contains_key(&scope) {
            self.scope(scope);
        }
        let scope = self.scopes.get_mut(&scope).expect("the scope was just added");
        let entry = call.and_then(|index| self.calls.get_mut(&index));
        (entry.map_or(&mut scope.background, |entry| &mut entry.account), &mut scope.room)
    }

    /// Counts an event as runtime noise.
    pub fn fold(&mut self, owner: &Owner, kind: &'static str) {
        self.account(owner.scope, owner.call().map(|request| request.index)).0.fold(kind);
    }

    /// Lists an event under its owner.
    pub fn list_event(&mut self, event: &Event<'_>) -> Option<Slot> {
        let seen = event.observation(&mut self.names);
        self.list(event.owner, seen, self.citation == Some(Citation::New))
    }

    fn list(&mut self, owner: &Owner, mut seen: Observation, cited: bool) -> Option<Slot> {
        let (scope, call) = (owner.scope, owner.call().map(|request| request.index));
        if self.is_forgetful && !call.is_some_and(|index| self.calls.contains_key(&index)) {
            return None;
        }
        seen.phase = owner.phase;
        if let Blame::Overlap(overlap) = &owner.blame {
            seen.candidates = Some(Arc::clone(&overlap.ids));
            seen.candidate_count = overlap.count.try_into().ok();
        }
        let (account, room) = self.account(scope, call);
        account.list(seen, room, cited).map(|at| Slot { scope, call, at })
    }

    /// Corrects a connect that was in progress, and has failed.
    pub fn connection_failed(&mut self, slot: Slot) {
        let Account { observations, findings, .. } = self.account(slot.scope, slot.call).0;
        let Some(seen) = observations.get_mut(slot.at) else { return };
        seen.outcome = Outcome::Failed;
        let is_about_it = |finding: &&mut Finding| {
            let cited = finding.evidence.first().map(|at| (&at.file, at.line));
            finding.count == 1 && cited == Some((&seen.evidence.file, seen.evidence.line))
        };
        for finding in findings.iter_mut().filter(is_about_it) {
            finding.outcome = Some(Outcome::Failed);
            finding.summary = finding.summary.replacen("began to", "tried to", 1);
        }
    }
}

impl Sink for Ledger {
    fn finding(&mut self, owner: &Owner, draft: Draft) {
        let request = owner.call();
        let mut finding = Finding {
            rule: draft.rule.id.to_owned(),
            severity: draft.severity,
            request_id: request.map(|request| request.id.clone()),
            call_index: request.map(|request| request.index),
            tool: draft.tool.or_else(|| request?.tool.clone()),
            phase: owner.phase,
            summary: draft.summary,
            subject: Some(draft.subject),
            outcome: draft.outcome,
            count: 1,
            candidates: match &owner.blame {
                Blame::Overlap(overlap) => overlap.ids.to_vec(),
                Blame::Server | Blame::Call(_) => Vec::new(),
            },
            evidence: draft.evidence,
            accepted: None,
            reproduce: None,
        };
        self.exceptions.apply(&mut finding);
        if let Blame::Overlap(overlap) = &owner.blame {
            self.news.share(overlap, &finding);
        }
        let call = finding.call_index;
        let comes_with_call = !finding.candidates.is_empty()
            || call.and_then(|index| self.calls.get(&index)).is_some_and(|entry| !entry.is_settled);
        let is_wanted = self.news.is_wanted && !comes_with_call;
        let (account, room) = self.account(owner.scope, call);
        let news = account.charge(finding, room).map(|new| is_wanted.then(|| new.clone()));
        self.citation =
            self.citation.max(Some(if news.is_some() { Citation::New } else { Citation::Repeat }));
        self.news.late.extend(news.flatten());
    }

    fn observation(&mut self, owner: &Owner, observation: Observation) {
        self.list(owner, observation, false);
    }

    fn gap(&mut self, gap: Gap) {
        self.gaps.add(gap);
    }

    fn owner_at(&self, number: u32, time: Timestamp) -> Owner {
        let Some(scope) = self.scopes.get(&number) else {
            return Owner::server(number, Phase::Setup);
        };
        let passed = |moment: Option<Timestamp>| moment.is_some_and(|moment| moment <= time);
        // A client may send a call at once. The server is still starting until it reads or answers.
        let is_up = passed(scope.first_read) || passed(scope.timeline.first_answer);
        let phase = match scope.purpose {
            Purpose::Install => Phase::Install,
            _ if passed(scope.teardown) => Phase::Teardown,
            _ if !is_up || !scope.timeline.has_begun(time) => Phase::Setup,
            purpose => match scope.timeline.at(time) {
                Blame::Server if purpose == Purpose::OneCall => Phase::Teardown,
                Blame::Server => Phase::Idle,
                blame => return Owner { scope: number, phase: Phase::Execution, blame },
            },
        };
        Owner::server(number, phase)
    }
}
