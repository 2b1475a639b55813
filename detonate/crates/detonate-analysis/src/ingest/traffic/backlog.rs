//! Holds each record of `network.jsonl` back until the trace shows the syscall behind it.

use std::collections::VecDeque;
use std::os::unix::fs::FileExt;
use std::path::Path;

use detonate_evidence::clock::Timestamp;
use detonate_evidence::error::Result;
use detonate_evidence::{Gap, GapKind, NETWORK, SandboxId};
use rustc_hash::FxHashMap;
use serde::Deserialize;

use crate::Evidence;
use crate::ingest::Tail;
use crate::store::Gaps;

/// The gateway keeps only the start of a body, so no record comes near this.
const LONGEST_LINE: usize = 64 << 20;

/// The fields that say when a record is due.
#[derive(Deserialize)]
struct Head {
    time: Timestamp,
    scope: SandboxId,
}

/// A record that waits. Its text, which may hold a body, is read again when its turn comes.
#[derive(Debug)]
struct Waiting {
    time: Timestamp,
    number: u64,
    offset: u64,
    length: usize,
}

/// The gateway's records that have not been judged, for each sandbox.
#[derive(Debug, Default)]
pub(crate) struct Backlog {
    tail: Option<Tail>,
    waiting: FxHashMap<SandboxId, VecDeque<Waiting>>,
}

impl Backlog {
    /// Takes in what was appended.
    pub fn read(&mut self, folder: &Path, is_over: bool, gaps: &mut Gaps) -> Result<()> {
        if self.tail.is_none() {
            self.tail = Tail::open(folder, NETWORK, LONGEST_LINE)?;
        }
        let Some(tail) = &mut self.tail else { return Ok(()) };
        while let Some(line) = tail.next_or_rest(is_over)? {
            match serde_json::from_str(&line.text) {
                Ok(Head { time, scope }) => {
                    let (number, length) = (line.number, line.length);
                    let offset = line.end - length as u64;
                    let queue = self.waiting.entry(scope).or_default();
                    queue.push_back(Waiting { time, number, offset, length });
                }
                Err(_) if line.text.trim().is_empty() => {}
                Err(_) => gaps.add(Self::damaged(line.number)),
            }
        }
        Ok(())
    }

    /// The sandboxes that have records waiting.
    pub fn sandboxes(&self) -> Vec<SandboxId> {
        self.waiting.keys().copied().collect()
    }

    /// The next record of `sandbox` up to `time`, and its line. One that can no longer be read is empty.
    pub fn next_due(&mut self, sandbox: SandboxId, time: Timestamp) -> Option<(String, Evidence)> {
        let (tail, queue) = (self.tail.as_ref()?, self.waiting.get_mut(&sandbox)?);
        let record = queue.pop_front_if(|record| record.time <= time)?;
        if queue.is_empty() {
            self.waiting.remove(&sandbox);
        }
        let mut bytes = vec![0; record.length];
        if tail.file().read_exact_at(&mut bytes, record.offset).is_err() {
            bytes.clear();
        }
        let text = String::from_utf8_lossy(bytes.trim_ascii_end()).into_owned();
        Some((text, Evidence::at(&tail.name, record.number)))
    }

    /// The gap for a line that is no record.
    pub fn damaged(line: u64) -> Gap {
        Gap::of(
            GapKind::Damaged,
            format!("{NETWORK}:{line}: this is not a record of the gateway's"),
        )
    }
}
