//! What the readers of one run's files share: the engine that they give their facts to, the store
//! that keeps the results, and the run's totals.

use std::collections::BTreeSet;

use detonate_evidence::clock::Timestamp;
use detonate_evidence::leak::Finder;
use detonate_evidence::secrets::{Mask as _, Masker};
use detonate_evidence::{Command, Run, SandboxId, UserFile};

use crate::Process;
use crate::fact::Fact;
use crate::finding::{Exceptions, Hindsight};
use crate::ingest::{Backlog, Intents, Join, Joined};
use crate::rules::Engine;
use crate::store::{Novelty, Store};

#[derive(Debug)]
pub(crate) struct AnalysisState {
    /// Whether the evidence is a log of strace's, with no `run.json`.
    pub is_import: bool,
    pub engine: Engine,
    pub store: Store,
    pub exceptions: Exceptions,
    pub masker: Masker,
    /// Finds the canaries' values in a message.
    pub finder: Finder,
    pub traffic: Join,
    pub backlog: Backlog,
    /// Why each call was made, if the run is a scan.
    pub intents: Option<Intents>,
    /// The folders whose changed files could not all be searched for canaries.
    pub unsearched: BTreeSet<String>,
    /// The processes of the sandboxes that have ended.
    pub processes: Vec<Process>,
    pub events: u64,
    pub lost: u64,
    /// In nanoseconds.
    pub paused: u64,
}

impl AnalysisState {
    pub fn new(run: &Run, user_files: Vec<UserFile>, is_import: bool) -> Self {
        Self {
            is_import,
            engine: Engine::new(run, user_files),
            store: Store::new(run.sandbox.is_hosted()),
            exceptions: Exceptions::new(&run.exceptions),
            masker: Masker::new(&run.secrets),
            finder: Finder::new(&run.canaries),
            traffic: Join::default(),
            backlog: Backlog::default(),
            intents: (run.command() == Some(Command::Scan)).then(Intents::default),
            unsearched: BTreeSet::new(),
            processes: Vec::new(),
            events: 0,
            lost: 0,
            paused: 0,
        }
    }

    /// Has the rules judge a fact, and stores what they find. Gives `None` if that is nothing.
    pub fn emit(&mut self, fact: Fact<'_>) -> Option<Novelty> {
        self.store.add_findings(self.engine.judge(fact), &self.exceptions)
    }

    /// Emits what the gateway saw of `sandbox` up to `time`.
    pub fn emit_traffic(&mut self, sandbox: SandboxId, time: Timestamp) {
        let Self { backlog, traffic, engine, store, exceptions, masker, .. } = self;
        while let Some((text, at)) = backlog.next_due(sandbox, time) {
            let text = masker.mask_distinctive(&text);
            match traffic.record(&text, &at, |sandbox, time| store.owner_at(sandbox, time)) {
                Ok(Joined::Sent(sent)) => {
                    store.add_observation(&sent.owner, crate::ingest::observation(&sent));
                    if let Some((later, seen)) = crate::ingest::for_later_call(&sent) {
                        store.keep_observation_for_lock(later, seen);
                    }
                    store.gaps.extend(crate::ingest::unread_gap(&sent));
                    store.add_findings(engine.judge(Fact::Traffic(&sent)), exceptions);
                }
                Ok(Joined::Missed(gap)) => store.gaps.add_from_gateway(gap),
                Err(_) => store.gaps.add(Backlog::damaged(at.line)),
            }
        }
    }

    pub fn hindsight(&self) -> Hindsight<'_> {
        let Self { traffic, engine, exceptions, .. } = self;
        Hindsight { hosts: &traffic.hosts, memory: &engine.memory, exceptions }
    }

    /// What a live reader has not been told yet.
    pub fn take_updates(&mut self, is_over: bool) -> Vec<crate::Update> {
        let Self { store, traffic, engine, exceptions, masker, .. } = self;
        let hindsight = Hindsight { hosts: &traffic.hosts, memory: &engine.memory, exceptions };
        let mut updates = store.take_updates(hindsight, is_over);
        updates.mask(masker);
        updates
    }
}
