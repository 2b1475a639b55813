//! Who is answerable for a fact: one call, several that overlap, or the server.
//!
//! The *candidates* are the calls that may have caused it. What they all declare in their annotations
//! is what the fact is held against.

use std::sync::Arc;

use serde_json::Value;

use crate::{Declared, Evidence, Phase};
use detonate_evidence::SandboxId;
use detonate_evidence::clock::Timestamp;

/// What is known of a call when it begins.
#[derive(Debug, Default)]
pub struct Request {
    /// Its place among the run's calls.
    pub index: usize,
    /// Its ID.
    pub id: Value,
    /// The tool, or `None` for a resource or a prompt.
    pub tool: Option<String>,
    /// The arguments. For a resource, `{"uri": …}`.
    pub arguments: Value,
    /// The tool as it was last advertised, or null.
    pub definition: Arc<Value>,
    /// Its annotations.
    pub declared: Declared,
    /// The sandbox that serves it.
    pub scope: u32,
    /// When it went to the server.
    pub started: Timestamp,
    /// Where it is recorded, with the text.
    pub evidence: Evidence,
}

impl Request {
    /// The sandbox that serves it.
    pub fn sandbox(&self) -> SandboxId {
        self.scope.into()
    }

    /// Every string in the arguments, at any depth.
    pub fn strings(&self) -> impl Iterator<Item = &str> {
        let mut stack = vec![&self.arguments];
        std::iter::from_fn(move || {
            loop {
                match stack.pop()? {
                    Value::String(text) => return Some(text.as_str()),
                    Value::Array(items) => stack.extend(items.iter().rev()),
                    Value::Object(fields) => stack.extend(fields.values().rev()),
                    _ => {}
                }
            }
        })
    }
}

/// Calls that were in flight together.
#[derive(Debug)]
pub struct Overlap {
    /// The oldest of them, up to [`Overlap::LISTED`].
    pub first: Vec<Arc<Request>>,
    /// The IDs of those.
    pub ids: Arc<[Value]>,
    /// How many there were.
    pub count: usize,
    /// The `index` of the newest.
    pub last_index: usize,
    /// What all of them declare.
    pub declared: Declared,
    /// The same without those that were cancelled or became a task, which may never end.
    pub awaited: Declared,
}

impl Overlap {
    /// The most candidates that are named, which keeps a thousand concurrent calls cheap.
    pub const LISTED: usize = 32;

    /// Whether `request` was among them. Beyond the listed ones, any call of the right age may be.
    pub fn may_include(&self, request: &Request) -> bool {
        let is_unlisted = |last: &Arc<Request>| {
            last.scope == request.scope
                && (last.index + 1..=self.last_index).contains(&request.index)
        };
        self.first.iter().any(|listed| listed.index == request.index)
            || self.first.last().is_some_and(is_unlisted)
    }
}

/// Which calls may have caused an event.
#[derive(Clone, Debug)]
pub enum Blame {
    /// None.
    Server,
    /// This one: it was alone in flight, or the process was born during it.
    Call(Arc<Request>),
    /// Any of these.
    Overlap(Arc<Overlap>),
}

/// Who is answerable for an event. It is cheap to clone and to keep.
#[derive(Clone, Debug)]
pub struct Owner {
    /// The sandbox.
    pub scope: u32,
    /// The phase. With a call it is `Execution`, unless the call's child acts after the response.
    pub phase: Phase,
    /// The calls.
    pub blame: Blame,
}

impl Owner {
    /// The server itself.
    pub fn server(sandbox: impl Into<SandboxId>, phase: Phase) -> Self {
        Self { scope: sandbox.into().0, phase, blame: Blame::Server }
    }

    /// A call, while it runs.
    pub fn of(request: &Arc<Request>) -> Self {
        let blame = Blame::Call(Arc::clone(request));
        Self { scope: request.scope, phase: Phase::Execution, blame }
    }

    /// The one call to blame, if there is one.
    pub fn call(&self) -> Option<&Arc<Request>> {
        match &self.blame {
            Blame::Call(request) => Some(request),
            Blame::Server | Blame::Overlap(_) => None,
        }
    }

    /// The sandbox.
    pub fn sandbox(&self) -> SandboxId {
        self.scope.into()
    }

    pub(crate) fn call_index(&self) -> Option<usize> {
        self.call().map(|request| request.index)
    }

    pub(crate) fn overlap(&self) -> Option<&Arc<Overlap>> {
        match &self.blame {
            Blame::Overlap(overlap) => Some(overlap),
            Blame::Server | Blame::Call(_) => None,
        }
    }

    /// Every call that may be the cause.
    pub fn candidates(&self) -> &[Arc<Request>] {
        match &self.blame {
            Blame::Server => &[],
            Blame::Call(request) => std::slice::from_ref(request),
            Blame::Overlap(overlap) => &overlap.first,
        }
    }

    /// What every candidate declares for which the client still waits.
    pub fn awaited(&self) -> Option<Declared> {
        match &self.blame {
            Blame::Overlap(overlap) => Some(overlap.awaited),
            Blame::Server | Blame::Call(_) => self.declared(),
        }
    }

    /// What every candidate declares, or `None` outside calls.
    pub fn declared(&self) -> Option<Declared> {
        match &self.blame {
            Blame::Server => None,
            Blame::Call(request) => Some(request.declared),
            Blame::Overlap(overlap) => Some(overlap.declared),
        }
    }
}
