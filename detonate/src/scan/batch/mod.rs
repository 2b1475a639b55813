//! Scans a *batch*, the servers of a list or a config, side by side, and sums them up in one table.
//!
//! Each server is a *job*, and gives one *row*. A *shard* is a part of the list for another process
//! or machine to scan. A batch that was interrupted resumes from its checkpoint.

mod checkpoint;
mod row;
mod table;

use std::path::PathBuf;
use std::str::FromStr;

use futures_util::StreamExt as _;
use indicatif::{ProgressBar, ProgressStyle};

use self::checkpoint::{Checkpoint, Inputs};
pub use self::row::{Outcome, Row};
pub use self::table::Table;
use super::{Locks, Scan};
use crate::error::{Error, Result, Status};
use crate::session::Host;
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

/// `I/N`: every Nth entry, from the Ith.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    /// Whether the entry at `position`, counted from 0, is in it.
    pub fn holds(self, position: usize) -> bool {
        position % self.count + 1 == self.index
    }
}

impl Default for Shard {
    fn default() -> Self {
        Self { index: 1, count: 1 }
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('/').and_then(|(index, count)| {
            Some(Self { index: index.trim().parse().ok()?, count: count.trim().parse().ok()? })
        });
        let shard = parts.filter(|shard| (1..=shard.count).contains(&shard.index));
        shard.ok_or("give I/N with I from 1 to N, such as 2/4")
    }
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

impl Batch {
    /// Does every job that an interrupted batch has not done, and gives a row for each.
    pub async fn run(&self, host: &Host, jobs: Vec<Job>) -> Result<Table> {
        let names: Vec<String> = jobs.iter().map(|job| job.name.clone()).collect();
        self.run_shard(host, jobs, &names).await
    }

    /// [`Batch::run`] for a part of the list whose servers are `names`. The summary in the folder
    /// keeps the rows of the other parts.
    pub async fn run_shard(&self, host: &Host, jobs: Vec<Job>, names: &[String]) -> Result<Table> {
        let keys: Vec<&str> = jobs.iter().map(|job| &*job.key).collect();
        let mut checkpoint = Checkpoint::open(&self.out, &keys, self.resume)?;
        let done = futures_util::stream::iter(&jobs).map(|job| checkpoint.done(host, job));
        let done: Vec<Option<Row>> = done.buffered(CONCURRENT_CHECKS).collect().await;
        let resumed = done.iter().flatten().count();
        let mut rows: Vec<Option<Row>> = (jobs.iter().zip(done))
            .map(|(job, done)| done.or(job.work.as_ref().err().cloned()))
            .collect();
        // An earlier batch's summary must not stay on view for this one.
        table(&jobs, &rows).publish(&self.out, names)?;
        if resumed > 0 {
            log::info!(
                "resuming: {resumed} of {} servers are done; --no-resume scans them again",
                jobs.len()
            );
        }
        let waiting: Vec<usize> = (0..jobs.len()).filter(|&index| rows[index].is_none()).collect();
        // Several servers' steps, interleaved, would tell nothing. A warning may qualify a result.
        if log::max_level() == log::LevelFilter::Info {
            log::set_max_level(log::LevelFilter::Warn);
        }

        let bar = progress_bar(jobs.len(), jobs.len() - waiting.len());
        let scan = async |index: usize| {
            bar.set_message(visible(&jobs[index].name).into_owned());
            match &jobs[index].work {
                Ok(work) => {
                    let inputs = Inputs::of(&work.0.plan, &self.out);
                    (index, Some(inputs), Row::of_scan(host, &work.0, &work.1).await)
                }
                Err(row) => (index, None, row.clone()),
            }
        };
        let mut scans = futures_util::stream::iter(waiting).map(scan).buffer_unordered(self.jobs);
        while let Some((index, inputs, row)) = scans.next().await {
            // The others still end their sandboxes, and seal their evidence.
            if host.is_interrupted() {
                continue;
            }
            bar.inc(1);
            let (done, name) = (bar.position(), visible(&row.name));
            let line = format!("[{done}/{}] {name}: {}\n", jobs.len(), row.outcome);
            bar.suspend(|| crate::console::say(line));
            if let Some(inputs) = inputs.filter(|_| row.outcome != Outcome::CouldNotRun) {
                checkpoint.record(&jobs[index].key, inputs, &row)?;
            }
            rows[index] = Some(row);
        }
        bar.finish_and_clear();
        let table = table(&jobs, &rows);
        table.publish(&self.out, names)?;
        if host.is_interrupted() {
            let done = bar.position();
            return Err(Error::new(format!("interrupted after {done} of {} servers", jobs.len()))
                .status(Status::Incomplete)
                .remedy("the same command again, which goes on from here"));
        }
        checkpoint.finish();
        Ok(table)
    }
}

/// The `rows` of `jobs`. A job that has none yet is incomplete.
fn table(jobs: &[Job], rows: &[Option<Row>]) -> Table {
    let waiting = |job: &Job| Row::new(&job.name, Outcome::Incomplete, "not scanned yet".into());
    Table(
        jobs.iter()
            .zip(rows)
            .map(|(job, row)| row.clone().unwrap_or_else(|| waiting(job)))
            .collect(),
    )
}

/// Drawn only on a terminal.
fn progress_bar(all: usize, done: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}");
    let bar = ProgressBar::new(all as u64).with_position(done as u64);
    bar.set_style(style.expect("the template is valid"));
    bar.enable_steady_tick(std::time::Duration::from_millis(500));
    bar
}
