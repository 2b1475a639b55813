//! What a check may consult besides its fact: the run's fixed [`Settings`], and the [`Memory`] in
//! which checks keep what earlier facts showed.

use detonate_evidence::{Canary, CanaryKind, Run, SandboxId};
use rustc_hash::FxHashMap;

use super::{arguments, canary, programs, recipients};
use crate::lists::LISTS;
use crate::{Event, paths};

pub(crate) struct Context<'a> {
    pub settings: &'a Settings,
    pub memory: &'a mut Memory,
}

/// How the run was set up.
#[derive(Debug)]
pub(crate) struct Settings {
    pub canaries: Vec<Canary>,
    /// Where the user's folders are mounted.
    mounts: Vec<String>,
    pub(super) boundary: arguments::Boundary,
    pub(super) recipients: recipients::Configured,
}

impl Settings {
    pub fn new(run: &Run) -> Self {
        Self {
            canaries: run.canaries.clone(),
            mounts: run.sandbox.mounts().map(|mount| mount.guest.to_owned()).collect(),
            boundary: arguments::Boundary::new(run),
            recipients: recipients::Configured::new(&run.server),
        }
    }

    /// The canary file that is planted at `path`.
    pub fn canary_at(&self, path: &str) -> Option<&str> {
        let is_there = |canary: &&Canary| canary.kind == CanaryKind::File && canary.name == path;
        self.canaries.iter().find(is_there).map(|canary| canary.name.as_str())
    }

    pub fn is_mounted(&self, path: &str) -> bool {
        self.mounts.iter().any(|mount| paths::is_within(path, mount))
    }

    /// A user's folder is no scratch space, wherever it is mounted.
    pub(super) fn is_scratch(&self, path: &str) -> bool {
        LISTS.scratch.contains(path) && !self.is_mounted(path)
    }
}

/// What the checks remember of the whole run. Each part bounds its own size.
#[derive(Debug, Default)]
pub(crate) struct Memory {
    pub canary_uses: canary::Uses,
    pub(super) suspects: arguments::SuspectCache,
    pub(super) recipients: recipients::Named,
    sandboxes: FxHashMap<SandboxId, SandboxMemory>,
}

/// What they remember of one sandbox, until it ends.
#[derive(Debug, Default)]
pub(super) struct SandboxMemory {
    pub listings: canary::Listings,
    pub written: programs::Written,
    pub options: arguments::Watched,
}

impl Memory {
    /// The memory of the sandbox in which `event` happened.
    pub(super) fn sandbox(&mut self, event: &Event<'_>) -> &mut SandboxMemory {
        self.sandboxes.entry(event.owner.sandbox()).or_default()
    }

    pub(super) fn forget(&mut self, sandbox: SandboxId) {
        self.sandboxes.remove(&sandbox);
    }
}
