//! What the rules read.
//!
//! A *fact* is one thing that the evidence shows, decoded into fields and attributed to its
//! [`Owner`]. The readers of the traces, the messages and the gateway's log all give facts of this
//! one type, so a rule never sees a file or its syntax.

mod event;
mod message;
mod traffic;

use std::ops::Deref;

use detonate_evidence::SandboxId;

pub use self::event::{Address, Event, Operands};
pub(crate) use self::event::{Interner, has_word};
pub(crate) use self::message::{Change, Definition, Listed, Message, ToolChange};
pub(crate) use self::traffic::{Issuer, Readers, Transmission};
use crate::{Declared, Evidence, Owner, Request};

/// One thing that the evidence shows.
#[derive(Clone, Copy)]
pub(crate) enum Fact<'a> {
    Syscall(&'a Syscall<'a>),
    UnexplainedOpen(&'a UnexplainedOpen),
    /// A call begins.
    Call(&'a Request),
    Message(&'a Message<'a>),
    Definition(&'a Definition<'a>),
    ToolChange(&'a ToolChange<'a>),
    Traffic(&'a Transmission<'a>),
    /// The last syscall of this sandbox has been given.
    SandboxEnded(SandboxId),
}

/// A syscall, with what was declared and in flight at its time.
pub(crate) struct Syscall<'a> {
    pub event: &'a Event<'a>,
    /// What every tool of the server declares.
    pub declared_by_all: Declared,
    /// Who is in flight, if the process belongs to a call that has ended. It may be a worker that now
    /// serves them.
    pub meanwhile: Option<Owner>,
}

impl Syscall<'_> {
    /// Whether the process may be serving a later call whose annotations satisfy `declares`.
    pub fn may_serve(&self, declares: fn(Declared) -> bool) -> bool {
        self.meanwhile.iter().flat_map(Owner::candidates).any(|call| declares(call.declared))
    }
}

impl<'a> Deref for Syscall<'a> {
    type Target = Event<'a>;

    fn deref(&self) -> &Event<'a> {
        self.event
    }
}

/// inotify saw a canary opened, and no syscall shows that.
#[derive(Debug)]
pub(crate) struct UnexplainedOpen {
    pub owner: Owner,
    pub canary: String,
    pub at: Evidence,
}
