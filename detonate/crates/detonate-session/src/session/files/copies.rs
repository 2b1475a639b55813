//! Searches the files that a sandbox changed for the canaries' values.
//!
//! The trace shows that a file was written, and not what was written. A *copy* in a folder of the user's
//! may be committed or synced later, and so leaves with no packet sent.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::FileType;

use super::tree::{Entry, Tree};
use detonate_broker::sandbox::FileIdentity;
use detonate_evidence::Canary;
use detonate_evidence::leak::Finder;
use detonate_evidence::strace::note::Note;

/// The most entries of one folder that are looked at, and the most bytes that are searched there. A
/// client gives a proxy two seconds to exit.
const MAX_ENTRIES: usize = 20_000;
const MAX_BYTES: u64 = 8 << 20;
/// The most copies that are noted for one folder.
const MAX_COPIES: usize = 100;
/// A file system's clock may lag by a tick, or count whole seconds.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// What to search for in one sandbox.
pub(in crate::session) struct Search {
    pub canaries: Vec<Canary>,
    /// The planted files. Opening one would look like the server's doing.
    pub planted: Vec<FileIdentity>,
    pub since: SystemTime,
}

impl Search {
    /// The notes on what `trees` hold. This blocks.
    pub fn run(&self, trees: &[Tree]) -> Vec<Note> {
        let finder = std::cell::LazyCell::new(|| Finder::new(&self.canaries));
        let mut notes = Vec::new();
        for tree in trees {
            let mut entries = tree.walk(MAX_ENTRIES);
            let mut is_whole = entries.iter().all(|entry| !entry.is_cut);
            entries.retain(|entry| self.was_written(entry));
            entries.sort_by_key(|entry| entry.status.st_size);
            let (mut left, mut copies) = (MAX_BYTES, Vec::new());
            for entry in &entries {
                let content = tree.read(entry, left).unwrap_or_default();
                left -= content.len() as u64;
                let found = finder.find(&content);
                is_whole &= content.len() as i64 >= entry.status.st_size && !found.exhausted;
                copies.extend(found.hits.iter().map(|hit| Note::Copy {
                    path: tree.path(entry),
                    canary: self.canaries[hit.canary].name.clone(),
                }));
            }
            notes.extend(copies.into_iter().take(MAX_COPIES));
            let path = tree.guest.display().to_string();
            notes.extend((!is_whole).then_some(Note::Unsearched { path }));
        }
        notes
    }

    /// Unlike the time of modification, that of the last change cannot be set back.
    fn was_written(&self, entry: &Entry) -> bool {
        let status = &entry.status;
        let since = self.since.duration_since(UNIX_EPOCH + CLOCK_SLACK).unwrap_or_default();
        entry.kind() == FileType::RegularFile
            && status.st_size > 0
            && status.st_ctime >= since.as_secs().cast_signed()
            && self.planted.iter().all(|it| (it.dev, it.ino) != (status.st_dev, status.st_ino))
    }
}
