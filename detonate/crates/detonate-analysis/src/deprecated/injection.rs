//! The rules about arguments, for a caller that drives them by hand.

use std::collections::HashMap;

use detonate_evidence::{Command, Run};

use super::{Sink, pass_on};
use crate::fact::{Fact, Syscall};
use crate::finding::{Act, Route};
use crate::injection::is_about_an_argument;
use crate::rules::{Basis, Engine};
use crate::{Event, Evidence, Finding, Report};

/// What the rules about arguments remember.
#[deprecated(note = "use `Analyzer`, which runs every rule")]
#[derive(Debug)]
pub struct Injection {
    engine: Engine,
    is_scan: bool,
    /// The route of each path escape, by its first line of evidence.
    routes: HashMap<Evidence, Route>,
}

impl Injection {
    /// Starts on a run.
    pub fn new(run: &Run) -> Self {
        let is_scan = run.command() == Some(Command::Scan);
        Self { engine: Engine::new(run, Vec::new()), is_scan, routes: HashMap::new() }
    }

    /// Takes every event of every phase, noise too, in the order of its trace.
    pub fn observe(&mut self, event: &Event<'_>, sink: &mut dyn Sink) {
        let syscall = Syscall { event, host: None, meanwhile: None };
        let found = self.engine.judge(Fact::Syscall(&syscall));
        for (found, owner) in found.into_iter().filter(|(it, _)| it.entry.basis == Basis::Argument)
        {
            if let (Act::EscapeFolder { route, .. }, true) = (&found.detection.act, self.is_scan) {
                self.routes.insert(event.evidence(), *route);
            }
            pass_on(found, &owner, sink);
        }
    }

    /// In a scan's report, leaves one finding for each tool, rule and route.
    pub fn amend(&self, report: &mut Report) {
        let route = |finding: &Finding| self.routes.get(finding.evidence.first()?).copied();
        let is_ours = |finding: &mut Finding| self.is_scan && is_about_an_argument(finding);
        let mut ours: Vec<_> = report.findings.extract_if(.., is_ours).collect();
        ours.sort_by_key(|finding| finding.call_index);
        let start = report.findings.len();
        for finding in ours {
            let explains = |first: &&mut Finding| {
                (&first.rule, &first.tool, first.severity, &first.accepted)
                    == (&finding.rule, &finding.tool, finding.severity, &finding.accepted)
                    && [route(&finding), Some(Route::Direct)].contains(&route(first))
            };
            match report.findings[start..].iter_mut().find(explains) {
                Some(first) => first.count += finding.count,
                None => report.findings.push(finding),
            }
        }
    }
}
