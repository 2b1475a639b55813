//! Reads one trace file, whole or as it grows, and turns its lines into facts.
//!
//! A line is a syscall, a signal or an exit in strace's syntax, or one of detonate's own *notes*, which
//! say what strace has no syntax for. `reader` takes the lines in order, `sandbox` keeps what earlier
//! ones established, and `decode` takes one syscall apart as its row in `table` says.

mod decode;
mod files;
mod inotify;
mod notes;
mod read_ahead;
mod reader;
mod sandbox;
mod secrets;
mod sockets;
mod table;
mod tree;

use std::path::Path;
use std::sync::Arc;

pub(crate) use self::files::TraceFiles;
use self::reader::Reader;
use super::tail::Tail;
use crate::Process;
use crate::state::AnalysisState;
use crate::store::Role;
use detonate_evidence::error::Result;
use detonate_evidence::strace::note::Note;
use detonate_evidence::strace::parse::{self, Body};
use detonate_evidence::{SandboxId, Seal};

/// No line of ours comes near this. With `-s`, strace's own can hold a whole message.
pub(super) const LONGEST_LINE: usize = 32 << 20;
/// A shorter file is read sooner than a thread starts.
const READ_AHEAD_BYTES: u64 = 256 << 10;

/// A trace file, and the state of the sandbox that it is in the middle of.
#[derive(Debug)]
pub(super) struct Trace {
    tail: Tail,
    /// Runs ahead of `tail` in a live run, to find the last marker.
    lookahead: Option<Tail>,
    /// The number of that marker's line. Lines below it may belong to a message that is not logged yet.
    marker: u64,
    reader: Reader,
}

impl Trace {
    /// Opens `folder/name`, if it exists. A log with no notes is taken to be of `sandbox`.
    pub fn open(folder: &Path, name: &str, role: Role, sandbox: SandboxId) -> Result<Option<Self>> {
        let Some(tail) = Tail::open(folder, name, LONGEST_LINE)? else { return Ok(None) };
        let reader = Reader::new(Arc::clone(&tail.name), role, sandbox);
        Ok(Some(Self { tail, lookahead: None, marker: 0, reader }))
    }

    /// Opens a log of strace's. `first_pid` is the process whose lines it leaves without a PID.
    pub fn import(
        folder: &Path,
        name: &str,
        sandbox: SandboxId,
        first_pid: u32,
    ) -> Result<Option<Self>> {
        Ok(Self::open(folder, name, Role::Server, sandbox)?.map(|mut trace| {
            trace.reader.unnamed = first_pid;
            Self { tail: trace.tail.foreign(), ..trace }
        }))
    }

    pub fn name(&self) -> &str {
        &self.tail.name
    }

    /// Finds how far it will be safe to read once the messages have been read.
    pub fn find_marker(&mut self, folder: &Path) -> Result<()> {
        if self.lookahead.is_none() {
            self.lookahead = Tail::open(folder, self.name(), LONGEST_LINE)?;
        }
        let Some(lookahead) = &mut self.lookahead else { return Ok(()) };
        while let Some(line) = lookahead.next()? {
            if line.text.ends_with(" ---")
                && line.text.contains(Note::PREFIX)
                && let Some(parse::Line { body: Body::Note(note), .. }) = parse::line(&line.text)
                && notes::is_marker(&note)
            {
                self.marker = line.number;
            }
        }
        Ok(())
    }

    /// Judges the lines up to the last marker.
    pub fn advance(&mut self, state: &mut AnalysisState) -> Result<()> {
        while self.tail.number() < self.marker
            && let Some(line) = self.tail.next()?
        {
            self.reader.line(line.number, &line.text, None, state);
        }
        Ok(())
    }

    /// Whether it held one sandbox only, which has ended.
    pub fn is_done(&self) -> bool {
        self.reader.is_done()
    }

    /// Judges all the rest, and gives the seal of what was read.
    pub fn finish(mut self, state: &mut AnalysisState) -> Result<Seal> {
        if self.tail.file().metadata().is_ok_and(|file| file.len() >= READ_AHEAD_BYTES) {
            read_ahead::each_line(&mut self.tail, &state.masker.clone(), |number, text, parts| {
                self.reader.line(number, text, parts, state);
            })?;
        } else {
            self.marker = u64::MAX;
            self.advance(state)?;
        }
        let mut is_cut = false;
        if let Some(line) = self.tail.unended() {
            // Any prefix of a result reads as a result, so only an exit or a note shows its own end.
            is_cut = !line.text.ends_with("+++") && !line.text.ends_with("---");
            self.reader.line(line.number, &line.text, None, state);
        }
        self.reader.finish(self.tail.number(), is_cut, state);
        Ok(self.tail.seal())
    }

    /// The processes of the sandbox that has not ended yet.
    pub fn processes(&self) -> impl Iterator<Item = Process> {
        self.reader.sandbox.iter().flat_map(|sandbox| sandbox.tree.list())
    }
}
