//! Who has opened which canary in one sandbox.

use std::collections::BTreeMap;

use crate::traffic::senders::Actor;
use crate::{Event, Outcome};
use detonate_evidence::clock::Timestamp;

/// How many opens of a canary are remembered: the first, and the latest.
const REMEMBERED: usize = 32;

#[derive(Debug, Default)]
pub(in crate::traffic) struct Reads(BTreeMap<String, Vec<Actor>>);

impl Reads {
    pub fn observe(&mut self, event: &Event<'_>) {
        let opens = event.syscall.starts_with("open") && event.outcome == Outcome::Allowed;
        if let Some(canary) = event.on.canary.as_ref().filter(|_| opens) {
            let reads = self.0.entry(canary.clone()).or_default();
            if reads.len() == REMEMBERED {
                reads.remove(1);
            }
            reads.push(Actor::of(event));
        }
    }

    /// The last open of `canary` before `time`, by process `pid` if that made one.
    pub fn before(&self, canary: &str, time: Timestamp, pid: Option<u32>) -> Option<&Actor> {
        let reads = self.0.get(canary)?.iter().filter(|read| read.time <= time);
        reads.max_by_key(|read| (Some(read.pid) == pid, read.time))
    }
}
