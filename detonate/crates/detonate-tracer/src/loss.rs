//! Counts the events that each sandbox lost. There are two causes: the programs found the ring
//! full, or the kernel *skipped* a run of a program because one was already running on that CPU.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering;

use detonate_common::config::{Shared, Watch};

use detonate_evidence::SandboxId;

pub(super) struct LossCounter {
    sandbox: SandboxId,
    /// Where the programs count its drops, once that is known.
    slot: Option<usize>,
    /// The drops and the skipped runs that were already reported.
    dropped: u64,
    skipped: u64,
}

impl LossCounter {
    /// `skipped` is the count of [`skipped_runs`] so far, which this sandbox has no part in.
    pub(super) fn new(sandbox: SandboxId, skipped: u64) -> Self {
        Self { sandbox, slot: None, dropped: 0, skipped }
    }

    /// How many events were lost since this was last asked.
    pub(super) fn take(&mut self, shared: &Shared, skipped: u64) -> u64 {
        let is_ours = |slot: &usize| {
            shared.slots[*slot].watch.load(Ordering::Acquire)
                == Watch::new(self.sandbox.into(), *slot).0
        };
        self.slot = self.slot.filter(is_ours).or_else(|| (0..shared.slots.len()).rfind(is_ours));
        let dropped = self.slot.map_or(0, |slot| shared.slots[slot].lost.load(Ordering::Acquire));
        // The kernel does not say whose events a skipped run would have recorded.
        let count = dropped.saturating_sub(self.dropped) + skipped.saturating_sub(self.skipped);
        (self.dropped, self.skipped) = (dropped.max(self.dropped), skipped.max(self.skipped));
        count
    }
}

/// How often the kernel skipped the programs whose `fdinfo` files these are.
pub(super) fn skipped_runs(statistics: &[File]) -> u64 {
    let count = |file: &File| {
        let mut buffer = [0; 1024];
        let len = file.read_at(&mut buffer, 0).ok()?;
        let mut lines = str::from_utf8(&buffer[..len]).ok()?.lines();
        lines.find_map(|line| line.strip_prefix("recursion_misses:"))?.trim().parse::<u64>().ok()
    };
    statistics.iter().filter_map(count).sum()
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::atomic::AtomicU64;

    use detonate_common::config::Slot;

    use super::*;

    #[test]
    fn runs_that_the_kernel_skipped_count_as_lost() {
        let statistics = [2, 3].map(|misses| {
            let mut file = tempfile::tempfile().unwrap();
            write!(file, "prog_id:\t9\nrecursion_misses:\t{misses}\nverified_insns:\t70\n")
                .unwrap();
            file
        });
        let zero = || AtomicU64::new(0);
        let slots =
            std::array::from_fn(|_| Slot { watch: zero(), lost: zero(), stdio: [zero(), zero()] });
        let shared = Shared { wake_at: zero(), freeze_at: zero(), slots };
        let mut counter = LossCounter::new(SandboxId(1), 1);
        assert_eq!([(); 2].map(|()| counter.take(&shared, skipped_runs(&statistics))), [4, 0]);
    }
}
