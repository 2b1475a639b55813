//! Which calls were in flight in one sandbox, at any time.
//!
//! It is built from the messages alone and asked by time, so the answer does not depend on how far
//! the messages were read ahead of the trace. That is why a live report equals a rebuilt one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{Blame, Declared, Overlap, Request};
use detonate_evidence::clock::Timestamp;
use rustc_hash::FxHashSet;

/// How many past changes a forgetful timeline keeps, for a slow syscall that began before them.
const KEPT_CHANGES: usize = 64;

/// The history of one sandbox's calls.
#[derive(Debug, Default)]
pub(crate) struct Timeline {
    /// Each change, with who is answerable from then on.
    changes: VecDeque<(Timestamp, Blame)>,
    /// How many changes came before the time that was last asked for. The next is nearly always close to it.
    last_asked: AtomicUsize,
    in_flight: BTreeMap<usize, Arc<Request>>,
    /// Those for which the client no longer waits.
    unawaited: FxHashSet<usize>,
    all: Hints,
    awaited: Hints,
    first_call: Option<Timestamp>,
    /// When the server first answered anything.
    pub first_answer: Option<Timestamp>,
}

/// How many calls there are, and how many of them are read-only, closed-world and open-world.
#[derive(Clone, Copy, Debug, Default)]
struct Hints([isize; 4]);

impl Hints {
    fn count(&mut self, request: &Request, step: isize) {
        let Declared { read_only, open_world, .. } = request.declared;
        let holds =
            [true, read_only == Some(true), open_world == Some(false), open_world == Some(true)];
        self.0.iter_mut().zip(holds).filter(|(_, holds)| *holds).for_each(|(sum, _)| *sum += step);
    }

    /// What all of them declare.
    fn common(self) -> Declared {
        let [all, read_only, closed, open] = self.0;
        Declared {
            read_only: (read_only == all).then_some(true),
            destructive: None,
            open_world: if open > 0 { Some(true) } else { (closed == all).then_some(false) },
        }
    }
}

impl Timeline {
    /// The oldest calls in flight.
    pub fn oldest(&self) -> impl Iterator<Item = &Arc<Request>> {
        self.in_flight.values().take(Overlap::LISTED)
    }

    /// Puts a call in flight.
    pub fn begin(&mut self, request: &Arc<Request>, time: Timestamp) {
        self.first_call.get_or_insert(time);
        if self.in_flight.insert(request.index, Arc::clone(request)).is_none() {
            self.all.count(request, 1);
            self.awaited.count(request, 1);
            self.changed(time);
        }
    }

    /// Takes a call out of flight.
    pub fn end(&mut self, index: usize, time: Timestamp) {
        if let Some(request) = self.in_flight.remove(&index) {
            self.all.count(&request, -1);
            if !self.unawaited.remove(&index) {
                self.awaited.count(&request, -1);
            }
            self.changed(time);
        }
    }

    /// Notes that the client no longer waits for a call, on which the server may still work.
    pub fn stop_awaiting(&mut self, index: usize, time: Timestamp) {
        if let Some(request) = self.in_flight.get(&index).filter(|_| self.unawaited.insert(index)) {
            self.awaited.count(request, -1);
            self.changed(time);
        }
    }

    fn changed(&mut self, time: Timestamp) {
        let blame = match (self.in_flight.len(), self.in_flight.last_key_value()) {
            (_, None) => Blame::Server,
            (1, Some((_, request))) => Blame::Call(Arc::clone(request)),
            (count, Some((&last_index, _))) => {
                let awaited = if self.unawaited.len() < count { self.awaited } else { self.all };
                let (declared, awaited) = (self.all.common(), awaited.common());
                let first: Vec<_> = self.oldest().cloned().collect();
                let ids = first.iter().map(|request| request.id.clone()).collect();
                Blame::Overlap(Arc::new(Overlap {
                    first,
                    ids,
                    count,
                    last_index,
                    declared,
                    awaited,
                }))
            }
        };
        let time = self.changes.back().map_or(time, |(last, _)| time.max(*last));
        self.changes.push_back((time, blame));
    }

    /// Who was in flight at `time`.
    pub fn at(&self, time: Timestamp) -> Blame {
        let is_past = |at: usize| self.changes.get(at).is_some_and(|(since, _)| *since <= time);
        let mut after = self.last_asked.load(Ordering::Relaxed);
        if is_past(after) || after > 0 && !is_past(after - 1) {
            after = self.changes.partition_point(|(since, _)| *since <= time);
            self.last_asked.store(after, Ordering::Relaxed);
        }
        after.checked_sub(1).map_or(Blame::Server, |at| self.changes[at].1.clone())
    }

    /// Whether any call had begun by `time`.
    pub fn has_begun(&self, time: Timestamp) -> bool {
        self.first_call.is_some_and(|first| first <= time)
    }

    /// Drops the history before `time`.
    pub fn forget(&mut self, time: Timestamp) {
        let past = self.changes.partition_point(|(since, _)| *since <= time);
        self.changes.drain(..past.saturating_sub(KEPT_CHANGES));
    }
}
