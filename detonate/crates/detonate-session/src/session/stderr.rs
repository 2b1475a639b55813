//! Copies the stderr of a run's sandboxes to `server.stderr.log`.
//!
//! The *tail*, which is the latest output, stays in memory so that an error can quote it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::io::AsyncReadExt as _;
use tokio::net::unix::pipe::Receiver;

use detonate_evidence::Log;

const TAIL_BYTES: usize = 16 << 10;
/// The default capacity of a pipe.
const READ_BYTES: usize = 64 << 10;

/// `server.stderr.log`, with its end kept for error messages.
#[derive(Clone)]
pub(super) struct StderrLog {
    log: Log,
    tail: Arc<Mutex<Vec<u8>>>,
}

impl StderrLog {
    pub fn new(log: Log) -> Self {
        Self { log, tail: Arc::default() }
    }

    /// The tail of the sandbox that wrote last.
    pub fn tail(&self) -> Vec<u8> {
        self.lock().clone()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<u8>> {
        self.tail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds a line of stdout, from a server that does not speak on it.
    pub fn append(&self, line: &[u8]) {
        self.log.append(line);
    }

    /// Copies `source` to the log until it ends, and gives its own tail.
    pub async fn copy(self, mut source: Receiver) -> Vec<u8> {
        let (mut buffer, mut tail) = (vec![0; READ_BYTES], Vec::new());
        while let Ok(length @ 1..) = source.read(&mut buffer).await {
            self.log.append(&buffer[..length]);
            tail.extend_from_slice(&buffer[..length]);
            tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
            self.lock().clone_from(&tail);
        }
        tail
    }
}
