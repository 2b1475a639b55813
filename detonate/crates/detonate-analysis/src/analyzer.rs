//! Reads an evidence folder, whole or as it grows.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::case::Case;
use super::conversation::Lines;
use super::import::{self, Import};
use super::ledger::{Purpose, Statement};
use super::source::{self, Source};
use super::tail::Tail;
use super::trace::Trace;
use super::traces::Traces;
use super::{Call, Evidence, Exchange, Finding, Report, RunInfo, Sink, conclusion};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::error::Result;
use detonate_evidence::{Gap, MESSAGES, Run, Seal};

/// News from a poll.
#[derive(Clone, Debug)]
pub struct Update {
    /// The call that has ended, or `None` for findings that came outside calls or after a response.
    pub call: Option<Call>,
    /// The request that was answered or cancelled. In a later round it is not the call's own ID.
    pub request_id: Option<Value>,
    /// Its findings, with those for which it is one of several candidates.
    pub findings: Vec<Finding>,
}

/// Reads an evidence folder as it grows.
#[derive(Debug)]
pub struct Analyzer {
    source: Source,
    run: Run,
    version: Option<(u64, u64, i64)>,
    import: Option<Import>,
    /// The time of an imported log's last line.
    import_ended: Option<Timestamp>,
    is_running: bool,
    case: Case,
    messages: Option<Tail>,
    lines: Lines,
    traces: Traces,
}

impl Analyzer {
    /// Opens an evidence folder, or a log that strace wrote.
    pub fn open(path: &Path) -> Result<Self> {
        let source = Source::find(path)?;
        let version = source.version();
        let (run, import) = match &source.import {
            Some(name) => {
                Import::read(&source.folder, name).map(|import| (import.run(name), Some(import)))?
            }
            None => (source.run()?, None),
        };
        let mut case = Case::new(&run, import.is_some());
        case.ledger.news.is_wanted = true;
        Ok(Self {
            lines: Lines::new(run.limits),
            import_ended: import.as_ref().and_then(Import::ended),
            is_running: true,
            messages: None,
            traces: Traces::default(),
            source,
            run,
            version,
            import,
            case,
        })
    }

    /// Reads what was appended since the last poll.
    pub fn poll(&mut self) -> Result<Vec<Update>> {
        if let Some(import) = self.import.take() {
            self.read_import(import)?;
        } else if self.is_running {
            // The lock is let go after the ending is written, so it is tried first.
            let is_held = self.source.is_held();
            let version = self.source.version();
            if version != self.version {
                (self.run, self.version) = (self.source.run()?, version);
            }
            self.is_running = is_held && self.run.ending.is_none();
            if self.is_running { self.read_on()? } else { self.read_rest()? }
        }
        let Self { case, is_running, .. } = self;
        for scope in case.backlog.scopes() {
            if !*is_running || case.ledger.scope(scope).has_ended {
                case.deliver_traffic(scope, Timestamp(u64::MAX));
            }
        }
        case.ledger.settle_ended(!*is_running);
        if case.ledger.is_forgetful {
            case.processes.clear();
        }
        let mut updates = case.ledger.take_news();
        updates.iter_mut().for_each(|update| case.name_hosts(update));
        Ok(updates)
    }

    /// A marker promises that the messages up to it are logged, so it is found before they are read.
    fn read_on(&mut self) -> Result<()> {
        self.traces.discover(&self.source, &mut self.case, false)?;
        loop {
            self.traces.scout(&self.source)?;
            self.read_logs()?;
            if self.lines.conversation.is_holding() {
                return Ok(());
            }
            self.traces.advance(&mut self.case)?;
            if !self.traces.discover(&self.source, &mut self.case, false)? {
                return Ok(());
            }
        }
    }

    fn read_rest(&mut self) -> Result<()> {
        self.read_logs()?;
        self.lines.conversation.release(&mut self.case);
        let mut seals: BTreeMap<String, Seal> = self.traces.finish(&self.source, &mut self.case)?;
        match &self.messages {
            Some(messages) => _ = seals.insert(MESSAGES.to_owned(), messages.seal()),
            None => self.case.ledger.gap(source::missing(MESSAGES)),
        }
        let Some(ending) = &self.run.ending else {
            let detail =
                "run.json has no ending: detonate was killed, or the folder was copied mid-run";
            self.case.ledger.gap(Gap::new("killed", detail));
            return Ok(());
        };
        self.case.ledger.gaps.extend(ending.gaps.iter().cloned());
        for (name, sealed) in ending.files.iter().filter(|_| !self.case.ledger.is_forgetful) {
            let gap = self.source.verify(name, *sealed, seals.remove(name))?;
            self.case.ledger.gaps.extend(gap);
        }
        Ok(())
    }

    /// Reads the messages, and what the gateway saw.
    fn read_logs(&mut self) -> Result<()> {
        if self.messages.is_none() {
            // In a record, each byte of a message can take six.
            let longest = self.run.limits.message_bytes.saturating_mul(6).saturating_add(1 << 20);
            self.messages = Tail::open(
                &self.source.folder,
                MESSAGES,
                longest.try_into().unwrap_or(usize::MAX),
            )?;
        }
        if let Some(messages) = &mut self.messages {
            let name = messages.name.clone();
            while let Some(row) = messages.next_or_rest(!self.is_running)? {
                self.lines.record(&row.text, Evidence::at(&name, row.number), &mut self.case);
            }
        }
        self.case.backlog.read(&self.source.folder, !self.is_running, &mut self.case.ledger)
    }

    fn read_import(&mut self, import: Import) -> Result<()> {
        self.is_running = false;
        let first_pid = import.first_pid();
        import.converse(&mut self.lines, &mut self.case);
        let name = self.source.import.as_deref().unwrap_or_default();
        if let Some(mut trace) =
            Trace::open(&self.source.folder, name, Purpose::Server, import::SCOPE)?
        {
            trace.set_first_pid(first_pid);
            trace.finish(&mut self.case)?;
        }
        Ok(())
    }

    /// Stops keeping finished calls, so that memory stays flat. [`Self::report`] then reads the
    /// folder again.
    pub fn forget(&mut self) {
        self.case.ledger.forget();
        self.lines.conversation.forget();
    }

    /// How many events the tracer had to drop, of what has been polled.
    pub fn lost(&self) -> u64 {
        self.case.lost
    }

    /// Whether the run was still going at the last poll.
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// The report on what has been polled.
    pub fn report(&self) -> Result<Report> {
        if self.case.ledger.is_forgetful {
            return analyze(&self.source.path());
        }
        Ok(self.assemble(self.case.ledger.copy(), self.lines.conversation.exchanges.clone()))
    }

    fn assemble(&self, statement: Statement, exchanges: Vec<Exchange>) -> Report {
        let mut report =
            Report { run: self.info(), exchanges: Some(exchanges), ..Report::default() };
        self.lines.conversation.write(&mut report);
        report.processes =
            self.case.processes.iter().cloned().chain(self.traces.processes()).collect();
        let mut gaps = self.case.ledger.gaps.clone();
        gaps.extend(self.run.gaps.iter().cloned());
        gaps.extend(self.case.ledger.write(statement, self.is_running, &mut report));
        gaps.extend(self.lines.conversation.unlisted().filter(|_| !self.is_running));
        if !self.lines.conversation.is_answered {
            let detail = match self.case.is_import {
                true => {
                    "the log shows no answered request; trace read and write with -s 65536, or add events.json"
                }
                false => "the server answered no request",
            };
            gaps.add(Gap::new("no-handshake", detail));
        }
        report.capture.gaps = gaps.into_list();
        conclusion::conclude(&self.run, &self.case, &mut report);
        report
    }

    fn info(&self) -> RunInfo {
        let Run { id, command, version, started, ending, .. } = &self.run;
        let state = match ending {
            Some(ending) => &ending.reason,
            None if self.case.is_import => "imported",
            None if self.is_running => "running",
            None => "killed",
        };
        RunInfo {
            id: id.clone(),
            command: command.clone(),
            version: version.clone(),
            started: *started,
            ended: ending.as_ref().map(|ending| ending.time).or(self.import_ended),
            state: state.to_owned(),
            error: ending.as_ref().and_then(|ending| ending.error.clone()),
        }
    }
}

/// The report on an evidence folder, or on a log that strace wrote.
pub fn analyze(path: &Path) -> Result<Report> {
    let mut analyzer = Analyzer::open(path)?;
    analyzer.case.ledger.news.is_wanted = false;
    analyzer.poll()?;
    let statement = analyzer.case.ledger.take();
    let exchanges = std::mem::take(&mut analyzer.lines.conversation.exchanges);
    Ok(analyzer.assemble(statement, exchanges))
}
