//! Stores a run in little space and with nothing lost: its logs compressed, and without the files that
//! `detonate report` can make again.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;

use flate2::Compression;
use flate2::write::GzEncoder;

use detonate_evidence::{COMPRESSED, DERIVED, Folder, Log, STDERR, atomic_file};

/// A shorter log takes one block of the disk either way.
const MIN_BYTES: u64 = 4 << 10;

/// Compresses the logs of a run that has ended. Each is removed only once its copy is whole.
pub(crate) fn compress(folder: &Folder) -> io::Result<()> {
    let names: Vec<String> = folder.logs().iter().map(Log::name).collect();
    // Errors send people to the server's stderr, and a reader finds a call's trace by its name.
    let names = names.iter().filter(|name| *name != STDERR && !name.starts_with("call-"));
    let path = |name: &str| folder.path().join(name);
    let packed = |name: &str| format!("{name}{COMPRESSED}");
    let (links, logs): (Vec<_>, Vec<_>) = names.partition(|name| path(name).is_symlink());
    for name in logs {
        let mut log = File::open(path(name))?;
        if log.metadata()?.len() >= MIN_BYTES {
            atomic_file::replace(&path(&packed(name)), |out| {
                let mut encoder = GzEncoder::new(out, Compression::default());
                io::copy(&mut log, &mut encoder)?;
                encoder.finish().map(drop)
            })?;
            fs::remove_file(path(name))?;
        }
    }
    for name in links.into_iter().filter(|name| !path(name).exists()) {
        symlink(packed(&fs::read_link(path(name))?.to_string_lossy()), path(&packed(name)))?;
        fs::remove_file(path(name))?;
    }
    DERIVED.iter().for_each(|name| _ = fs::remove_file(path(name)));
    Ok(())
}
