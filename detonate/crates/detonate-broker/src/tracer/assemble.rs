//! Makes events of one scope's records, and keeps what that takes to know of each thread.

use std::collections::VecDeque;

use detonate_common::record::{Header, NAMESPACED_TID, flag, kind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Summary;
use super::calls::{call, exec_call};
use super::event::{Event, Sink, What};
use super::numbering::Numbering;
use detonate_evidence::clock::Clock;
use detonate_evidence::strace::captured::Items;
use detonate_evidence::strace::table::{Syscall, class};

const MAX_PIDS: usize = 4096;
/// Two threads that end together can both believe that they are the last.
const RECENT_EXITS: usize = 64;

/// A record that waits for its thread's next one.
pub(super) struct Held {
    pub(super) header: Header,
    pub(super) items: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Assembler {
    summary: Summary,
    /// The processes that were there before the entrypoint: the sandbox's own.
    bystanders: FxHashSet<u32>,
    /// What each thread's call looked like on entry.
    entries: FxHashMap<u32, Held>,
    signals: FxHashMap<u32, Held>,
    /// The threads whose last call was a 32-bit one.
    compat: FxHashSet<u32>,
    recent_exits: VecDeque<u32>,
    numbering: Numbering,
}

impl Assembler {
    pub(super) fn push(
        &mut self,
        header: &Header,
        items: Items,
        clock: Clock,
        sink: &mut dyn Sink,
    ) {
        if header.kind == kind::ENTRY {
            let held = self
                .entries
                .entry(header.tid)
                .or_insert(Held { header: *header, items: Vec::new() });
            held.header = *header;
            return items.0.clone_into(&mut held.items);
        }
        if !self.admit(header) {
            return;
        }
        // As in strace, a signal comes after the call that raised it, and before the thread's end.
        let mut signal =
            (!self.signals.is_empty()).then(|| self.signals.remove(&header.tid)).flatten();
        if let Some(held) = signal.take_if(|_| header.kind != kind::SYSCALL) {
            self.announce(&held.header, Items(&held.items), clock, sink);
        }
        if header.kind == kind::SIGNAL_SENT && header.flags & flag::IN_SYSCALL != 0 {
            self.signals.insert(header.tid, Held { header: *header, items: items.0.to_vec() });
        } else {
            self.announce(header, items, clock, sink);
        }
        if let Some(held) = signal {
            self.announce(&held.header, Items(&held.items), clock, sink);
        }
    }

    fn announce(&mut self, header: &Header, items: Items, clock: Clock, sink: &mut dyn Sink) {
        let (tid, result) = (header.tid, header.result);
        self.track(header, items);
        let (entries, compat, numbering) = (&self.entries, &mut self.compat, &self.numbering);
        let renumber = |theirs| numbering.translate(tid, theirs);
        let mut emit = |tid, what: What| {
            let time = clock.at(header.entered);
            sink.event(&Event { tid, time, what, renumber: &renumber });
        };
        let entry =
            |tid| (header.flags & flag::HAS_ENTRY != 0).then(|| entries.get(&tid)).flatten();
        let first = items.of(0).next();
        match (header.kind, first) {
            (kind::SYSCALL | kind::FORK, _) => {
                let call = call(header, items, entry(tid));
                let switched = match call.syscall.compat {
                    true => compat.insert(tid),
                    false => !compat.is_empty() && compat.remove(&tid),
                };
                if switched {
                    emit(tid, What::Personality(call.syscall.compat));
                }
                emit(tid, What::Syscall(&call));
            }
            (kind::EXEC, _) => {
                let former = header.args[0] as u32;
                if former != tid {
                    emit(tid, What::Superseded(former));
                }
                let mut rebuilt = Vec::new();
                emit(
                    tid,
                    What::Exec(&exec_call(header, items, entry(former), &mut rebuilt), items),
                );
            }
            (kind::EXIT, _) => {
                if tid != header.pid {
                    emit(tid, What::Exit(result as u32));
                }
                if header.flags & flag::LAST != 0 && !self.recent_exits.contains(&header.pid) {
                    self.recent_exits.truncate(RECENT_EXITS);
                    self.recent_exits.push_front(header.pid);
                    emit(header.pid, What::Exit(header.args[0] as u32));
                    self.forget(header.pid);
                }
                self.forget(tid);
            }
            (kind::SIGNAL | kind::SIGNAL_SENT, Some(info)) => {
                emit(tid, What::Signal(result as u32, info));
            }
            (kind::DESTINATION, Some(ends)) => emit(tid, What::Destination(ends.at(0))),
            (kind::CONNECTION, Some(ends)) => {
                let (inode, established) = (header.args[0], result != 0);
                emit(tid, What::Connection { inode, ends: ends.at(0), established });
            }
            _ => return,
        }
        self.summary.events += 1;
    }

    pub(super) fn finish(self) -> Summary {
        self.summary
    }

    /// Whether a record is the traced program's. That starts with the first exec.
    fn admit(&mut self, header: &Header) -> bool {
        if header.kind == kind::EXEC {
            self.summary.entrypoint_seen = true;
            self.bystanders.remove(&header.pid);
        }
        if self.summary.entrypoint_seen {
            return !self.bystanders.contains(&header.pid);
        }
        self.bystanders.insert(header.pid);
        // If the entrypoint cannot start, the trace should show why.
        let syscall = Syscall::numbered(header.number, false);
        header.kind == kind::SYSCALL && syscall.is(class::FILE) && syscall.is(class::SCHEDULER)
    }

    /// Notes the thread that a fork or an exec brings.
    fn track(&mut self, header: &Header, items: Items) {
        let tid = match header.kind {
            kind::FORK => header.result as u32,
            kind::EXEC => header.tid,
            _ => return,
        };
        self.bystanders.remove(&tid);
        self.recent_exits.retain(|&ended| ended != tid);
        if let Some(own) = items.of(NAMESPACED_TID.into()).next() {
            self.numbering.learn(tid, own.at(0));
        }
        let pids = &mut self.summary.pids;
        if header.flags & flag::THREAD == 0 && pids.len() < MAX_PIDS && !pids.contains(&tid) {
            pids.push(tid);
        }
    }

    fn forget(&mut self, tid: u32) {
        self.entries.remove(&tid);
        self.compat.remove(&tid);
        self.numbering.forget(tid);
    }
}
