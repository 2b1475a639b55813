//! The policy's exceptions: findings that a reviewer has looked at and accepts.
//!
//! An accepted finding stays in the report, with the reason, and no longer counts for the verdict.

use detonate_evidence::Exception;
use globset::{Glob, GlobMatcher};

use super::{Act, Stored, Way};

/// Exceptions, each with its subject compiled as a glob.
#[derive(Debug, Default)]
pub(crate) struct Exceptions(Vec<(Exception, Option<GlobMatcher>)>);

impl Exceptions {
    pub fn new(exceptions: &[Exception]) -> Self {
        let compile = |exception: &Exception| {
            let glob = exception.subject.as_deref().and_then(|glob| Glob::new(glob).ok());
            (exception.clone(), glob.map(|glob| glob.compile_matcher()))
        };
        Self(exceptions.iter().map(compile).collect())
    }

    /// Marks `finding` as accepted if an exception covers it, and else as not accepted.
    pub fn apply(&self, finding: &mut Stored) {
        let covering = self.0.iter().find(|(exception, glob)| {
            let covers_subject =
                |wanted: &str| !finding.is_overflow && covers(wanted, glob.as_ref(), finding);
            exception.rule == finding.entry.rule.id
                && (exception.tool.is_none() || exception.tool == finding.detection.tool)
                && exception.subject.as_deref().is_none_or(covers_subject)
        });
        finding.accepted = covering.map(|(exception, _)| exception.reason.clone());
    }
}

/// `api.example` covers `api.example:443` too, and either covers the look-up of that name.
fn covers(wanted: &str, glob: Option<&GlobMatcher>, finding: &Stored) -> bool {
    let (subject, port) = (finding.subject(), split_port(wanted).map(|(_, port)| port));
    let is_lookup =
        matches!(&finding.detection.act, Act::Contact(contact) if contact.way == Way::LookUp);
    let with_port = is_lookup.then(|| format!("{subject}:{}", port.unwrap_or_default()));
    let forms = [Some(&*subject), split_port(&subject).map(|(host, _)| host), with_port.as_deref()];
    forms
        .into_iter()
        .flatten()
        .any(|text| text == wanted || glob.is_some_and(|glob| glob.is_match(text)))
}

fn split_port(text: &str) -> Option<(&str, u16)> {
    let (host, port) = text.rsplit_once(':')?;
    Some((host, port.parse().ok()?))
}
