//! Translates process IDs, so that the whole trace has one numbering.
//!
//! Lines carry the IDs of the tracer's PID namespace. A thread in a namespace of its own passes
//! other numbers to `kill`, and gets other numbers from `wait4`.

use detonate_common::record::NamespacedTid;
use rustc_hash::FxHashMap;

/// Ended threads are remembered, since their parents name them later. This bounds how many.
const MAX_ENDED: usize = 1 << 16;

#[derive(Default)]
pub(super) struct PidMap {
    /// How each live thread's own namespace knows it.
    threads: FxHashMap<u32, NamespacedTid>,
    /// The reverse, for ended threads too.
    ours: FxHashMap<NamespacedTid, u32>,
}

impl PidMap {
    pub(super) fn insert(&mut self, tid: u32, own: NamespacedTid) {
        if self.ours.len() > self.threads.len() + MAX_ENDED {
            self.ours.retain(|own, tid| self.threads.get(tid) == Some(own));
        }
        self.threads.insert(tid, own);
        self.ours.insert(own, tid);
    }

    pub(super) fn remove(&mut self, tid: u32) {
        self.threads.remove(&tid);
    }

    /// Our number for what the thread `viewer` calls `tid`, or else `tid` itself.
    pub(super) fn translate(&self, viewer: u32, tid: u32) -> u32 {
        let theirs = self.threads.get(&viewer).map(|own| NamespacedTid { tid, ..*own });
        theirs.and_then(|theirs| self.ours.get(&theirs).copied()).unwrap_or(tid)
    }
}
