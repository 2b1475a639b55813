//! The parts of the first release's rule interface that the engine has replaced.
//!
//! They stay so that a program written against that release keeps working. Each is a thin adapter
//! over the engine, and nothing else in detonate uses them. [`crate::Analyzer`] does all that they did.

#![allow(deprecated, reason = "they refer to each other")]

mod injection;
mod sink;
pub mod traffic;

pub use self::injection::Injection;
pub use self::sink::{Draft, Sink};
use crate::finding::{Attempt, Stored, sentence};
use crate::{Event, Owner};

impl Event<'_> {
    /// Words an action so that an attempt never reads as a success: `opened X`, or
    /// `tried to open X (refused: EACCES)`.
    #[deprecated(note = "a finding's summary is written from its fields")]
    pub fn tell(&self, did: &str, to_do: &str, object: impl std::fmt::Display) -> String {
        sentence::attempted(&Attempt::of(self), (did, to_do), object)
    }
}

/// Gives one of the engine's findings to a sink.
fn pass_on(found: Stored, owner: &Owner, sink: &mut dyn Sink) {
    let (rule, finding) = (&found.entry.rule, found.into_finding());
    let draft = Draft::new(rule, finding.subject.unwrap_or_default(), finding.summary);
    let (severity, outcome, evidence) = (finding.severity, finding.outcome, finding.evidence);
    sink.finding(owner, Draft { severity, outcome, evidence, ..draft });
}
