//! What the readers of one run's files share.

use super::injection::Injection;
use super::ledger::Ledger;
use super::network::Backlog;
use super::rules::Setting;
use super::traffic::Traffic;
use super::{Process, Update};
use detonate_evidence::Run;
use detonate_evidence::clock::Timestamp;
use detonate_evidence::secrets::Masker;
use detonate_evidence::strace::note::Note;

/// The books, the rules' state and the totals of one run.
#[derive(Debug)]
pub(super) struct Case {
    /// Whether the evidence is a log of strace's, with no `run.json`.
    pub is_import: bool,
    pub ledger: Ledger,
    pub setting: Setting,
    pub masker: Masker,
    pub injection: Injection,
    pub traffic: Traffic,
    pub backlog: Backlog,
    /// The processes of the sandboxes that have ended.
    pub processes: Vec<Process>,
    pub events: u64,
    pub lost: u64,
    /// In nanoseconds.
    pub paused: u64,
}

impl Case {
    pub fn new(run: &Run, is_import: bool) -> Self {
        Self {
            is_import,
            ledger: Ledger::new(run),
            setting: Setting::new(run),
            masker: Masker::new(&run.secrets),
            injection: Injection::new(run),
            traffic: Traffic::new(run),
            backlog: Backlog::default(),
            processes: Vec::new(),
            events: 0,
            lost: 0,
            paused: 0,
        }
    }

    /// Passes on a note that says where a socket leads.
    pub fn traffic_note(&mut self, scope: u32, thread: u32, time: Timestamp, note: &Note) {
        if matches!(note, Note::Connection { .. } | Note::Destination { .. } | Note::Socket { .. })
        {
            self.traffic.note(scope, thread, time, note);
        }
    }

    /// Puts host names in place of the gateway's addresses, as a report does at its end.
    pub fn name_hosts(&self, update: &mut Update) {
        for finding in &mut update.findings {
            self.traffic.name_hosts(finding);
            self.ledger.exceptions.apply(finding);
        }
        let observations = update.call.iter_mut().flat_map(|call| &mut call.observations);
        for seen in observations.filter(|seen| seen.host.is_none()) {
            seen.host = seen
                .address
                .as_deref()
                .and_then(|address| self.traffic.host(address))
                .map(Into::into);
        }
    }

    /// Judges what the gateway saw of `scope` up to `time`.
    pub fn deliver_traffic(&mut self, scope: u32, time: Timestamp) {
        self.backlog.deliver(scope, time, &mut self.traffic, &mut self.ledger);
    }
}
