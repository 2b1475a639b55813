//! Checks that the broker and its caller are the same build. They must be, since they share the
//! protocol and the layout of the ring's records, and neither of those has a version.
//!
//! A build's identity is the whole content of its executable, and the caller sends a descriptor of
//! its own. Under a grant the two are different files, and are compared byte for byte, which is
//! several times faster than hashing either. This catches a forgotten `detonate setup`. It is no
//! defence against a caller that lies, and nothing in the broker relies on it for safety.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt as _, MetadataExt as _};
use std::thread;

use detonate_evidence::error::{Context as _, Error, Result};
use detonate_tracer::scoped_thread;

/// How much of each file is compared at a time. Both pieces stay in a core's own cache.
const CHUNK_BYTES: u64 = 64 << 10;
/// The first sandbox waits for the comparison. More threads would only share the memory's
/// bandwidth.
const MAX_THREADS: usize = 4;

/// This process's executable, even if it has been replaced or deleted since it started.
pub(super) fn own_executable() -> Result<File> {
    File::open("/proc/self/exe").context("cannot read detonate's own binary")
}

/// Fails unless `theirs`, the caller's executable, is this build. Older builds send none.
pub(super) fn check(theirs: Option<OwnedFd>) -> Result<()> {
    let ours = own_executable()?;
    let same = theirs.map_or(Ok(false), |theirs| have_same_content(&ours, &theirs.into()));
    if same.context("cannot compare detonate's binary with the broker's")? {
        return Ok(());
    }
    Err(Error::new("`detonate setup` installed another build of detonate")
        .remedy("run `sudo detonate setup` again, with this build"))
}

/// Reads `theirs` only if it is a regular file, and no more of it than `ours` is long.
fn have_same_content(ours: &File, theirs: &File) -> io::Result<bool> {
    let (our_status, their_status) = (ours.metadata()?, theirs.metadata()?);
    let len = our_status.len();
    if !their_status.is_file() || their_status.len() != len {
        return Ok(false);
    }
    // A caller that is root started its own executable as the broker.
    if (our_status.dev(), our_status.ino()) == (their_status.dev(), their_status.ino()) {
        return Ok(true);
    }
    let parts = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS) as u64;
    let part = |index: u64| len * index / parts..len * (index + 1) / parts;
    thread::scope(|threads| {
        let compare = |range| threads.spawn(|| have_same_range(ours, theirs, range));
        let others: Vec<_> = (1..parts).map(part).map(compare).collect();
        let first = have_same_range(ours, theirs, part(0))?;
        others.into_iter().try_fold(first, |same, other| Ok(same & scoped_thread::join(other)?))
    })
}

fn have_same_range(ours: &File, theirs: &File, range: Range<u64>) -> io::Result<bool> {
    let [mut our_bytes, mut their_bytes] = [(); 2].map(|()| vec![0; CHUNK_BYTES as usize]);
    for start in range.clone().step_by(CHUNK_BYTES as usize) {
        let len = CHUNK_BYTES.min(range.end - start) as usize;
        ours.read_exact_at(&mut our_bytes[..len], start)?;
        theirs.read_exact_at(&mut their_bytes[..len], start)?;
        if our_bytes[..len] != their_bytes[..len] {
            return Ok(false);
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn zeros(len: u64) -> File {
        let file = tempfile::tempfile().unwrap();
        file.set_len(len).unwrap();
        file
    }

    #[test]
    fn one_byte_anywhere_makes_another_build() {
        let len = 9 * CHUNK_BYTES + 7;
        let (ours, theirs) = (zeros(len), zeros(len));
        assert!(have_same_content(&ours, &theirs).unwrap());
        // Each side of where a chunk ends, and of where a thread's part may.
        let ends = [1, CHUNK_BYTES, len / 4, len / 3, len / 2, len * 2 / 3, len * 3 / 4, len - 1];
        for offset in ends.into_iter().flat_map(|end| [end - 1, end]) {
            theirs.write_all_at(&[1], offset).unwrap();
            assert!(!have_same_content(&ours, &theirs).unwrap(), "{offset}");
            theirs.write_all_at(&[0], offset).unwrap();
        }
        assert!(!have_same_content(&ours, &zeros(len + 1)).unwrap());
    }

    #[test]
    fn only_a_regular_file_is_read() {
        let (pipe, _writer) = io::pipe().unwrap();
        assert!(!have_same_content(&zeros(0), &OwnedFd::from(pipe).into()).unwrap());
    }

    #[test]
    fn a_caller_that_sends_no_executable_is_another_build() {
        assert!(check(None).unwrap_err().message.contains("another build"));
        check(Some(own_executable().unwrap().into())).unwrap();
    }
}
