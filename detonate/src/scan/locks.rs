//! Carries out `--lock` and `--write-lock` for one scanned server. A *lock* is the file that
//! records a server's approved definitions and behaviour: see [`crate::gate::lock`].

use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::gate::diff::Diff;
use crate::gate::lock::Lock;
use crate::session::Finished;
use crate::textfile;

const DIFF_FILE: &str = "diff.md";

/// What `--lock` and `--write-lock` ask for one server.
#[derive(Clone, Debug, Default)]
pub struct Locks {
    /// The approved behaviour.
    pub approved: Option<Lock>,
    /// Whether the folder of locks has none for this server.
    pub is_missing: bool,
    /// Where to write this run's.
    pub write: Option<PathBuf>,
}

impl Locks {
    /// Fails now if the lock could not be written after the scan.
    pub fn check(&self) -> Result<()> {
        self.write.as_deref().map_or(Ok(()), Lock::check_destination)
    }

    /// How the run differs from what was approved. That is also written to `diff.md` in `out`.
    pub fn compare(&self, finished: &Finished, out: &Path) -> Result<Option<Diff>> {
        let Some(approved) = self.approved.as_ref().filter(|_| finished.connected) else {
            // One from an earlier run would be taken for this run's.
            _ = std::fs::remove_file(out.join(DIFF_FILE));
            return Ok(None);
        };
        let diff = Diff::between(approved, &Lock::of(&finished.report, &finished.path));
        textfile::replace(&out.join(DIFF_FILE), diff.markdown().as_bytes(), 0o600)?;
        Ok(Some(diff))
    }

    /// Writes the run's lock, if that was asked for. An incomplete run is refused.
    pub fn write(&self, finished: &Finished) -> Result<()> {
        let Some(path) = self.write.as_ref().filter(|_| finished.connected) else { return Ok(()) };
        Lock::of(&finished.report, &finished.path).write(path)?;
        log::info!("wrote {}", path.display());
        Ok(())
    }
}
