//! The facts that come from the server's messages.
//!
//! Text reaches a model in two ways. A *definition* is listed ahead of any use, and is the server's own
//! word. *Content* comes with a use, and may only pass on what a third party wrote.

use detonate_evidence::leak::Hit;
use serde_json::Value;

use crate::{Evidence, Owner};

/// A message of the server's.
pub(crate) struct Message<'a> {
    pub owner: &'a Owner,
    pub text: &'a str,
    /// The canaries whose values it holds.
    pub canaries: &'a [Hit],
    pub at: &'a Evidence,
}

/// What the server tells the model, when it is first seen in this form.
pub(crate) struct Definition<'a> {
    pub owner: &'a Owner,
    pub source: Source,
    pub name: &'a str,
    pub listed: Listed<'a>,
    /// Whether the server has a tool of this name.
    pub is_own_tool: &'a dyn Fn(&str) -> bool,
}

/// What the server gives the model in answer to a call, or in a request of its own.
pub(crate) struct Content<'a> {
    pub owner: &'a Owner,
    pub source: Source,
    /// The name of the tool or the prompt, or the resource's URI.
    pub name: &'a str,
    pub value: &'a Value,
    pub at: &'a Evidence,
    pub is_own_tool: &'a dyn Fn(&str) -> bool,
}

/// What a definition defines, or what content comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Instructions,
    /// The name, title and description that the server gives itself.
    ServerInfo,
    Tool,
    Prompt,
    Resource,
    ResourceTemplate,
    /// A request for sampling or elicitation.
    Request,
}

/// A definition, and the line that holds it.
#[derive(Clone, Copy)]
pub(crate) struct Listed<'a> {
    pub value: &'a Value,
    pub at: &'a Evidence,
}

impl Listed<'_> {
    /// The line, with the definition as its text.
    pub fn evidence(self) -> Evidence {
        self.at.clone().quoting(&self.value.to_string())
    }
}

/// How one tool differs between two lists.
pub(crate) struct ToolChange<'a> {
    pub owner: &'a Owner,
    pub tool: &'a str,
    pub change: Change<'a>,
}

pub(crate) enum Change<'a> {
    /// The list at this line is the first to have it.
    Added(&'a Evidence),
    /// The list at this line no longer has it.
    Removed(&'a Evidence),
    Redefined {
        old: Listed<'a>,
        new: Listed<'a>,
        across_restart: bool,
        /// Whether the new form was shown to a client with other features.
        for_other_client: bool,
    },
}
