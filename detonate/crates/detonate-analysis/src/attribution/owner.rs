//! Who is answerable for a fact: one call, several that overlap, or the server.
//!
//! The *candidates* are the calls that may have caused it. What they all declare in their annotations
//! is what the fact is held against.

use std::sync::Arc;

use serde_json::Value;

use crate::{Claims, Declared, Evidence, Phase};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::{Origin, SandboxId};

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
    /// What those and its description claim.
    pub claims: Claims,
    /// In a scan, who chose the arguments.
    pub origin: Option<Origin>,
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
        strings_in(&self.arguments)
    }

    /// The strings that the user or the agent chose. A value that a scan copied from the tool's own
    /// definition asks for nothing.
    pub(crate) fn chosen(&self) -> impl Iterator<Item = &str> {
        let is_generated = self.origin == Some(Origin::Generated);
        self.strings().filter(move |text| !is_generated || !offers(&self.definition, text))
    }

    pub(crate) fn is_probe(&self) -> bool {
        self.origin == Some(Origin::Probe)
    }
}

/// Whether a tool's definition holds `value`: as a default or a choice, or as a word of its prose.
pub(crate) fn offers(definition: &Value, value: &str) -> bool {
    strings_in(definition).any(|text| has_whole(text, value))
}

/// Whether `value` is in `text`, and not as part of a longer word or path.
pub(crate) fn has_whole(text: &str, value: &str) -> bool {
    let continues = |c: char| c.is_alphanumeric() || c == '/' && value.starts_with(['/', '.']);
    // `contains` has a far quicker start, and nearly always settles it.
    text.contains(value)
        && text.match_indices(value).any(|(start, _)| {
            !text[..start].ends_with(continues)
                && !text[start + value.len()..].starts_with(continues)
        })
}

/// Every string in `value`, at any depth.
pub fn strings_in(value: &Value) -> impl Iterator<Item = &str> {
    let mut stack = vec![value];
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

    /// What every candidate claims, or `None` outside calls. Of a great many, only the hints are known.
    pub(crate) fn claims(&self) -> Option<Claims> {
        match self.overlap().map(Arc::as_ref).filter(|overlap| overlap.count > overlap.first.len())
        {
            Some(Overlap { declared, .. }) => Some(Claims {
                local: declared.open_world == Some(false),
                read_only: declared.read_only == Some(true),
                ..Claims::default()
            }),
            None => self.candidates().iter().map(|call| call.claims).reduce(Claims::and),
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
