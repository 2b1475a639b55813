//! Holds inotify's account of the canaries against that of the syscalls.
//!
//! Another thread can falsify what a syscall's arguments seem to be, and cannot falsify inotify. Each
//! of its *notices* must be matched by a syscall that opened the same canary, shortly before or
//! after. One that is not becomes a fact of its own.

use std::collections::VecDeque;

use detonate_evidence::clock::Timestamp;
use rustc_hash::FxHashMap;

use crate::fact::UnexplainedOpen;
use crate::{Event, Outcome};

/// How far apart, in nanoseconds, a notice and the syscall behind it may be.
pub(super) const MAX_DELAY: u64 = 100_000_000;

/// The opens of one sandbox's canaries that are not matched yet.
#[derive(Debug, Default)]
pub(super) struct CanaryOpens {
    /// For each canary, how many syscalls.
    syscalls: FxHashMap<String, u64>,
    notices: VecDeque<(Timestamp, UnexplainedOpen)>,
}

impl CanaryOpens {
    pub fn add_notice(&mut self, time: Timestamp, open: UnexplainedOpen) {
        self.notices.push_back((time, open));
    }

    pub fn observe(&mut self, event: &Event<'_>) {
        if let Some(canary) = &event.on.canary
            && event.outcome == Outcome::Allowed
            && event.syscall.contains("open")
        {
            *self.syscalls.entry(canary.clone()).or_default() += 1;
        }
    }

    /// The next notice that no syscall explains, in a trace that is complete up to `time`.
    pub fn next_unexplained(&mut self, time: Timestamp) -> Option<UnexplainedOpen> {
        loop {
            let is_due = |noticed: Timestamp| noticed.0.saturating_add(MAX_DELAY) <= time.0;
            let (_, open) = self.notices.pop_front_if(|(noticed, _)| is_due(*noticed))?;
            match self.syscalls.get_mut(&open.canary).filter(|count| **count > 0) {
                Some(count) => *count -= 1,
                None => return Some(open),
            }
        }
    }
}
