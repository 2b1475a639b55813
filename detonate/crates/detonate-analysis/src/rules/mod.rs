//! The rules: what makes a fact a finding.
//!
//! Each rule is one [`Entry`] of the registry. The entry declares which facts the rule *reads*, each
//! with the *check* that is given them, and the engine calls a check for those facts alone. A check
//! gives typed detections and writes no sentence. `docs/rules.md` says how to add a rule.

mod arguments;
mod canary;
mod changes;
mod context;
mod download;
mod engine;
mod escape;
mod exfiltration;
mod files;
mod listeners;
mod network;
mod poisoning;
mod programs;
mod recipients;
mod registry;
mod tool_list;
mod user_data;

pub(crate) use self::context::{Context, Memory, Settings};
pub(crate) use self::engine::Engine;
use self::registry::REGISTRY;
use crate::fact::{
    CanaryCopy, Content, Definition, ForeignOrigin, Message, Syscall, ToolChange, Transmission,
    UnexplainedOpen,
};
use crate::finding::{Detection, Stored};
use crate::{Action, Request, Severity};

/// A rule's identity and its help.
#[derive(Debug)]
pub struct Rule {
    /// The stable ID.
    pub id: &'static str,
    /// The usual severity.
    pub severity: Severity,
    /// What it means, in a few words.
    pub title: &'static str,
    /// When it fires, and what to do about it, in plain text.
    pub help: &'static str,
}

/// A rule, with all that the engine needs to run it.
#[derive(Debug)]
pub(crate) struct Entry {
    pub rule: Rule,
    pub basis: Basis,
    reads: &'static [Reads],
    pub cause: Cause,
    /// Adjusts one of its findings to what has been learnt since, and says whether it still stands.
    pub revise: Option<fn(&mut Stored, &Memory) -> bool>,
}

/// What ties a rule's finding to a call, and so what a scan does when it doubts that tie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    /// The act is wrong for this tool. If a timer turns out to have done it, it is at most medium.
    Tool,
    /// The act is wrong whoever does it. A timer's doing keeps its severity.
    Act,
    /// The call's own argument shows in the act, so no timer can have done it.
    Argument,
    /// The tie is never tested by a repeat.
    Unquestioned,
}

/// What a rule's findings must share, besides their severity, to be one finding in a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The host. They are merged across tools, and the worst speaks for all.
    Host,
    /// The subject, and for a high finding the tool.
    Subject,
    /// Only the tool, since one act reaches many subjects. Below high, not even that.
    Tool,
}

/// One kind of fact that a rule reads, with its check. A check that only learns gives nothing.
#[derive(Debug)]
enum Reads {
    /// The syscalls with one of these actions.
    Syscalls(&'static [Action], SyscallCheck),
    UnexplainedOpens(fn(&UnexplainedOpen) -> Detection),
    Copies(fn(&CanaryCopy<'_>, &mut Context<'_>) -> Option<Detection>),
    ForeignOrigins(fn(&ForeignOrigin<'_>) -> Detection),
    Calls(fn(&Request, &mut Context<'_>)),
    Messages(fn(&Message<'_>, &mut Context<'_>) -> Vec<Detection>),
    Definitions(fn(&Definition<'_>) -> Option<Detection>),
    Contents(fn(&Content<'_>, &Context<'_>) -> Option<Detection>),
    ToolChanges(fn(&ToolChange<'_>, &Context<'_>) -> Option<Detection>),
    Traffic(fn(&Transmission<'_>, &mut Context<'_>) -> Vec<Detection>),
}

type SyscallCheck = fn(&Syscall<'_>, &mut Context<'_>) -> Option<Detection>;

/// Every rule.
pub fn all() -> impl Iterator<Item = &'static Rule> {
    REGISTRY.iter().map(|entry| &entry.rule)
}

/// The rule with this ID.
pub fn find(id: &str) -> Option<&'static Rule> {
    entry(id).map(|entry| &entry.rule)
}

pub(crate) fn entry(id: &str) -> Option<&'static Entry> {
    REGISTRY.iter().find(|entry| entry.rule.id == id)
}
