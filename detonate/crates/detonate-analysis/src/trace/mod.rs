//! Reads one trace file, whole or as it grows.

mod decode;
mod noise;
mod notes;
mod reader;
mod sandbox;
mod sockets;
mod table;
mod tree;

use std::path::Path;
use std::sync::Arc;

use self::reader::Reader;
use super::Process;
use super::case::Case;
use super::ledger::Purpose;
use super::tail::Tail;
use detonate_evidence::Seal;
use detonate_evidence::error::Result;
use detonate_evidence::strace::note::Note;
use detonate_evidence::strace::parse::{self, Body};

/// No line of ours comes near this. With `-s`, strace's own can hold a whole message.
pub(super) const LONGEST_LINE: usize = 32 << 20;

/// A trace file, and the state of the sandbox that it is in the middle of.
#[derive(Debug)]
pub(super) struct Trace {
    tail: Tail,
    /// Runs ahead of `tail` in a live run, to find the last marker.
    scout: Option<Tail>,
    /// The number of that marker's line. Lines below it may belong to a message that is not logged yet.
    marker: u64,
    reader: Reader,
}

impl Trace {
    /// Opens `folder/name`, if it exists. A log with no notes is taken to be of sandbox `scope`.
    pub fn open(folder: &Path, name: &str, purpose: Purpose, scope: u32) -> Result<Option<Self>> {
        let Some(tail) = Tail::open(folder, name, LONGEST_LINE)? else { return Ok(None) };
        let reader = Reader::new(Arc::clone(&tail.name), purpose, scope);
        Ok(Some(Self { tail, scout: None, marker: 0, reader }))
    }

    pub fn name(&self) -> &str {
        &self.tail.name
    }

    /// Names the process whose lines strace leaves without a PID.
    pub fn set_first_pid(&mut self, pid: u32) {
        self.reader.unnamed = pid;
    }

    /// Finds how far it will be safe to read once the messages have been read.
    pub fn scout(&mut self, folder: &Path) -> Result<()> {
        if self.scout.is_none() {
            self.scout = Tail::open(folder, self.name(), LONGEST_LINE)?;
        }
        let Some(scout) = &mut self.scout else { return Ok(()) };
        while let Some(row) = scout.next()? {
            if row.text.ends_with(" ---")
                && row.text.contains(Note::PREFIX)
                && let Some(parse::Line { body: Body::Note(note), .. }) = parse::line(&row.text)
                && notes::is_marker(&note)
            {
                self.marker = row.number;
            }
        }
        Ok(())
    }

    /// Judges the lines up to the last marker.
    pub fn advance(&mut self, case: &mut Case) -> Result<()> {
        while self.tail.number() < self.marker
            && let Some(row) = self.tail.next()?
        {
            self.reader.line(row.number, &row.text, case);
        }
        Ok(())
    }

    /// Whether it held one sandbox only, which has ended.
    pub fn is_done(&self) -> bool {
        self.reader.is_done()
    }

    /// Judges all the rest, and gives the seal of what was read.
    pub fn finish(mut self, case: &mut Case) -> Result<Seal> {
        while let Some(row) = self.tail.next()? {
            self.reader.line(row.number, &row.text, case);
        }
        let mut is_cut = false;
        if let Some(row) = self.tail.unended() {
            // Any prefix of a result reads as a result, so only an exit or a note shows its own end.
            is_cut = !row.text.ends_with("+++") && !row.text.ends_with("---");
            self.reader.line(row.number, &row.text, case);
        }
        self.reader.finish(self.tail.number(), is_cut, case);
        Ok(self.tail.seal())
    }

    /// The processes of the sandbox that has not ended yet.
    pub fn processes(&self) -> impl Iterator<Item = Process> {
        self.reader.sandbox.iter().flat_map(|sandbox| sandbox.tree.list())
    }
}
