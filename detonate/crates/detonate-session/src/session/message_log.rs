//! A log of messages: `messages.jsonl`, or a proxy's transcript. Unless the proxy had to change, add or
//! hold back a message, both hold the same, and one is enough.

use std::sync::{Mutex, MutexGuard, PoisonError};

use flate2::Crc;

use crate::mcp::frame::Frame;
use detonate_evidence::clock::Timestamp;
use detonate_evidence::{Log, Message, Party, SandboxId};

pub(super) struct MessageLog {
    log: Log,
    /// The checksum of what each [`Party`] has sent.
    checksums: Mutex<[Crc; 3]>,
}

impl MessageLog {
    pub fn new(log: Log) -> Self {
        Self { log, checksums: Mutex::default() }
    }

    pub fn append(&self, time: Timestamp, from: Party, sandbox: Option<SandboxId>, frame: &Frame) {
        let scope = sandbox.map(|sandbox| sandbox.0);
        self.log.append_json(&Message::new(time, from, scope, frame.partial, frame.content()));
        self.checksums()[from as usize].update(&frame.bytes);
    }

    pub fn length(&self) -> u64 {
        self.log.seal().bytes
    }

    /// Whether both logs are whole, and hold the same bytes from each party.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        let sums = |log: &Self| log.checksums().each_ref().map(|crc| (crc.amount(), crc.sum()));
        self.log.gap().is_none() && other.log.gap().is_none() && sums(self) == sums(other)
    }

    fn checksums(&self) -> MutexGuard<'_, [Crc; 3]> {
        self.checksums.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
