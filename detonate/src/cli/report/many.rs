//! What `detonate report` says of the runs in a folder besides the latest.
//!
//! A later `trace` or `scan` supersedes an earlier one, which is only told of. A proxy's session really
//! happened, so each of them counts towards the exit status.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use super::{Format, judge_by};
use crate::analysis::Severity;
use crate::console::{say, try_print};
use crate::error::{Context, Error, Result, Status};
use crate::evidence::{Command, DATA, Folder};
use crate::gate::policy::Policy;
use crate::runs::{Overview, Summary, Table};
use crate::text::inert_json;

/// The most runs that are only incomplete, and are told of beside the latest.
const MAX_INCOMPLETE: usize = 5;

/// The runs under one folder.
pub(super) struct Runs<'a> {
    pub out: &'a Path,
    /// Its exceptions take the place of each run's own.
    pub policy: Option<&'a Policy>,
}

impl Runs<'_> {
    /// A run's name begins with its time.
    pub fn newest(&self) -> Option<PathBuf> {
        Folder::runs_in(self.out).into_iter().max()
    }

    /// Prints the list and the sum, and gives the exit status.
    pub fn show_all(&self, format: Format, fail_on: Option<Severity>) -> Result<Status> {
        // What a server left in its data folder is no evidence.
        let inner = (self.out.read_dir().into_iter().flatten().flatten()).filter(|entry| {
            entry.file_type().is_ok_and(|kind| kind.is_dir()) && entry.file_name() != DATA
        });
        let folders = inner.map(|entry| entry.path()).chain([self.out.to_owned()]);
        let runs = self.summaries(folders.flat_map(|folder| Folder::runs_in(&folder)));
        if runs.is_empty() {
            return Err(Error::usage(format!("{} holds no runs", self.out.display()))
                .remedy("the folder that --out gave"));
        }
        let overview = Overview::of(&runs);
        let (headline, tables) = (overview.headline(), overview.tables());
        try_print(match format {
            Format::Text => format!("Verdict: {headline}\n{}", tables.map(|it| it.text()).concat()),
            Format::Markdown => {
                format!("# detonate: {headline}\n{}", tables.map(|it| it.markdown()).concat())
            }
            Format::Json => {
                inert_json(&serde_json::to_string_pretty(&overview).context("cannot print")?) + "\n"
            }
        })?;
        Ok(status(runs.iter(), fail_on))
    }

    /// Tells of each run but `shown` that has a finding, and of the last sessions that have a gap. Gives the
    /// exit status of the sessions.
    pub fn show_others(
        &self,
        shown: &Path,
        format: Format,
        fail_on: Option<Severity>,
    ) -> Result<Status> {
        let is_other = |run: &PathBuf| run.canonicalize().is_ok_and(|run| run != shown);
        let mut runs = self.summaries(Folder::runs_in(self.out).into_iter().filter(is_other));
        let is_session = |it: &Summary| !it.is_intact || it.run.command() == Some(Command::Proxy);
        let status = status(runs.iter().filter(|run| is_session(run)), fail_on);
        runs.retain(|run| !run.findings.is_empty() || run.gap.is_some() && is_session(run));
        runs.sort_by_key(|it| Reverse((it.findings.first().map(|it| it.severity), it.run.started)));
        let title = format!(
            "Other runs here with findings or gaps: {} (--all sums up every run)",
            runs.len()
        );
        runs.truncate(runs.partition_point(|run| !run.findings.is_empty()) + MAX_INCOMPLETE);
        let table = Table::of_runs(title, &runs);
        match format {
            Format::Text => try_print(table.text())?,
            Format::Markdown => try_print(table.markdown())?,
            Format::Json => say(table.text()),
        }
        Ok(status)
    }

    /// In order of time.
    fn summaries(&self, folders: impl Iterator<Item = PathBuf>) -> Vec<Summary> {
        let summary = |folder: PathBuf| match self.policy {
            Some(policy) => Summary::of(&folder, judge_by(policy, &folder)),
            None => Summary::read(&folder),
        };
        let mut summaries: Vec<_> = folders.map(summary).collect();
        summaries.sort_by_key(|summary| summary.run.started);
        summaries
    }
}

fn status<'a>(runs: impl Iterator<Item = &'a Summary>, fail_on: Option<Severity>) -> Status {
    worst(runs.filter_map(|run| Some(run.status(fail_on?))))
}

/// Findings outrank a gap.
pub(super) fn worst(statuses: impl IntoIterator<Item = Status>) -> Status {
    let rank = |status: &Status| (*status == Status::Findings, *status != Status::Clean);
    statuses.into_iter().max_by_key(rank).unwrap_or(Status::Clean)
}
