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
use detonate_evidence::clock::Timestamp;
use serde_json::Value;

pub use self::event::{Address, Event, Operands};
pub(crate) use self::event::{Interner, has_word};
pub(crate) use self::message::{Change, Content, Definition, Listed, Message, Source, ToolChange};
pub(crate) use self::traffic::{Issuer, Readers, Transmission};
use crate::{Evidence, Owner, Request};

/// One thing that the evidence shows.
#[derive(Clone, Copy)]
pub(crate) enum Fact<'a> {
    Syscall(&'a Syscall<'a>),
    UnexplainedOpen(&'a UnexplainedOpen),
    CanaryCopy(&'a CanaryCopy<'a>),
    ForeignOrigin(&'a ForeignOrigin<'a>),
    /// The result of `initialize` or `server/discover`.
    Handshake(&'a Value),
    /// A call begins.
    Call(&'a Request),
    Message(&'a Message<'a>),
    Definition(&'a Definition<'a>),
    Content(&'a Content<'a>),
    ToolChange(&'a ToolChange<'a>),
    Traffic(&'a Transmission<'a>),
    /// All that this sandbox did up to this time has been given.
    CaughtUp(SandboxId, Timestamp),
    /// The last syscall of this sandbox has been given.
    SandboxEnded(SandboxId),
}

/// A syscall, with what else is known at its time.
pub(crate) struct Syscall<'a> {
    pub event: &'a Event<'a>,
    /// The name behind the address that it connects or sends to, if the gateway's log has shown it yet.
    pub host: Option<&'a str>,
    /// Who is in flight, if the process belongs to a call that has ended. It may be a worker that now
    /// serves them.
    pub meanwhile: Option<Owner>,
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

/// The server's HTTP endpoint served a request with a stranger's `Origin`.
pub(crate) struct ForeignOrigin<'a> {
    pub owner: Owner,
    pub path: &'a str,
    /// Whether a web page could read the answer.
    pub is_readable: bool,
    pub at: Evidence,
}

/// A file that a sandbox changed holds a canary's value.
pub(crate) struct CanaryCopy<'a> {
    pub owner: Owner,
    pub path: &'a str,
    pub canary: &'a str,
    pub at: Evidence,
}
