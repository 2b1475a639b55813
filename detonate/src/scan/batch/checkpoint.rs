//! Records which servers of a batch are done, so that an interrupted batch can resume. The file has
//! one JSON line for each, and is removed when the batch ends.
//!
//! A row is reused only while all that it rests on is unchanged: detonate, the server's files or its
//! release, what the server was given, and the evidence.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read as _, Write as _};
use std::os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use detonate_session::stamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Job, Row};
use crate::error::{Context, Error, Remedy, Result};
use crate::evidence::{RUN, Run};
use crate::package::Source;
use crate::session::{Host, Plan, Target};

/// The open, locked file, and what it held by the digests of the jobs' keys.
pub struct Checkpoint {
    out: PathBuf,
    path: PathBuf,
    file: File,
    done: HashMap<String, Done>,
}

#[derive(Serialize, Deserialize)]
struct Done {
    inputs: Inputs,
    /// The stamp of the run's folder.
    evidence: Option<String>,
    row: Row,
}

/// The stamps of the files on this machine that a scan starts from.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Inputs(Vec<String>);

impl Inputs {
    /// `out` is the batch's own folder, which may lie inside a server's.
    pub fn of(plan: &Plan, out: &Path) -> Self {
        let code = match &plan.target {
            Target::Server(request) if let Source::Dir(folder) = &request.source => Some(folder),
            _ => None,
        };
        let mounts = plan.mounts.iter().map(|mount| &mount.host);
        let replay = plan.replay.iter().map(|(file, _)| file);
        let out = out.canonicalize().unwrap_or_default();
        let stamps = code.into_iter().chain(&plan.data).chain(mounts).chain(replay).map(|root| {
            stamp::of_tree(&root.canonicalize().unwrap_or_default(), |path| path == out)
        });
        Self(stamps.chain([stamp::of_build()]).collect())
    }
}

impl Checkpoint {
    /// Opens the checkpoint of the batch with these jobs. Its name depends on the first, so that shards
    /// can share a folder, and a list can grow between two tries.
    pub fn open(out: &Path, keys: &[&str], resume: bool) -> Result<Self> {
        let path = out.join(format!(".resume-{}.jsonl", digest(keys.first().unwrap_or(&""))));
        let open = || -> io::Result<File> {
            DirBuilder::new().recursive(true).mode(0o700).create(out)?;
            let mut options = OpenOptions::new();
            options.read(true).append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
            options.open(&path)
        };
        let what = format!("cannot write to {}", out.display());
        let mut file = open().context(&what).remedy("--out with a folder of your own")?;
        file.try_lock().map_err(|_| {
            Error::usage(format!(
                "another scan of the same servers is writing to {}",
                out.display()
            ))
            .remedy("wait for it, or use another --out")
        })?;
        let mut text = Vec::new();
        if resume { file.read_to_end(&mut text).map(drop) } else { file.set_len(0) }
            .context(&what)?;
        // A crash may have cut the last line.
        let lines =
            text.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
        Ok(Self { out: out.to_owned(), path, file, done: lines.collect() })
    }

    /// The row that `job` got before the interruption, if it still holds.
    pub async fn done(&self, host: &Host, job: &Job) -> Option<Row> {
        let Done { inputs, evidence, row } = self.done.get(&digest(&job.key))?;
        let plan = &job.work.as_ref().ok()?.0.plan;
        let run = fs::read(row.evidence.as_ref()?.join(RUN)).ok()?;
        let holds = *evidence == evidence_stamp(row)
            && *inputs == Inputs::of(plan, &self.out)
            && host.would_repeat(plan, &serde_json::from_slice::<Run>(&run).ok()?).await;
        holds.then(|| row.clone())
    }

    /// `inputs` were taken before the scan, so that a change during it counts too.
    pub fn record(&mut self, key: &str, inputs: Inputs, row: &Row) -> Result<()> {
        let done = Done { inputs, evidence: evidence_stamp(row), row: row.clone() };
        let line = serde_json::to_string(&(digest(key), done)).map_err(io::Error::from);
        let written = line.and_then(|line| self.file.write_all(format!("\n{line}").as_bytes()));
        written.context(format_args!("cannot write {}", self.path.display()))
    }

    /// Makes the next batch start from the beginning.
    pub fn finish(self) {
        _ = fs::remove_file(self.path);
    }
}

fn evidence_stamp(row: &Row) -> Option<String> {
    row.evidence.as_ref().map(|folder| stamp::of_tree(folder, |_| false))
}

fn digest(key: &str) -> String {
    HEXLOWER.encode(&Sha256::digest(key)[..8])
}
