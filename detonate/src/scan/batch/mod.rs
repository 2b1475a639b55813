//! Scans a *batch*, the servers of a list or a config, side by side, and sums them up in one table.
//!
//! Each server is a *job*, and gives one *row*. A *shard* is a part of the list for another process
//! or machine to scan, and `merge` joins the shards' results. A batch that was interrupted resumes from
//! its checkpoint.

mod checkpoint;
mod manifest;
pub(crate) mod merge;
mod record;
mod row;
mod shard;
mod summary;
mod table;

use std::cell::OnceCell;
use std::fs::File;
use std::path::PathBuf;

use data_encoding::HEXLOWER;
use futures_util::StreamExt as _;
use sha2::{Digest as _, Sha256};

use self::checkpoint::Checkpoint;
use self::manifest::Manifest;
use self::record::{Record, Reuse};
pub use self::row::{Outcome, Row};
pub use self::shard::Shard;
use self::summary::Summary;
pub(crate) use self::summary::{is_reserved, where_to_read};
pub use self::table::Table;
use super::{Locks, Scan};
use crate::error::{Context, Error, Result, Status};
use crate::session::{Host, Target};
use crate::text::visible;

/// How many servers that are done are looked up in their registries at once.
const CONCURRENT_CHECKS: usize = 4;

/// One entry of a list or a config.
#[derive(Debug)]
pub struct Job {
    /// Unique in the batch, and safe as a folder's name.
    pub name: String,
    /// Its text and the flags. A resumed batch skips only a job whose key is the same.
    pub key: String,
    /// What to do, or the row that says why nothing can be.
    pub work: Result<Box<(Scan, Locks)>, Row>,
}

/// How a batch is run.
#[derive(Debug)]
pub struct Batch {
    /// The folder that gets the summary, and holds each server's evidence folder.
    pub out: PathBuf,
    /// How many servers are scanned at once.
    pub jobs: usize,
    /// Whether to take up an interrupted batch.
    pub resume: bool,
}

/// What the command line adds to a [`Batch`].
#[derive(Debug, Default)]
pub(crate) struct Options {
    /// Which shard the jobs are, and the digest of the whole list.
    pub shard: Option<(Shard, String)>,
    /// Whether to keep an earlier batch's row if nothing has changed.
    pub skip_unchanged: bool,
    /// Whether it is an error, and not each row's outcome, that this machine can run no sandbox.
    pub stop_without_sandbox: bool,
}

impl Batch {
    /// Does every job that an interrupted batch has not done, and gives a row for each.
    pub async fn run(&self, host: &Host, jobs: Vec<Job>) -> Result<Table> {
        let names: Vec<String> = jobs.iter().map(|job| job.name.clone()).collect();
        self.run_shard(host, jobs, &names).await
    }

    /// [`Batch::run`] for a part of the list whose servers are `names`. The summary in the folder
    /// keeps the rows of the other parts.
    pub async fn run_shard(&self, host: &Host, jobs: Vec<Job>, names: &[String]) -> Result<Table> {
        self.run_with(host, jobs, names, &Options::default()).await
    }

    pub(crate) async fn run_with(
        &self,
        host: &Host,
        jobs: Vec<Job>,
        names: &[String],
        options: &Options,
    ) -> Result<Table> {
        let first = jobs.first().map(|job| job.name.clone());
        let first = first.unwrap_or_else(|| format!("{:?}", options.shard));
        let checkpoint = Checkpoint::open(&self.out, &first, self.resume)?;
        let run = BatchRun { batch: self, options, host, jobs: &jobs, names, id: checkpoint.id() };
        let mut rows: Vec<_> = jobs.iter().map(|job| job.work.as_ref().err().cloned()).collect();
        // An earlier batch's result must not stay on view for this one.
        run.publish(&rows)?;
        if checkpoint.is_resumed() {
            run.resume(&mut rows).await?;
        }
        let scanned = run.scan_waiting(&mut rows).await;
        let table = run.publish(&rows)?;
        if host.is_interrupted() {
            let done = rows.iter().flatten().count();
            return Err(Error::new(format!("interrupted after {done} of {} servers", jobs.len()))
                .status(Status::Incomplete)
                .remedy("the same command again, which goes on from here"));
        }
        scanned?;
        checkpoint.finish();
        Ok(table)
    }
}

/// A batch in progress. Its methods take a row for each job, or none if the job is still waiting.
struct BatchRun<'a> {
    batch: &'a Batch,
    options: &'a Options,
    host: &'a Host,
    jobs: &'a [Job],
    /// Those of the whole list.
    names: &'a [String],
    /// The checkpoint's.
    id: &'a str,
}

impl BatchRun<'_> {
    /// Takes the rows from before the interruption that still hold.
    async fn resume(&self, rows: &mut [Option<Row>]) -> Result<()> {
        let reuse = |job| Record::reuse(self.host, job, &self.batch.out, Reuse::Resume(self.id));
        let done = futures_util::stream::iter(self.jobs).map(reuse).buffered(CONCURRENT_CHECKS);
        let done: Vec<Option<Row>> = done.collect().await;
        let (resumed, all) = (done.iter().flatten().count(), self.jobs.len());
        if resumed > 0 {
            log::info!(
                "resuming: {resumed} of {all} servers are done; --no-resume scans them again"
            );
            rows.iter_mut().zip(done).for_each(|(row, done)| *row = done.or(row.take()));
            self.publish(rows)?;
        }
        Ok(())
    }

    /// After an interruption or an error, the scans in progress still end their sandboxes and seal their
    /// evidence, and no other starts.
    async fn scan_waiting(&self, rows: &mut [Option<Row>]) -> Result<()> {
        // Several servers' steps, interleaved, would tell nothing. A warning may qualify a result.
        if log::max_level() == log::LevelFilter::Info {
            log::set_max_level(log::LevelFilter::Warn);
        }
        let waiting: Vec<usize> = (0..rows.len()).filter(|&index| rows[index].is_none()).collect();
        let bar = crate::console::progress_bar("{bar:30} {pos}/{len} {elapsed} {wide_msg}");
        bar.set_length(rows.len() as u64);
        bar.set_position((rows.len() - waiting.len()) as u64);
        let failure = OnceCell::new();
        let goes_on = |_: &usize| failure.get().is_none() && !self.host.is_interrupted();
        let scan = async |index: usize| {
            bar.set_message(visible(&self.jobs[index].name).into_owned());
            (index, self.scan(&self.jobs[index]).await)
        };
        let waiting = futures_util::stream::iter(waiting.into_iter().take_while(goes_on));
        let mut scans = waiting.map(scan).buffer_unordered(self.batch.jobs);
        while let Some((index, row)) = scans.next().await {
            match row {
                Ok(Some(row)) => {
                    bar.inc(1);
                    let (done, name) = (bar.position(), visible(&row.name));
                    let unchanged = if row.is_unchanged { " (unchanged)" } else { "" };
                    let line =
                        format!("[{done}/{}] {name}: {}{unchanged}\n", rows.len(), row.outcome);
                    crate::console::say(line);
                    rows[index] = Some(row);
                }
                Ok(None) => {}
                Err(error) => _ = failure.set(error),
            }
        }
        bar.finish_and_clear();
        failure.get().cloned().map_or(Ok(()), Err)
    }

    /// The row of `job`, unless an interruption came first.
    async fn scan(&self, job: &Job) -> Result<Option<Row>> {
        let (host, out) = (self.host, &self.batch.out);
        let (scan, locks) = match &job.work {
            Ok(work) => &**work,
            Err(row) => return Ok(Some(row.clone())),
        };
        if self.options.skip_unchanged
            && let Some(row) = Record::reuse(host, job, out, Reuse::Unchanged).await
        {
            return Ok(Some(Row { is_unchanged: true, ..row }));
        }
        // Taken before the scan, so that a change during it counts too.
        let inputs = record::inputs(&job.key, &scan.plan, out).await;
        let (row, is_complete) = Row::of_scan(host, scan, locks).await;
        if host.is_interrupted() {
            return Ok(None);
        }
        let is_hosted = matches!(scan.plan.target, Target::Hosted(_));
        if self.options.stop_without_sandbox && !is_complete && !is_hosted {
            host.check_sandbox(&scan.plan).await?;
        }
        if let Some(inputs) = inputs.filter(|_| row.outcome != Outcome::CouldNotRun) {
            Record::write(self.id, inputs, &row, is_complete, locks).await?;
        }
        Ok(Some(row))
    }

    /// Writes the summary and the shard's manifest, and gives the table of this batch's own rows.
    fn publish(&self, rows: &[Option<Row>]) -> Result<Table> {
        let row = |(job, row): (&Job, &Option<Row>)| {
            let row = row.clone().unwrap_or_else(|| Row::waiting(&job.name));
            match &job.work {
                // A row that is used again may have had another line.
                Ok(work) => Row { declared_at: work.0.plan.declared_at.clone(), ..row },
                Err(_) => row,
            }
        };
        let (table, out) = (Table(self.jobs.iter().zip(rows).map(row).collect()), &self.batch.out);
        // Shards may share the folder.
        let lock =
            File::create(out.join(".summary.lock")).and_then(|file| file.lock().map(|()| file));
        let _lock = lock.context(format_args!("cannot write to {}", out.display()))?;
        Summary::with_other_shards(&table, out, self.names).write(out)?;
        if let Some((shard, list)) = &self.options.shard {
            let rows = table.0.iter().zip(rows.iter().map(Option::is_some));
            Manifest::new(*shard, list, self.names.len(), rows)?.write(out)?;
        }
        Ok(table)
    }
}

/// The SHA-256 of `value` as JSON.
fn digest(value: &impl serde::Serialize) -> String {
    HEXLOWER.encode(&Sha256::digest(serde_json::to_vec(value).unwrap_or_default()))
}
