//! The way in: reads an evidence folder, whole or as it grows.
//!
//! [`analyze`] is one *poll* of an [`Analyzer`], followed by its report. A live reader polls again and
//! again, and each poll reads only what was appended.

use std::path::Path;

use detonate_evidence::clock::Timestamp;
use detonate_evidence::error::Result;
use detonate_evidence::jsonrpc::envelope::Id;
use detonate_evidence::secrets::{Mask, Masker};
use detonate_evidence::{Exception, Gap, GapKind, MESSAGES, Run, RunState, ServerRecord};

use crate::finding::Exceptions;
use crate::ingest::{self, Import, MessageReader, Source, Tail, TraceFiles};
use crate::state::AnalysisState;
use crate::store::Snapshot;
use crate::{Capture, Evidence, Exchange, Finding, Report, RunInfo, SCHEMA, Update, summary};

/// Reads an evidence folder as it grows.
#[derive(Debug)]
pub struct Analyzer {
    source: Source,
    run: Run,
    /// [`Source::version`] when `run` was read.
    version: Option<(u64, u64, i64)>,
    /// An imported log, until it has been read.
    import: Option<Import>,
    /// The time of an imported log's last line.
    import_ended: Option<Timestamp>,
    is_running: bool,
    state: AnalysisState,
    message_log: Option<Tail>,
    messages: MessageReader,
    traces: TraceFiles,
}

impl Analyzer {
    /// Opens an evidence folder, or a log that strace wrote.
    pub fn open(path: &Path) -> Result<Self> {
        let source = Source::find(path)?;
        let version = source.version();
        let (run, import) = match &source.import {
            Some(name) => {
                Import::read(&source.folder, name).map(|import| (import.run(), Some(import)))?
            }
            None => (source.run()?, None),
        };
        let user_files = match import {
            Some(_) => Vec::new(),
            None => ingest::user_files(&source.folder, &Masker::new(&run.secrets))?,
        };
        let mut state = AnalysisState::new(&run, user_files, import.is_some());
        state.store.live.is_wanted = true;
        Ok(Self {
            messages: MessageReader::new(run.limits),
            import_ended: import.as_ref().and_then(Import::ended),
            is_running: true,
            message_log: None,
            traces: TraceFiles::default(),
            source,
            run,
            version,
            import,
            state,
        })
    }

    /// Reads what was appended since the last poll.
    pub fn poll(&mut self) -> Result<Vec<Update>> {
        if let Some(import) = self.import.take() {
            self.is_running = false;
            import.feed(&self.source.folder, &mut self.messages, &mut self.state)?;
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
        let Self { state, is_running, .. } = self;
        for sandbox in state.backlog.sandboxes() {
            if !*is_running || state.store.sandbox(sandbox).has_ended {
                state.emit_traffic(sandbox, Timestamp(u64::MAX));
            }
        }
        if state.store.is_forgetful {
            state.processes.clear();
        }
        Ok(state.take_updates(!*is_running))
    }

    /// A marker promises that the messages up to it are logged, so it is found before they are read.
    fn read_on(&mut self) -> Result<()> {
        self.traces.discover(&self.source, &mut self.state, false)?;
        loop {
            self.traces.find_markers(&self.source)?;
            self.read_logs()?;
            if self.messages.conversation.is_holding() {
                return Ok(());
            }
            self.traces.advance(&mut self.state)?;
            if !self.traces.discover(&self.source, &mut self.state, false)? {
                return Ok(());
            }
        }
    }

    /// Reads every file to its end, and checks each against the run's record of it.
    fn read_rest(&mut self) -> Result<()> {
        self.read_logs()?;
        self.messages.conversation.release(&mut self.state);
        let mut seals = self.traces.finish(&self.source, &mut self.state)?;
        let store = &mut self.state.store;
        match &self.message_log {
            Some(log) => _ = seals.insert(MESSAGES.to_owned(), log.seal()),
            None => store.gaps.add(ingest::missing(MESSAGES)),
        }
        let Some(ending) = &self.run.ending else {
            let detail =
                "run.json has no ending: detonate was killed, or the folder was copied mid-run";
            store.gaps.add(Gap::of(GapKind::Killed, detail));
            return Ok(());
        };
        store.gaps.extend(ending.gaps.iter().cloned());
        for (name, sealed) in ending.files.iter().filter(|_| !store.is_forgetful) {
            store.gaps.extend(self.source.verify(name, *sealed, seals.remove(name))?);
        }
        Ok(())
    }

    /// Reads the messages, a scan's intents, and what the gateway saw.
    fn read_logs(&mut self) -> Result<()> {
        let (folder, is_over) = (&self.source.folder, !self.is_running);
        if self.message_log.is_none() {
            // In a record, each byte of a message can take six.
            let longest = self.run.limits.message_bytes.saturating_mul(6).saturating_add(1 << 20);
            let longest = longest.try_into().unwrap_or(usize::MAX);
            self.message_log = Tail::open(folder, MESSAGES, longest)?;
        }
        if let Some(log) = &mut self.message_log {
            let name = log.name.clone();
            while let Some(line) = log.next_or_rest(is_over)? {
                if let Some(intents) = &mut self.state.intents {
                    intents.read(folder, is_over, &mut self.state.store.gaps)?;
                }
                self.messages.record(&line.text, Evidence::at(&name, line.number), &mut self.state);
            }
        }
        self.state.backlog.read(folder, is_over, &mut self.state.store.gaps)
    }

    /// Stops keeping finished calls, so that memory stays flat. [`Self::report`] then reads the
    /// folder again.
    pub fn forget(&mut self) {
        self.state.store.forget();
        self.messages.conversation.forget();
    }

    /// How many events the tracer had to drop, of what has been polled.
    pub fn lost(&self) -> u64 {
        self.state.lost
    }

    /// Whether the run was still going at the last poll.
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// The findings of a call that a poll has told of, as a report would now give them, with those for
    /// which it is one of several candidates. `id` is that of the call or of its last request. Only the
    /// latest two thousand or so calls are known.
    pub fn findings_of(&self, id: &Id) -> Option<Vec<Finding>> {
        Some(self.masked(self.state.store.findings_of(id, self.state.hindsight())?))
    }

    /// A gap that may hide something of a call that a poll has told of: one that came while the call was
    /// in flight, or one after which nothing is seen whole.
    pub fn gap_of(&self, id: &Id) -> Option<Gap> {
        self.masked(self.state.store.gap_of(id).cloned())
    }

    fn masked<T: Mask>(&self, mut value: T) -> T {
        value.mask(&self.state.masker);
        value
    }

    /// Each finding that stands, before a report merges those of one cause.
    #[cfg(test)]
    pub(crate) fn unmerged_findings(&self) -> Vec<Finding> {
        let (stored, _) =
            self.state.store.write(self.state.store.copy(), true, &mut Report::default());
        crate::finding::present(
            stored.into_iter().filter_map(|it| it.revised(self.state.hindsight())),
        )
    }

    /// The report on what has been polled.
    pub fn report(&self) -> Result<Report> {
        if self.state.store.is_forgetful {
            return analyze(&self.source.path());
        }
        Ok(self.masked(self.report_for_replay()))
    }

    /// [`Self::report`] with the ordinary secrets left in, since a tool's name may hold one by chance. It
    /// serves to make the same calls again, and is not to be shown.
    pub fn report_for_replay(&self) -> Report {
        self.assemble(self.state.store.copy(), self.messages.conversation.exchanges.clone())
    }

    fn assemble(&self, snapshot: Snapshot, exchanges: Vec<Exchange>) -> Report {
        let Self { run, state, .. } = self;
        let mut report = Report {
            schema: SCHEMA.to_owned(),
            run: self.info(),
            server: run.server.clone(),
            sandbox: run.sandbox.clone(),
            capture: Capture {
                events: state.events,
                lost: state.lost,
                paused_seconds: state.paused as f64 / 1e9,
                ..Capture::default()
            },
            processes: state.processes.iter().cloned().chain(self.traces.processes()).collect(),
            exchanges: (!state.is_import).then_some(exchanges),
            ..Report::default()
        };
        report.processes.sort_by_key(|process| (process.started, process.pid));
        self.messages.conversation.write(&mut report);
        let (findings, call_gaps) = state.store.write(snapshot, self.is_running, &mut report);
        state.traffic.hosts.name_all(report.observations_mut());
        if let Some(intents) = &state.intents {
            intents.fill(&mut report);
        }
        let mut gaps = state.store.gaps.clone();
        gaps.extend(run.gaps.iter().cloned().chain(call_gaps).chain(self.conversation_gaps()));
        report.capture.gaps = gaps.into_list();
        let revised = findings.into_iter().filter_map(|finding| finding.revised(state.hindsight()));
        summary::complete(run, state, revised.collect(), &mut report);
        report.profile.refusals = crate::refusals::of_run(&self.source.folder, &report);
        report
    }

    /// The gaps for a list of tools that never came, and for a server that never answered.
    fn conversation_gaps(&self) -> impl Iterator<Item = Gap> {
        let conversation = &self.messages.conversation;
        let detail = match self.state.is_import {
            true => {
                "the log shows no answered request; trace read and write with -s 65536, or add events.json"
            }
            false => "the server answered no request",
        };
        let unanswered = (!conversation.is_answered).then(|| Gap::of(GapKind::NoHandshake, detail));
        conversation.unlisted().filter(|_| !self.is_running).into_iter().chain(unanswered)
    }

    fn info(&self) -> RunInfo {
        let Run { id, command, version, started, ending, .. } = &self.run;
        let state = match ending {
            Some(ending) => &ending.reason,
            None if self.state.is_import => RunState::Imported.name(),
            None if self.is_running => RunState::Running.name(),
            None => RunState::Killed.name(),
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
    whole_report(Analyzer::open(path)?)
}

/// The report that [`analyze`] would give if the run had had the exceptions that `choose` gives for
/// its server.
pub fn analyze_with_exceptions(
    path: &Path,
    choose: impl FnOnce(&ServerRecord) -> Vec<Exception>,
) -> Result<Report> {
    let mut analyzer = Analyzer::open(path)?;
    analyzer.state.exceptions = Exceptions::new(&choose(&analyzer.run.server));
    whole_report(analyzer)
}

fn whole_report(mut analyzer: Analyzer) -> Result<Report> {
    analyzer.state.store.live.is_wanted = false;
    analyzer.poll()?;
    let snapshot = analyzer.state.store.take();
    let exchanges = std::mem::take(&mut analyzer.messages.conversation.exchanges);
    Ok(analyzer.masked(analyzer.assemble(snapshot, exchanges)))
}
