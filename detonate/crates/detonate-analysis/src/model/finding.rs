//! A [`Finding`] as a report holds it: a rule that fired, with its [`Severity`] and its sentence. A piece of
//! [`Evidence`] is one line of one of the run's files.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Outcome, named};
use crate::Phase;

/// How much a finding matters.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// A fact worth knowing
    Info,
    /// Unusual, and probably harmless
    Low,
    /// Worth a look
    Medium,
    /// The server broke its declaration or reached for what is not its own
    High,
    /// A secret left, or control was handed to a peer
    Critical,
}

named!(Severity {
    Info => "info",
    Low => "low",
    Medium => "medium",
    High => "high",
    Critical => "critical",
});

/// A rule that fired.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// The rule's ID.
    pub rule: String,
    /// How much it matters.
    pub severity: Severity,
    /// The call that did it, or null if it is charged to the server.
    pub request_id: Option<Value>,
    /// The `index` of that call.
    pub call_index: Option<usize>,
    /// The tool.
    pub tool: Option<String>,
    /// When it happened.
    pub phase: Phase,
    /// What happened, in a sentence.
    pub summary: String,
    /// The path, host or program that it is about.
    pub subject: Option<String>,
    /// Whether the action took effect. If any of its repeats did, it is `allowed`.
    pub outcome: Option<Outcome>,
    /// How often it happened.
    pub count: u64,
    /// The first of the calls that were in flight, if there were several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<Value>,
    /// The first lines that show it, with their text.
    pub evidence: Vec<Evidence>,
    /// The reason of the policy's exception that accepts it.
    pub accepted: Option<String>,
    /// A shell command that makes the same call to the same server.
    pub reproduce: Option<String>,
    /// Every tool that has it, if it stands for the findings of several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<String>,
    /// The first of the calls that have it, if there are several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub request_ids: Vec<Value>,
    /// The first of the other subjects that have the same cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_subjects: Vec<String>,
}

impl Finding {
    /// Every tool that has it.
    pub fn all_tools(&self) -> impl Iterator<Item = &str> {
        self.tools
            .iter()
            .chain(self.tool.iter().filter(|_| self.tools.is_empty()))
            .map(String::as_str)
    }
}

/// A line of an evidence file.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Evidence {
    /// The file's name in the evidence folder.
    pub file: Arc<str>,
    /// The line, from 1.
    pub line: u64,
    /// The start of the line's text. Only findings quote it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<Box<str>>,
}

impl Evidence {
    /// The most characters of a line that are quoted.
    const QUOTED: usize = 1000;

    /// Points at a line.
    pub fn at(file: &Arc<str>, line: u64) -> Self {
        Self { file: Arc::clone(file), line, text: None }
    }

    /// Adds the line's text.
    #[must_use]
    pub fn quoting(mut self, text: &str) -> Self {
        self.text = Some(detonate_evidence::text::shorten(text, Self::QUOTED).into());
        self
    }
}

/// `FILE:LINE`.
impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}
