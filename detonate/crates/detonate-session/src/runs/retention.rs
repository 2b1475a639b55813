//! Removes old runs, within the limits that the user chose.
//!
//! A run is never removed if it has a finding, if it goes on, if the folder shows it, or if its evidence
//! is damaged. Each is judged by its evidence, and not by a report that lies beside it.

use std::cmp::Reverse;
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Summary;
use crate::package::tree;
use detonate_evidence::error::{Context, Result};
use detonate_evidence::{Folder, LATEST};

/// How many of the runs without findings are kept. The newest stay, while they meet every limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// Their number.
    pub runs: Option<usize>,
    /// The time since each one ended.
    pub age: Option<Duration>,
    /// Their size together.
    pub bytes: Option<u64>,
}

/// What a [`Retention`] did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Removed {
    /// How many runs it removed.
    pub runs: usize,
    /// Their size together.
    pub bytes: u64,
    /// How many it passed over for their findings.
    pub with_findings: usize,
}

impl Retention {
    /// Applies the limits to the runs under `out`.
    pub fn apply(self, out: &Path) -> Result<Removed> {
        let mut removed = Removed::default();
        if self == Self::default() {
            return Ok(removed);
        }
        let mut runs: Vec<_> = Folder::runs_in(out).iter().map(|run| Summary::read(run)).collect();
        removed.with_findings = runs.extract_if(.., |run| !run.findings.is_empty()).count();
        runs.retain(|run| run.is_intact);
        let latest = out.join(LATEST).canonicalize().ok();
        let must_stay = |it: &Summary| it.is_live() || it.folder.canonicalize().ok() == latest;
        runs.sort_by_cached_key(|summary| Reverse((must_stay(summary), last_time(summary))));
        let mut bytes = 0;
        for (newer, summary) in runs.iter().enumerate() {
            let size = tree::size(&summary.folder);
            bytes += size;
            let is_over = self.runs.is_some_and(|most| newer >= most)
                || self.bytes.is_some_and(|most| bytes > most)
                || self
                    .age
                    .is_some_and(|most| last_time(summary).elapsed().is_ok_and(|age| age > most));
            if is_over && !must_stay(summary) {
                remove(out, &summary.folder)?;
                removed.runs += 1;
                removed.bytes += size;
            }
        }
        Ok(removed)
    }
}

fn last_time(summary: &Summary) -> SystemTime {
    UNIX_EPOCH + Duration::from_nanos(summary.run.ended.unwrap_or(summary.run.started).0)
}

/// The run is moved away first, so that half of it is never taken for damaged evidence.
fn remove(out: &Path, run: &Path) -> Result<()> {
    let what = format!("cannot remove {}", run.display());
    let bin = tempfile::Builder::new().prefix(".removed-").tempdir_in(out).context(&what)?;
    match fs::rename(run, bin.path().join("run")) {
        // Another session of the same server has just removed it.
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(()),
        moved => moved.context(&what)?,
    }
    // A scan's server may have left folders that cannot be entered.
    _ = tree::normalise(bin.path());
    bin.close().context(&what)
}
