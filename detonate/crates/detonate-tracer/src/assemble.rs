//! Turns one sandbox's records into events. Some events take two records of a thread: a syscall's
//! entry and its exit, or a signal and the syscall that raised it. The earlier one waits here. What
//! ran before the sandbox's first exec is our own set-up, and is left out.

use std::collections::VecDeque;

use detonate_common::record::{Header, NAMESPACED_TID, flag, kind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Summary;
use super::decode;
use super::event::{Event, EventKind, Sink};
use super::pid_map::PidMap;
use detonate_evidence::clock::Clock;
use detonate_evidence::strace::captured::Items;
use detonate_evidence::strace::table::{Syscall, class};

/// The most processes in a [`Summary`].
const MAX_PIDS: usize = 4096;
/// How many ended processes are remembered. Two threads that end together can both be flagged as
/// the last, and the process must still end only once.
const RECENT_EXITS: usize = 64;

/// A record that waits for its thread's next one.
pub(super) struct PendingRecord {
    pub(super) header: Header,
    pub(super) items: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Assembler {
    summary: Summary,
    /// The processes that were there before the entrypoint: the sandbox's own.
    setup_pids: FxHashSet<u32>,
    /// What each thread's syscall looked like on entry.
    entries: FxHashMap<u32, PendingRecord>,
    /// The signals that wait for the syscall that raised them.
    signals: FxHashMap<u32, PendingRecord>,
    /// The threads whose last syscall was a 32-bit one.
    compat: FxHashSet<u32>,
    recent_exits: VecDeque<u32>,
    pid_map: PidMap,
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
            let pending = self
                .entries
                .entry(header.tid)
                .or_insert(PendingRecord { header: *header, items: Vec::new() });
            pending.header = *header;
            return items.0.clone_into(&mut pending.items);
        }
        if !self.is_traced(header) {
            return;
        }
        // As in strace, a signal comes after the syscall that raised it, and before the thread's
        // end.
        let mut signal =
            (!self.signals.is_empty()).then(|| self.signals.remove(&header.tid)).flatten();
        if let Some(pending) = signal.take_if(|_| header.kind != kind::SYSCALL) {
            self.emit_events(&pending.header, Items(&pending.items), clock, sink);
        }
        if header.kind == kind::SIGNAL_SENT && header.flags & flag::IN_SYSCALL != 0 {
            self.signals
                .insert(header.tid, PendingRecord { header: *header, items: items.0.to_vec() });
        } else {
            self.emit_events(header, items, clock, sink);
        }
        if let Some(pending) = signal {
            self.emit_events(&pending.header, Items(&pending.items), clock, sink);
        }
    }

    fn emit_events(&mut self, header: &Header, items: Items, clock: Clock, sink: &mut dyn Sink) {
        let (tid, result) = (header.tid, header.result);
        self.track_new_thread(header, items);
        let (entries, compat, pid_map) = (&self.entries, &mut self.compat, &self.pid_map);
        let renumber = |theirs| pid_map.translate(tid, theirs);
        let mut emit = |tid, kind: EventKind| {
            let time = clock.at(header.entered);
            sink.event(&Event { tid, time, kind, renumber: &renumber });
        };
        let entry =
            |tid| (header.flags & flag::HAS_ENTRY != 0).then(|| entries.get(&tid)).flatten();
        let first = items.of(0).next();
        match (header.kind, first) {
            (kind::SYSCALL | kind::FORK, _) => {
                let call = decode::syscall(header, items, entry(tid));
                let switched = match call.syscall.compat {
                    true => compat.insert(tid),
                    false => !compat.is_empty() && compat.remove(&tid),
                };
                if switched {
                    emit(tid, EventKind::Personality(call.syscall.compat));
                }
                emit(tid, EventKind::Syscall(&call));
            }
            (kind::EXEC, _) => {
                let former = header.args[0] as u32;
                if former != tid {
                    emit(tid, EventKind::Superseded(former));
                }
                let mut rebuilt = Vec::new();
                emit(
                    tid,
                    EventKind::Exec(
                        &decode::exec(header, items, entry(former), &mut rebuilt),
                        items,
                    ),
                );
            }
            (kind::EXIT, _) => {
                if tid != header.pid {
                    emit(tid, EventKind::Exit(result as u32));
                }
                if header.flags & flag::LAST != 0 && !self.recent_exits.contains(&header.pid) {
                    self.recent_exits.truncate(RECENT_EXITS);
                    self.recent_exits.push_front(header.pid);
                    emit(header.pid, EventKind::Exit(header.args[0] as u32));
                    self.forget(header.pid);
                }
                self.forget(tid);
            }
            (kind::SIGNAL | kind::SIGNAL_SENT, Some(info)) => {
                emit(tid, EventKind::Signal(result as u32, info));
            }
            (kind::DESTINATION, Some(ends)) => emit(tid, EventKind::Destination(ends.at(0))),
            (kind::CONNECTION, Some(ends)) => {
                let (inode, established) = (header.args[0], result != 0);
                emit(tid, EventKind::Connection { inode, ends: ends.at(0), established });
            }
            _ => return,
        }
        self.summary.events += 1;
    }

    pub(super) fn finish(self) -> Summary {
        self.summary
    }

    /// Whether a record is the traced program's. That starts with the first exec.
    fn is_traced(&mut self, header: &Header) -> bool {
        if header.kind == kind::EXEC {
            self.summary.entrypoint_seen = true;
            self.setup_pids.remove(&header.pid);
        }
        if self.summary.entrypoint_seen {
            return !self.setup_pids.contains(&header.pid);
        }
        self.setup_pids.insert(header.pid);
        // If the entrypoint cannot start, the trace should show why.
        let syscall = Syscall::numbered(header.number, false);
        header.kind == kind::SYSCALL && syscall.is(class::FILE) && syscall.is(class::SCHEDULER)
    }

    /// Notes the thread that a fork or an exec brings.
    fn track_new_thread(&mut self, header: &Header, items: Items) {
        let tid = match header.kind {
            kind::FORK => header.result as u32,
            kind::EXEC => header.tid,
            _ => return,
        };
        self.setup_pids.remove(&tid);
        self.recent_exits.retain(|&ended| ended != tid);
        if let Some(own) = items.of(NAMESPACED_TID.into()).next() {
            self.pid_map.insert(tid, own.at(0));
        }
        let pids = &mut self.summary.pids;
        if header.flags & flag::THREAD == 0 && pids.len() < MAX_PIDS && !pids.contains(&tid) {
            pids.push(tid);
        }
    }

    fn forget(&mut self, tid: u32) {
        self.entries.remove(&tid);
        self.compat.remove(&tid);
        self.pid_map.remove(tid);
    }
}
