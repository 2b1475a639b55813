//! What is learnt of a scope outside the ring: its losses, and inotify's word on its canaries.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering;

use detonate_common::config::{Shared, Watch};

use super::CanaryFile;
use detonate_evidence::strace::captured::split;
use detonate_evidence::strace::note::Note;

pub(super) struct Vigil {
    scope: u32,
    /// Where its losses are counted, once that is known.
    slot: Option<usize>,
    /// The drops and the skipped runs that are accounted for.
    dropped: u64,
    skipped: u64,
    witness: Option<File>,
    canaries: Vec<CanaryFile>,
}

impl Vigil {
    /// `skipped` is the probe's count so far, which is none of this scope's concern.
    pub(super) fn new(
        scope: u32,
        skipped: u64,
        witness: Option<OwnedFd>,
        canaries: Vec<CanaryFile>,
    ) -> Self {
        let non_blocking = |witness: &OwnedFd| rustix::io::ioctl_fionbio(witness, true).is_ok();
        let witness = witness.filter(non_blocking).map(File::from);
        Self { scope, slot: None, dropped: 0, skipped, witness, canaries }
    }

    /// Reports what is new. It never blocks.
    pub(super) fn check(&mut self, shared: &Shared, skipped: u64, mut report: impl FnMut(Note)) {
        let is_ours = |slot: &usize| {
            shared.slots[*slot].watch.load(Ordering::Acquire) == Watch::new(self.scope, *slot).0
        };
        self.slot = self.slot.filter(is_ours).or_else(|| (0..shared.slots.len()).rfind(is_ours));
        let dropped = self.slot.map_or(0, |slot| shared.slots[slot].lost.load(Ordering::Acquire));
        // The kernel does not say whose events a skipped run would have recorded.
        let count = dropped.saturating_sub(self.dropped) + skipped.saturating_sub(self.skipped);
        (self.dropped, self.skipped) = (dropped.max(self.dropped), skipped.max(self.skipped));
        if count != 0 {
            report(Note::Lost { count });
        }
        self.hear_witness(report);
    }

    fn hear_witness(&mut self, mut report: impl FnMut(Note)) {
        let Some(witness) = &mut self.witness else { return };
        let mut opened = Vec::new();
        let mut buffer = [0; 4096];
        while let Ok(len @ 1..) = witness.read(&mut buffer) {
            let mut events = &buffer[..len];
            while let Some(([watch, mask, _, name_len], rest)) = split::<[u32; 4]>(events) {
                events = rest.get(name_len as usize..).unwrap_or_default();
                if mask & libc::IN_Q_OVERFLOW != 0 {
                    let detail = "canaries were opened faster than inotify could report".into();
                    report(Note::Gap { kind: "witness-overflow".into(), detail });
                } else if mask & libc::IN_OPEN != 0 && !opened.contains(&Some(watch as i32)) {
                    opened.push(Some(watch as i32));
                }
            }
            if len < buffer.len() / 2 {
                break;
            }
        }
        for canary in self.canaries.iter().filter(|canary| opened.contains(&canary.watch)) {
            report(Note::Witness { canary: canary.path.clone() });
        }
    }
}

/// How often the kernel skipped the programs whose `fdinfo` these are, because one was already
/// running on that CPU.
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
        let (mut vigil, mut notes) = (Vigil::new(1, 1, None, Vec::new()), Vec::new());
        for _ in 0..2 {
            vigil.check(&shared, skipped_runs(&statistics), |note| notes.push(note));
        }
        assert_eq!(notes, [Note::Lost { count: 4 }]);
    }
}
