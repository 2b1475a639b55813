//! The facts that come from the server's messages.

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
    /// The tool that it defines, or `None` for the server's instructions.
    pub tool: Option<&'a str>,
    pub listed: Listed<'a>,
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
    },
}
