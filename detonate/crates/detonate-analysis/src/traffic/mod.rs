//! Joins what the gateway saw to the process, the syscall and the call behind it.

mod exfiltration;
mod hosts;
mod recipients;
mod senders;
mod wire;

use std::collections::BTreeMap;

use self::exfiltration::{Leaks, Reads};
use self::hosts::Hosts;
use self::recipients::Addresses;
use self::senders::{Actor, Senders};
use super::rules::Rule;
use super::{Event, Evidence, Finding, Owner, Report, Request, Sink};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::strace::note::Note;
use detonate_evidence::traffic::{self, Content, Record};
use detonate_evidence::{Gap, Run};

/// The rules that need traffic.
pub(super) const RULES: &[&Rule] = &[
    &exfiltration::CANARY_EXFILTRATION,
    &exfiltration::CREDENTIAL_USE,
    &recipients::HIDDEN_RECIPIENT,
];

/// How many sandboxes are remembered. Far fewer run at once.
const SCOPES: usize = 256;

/// The state of the join.
#[derive(Debug)]
pub struct Traffic {
    scopes: BTreeMap<u32, Scope>,
    /// Counts what has been taken, to tell which sandbox has been quiet longest.
    ticks: u64,
    hosts: Hosts,
    leaks: Leaks,
    addresses: Addresses,
}

/// What is known of one sandbox.
#[derive(Debug, Default)]
struct Scope {
    senders: Senders,
    reads: Reads,
    last_tick: u64,
}

/// A record, with all that it has been joined to.
struct Sent<'a> {
    record: &'a traffic::Traffic,
    /// Its line.
    evidence: Evidence,
    /// The syscall that sent it, if the trace shows one.
    sender: Option<&'a Actor>,
    owner: Owner,
    /// The call's own arguments that it carries.
    arguments: Vec<String>,
}

impl Traffic {
    /// Starts on a run.
    pub fn new(run: &Run) -> Self {
        Self {
            scopes: BTreeMap::new(),
            ticks: 0,
            hosts: Hosts::default(),
            leaks: Leaks::new(&run.canaries),
            addresses: Addresses::new(&run.server),
        }
    }

    fn scope(&mut self, number: u32) -> &mut Scope {
        if self.scopes.len() > SCOPES
            && let Some((&quietest, _)) =
                self.scopes.iter().min_by_key(|(_, scope)| scope.last_tick)
        {
            self.scopes.remove(&quietest);
        }
        self.ticks += 1;
        let scope = self.scopes.entry(number).or_default();
        scope.last_tick = self.ticks;
        scope
    }

    /// Takes each call as it begins.
    pub fn request(&mut self, request: &Request) {
        self.addresses.learn(request);
    }

    /// Takes each network event, and each event on a canary, in the order of its trace.
    pub fn observe(&mut self, event: &Event<'_>) {
        let scope = self.scope(event.owner.scope);
        scope.senders.observe(event);
        scope.reads.observe(event);
    }

    /// Takes each `Socket` and `Connection` note, with the line's thread and time.
    pub fn note(&mut self, scope: u32, _thread: u32, _time: Timestamp, note: &Note) {
        self.scope(scope).senders.note(note);
    }

    /// Takes a line of `network.jsonl`, once its scope's trace has been read past the line's `time`.
    /// An error marks the line as damaged.
    pub fn record(
        &mut self,
        line: &str,
        at: Evidence,
        sink: &mut dyn Sink,
    ) -> serde_json::Result<()> {
        let record = match serde_json::from_str(line)? {
            Record::Traffic(record) => record,
            Record::Gap { gap, .. } => {
                sink.gap(Gap::new(&gap.kind, format!("{} ({at})", gap.detail)));
                return Ok(());
            }
        };
        self.hosts.learn(&record);
        self.scope(record.scope);
        let Scope { senders, reads, .. } = &self.scopes[&record.scope];
        let sender = senders.find(&record);
        let owner = match sender.filter(|sender| sender.is_recent(record.time)) {
            Some(sender) => sender.owner.clone(),
            None => sink.owner_at(record.scope, record.time),
        };
        let arguments = wire::arguments(&record, &owner);
        let sent = Sent { record: &record, evidence: at.quoting(line), sender, owner, arguments };

        sink.observation(&sent.owner, wire::observation(&sent));
        self.leaks.judge(&sent, reads, sink);
        self.addresses.judge(&sent, sink);
        if let Content::Unread { server_name, cause } = &record.content {
            self.leaks.judge_unread(
                &sent,
                server_name.as_ref().unwrap_or(&record.host),
                cause,
                reads,
                sink,
            );
        }
        Ok(())
    }

    /// The name behind `address`, which is `IP:PORT`.
    pub fn host(&self, address: &str) -> Option<&str> {
        self.hosts.name(address)
    }

    /// Puts the host's name in place of the address that a finding is about.
    pub fn name_hosts(&self, finding: &mut Finding) {
        self.hosts.rename(finding);
    }

    /// Amends a report with what only the whole run shows. Coverage and the verdict come after.
    pub fn amend(&self, report: &mut Report) {
        for seen in report.observations_mut().filter(|seen| seen.host.is_none()) {
            seen.host =
                seen.address.as_deref().and_then(|address| self.host(address)).map(Into::into);
        }
        report.findings.iter_mut().for_each(|finding| self.name_hosts(finding));
        self.leaks.amend(&mut report.findings);
    }
}

impl Sent<'_> {
    /// The lines that show it: the syscall, then the record.
    fn lines(&self) -> impl Iterator<Item = Evidence> {
        self.sender.map(|sender| sender.evidence.clone()).into_iter().chain([self.evidence.clone()])
    }
}
