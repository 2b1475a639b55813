//! Decides whether a server needs no new scan. Its *record* is a file beside its evidence, with its row and
//! digests of all that the row rests on: detonate, the entry and the flags, the files that the server was
//! given, and the evidence.
//!
//! The digests are of content alone, so they hold on another machine that has copies of the same files.

use std::fs;
use std::path::{Path, PathBuf};

use detonate_session::stamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Job, Row, digest};
use crate::error::{Context, Result};
use crate::evidence::{DATA, LATEST, RUN, Run};
use crate::package::Source;
use crate::scan::Locks;
use crate::session::{Host, Plan, Target};
use crate::textfile::replace;

const FILE: &str = "batch.json";
/// Reading a larger folder may take longer than the scan, so its server is always scanned.
const MAX_INPUT_BYTES: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
pub struct Record {
    /// The checkpoint's ID.
    batch: String,
    inputs: String,
    outputs: String,
    /// Whether the scan missed nothing.
    is_complete: bool,
    row: Row,
}

/// Which earlier row will do.
#[derive(Clone, Copy)]
pub enum Reuse<'a> {
    /// One that the batch with this ID made before it was interrupted.
    Resume(&'a str),
    /// One of any batch, if it is complete and each package has the same hash.
    Unchanged,
}

impl Record {
    /// `inputs` is what [`inputs`] gave before the scan.
    pub async fn write(
        batch: &str,
        inputs: String,
        row: &Row,
        is_complete: bool,
        locks: &Locks,
    ) -> Result<()> {
        let Some(run) = &row.evidence else { return Ok(()) };
        let Some(outputs) = outputs(run, locks).await else { return Ok(()) };
        let record =
            Self { batch: batch.to_owned(), inputs, outputs, is_complete, row: row.clone() };
        let json = serde_json::to_vec(&record).context(format_args!("cannot write {FILE}"))?;
        replace(&run.join(FILE), &json, 0o600)
    }

    /// The row of the latest run of `job`, if it still holds. `out` is the batch's folder.
    pub async fn reuse(host: &Host, job: &Job, out: &Path, reuse: Reuse<'_>) -> Option<Row> {
        let (scan, locks) = &**job.work.as_ref().ok()?;
        let plan = &scan.plan;
        let record: Self = read(&plan.out.join(LATEST).join(FILE))?;
        let is_wanted = match reuse {
            Reuse::Resume(batch) => record.batch == batch,
            Reuse::Unchanged => record.is_complete,
        };
        if !is_wanted || host.is_interrupted() {
            return None;
        }
        let row = record.row.moved_to(plan.out.parent()?);
        let folder = row.evidence.as_ref()?;
        let run: Run = read(&folder.join(RUN))?;
        let holds = async {
            let holds = inputs(&job.key, plan, out).await? == record.inputs
                && outputs(folder, locks).await? == record.outputs
                && host.would_repeat(plan, &run).await
                && (matches!(reuse, Reuse::Resume(_)) || host.would_fetch_same(plan, &run).await);
            holds.then_some(())
        };
        tokio::select! {
            holds = holds => holds?,
            () = host.interrupted() => return None,
        }
        Some(row)
    }
}

/// The digest of what a scan starts from. `out` is the batch's own folder, which may lie inside a server's.
pub async fn inputs(key: &str, plan: &Plan, out: &Path) -> Option<String> {
    let real = |path: &PathBuf| path.canonicalize().unwrap_or_default();
    let code = match &plan.target {
        Target::Server(request) if let Source::Dir(folder) = &request.source => Some(real(folder)),
        _ => None,
    };
    // The index of a checkout holds inode numbers and times, so no two are alike.
    let skipped = [out.canonicalize().ok(), code.as_ref().map(|folder| folder.join(".git"))];
    let mounts = plan.mounts.iter().map(|mount| &mount.host);
    let given = plan.data.iter().chain(mounts).chain(plan.replay.iter().map(|(file, _)| file));
    let (key, roots): (_, Vec<_>) =
        (key.to_owned(), code.into_iter().chain(given.map(real)).collect());
    off_thread(move || {
        let is_skipped = |path: &Path| skipped.iter().flatten().any(|skipped| skipped == path);
        let of_root = |root: &PathBuf| stamp::portable_digest(root, is_skipped, MAX_INPUT_BYTES);
        let files: Option<Vec<_>> = roots.iter().map(of_root).collect();
        Some(digest(&(stamp::build_digest()?, key, files?)))
    })
    .await
}

/// The digest of what a scan made: the evidence in `run`, its reports and its lock.
async fn outputs(run: &Path, locks: &Locks) -> Option<String> {
    let (run, lock) = (run.to_owned(), locks.write.clone());
    off_thread(move || {
        let is_other = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with('.') || name == DATA || name == FILE
        };
        let lock = lock.and_then(|lock| stamp::file_digest(&lock).ok());
        Some(digest(&(stamp::portable_digest(&run, is_other, u64::MAX)?, lock)))
    })
    .await
}

/// The other servers' messages cross on this thread, and must not wait for the disk.
async fn off_thread(work: impl FnOnce() -> Option<String> + Send + 'static) -> Option<String> {
    tokio::task::spawn_blocking(work).await.ok()?
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
