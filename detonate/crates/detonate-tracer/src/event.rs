//! An *event* is one thing that a traced thread did or that happened to it, assembled from the
//! ring's records. A *sink* writes a sandbox's events out: as evidence, or as `detonate strace` was
//! asked to.

use detonate_common::record::Socket;

use detonate_evidence::clock::Timestamp;
use detonate_evidence::strace::captured::{Call, Item, Items};
use detonate_evidence::strace::note::Note;
use detonate_evidence::strace::print::{Printer, Renumber};

/// Something that a thread did, or that happened to it.
pub(super) struct Event<'a> {
    pub(super) tid: u32,
    pub(super) time: Timestamp,
    pub(super) kind: EventKind<'a>,
    pub(super) renumber: Renumber<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum EventKind<'a> {
    Syscall(&'a Call<'a>),
    /// A successful exec, and the items of its record.
    Exec(&'a Call<'a>, Items<'a>),
    /// The thread with this ID is about to be shown running an exec, under its process's ID.
    Superseded(u32),
    /// The next syscall uses the 32-bit ABI, or no longer does.
    Personality(bool),
    /// A wait status.
    Exit(u32),
    Signal(u32, Item<'a>),
    Destination(Socket),
    Connection {
        inode: u64,
        ends: Socket,
        established: bool,
    },
}

impl Event<'_> {
    /// Prints it, if strace has a line for it.
    pub(super) fn print(&self, printer: &mut Printer) {
        let Self { tid, time, renumber, .. } = *self;
        match self.kind {
            EventKind::Syscall(call) | EventKind::Exec(call, _) => {
                printer.syscall(tid, time, call, renumber)
            }
            EventKind::Superseded(former) => printer.superseded(tid, time, former),
            EventKind::Personality(compat) => printer.personality(tid, time, compat),
            EventKind::Exit(status) => printer.exit(tid, time, status),
            EventKind::Signal(number, info) => printer.signal(tid, time, number, info, renumber),
            EventKind::Destination(_) | EventKind::Connection { .. } => {}
        }
    }
}

/// Where a sandbox's events go.
pub(super) trait Sink: Send {
    fn event(&mut self, event: &Event);
    fn note(&mut self, time: Timestamp, note: &Note);
    /// Writes out what is buffered.
    fn flush(&mut self);
}
