//! Joins the `report.sarif` files of several servers as one run, since GitHub takes only 20 in a file.
//! It holds no more in memory than about twice what it can write.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use super::log::{Log, MAX_RESULTS, written_size};
use super::result;
use detonate_analysis::Report;
use detonate_evidence::error::{Context, Result};
use detonate_evidence::{Gap, GapKind, atomic_file};

/// What the results leave of GitHub's 10 MB, with room for the rules. Code scanning shows no invocation.
const MAX_INVOCATION_BYTES: usize = 1 << 20;

/// Joins `files` as `merged`.
pub fn merge(files: &[PathBuf], merged: &Path) -> Result<()> {
    merge_with_missed(files, [], merged)
}

/// [`merge`], with a result for each server that has no report. `missed` has its name and the reason.
pub fn merge_with_missed<'a>(
    files: &[PathBuf],
    missed: impl IntoIterator<Item = (&'a str, &'a str)>,
    merged: &Path,
) -> Result<()> {
    let mut log = Merged::default();
    missed.into_iter().for_each(|(name, reason)| log.add_missed(name, reason, None));
    files.iter().try_for_each(|file| log.add(file, None))?;
    log.write(merged)
}

/// The servers that have been joined so far.
#[derive(Default)]
pub struct Merged {
    log: Log,
    invocation_bytes: usize,
}

/// What is taken from one server's file.
#[derive(Deserialize)]
struct Stored {
    runs: Vec<StoredRun>,
}

#[derive(Deserialize)]
struct StoredRun {
    #[serde(default)]
    results: Vec<serde_json::Map<String, Value>>,
    #[serde(default)]
    invocations: Vec<serde_json::Map<String, Value>>,
}

impl Merged {
    /// Adds a server's file. Its results then point at `declared_at`, which is `FILE:LINE`.
    pub fn add(&mut self, file: &Path, declared_at: Option<&str>) -> Result<()> {
        for StoredRun { results, invocations } in read(file)?.runs {
            self.add_results(results.into_iter().map(Value::Object), declared_at);
            for mut invocation in invocations.into_iter().map(Value::Object) {
                // The first release wrote false for an incomplete run.
                invocation["executionSuccessful"] = true.into();
                self.invocation_bytes += written_size(&invocation);
                if self.invocation_bytes <= MAX_INVOCATION_BYTES {
                    self.log.invocations.push(invocation);
                }
            }
        }
        Ok(())
    }

    /// Fails if [`Merged::add`] would.
    pub fn check(file: &Path) -> Result<()> {
        read(file).map(drop)
    }

    /// Adds a result for something that has no report.
    pub fn add_missed(&mut self, name: &str, reason: &str, declared_at: Option<&str>) {
        let mut report = Report::default();
        report.server.name = name.to_owned();
        report.capture.gaps.push(Gap::of(GapKind::Failed, reason));
        self.add_results(result::all(&report).into_iter(), declared_at);
    }

    fn add_results(&mut self, results: impl Iterator<Item = Value>, declared_at: Option<&str>) {
        for mut result in results {
            if declared_at.is_some() {
                result["locations"] = json!([result::declaration(declared_at)]);
            }
            self.log.results.push(result);
        }
        if self.log.results.len() >= 2 * MAX_RESULTS {
            self.log.keep_within_limits();
        }
    }

    /// Replaces the file at `path`.
    pub fn write(self, path: &Path) -> Result<()> {
        atomic_file::replace(path, |out| self.log.write(out))
            .context(format_args!("cannot write {}", path.display()))
    }
}

fn read(file: &Path) -> Result<Stored> {
    let read = || io::Result::Ok(serde_json::from_slice(&fs::read(file)?)?);
    read().context(format_args!("cannot read {}", file.display()))
}
