//! An append-only evidence file. A run's logs draw on a shared *budget* of bytes, so that a server
//! cannot fill the disk through them. A log's *seal* is its final length and checksum, which show
//! later damage.

use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;

use super::{Gap, GapKind, Seal};

/// The bytes that a run's logs may still take. Clones share the count.
#[derive(Clone, Debug)]
pub struct Budget(Arc<AtomicU64>);

impl Budget {
    /// A budget of `bytes`.
    pub fn new(bytes: u64) -> Self {
        Self(Arc::new(AtomicU64::new(bytes)))
    }

    fn take(&self, bytes: u64) -> bool {
        self.0
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(bytes))
            .is_ok()
    }
}

/// An unbuffered log. Clones share the file.
///
/// Appending cannot fail: at the limit or on a full disk the log stops, and [`Log::gap`] says why.
#[derive(Clone, Debug)]
pub struct Log(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    name: String,
    file: Option<File>,
    budget: Budget,
    bytes: u64,
    crc: flate2::Crc,
    gap: Option<Gap>,
}

impl Log {
    /// Wraps `file`, which is called `name` in the evidence folder.
    pub fn new(name: &str, file: File, budget: Budget) -> Self {
        let name = name.to_owned();
        let state =
            State { name, file: Some(file), budget, bytes: 0, crc: flate2::Crc::new(), gap: None };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Appends `bytes`, which hold whole lines, in one write.
    pub fn append(&self, bytes: &[u8]) {
        let mut state = self.lock();
        if state.gap.is_some() {
            return;
        }
        if !state.budget.take(bytes.len() as u64) {
            let detail =
                format!("{} stops at the limit on evidence; raise --max-evidence", state.name);
            state.gap = Some(Gap::of(GapKind::EvidenceLimit, detail));
        } else if let Err(cause) = state.write(bytes) {
            state.gap = Some(Gap::of(
                GapKind::WriteFailed,
                format!("cannot write {}: {cause}", state.name),
            ));
        }
    }

    /// Appends `record` as a line of JSON.
    pub fn append_json(&self, record: &impl Serialize) {
        let mut line = serde_json::to_vec(record).expect("evidence records have only string keys");
        line.push(b'\n');
        self.append(&line);
    }

    /// Gives back the descriptor, once nothing more will be appended.
    pub fn close(&self) {
        self.lock().file = None;
    }

    /// The file's name in the evidence folder.
    pub fn name(&self) -> String {
        self.lock().name.clone()
    }

    /// Why the log stopped early, if it did.
    pub fn gap(&self) -> Option<Gap> {
        self.lock().gap.clone()
    }

    /// The length and checksum of what was written.
    pub fn seal(&self) -> Seal {
        let state = self.lock();
        Seal { bytes: state.bytes, crc32: state.crc.sum() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut file = self.file.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        // A write that fails half-way is taken back, so that the file ends on a whole line.
        file.write_all(bytes).inspect_err(|_| _ = file.set_len(self.bytes))?;
        self.bytes += bytes.len() as u64;
        self.crc.update(bytes);
        Ok(())
    }
}
