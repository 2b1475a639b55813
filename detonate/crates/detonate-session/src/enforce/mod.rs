//! Holds a server to what the user has allowed, and keeps account of what is refused.
//!
//! The [`Enforcer`] knows which calls are in flight. The gateway asks it about each request, and the router about
//! each tool. The kernel needs no asking: the sandbox is built with the [`Approval`]'s programs and mounts.
//! With no lock, only hosts are refused.

mod approval;
mod content;
mod hosts;
mod named_hosts;
mod tools;

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use self::approval::{Approval, ApprovedTool};
pub(crate) use self::hosts::CallInFlight;
pub use self::named_hosts::{ARGUMENT, argument_pattern, canonical_host, loopback_ports};
use crate::mcp::envelope::Id;
use detonate_analysis::Call;
use detonate_evidence::secrets::{Mask as _, Masker};
use detonate_evidence::{Enforcement, Log, Refusal, RefusalKind, Run};

/// The most different refusals of one kind that are logged.
const MAX_OF_KIND: usize = 500;
/// The most that are explained with one result, and the most results that wait for that.
const MAX_OF_CALL: usize = 5;
const MAX_UNTOLD: usize = 4096;

pub(crate) struct Enforcer {
    approval: Option<Arc<Approval>>,
    enforcement: Option<Enforcement>,
    log: Log,
    masker: Masker,
    /// What a definition may hold in this run, and what a lock has in its place.
    spellings: Vec<(String, String)>,
    /// How often the traces have shown an error that may be the kernel's refusal.
    denials: AtomicU64,
    calls: Mutex<hosts::Calls>,
    tools: Mutex<tools::Listed>,
    account: Mutex<Account>,
}

#[derive(Default)]
struct Account {
    known: HashMap<RefusalKind, BTreeSet<Refusal>>,
    /// For each call, what the agent has yet to be told.
    untold: HashMap<Id, BTreeSet<Refusal>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Enforcer {
    /// `log` is `refusals.jsonl`.
    pub fn new(approval: Option<Arc<Approval>>, run: &Run, log: Log) -> Self {
        Self {
            approval,
            enforcement: run.sandbox.enforcement.clone(),
            log,
            masker: Masker::new(&run.secrets),
            spellings: tools::spellings(run),
            denials: AtomicU64::new(0),
            calls: Mutex::default(),
            tools: Mutex::default(),
            account: Mutex::default(),
        }
    }

    /// Whether there is a lock, and what it does not approve is stopped.
    pub fn enforces_lock(&self) -> bool {
        self.approval.as_ref().is_some_and(|approval| !approval.warn_only)
    }

    /// Logs a refusal, to be explained with the results of `calls`. Fails with its explanation, unless it is
    /// only a warning.
    pub fn refuse(
        &self,
        kind: RefusalKind,
        subject: &str,
        tool: Option<&str>,
        calls: &[Id],
    ) -> Result<(), String> {
        let enforced = self.approval.is_none() || self.enforces_lock();
        let mut refusal =
            Refusal { kind, subject: subject.to_owned(), tool: tool.map(str::to_owned), enforced };
        refusal.mask(&self.masker);
        if self.note(&refusal, calls) {
            self.log.append_json(&refusal);
        }
        if enforced { Err(self.explain(&refusal)) } else { Ok(()) }
    }

    /// Tells the user of a refusal, and whether it is new.
    fn note(&self, refusal: &Refusal, calls: &[Id]) -> bool {
        let Account { known, untold } = &mut *lock(&self.account);
        for call in calls.iter().filter(|_| refusal.enforced) {
            if untold.len() < MAX_UNTOLD {
                let list = untold.entry(call.clone()).or_default();
                list.extend((list.len() < MAX_OF_CALL).then(|| refusal.clone()));
            }
        }
        let known = known.entry(refusal.kind).or_default();
        let is_new = known.len() < MAX_OF_KIND && known.insert(refusal.clone());
        if is_new {
            let verb = if refusal.enforced { "refused" } else { "would refuse" };
            let (what, remedy) = (
                refusal.describe(self.approval.is_some()),
                refusal.remedy(self.enforcement.as_ref()),
            );
            log::warn!("{verb} {what}; to allow it, {remedy}");
        }
        is_new
    }

    /// An agent may be able to run commands, so it is not handed the one that changes a lock.
    fn explain(&self, refusal: &Refusal) -> String {
        let remedy = match self.enforcement {
            Some(_) => "review it in detonate's report".to_owned(),
            None => refusal.remedy(None),
        };
        format!(
            "detonate refused {}. The user can {remedy}.",
            refusal.describe(self.approval.is_some())
        )
    }

    /// The explanation of each thing that was refused during `call`.
    pub fn take_explanations(&self, call: &Id) -> Vec<String> {
        let refusals = lock(&self.account).untold.remove(call).unwrap_or_default();
        refusals.iter().map(|refusal| self.explain(refusal)).collect()
    }

    /// Looks through new `text` of a trace for the errors with which the kernel refuses. That is far cheaper than
    /// waiting for the analysis of every call.
    pub fn watch_trace(&self, text: &[u8]) {
        let holds = |errno: &[u8]| memchr::memmem::find(text, errno).is_some();
        if self.enforces_lock() && (holds(b"-1 EACCES") || holds(b"-1 EROFS")) {
            self.denials.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn denials(&self) -> u64 {
        self.denials.load(Ordering::Relaxed)
    }

    /// Takes in what the kernel refused during a `call` that has been analysed, whose last request was `id`.
    pub fn review(&self, call: &Call, id: Option<Id>) {
        let refusals =
            self.enforcement.iter().flat_map(|it| detonate_analysis::refusals::of_call(it, call));
        refusals.for_each(|refusal| _ = self.note(&refusal, id.as_slice()));
    }
}
