//! Keeps `run.json` up to date with the gaps of a live run, and records its ending.
//!
//! A reader tells a live run from a killed one by a file lock, which is held here.

use std::fs::File;

use detonate_evidence::clock::Timestamp;
use detonate_evidence::error::{Error, Result};
use detonate_evidence::{
    Command, Condition, Ending, Folder, Gap, GapKind, Log, Run, RunState, SandboxId,
};

/// Further gaps of one kind would tell a reader nothing new.
const MAX_GAPS_PER_KIND: usize = 10;

pub(super) struct RunFile {
    run: Run,
    /// Tells a reader that the run is live, and that `run.json` names all its gaps.
    lock: Option<File>,
}

impl RunFile {
    pub fn begin(folder: &Folder, run: Run) -> Result<Self> {
        let lock = Some(folder.hold()?);
        folder.write_run(&run).map(|()| Self { run, lock })
    }

    /// Adds `gap`, unless it is known. Says whether it was added.
    pub fn add_gap(&mut self, folder: &Folder, gap: Gap) -> bool {
        let is_new = self.add(gap);
        if is_new {
            self.change(folder, |_| {});
        }
        is_new
    }

    pub fn change(&mut self, folder: &Folder, change: impl FnOnce(&mut Run)) {
        change(&mut self.run);
        // On a full disk the run then looks killed, which is incomplete too.
        if folder.write_run(&self.run).is_err() {
            self.lock = None;
        }
    }

    /// Records the controllers in which a sandbox has no limit of its own.
    pub fn inherit_limits(&mut self, folder: &Folder, controllers: Vec<String>) {
        if self.run.sandbox.inherited_limits != controllers {
            self.change(folder, |run| run.sandbox.inherited_limits = controllers);
        }
    }

    pub fn condition(&self, sandbox: SandboxId) -> Option<Condition> {
        self.run.sandbox.condition(sandbox)
    }

    /// Whether a scan made `sandbox` to see the server under an unusual condition.
    pub fn is_extra_pass(&self, sandbox: SandboxId) -> bool {
        self.run.command() == Some(Command::Scan) && self.condition(sandbox).is_some()
    }

    fn add(&mut self, gap: Gap) -> bool {
        let gaps = &mut self.run.gaps;
        let is_new = !gaps.contains(&gap)
            && gaps.iter().filter(|known| known.kind == gap.kind).count() < MAX_GAPS_PER_KIND;
        gaps.extend(is_new.then_some(gap));
        is_new
    }

    pub fn seal(
        &mut self,
        folder: &Folder,
        time: Timestamp,
        state: RunState,
        error: Option<&Error>,
    ) -> Result<()> {
        let logs = folder.logs().clone();
        let kind =
            if state == RunState::Interrupted { GapKind::Interrupted } else { GapKind::Failed };
        let failure = error.map(|error| Gap::of(kind, &error.message));
        logs.iter().filter_map(Log::gap).chain(failure).for_each(|gap| _ = self.add(gap));
        let is_own_file = |log: &&Log| !folder.path().join(log.name()).is_symlink();
        self.run.ending = Some(Ending {
            time,
            reason: state.to_string(),
            error: error.map(|error| error.message.clone()),
            gaps: std::mem::take(&mut self.run.gaps),
            files: logs.iter().filter(is_own_file).map(|log| (log.name(), log.seal())).collect(),
        });
        folder.write_run(&self.run)
    }
}
