//! The interface through which a rule gave its findings, already worded.

use crate::rules::Rule;
use crate::{Event, Evidence, Observation, Outcome, Owner, Severity};
use detonate_evidence::Gap;
use detonate_evidence::clock::Timestamp;

/// A finding before it is charged to anyone.
#[deprecated(note = "use `Analyzer`, which gives each `Finding`")]
#[derive(Clone, Debug)]
pub struct Draft {
    /// The rule.
    pub rule: &'static Rule,
    /// The severity, at first the rule's own.
    pub severity: Severity,
    /// The path, host or program. Repeats with the same rule, subject and severity are counted in
    /// one finding for each call.
    pub subject: String,
    /// What happened, starting with a verb in lower case. Reports name the call beside it.
    pub summary: String,
    /// The tool that it is about, if that is not the owner's.
    pub tool: Option<String>,
    /// Whether the action took effect.
    pub outcome: Option<Outcome>,
    /// The lines that show it, in the order of the story.
    pub evidence: Vec<Evidence>,
}

impl Draft {
    /// A finding of `rule` at its usual severity, with no evidence yet.
    pub fn new(
        rule: &'static Rule,
        subject: impl Into<String>,
        summary: impl Into<String>,
    ) -> Self {
        let (subject, summary) = (subject.into(), summary.into());
        let severity = rule.severity;
        Self { rule, severity, subject, summary, tool: None, outcome: None, evidence: Vec::new() }
    }

    /// Sets another severity.
    #[must_use]
    pub fn severity(mut self, severity: Severity) -> Self {
        self.severity = severity;
        self
    }

    /// Adds a line of evidence.
    #[must_use]
    pub fn citing(mut self, evidence: Evidence) -> Self {
        self.evidence.push(evidence);
        self
    }

    /// Adds an event's line and takes its outcome.
    #[must_use]
    pub fn at(mut self, event: &Event<'_>) -> Self {
        self.outcome = Some(event.outcome);
        self.citing(event.evidence())
    }
}

/// Takes findings, observations and gaps.
#[deprecated(note = "use `Analyzer`, which gives each `Finding`")]
pub trait Sink {
    /// Charges a finding to `owner`.
    fn finding(&mut self, owner: &Owner, draft: Draft);

    /// Lists something that is not a syscall. Its phase and candidates are taken from `owner`.
    fn observation(&mut self, owner: &Owner, observation: Observation);

    /// Makes the run incomplete.
    fn gap(&mut self, gap: Gap);

    /// Who was answerable in `scope` at `time`, going by the messages alone.
    fn owner_at(&self, scope: u32, time: Timestamp) -> Owner;
}
