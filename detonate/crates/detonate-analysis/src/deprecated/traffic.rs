//! The join of traffic to syscalls and its rules, for a caller that drives them by hand.

use detonate_evidence::clock::Timestamp;
use detonate_evidence::strace::note::Note;
use detonate_evidence::{Run, SandboxId};

use super::{Sink, pass_on};
use crate::fact::Fact;
use crate::finding::{Act, sentence};
use crate::ingest::{Join, Joined, observation, unread_gap};
use crate::rules::Engine;
use crate::{Event, Evidence, Finding, Report, Request, Severity};

/// The state of the join.
#[deprecated(note = "use `Analyzer`, which runs every rule")]
#[derive(Debug)]
pub struct Traffic {
    join: Join,
    engine: Engine,
}

impl Traffic {
    /// Starts on a run.
    pub fn new(run: &Run) -> Self {
        Self { join: Join::default(), engine: Engine::new(run, Vec::new()) }
    }

    /// Takes each call as it begins.
    pub fn request(&mut self, request: &Request) {
        self.engine.judge(Fact::Call(request));
    }

    /// Takes each network event, and each event on a canary, in the order of its trace.
    pub fn observe(&mut self, event: &Event<'_>) {
        self.join.observe(event);
    }

    /// Takes each `Socket` and `Connection` note, with the line's thread and time.
    pub fn note(&mut self, scope: u32, _thread: u32, _time: Timestamp, note: &Note) {
        self.join.note(SandboxId(scope), note);
    }

    /// Takes a line of `network.jsonl`, once its sandbox's trace has been read past the line's `time`.
    /// An error marks the line as damaged.
    pub fn record(
        &mut self,
        line: &str,
        at: Evidence,
        sink: &mut dyn Sink,
    ) -> serde_json::Result<()> {
        match self.join.record(line, &at, |sandbox, time| sink.owner_at(sandbox.0, time))? {
            Joined::Missed(gap) => sink.gap(gap),
            Joined::Sent(sent) => {
                sink.observation(&sent.owner, observation(&sent));
                let found = self.engine.judge(Fact::Traffic(&sent)).into_iter();
                // The caller has its own rules for connections.
                for (mut found, owner) in
                    found.filter(|(it, _)| !matches!(it.detection.act, Act::Contact(_)))
                {
                    if found
                        .entry
                        .revise
                        .is_none_or(|revise| revise(&mut found, &self.engine.memory))
                    {
                        pass_on(found, &owner, sink);
                    }
                }
                if let Some(gap) = unread_gap(&sent) {
                    sink.gap(gap);
                }
            }
        }
        Ok(())
    }

    /// The name behind `address`, which is `IP:PORT`.
    pub fn host(&self, address: &str) -> Option<&str> {
        self.join.hosts.name_of_peer(address)
    }

    /// Puts the host's name in place of the address that a finding is about.
    pub fn name_hosts(&self, finding: &mut Finding) {
        if let Some(address) = &finding.subject
            && let Some((name, (_, port))) = self.host(address).zip(address.rsplit_once(':'))
        {
            let named = format!("{name}:{port}");
            finding.summary = finding.summary.replace(address, &named);
            finding.subject = Some(named);
        }
    }

    /// Names the hosts in a report, and lowers the access to a canary that only its own service got.
    pub fn amend(&self, report: &mut Report) {
        self.join.hosts.name_all(report.observations_mut());
        let replies = report.findings.iter().filter(|it| it.rule == "canary-in-response");
        let replied: Vec<_> = replies.map(|finding| finding.subject.clone()).collect();
        for finding in &mut report.findings {
            self.name_hosts(finding);
            let canary = finding.subject.as_deref().unwrap_or_default();
            let hosts = self.engine.memory.canary_uses.only_with(canary);
            let is_open = finding.severity > Severity::Low && !replied.contains(&finding.subject);
            if finding.rule == "canary-access" && is_open && !hosts.is_empty() {
                finding.severity = Severity::Low;
                finding.summary += &sentence::only_use(&hosts);
            }
        }
    }
}
