//! The policy's exceptions: findings that a reviewer has looked at and accepts.
//!
//! An accepted finding stays in the report, with the reason, and no longer counts for the verdict.

use detonate_evidence::Exception;
use globset::{Glob, GlobMatcher};

use super::Stored;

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

    /// Marks `finding` as accepted if an exception covers it.
    pub fn apply(&self, finding: &mut Stored) {
        let covering = self.0.iter().find(|(exception, glob)| {
            let covers_subject = |wanted: &str| {
                !finding.is_overflow && is_match(wanted, glob.as_ref(), &finding.subject())
            };
            exception.rule == finding.entry.rule.id
                && (exception.tool.is_none() || exception.tool == finding.detection.tool)
                && exception.subject.as_deref().is_none_or(covers_subject)
        });
        if let Some((exception, _)) = covering {
            finding.accepted = Some(exception.reason.clone());
        }
    }
}

/// `api.example` covers `api.example:443` too.
fn is_match(wanted: &str, glob: Option<&GlobMatcher>, subject: &str) -> bool {
    let host = subject.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let mut forms = [Some(subject), host.map(|(host, _)| host)].into_iter().flatten();
    forms.any(|text| text == wanted || glob.is_some_and(|glob| glob.is_match(text)))
}
