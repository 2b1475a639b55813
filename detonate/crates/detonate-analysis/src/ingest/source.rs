//! Finds a run's evidence, and says whether it is still being written and whether it is whole.
//!
//! A log's *seal* is its length and checksum, which `run.json` records when the run ends.

use std::fs::{self, TryLockError};
use std::io::{BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::tail::{open_log, open_regular};
use detonate_evidence::error::{Context, Error, Result, Status};
use detonate_evidence::{FORMAT, Gap, GapKind, MESSAGES, RUN, Run, SandboxId, Seal, TRACE};

/// Where the evidence is.
#[derive(Clone, Debug)]
pub struct Source {
    /// The folder that holds the files themselves, and not links to the latest run.
    pub folder: PathBuf,
    /// The name of the log, if strace wrote it.
    pub import: Option<String>,
    /// The folder that was named, if it shows this run through links.
    pub outer: Option<PathBuf>,
}

impl Source {
    /// Finds the evidence at `path`: a folder, one of a run's files, or a log of strace's.
    pub fn find(path: &Path) -> Result<Self> {
        let missing = |what: String| {
            Error::usage(what).remedy("detonate trace, or name the folder that --out gave")
        };
        let real = fs::canonicalize(path)
            .map_err(|cause| missing(format!("cannot open {}: {cause}", path.display())))?;
        let (folder, name) = match (real.is_dir(), real.parent(), real.file_name()) {
            (false, Some(folder), Some(name)) => (folder, Some(name.to_string_lossy())),
            _ => (real.as_path(), None),
        };
        fs::read_dir(folder).context(format_args!("cannot read {}", folder.display())).map_err(
            |error| error.status(Status::Usage).remedy("run this as the user who recorded it"),
        )?;
        let own = [RUN, MESSAGES].iter().find_map(|name| fs::canonicalize(folder.join(name)).ok());
        match (own, name) {
            (Some(file), name) if name.as_ref().is_none_or(|name| is_ours(name)) => {
                let inner = file.parent().unwrap_or(folder);
                let run = Self {
                    outer: (inner != folder).then(|| folder.to_owned()),
                    ..Self::at(inner, None)
                };
                Ok(if run.is_misrepresented() { Self::at(folder, None) } else { run })
            }
            (_, Some(name)) => Ok(Self::at(folder, Some(&name))),
            _ if folder.join(TRACE).exists() => Ok(Self::at(folder, Some(TRACE))),
            _ => Err(missing(format!(
                "{} holds no evidence: no {RUN} and no {TRACE}",
                path.display()
            ))),
        }
    }

    fn at(folder: &Path, import: Option<&str>) -> Self {
        Self { folder: folder.to_owned(), import: import.map(str::to_owned), outer: None }
    }

    /// Whether a link to one of the run's logs was removed, or replaced as `sed -i` does. The report
    /// must then be of what the user sees, and not of the untouched files behind it.
    fn is_misrepresented(&self) -> bool {
        let Some(outer) = self.outer.as_ref().filter(|_| !self.is_held()) else { return false };
        let sealed = self.run().ok().and_then(|run| run.ending).unwrap_or_default().files;
        sealed.keys().map(String::as_str).chain([RUN]).any(|name| {
            let own = self.folder.join(name);
            own.exists() && fs::canonicalize(outer.join(name)).ok() != Some(own)
        })
    }

    /// A path that finds this same evidence again, even after a later run.
    pub fn path(&self) -> PathBuf {
        self.import.as_ref().map_or(self.folder.clone(), |name| self.folder.join(name))
    }

    /// Changes whenever `run.json` is replaced.
    pub(crate) fn version(&self) -> Option<(u64, u64, i64)> {
        let found = fs::metadata(self.folder.join(RUN)).ok()?;
        Some((found.ino(), found.len(), found.mtime_nsec()))
    }

    /// Reads `run.json`.
    pub(crate) fn run(&self) -> Result<Run> {
        #[derive(Deserialize)]
        struct Head {
            format: String,
        }
        let path = self.folder.join(RUN);
        let unusable = |why: String| {
            Error::new(format!("{} {why}", path.display()))
                .status(Status::Incomplete)
                .remedy("restore it from a copy, or record the run again")
        };
        let mut bytes = Vec::new();
        let mut file = open_regular(&path)?.ok_or_else(|| unusable("is missing".into()))?;
        file.read_to_end(&mut bytes).context(format_args!("cannot read {}", path.display()))?;
        let damaged = |cause| unusable(format!("is damaged: {cause}"));
        let Head { format } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if format != FORMAT {
            let message = format!(
                "{} has the format {format}, and this version reads {FORMAT}",
                path.display()
            );
            return Err(Error::usage(message).remedy("a newer version of detonate"));
        }
        serde_json::from_slice(&bytes).map_err(damaged)
    }

    /// Whether a live detonate holds the run.
    pub fn is_held(&self) -> bool {
        let file = open_regular(&self.folder.join(MESSAGES)).ok().flatten();
        file.is_some_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// The sandboxes that have a trace of their own.
    pub(crate) fn own_traces(&self) -> Result<Vec<SandboxId>> {
        let entries = fs::read_dir(&self.folder)
            .context(format_args!("cannot read {}", self.folder.display()))?;
        Ok(entries
            .flatten()
            .filter_map(|entry| SandboxId::of_trace(entry.file_name().to_str()?))
            .collect())
    }

    /// Compares a log with its seal. `read` is the seal of what was read, if it was.
    pub(crate) fn verify(
        &self,
        name: &str,
        sealed: Seal,
        read: Option<Seal>,
    ) -> Result<Option<Gap>> {
        let file_name = crate::paths::file_name(name);
        let path = self.folder.join(file_name);
        let found = match read {
            Some(seal) => seal,
            None => {
                let Some(file) = open_log(&self.folder, file_name)? else {
                    return Ok(Some(missing(name)));
                };
                let mut reader = flate2::CrcReader::new(BufReader::new(file));
                let bytes = std::io::copy(&mut reader, &mut std::io::sink())
                    .context(format_args!("cannot read {}", path.display()))?;
                Seal { bytes, crc32: reader.crc().sum() }
            }
        };
        Ok((found != sealed).then(|| {
            let how = match (found.bytes, sealed.bytes) {
                (now, then) if now == then => "its checksum differs".to_owned(),
                (now, then) => format!("it has {now} bytes, and had {then}"),
            };
            Gap::of(GapKind::Damaged, format!("{name} has changed since the run: {how}"))
        }))
    }
}

/// The gap for a file that is not there.
pub(crate) fn missing(name: &str) -> Gap {
    Gap::of(GapKind::Missing, format!("{name} is missing"))
}

/// Whether a run's folder has a file of this name.
fn is_ours(name: &str) -> bool {
    [TRACE, detonate_evidence::INSTALL_TRACE].contains(&name)
        || SandboxId::of_trace(name).is_some()
        || name.starts_with("report.")
        || matches!(crate::paths::extension(name), "json" | "jsonl")
}
