//! Holds a body until it has been inspected.
//!
//! A *spool* keeps one body: its *head* in memory, and the rest in a file without a name. So a
//! large upload costs little memory, and leaves nothing behind.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;

/// How much of a body stays in memory.
pub(super) const HEAD_BYTES: usize = 64 << 10;
/// How many bodies of the greatest length may be held at once.
const MAX_FULL_BODIES: u64 = 4;

/// Makes a run's spools, and bounds the disk space that they take together.
#[derive(Clone)]
pub(super) struct Spools(Arc<Quota>);

struct Quota {
    folder: PathBuf,
    limit: u64,
    used: AtomicU64,
}

impl Spools {
    pub fn new(folder: PathBuf, limit: u64) -> Self {
        Self(Arc::new(Quota { folder, limit, used: 0.into() }))
    }

    pub fn open(&self) -> Spool {
        Spool { quota: Arc::clone(&self.0), head: Vec::new(), rest: None, length: 0 }
    }

    /// Fails if `length` is more than one upload may have.
    pub fn check(&self, length: u64) -> io::Result<()> {
        self.0.check(length)
    }
}

impl Quota {
    fn check(&self, length: u64) -> io::Result<()> {
        if length <= self.limit {
            return Ok(());
        }
        let limit = self.limit;
        Err(io::Error::other(format!("an upload was cut off at {limit} bytes; raise --max-upload")))
    }
}

/// One body.
pub(super) struct Spool {
    quota: Arc<Quota>,
    head: Vec<u8>,
    rest: Option<File>,
    length: u64,
}

impl Spool {
    /// Appends `bytes`. Those that go over a limit are still kept, so that they get searched.
    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (head, rest) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend_from_slice(head);
        self.length += head.len() as u64;
        if !rest.is_empty() {
            self.spill(rest).map_err(|cause| {
                io::Error::other(format!("an upload was cut off, as it cannot be spooled: {cause}"))
            })?;
        }
        self.quota.check(self.length)
    }

    fn spill(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.rest {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.quota.folder)?),
        };
        file.write_all(bytes)?;
        self.length += bytes.len() as u64;
        let used = self.quota.used.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        if used > self.quota.limit.saturating_mul(MAX_FULL_BODIES) {
            return Err(io::Error::other("too many are under way; raise --max-upload"));
        }
        Ok(())
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn head(&self) -> &[u8] {
        &self.head
    }

    /// Reads it from the start.
    pub fn reader(self: &Arc<Self>) -> impl Read + Send + use<> {
        Reader { spool: Arc::clone(self), position: 0 }
    }

    /// Its bytes, a piece at a time.
    pub fn chunks(
        self: &Arc<Self>,
    ) -> impl Iterator<Item = io::Result<Bytes>> + Send + Sync + use<> {
        let mut reader = Reader { spool: Arc::clone(self), position: 0 };
        std::iter::from_fn(move || {
            let left = reader.spool.length - reader.position;
            let mut chunk = vec![0; left.min(HEAD_BYTES as u64) as usize];
            (left > 0).then(|| reader.read_exact(&mut chunk).map(|()| chunk.into()))
        })
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.quota.used.fetch_sub(self.length - self.head.len() as u64, Ordering::Relaxed);
    }
}

struct Reader {
    spool: Arc<Spool>,
    position: u64,
}

impl Read for Reader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Spool { head, rest, .. } = &*self.spool;
        let count = match (self.position.checked_sub(head.len() as u64), rest) {
            (None, _) => (&head[self.position as usize..]).read(out)?,
            (Some(offset), Some(file)) => file.read_at(out, offset)?,
            (Some(_), None) => 0,
        };
        self.position += count as u64;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_pushed_is_read_back() {
        let bytes: Vec<u8> =
            (0..3 * HEAD_BYTES + 5).map(|position| (position % 251) as u8).collect();
        let mut spool = Spools::new(std::env::temp_dir(), 1 << 20).open();
        bytes.chunks(7001).for_each(|chunk| spool.push(chunk).unwrap());
        let chunks: Vec<_> = Arc::new(spool).chunks().map(Result::unwrap).collect();
        assert_eq!(chunks.concat(), bytes);
    }

    #[test]
    fn space_is_bounded_and_given_back() {
        let (spools, bytes) = (Spools::new(std::env::temp_dir(), 1 << 20), vec![0; 1 << 20]);
        let mut held: Vec<_> = (0..6).map(|_| spools.open()).collect();
        let fits: Vec<_> = held.iter_mut().map(|spool| spool.push(&bytes).is_ok()).collect();
        assert_eq!(fits, [true, true, true, true, true, false]);
        drop(held);
        let mut spool = spools.open();
        spool.push(&bytes).unwrap();
        assert!(spool.push(b"x").unwrap_err().to_string().contains("--max-upload"));
    }
}
