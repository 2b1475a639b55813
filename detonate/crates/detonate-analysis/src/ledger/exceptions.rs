//! The policy's reviewed exceptions.

use globset::{Glob, GlobMatcher};

use crate::Finding;
use detonate_evidence::Exception;

/// Exceptions, ready to be matched.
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
    pub fn apply(&self, finding: &mut Finding) {
        let covering = self.0.iter().find(|(exception, glob)| {
            let is_subject = |subject: &str| {
                // `api.example` covers `api.example:443`.
                let host = subject.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
                [Some(subject), host.map(|(host, _)| host)].into_iter().flatten().any(|text| {
                    exception.subject.as_deref() == Some(text)
                        || glob.as_ref().is_some_and(|glob| glob.is_match(text))
                })
            };
            exception.rule == finding.rule
                && (exception.tool.is_none() || exception.tool == finding.tool)
                && (exception.subject.is_none()
                    || finding.subject.as_deref().is_some_and(is_subject))
        });
        if let Some((exception, _)) = covering {
            finding.accepted = Some(exception.reason.clone());
        }
    }
}
