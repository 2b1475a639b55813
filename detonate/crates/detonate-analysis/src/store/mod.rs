//! Keeps what is known of a run so far: its calls and sandboxes, and their observations and findings.
//!
//! An observation or a finding is held by the one call that is answerable for it, or else by its
//! sandbox, as *background*. A *forgetful* store drops what only a report would need, so that a
//! proxy's memory stays flat however long it runs.

mod findings;
mod gaps;
mod live;
mod observations;
mod owners;
mod snapshot;

use std::collections::BTreeMap;
use std::sync::Arc;

use detonate_evidence::SandboxId;
use detonate_evidence::clock::Timestamp;

pub(crate) use self::findings::Novelty;
use self::findings::{FindingId, Findings, Holder};
pub(crate) use self::gaps::Gaps;
use self::live::LiveUpdates;
pub use self::live::Update;
pub(crate) use self::observations::weight;
use self::observations::{Observations, Quota};
pub(crate) use self::snapshot::Snapshot;
use crate::attribution::Timeline;
use crate::fact::Interner;
use crate::finding::{Exceptions, Stored};
use crate::noise::Noise;
use crate::{Call, Event, Observation, Outcome, Owner, Request};

/// One call.
#[derive(Clone, Debug)]
pub(crate) struct CallEntry {
    /// Its messages and times. The observations join it when a report is made.
    pub call: Call,
    pub request: Arc<Request>,
    /// Whether a response, another round or a task's result may still come.
    pub is_open: bool,
    /// Whether the trace has been read past its last response.
    is_settled: bool,
    observations: Observations,
}

/// What a sandbox is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    Install,
    #[default]
    Server,
    /// A scan's server that ran beside the long-lived one.
    Side,
    OneCall,
}

/// One sandbox.
#[derive(Debug, Default)]
pub(crate) struct SandboxEntry {
    pub timeline: Timeline,
    pub role: Role,
    /// When the server first read from its input, or detonate connected to it.
    pub first_read: Option<Timestamp>,
    pub teardown: Option<Timestamp>,
    /// Whether its client offered roots, sampling or elicitation.
    pub has_client_features: bool,
    /// Whether a trace holds it.
    pub is_traced: bool,
    /// Whether that trace shows its entrypoint's exec.
    pub has_started: bool,
    pub has_ended: bool,
    background: Observations,
    quota: Quota,
}

/// A connect whose outcome is still open, and where that outcome must be corrected if it fails.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PendingConnect {
    sandbox: SandboxId,
    call: Option<usize>,
    /// Its line in the trace.
    line: u64,
    /// Its place among the observations, if it is listed.
    place: Option<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Store {
    /// By index.
    pub calls: BTreeMap<usize, Box<CallEntry>>,
    pub sandboxes: BTreeMap<SandboxId, SandboxEntry>,
    pub gaps: Gaps,
    pub live: LiveUpdates,
    pub is_forgetful: bool,
    /// Whether the server runs elsewhere, so that no trace can show its start.
    is_hosted: bool,
    /// The sandboxes that the messages have named for the first time.
    pub mentioned: Vec<SandboxId>,
    findings: Findings,
    names: Interner,
}

impl Store {
    pub fn new(is_hosted: bool) -> Self {
        Self { is_hosted, ..Self::default() }
    }

    /// The entry of a sandbox, which is added if it is new.
    pub fn sandbox(&mut self, id: SandboxId) -> &mut SandboxEntry {
        self.sandboxes.entry(id).or_default()
    }

    /// Notes that a message names a sandbox.
    pub fn mention(&mut self, id: SandboxId) {
        if !self.sandboxes.contains_key(&id) {
            self.sandbox(id);
            self.mentioned.push(id);
        }
    }

    pub fn trace_begins(&mut self, id: SandboxId, role: Role) {
        let sandbox = self.sandbox(id);
        (sandbox.role, sandbox.is_traced) = (role, true);
        if role == Role::OneCall {
            sandbox.quota = Quota::small();
        }
    }

    pub fn add_call(&mut self, call: Call, request: Arc<Request>) {
        let observations = Observations::default();
        let entry = CallEntry { call, request, is_open: true, is_settled: false, observations };
        self.calls.insert(entry.call.index, Box::new(entry));
    }

    /// Adds what the rules found in one fact, and gives the greatest novelty among it.
    pub fn add_findings(
        &mut self,
        found: Vec<(Stored, Owner)>,
        exceptions: &Exceptions,
    ) -> Option<Novelty> {
        let add = |(mut finding, owner): (Stored, Owner)| {
            exceptions.apply(&mut finding);
            let holder = Holder::of(owner.sandbox(), owner.call_index());
            let quota = &mut self.sandboxes.entry(owner.sandbox()).or_default().quota;
            let (id, novelty) = self.findings.add(holder, finding, &mut quota.findings);
            self.note_finding(id, novelty, owner.overlap());
            novelty
        };
        found.into_iter().map(add).max()
    }

    /// Counts an event as noise.
    pub fn fold(&mut self, owner: &Owner, noise: Noise) {
        self.observations_of(owner).0.count_noise(noise);
    }

    /// Keeps an event that is counted as noise for a lock to see.
    pub fn keep_for_lock(&mut self, event: &Event<'_>) {
        if !self.is_forgetful {
            let seen = event.observation(&mut self.names);
            self.keep_observation_for_lock(event.owner, seen);
        }
    }

    /// Keeps something that is not listed under `owner`, for a lock to see there.
    pub fn keep_observation_for_lock(&mut self, owner: &Owner, seen: Observation) {
        if !self.is_forgetful {
            let (observations, quota) = self.observations_of(owner);
            observations.keep_for_lock(seen, quota);
        }
    }

    /// Lists an event under its owner. One that a new finding cites is listed even past the quota.
    pub fn add_event(&mut self, event: &Event<'_>, is_cited: bool) -> Option<PendingConnect> {
        let (observations, quota) = self.observations_of(event.owner);
        if !is_cited
            && observations.count_if_unlisted(event.action, event.on.path.as_deref(), quota)
        {
            return None;
        }
        let seen = event.observation(&mut self.names);
        let place = self.list(event.owner, seen, is_cited);
        let (sandbox, call) = (event.owner.sandbox(), event.owner.call_index());
        event.is_pending().then_some(PendingConnect { sandbox, call, line: event.line, place })
    }

    /// Lists something that is not a syscall.
    pub fn add_observation(&mut self, owner: &Owner, seen: Observation) {
        self.list(owner, seen, false);
    }

    fn list(&mut self, owner: &Owner, mut seen: Observation, is_cited: bool) -> Option<usize> {
        let has_entry = |index| self.calls.contains_key(&index);
        if self.is_forgetful && !owner.call_index().is_some_and(has_entry) {
            return None;
        }
        if let Some(overlap) = owner.overlap() {
            seen.candidates = Some(Arc::clone(&overlap.ids));
            seen.candidate_count = overlap.count.try_into().ok();
        }
        let (observations, quota) = self.observations_of(owner);
        observations.list(seen, quota, is_cited)
    }

    fn observations_of(&mut self, owner: &Owner) -> (&mut Observations, &mut Quota) {
        self.observations(owner.sandbox(), owner.call_index())
    }

    fn observations(
        &mut self,
        sandbox: SandboxId,
        call: Option<usize>,
    ) -> (&mut Observations, &mut Quota) {
        let sandbox = self.sandboxes.entry(sandbox).or_default();
        let entry = call.and_then(|index| self.calls.get_mut(&index));
        (entry.map_or(&mut sandbox.background, |entry| &mut entry.observations), &mut sandbox.quota)
    }

    /// Corrects the observation and the findings of a connect that was in progress, and has failed.
    pub fn connect_failed(&mut self, connect: PendingConnect) {
        let PendingConnect { sandbox, call, line, place } = connect;
        let listed = &mut self.observations(sandbox, call).0.listed;
        if let Some(seen) = place.and_then(|place| listed.get_mut(place)) {
            seen.outcome = Outcome::Failed;
        }
        let corrected = self.findings.fail(Holder::of(sandbox, call), line);
        corrected.into_iter().for_each(|id| self.note_finding(id, Novelty::New, None));
    }
}
