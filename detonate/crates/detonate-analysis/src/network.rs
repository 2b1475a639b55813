//! Holds each line of `network.jsonl` back until the trace shows the syscall behind it.

use std::collections::{BTreeMap, VecDeque};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::Deserialize;

use super::tail::Tail;
use super::traffic::Traffic;
use super::{Evidence, Sink};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::error::Result;
use detonate_evidence::{Gap, NETWORK};

const LONGEST_LINE: usize = 64 << 20;

#[derive(Deserialize)]
struct Head {
    time: Timestamp,
    scope: u32,
}

/// A line that waits. Its text, which may hold a body, is read again when its turn comes.
#[derive(Debug)]
struct Waiting {
    time: Timestamp,
    number: u64,
    offset: u64,
    length: usize,
}

/// The gateway's records that have not been judged, for each sandbox.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    tail: Option<Tail>,
    waiting: BTreeMap<u32, VecDeque<Waiting>>,
}

impl Backlog {
    /// Takes in what was appended.
    pub fn read(&mut self, folder: &Path, is_over: bool, sink: &mut dyn Sink) -> Result<()> {
        if self.tail.is_none() {
            self.tail = Tail::open(folder, NETWORK, LONGEST_LINE)?;
        }
        let Some(tail) = &mut self.tail else { return Ok(()) };
        while let Some(row) = tail.next_or_rest(is_over)? {
            match serde_json::from_str(&row.text) {
                Ok(Head { time, scope }) => {
                    let (number, length) = (row.number, row.length);
                    let waiting = Waiting { time, number, offset: row.end - length as u64, length };
                    self.waiting.entry(scope).or_default().push_back(waiting);
                }
                Err(_) if row.text.trim().is_empty() => {}
                Err(_) => sink.gap(damaged(row.number)),
            }
        }
        Ok(())
    }

    /// The sandboxes that have records waiting.
    pub fn scopes(&self) -> Vec<u32> {
        self.waiting.keys().copied().collect()
    }

    /// Hands the records of `scope` up to `time` to `traffic`.
    pub fn deliver(
        &mut self,
        scope: u32,
        time: Timestamp,
        traffic: &mut Traffic,
        sink: &mut dyn Sink,
    ) {
        let (Some(tail), Some(queue)) = (&self.tail, self.waiting.get_mut(&scope)) else { return };
        while let Some(line) = queue.pop_front_if(|line| line.time <= time) {
            let mut bytes = vec![0; line.length];
            let is_read = tail.file().read_exact_at(&mut bytes, line.offset).is_ok();
            let text = String::from_utf8_lossy(&bytes);
            let text = text.trim_start_matches('\u{feff}').trim_end();
            if !is_read
                || traffic.record(text, Evidence::at(&tail.name, line.number), sink).is_err()
            {
                sink.gap(damaged(line.number));
            }
        }
        if queue.is_empty() {
            self.waiting.remove(&scope);
        }
    }
}

fn damaged(line: u64) -> Gap {
    Gap::new("damaged", format!("{NETWORK}:{line}: this is not a record of the gateway's"))
}
