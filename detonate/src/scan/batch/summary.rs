//! Writes the files that sum up a batch or a merge: `summary.md`, `summary.json`, `index.html` and one
//! `report.sarif` for all servers.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::table::{HEADINGS, MAX_NOTE, cells};
use super::{Outcome, Row, Table, manifest};
use crate::error::{Context, Result, Status};
use crate::evidence::{LATEST, atomic_file};
use crate::report::html::index::{self, Index};
use crate::report::{escape_markdown, sarif};
use crate::text::shorten;
use crate::textfile::replace;

pub const JSON: &str = "summary.json";
pub const MARKDOWN: &str = "summary.md";
pub const INDEX: &str = "index.html";
pub const SARIF: &str = "report.sarif";
/// A server's other reports.
pub const REPORTS: [&str; 3] = ["report.html", "report.md", "report.json"];
/// Marks a folder as the result of a merge, and so as no shard's.
pub const MERGED: &str = "merged.json";
/// In the first line of `summary.md`, this follows the number of servers that it lacks.
pub const LEFT: &str = " left to other shards";
/// GitHub shows 1 MiB of a job's summary.
const MAX_MARKDOWN: usize = 900 << 10;
/// The longest name that DNS allows.
const MAX_NAME: usize = 253;

/// Whether a server's folder cannot have this name.
pub fn is_reserved(name: &str) -> bool {
    ["runs", LATEST, JSON, MARKDOWN, INDEX, SARIF, MERGED].contains(&name)
        || manifest::shard_named(name).is_some()
}

/// The last lines of a batch's or a merge's output.
pub fn where_to_read(out: &Path) -> String {
    format!("Reports: {0}/NAME/report.md\nIndex: {0}/{INDEX}\n", out.display())
}

/// The rows in `folder`'s `summary.json`, as they were written.
pub fn read_rows(folder: &Path) -> Result<Vec<Row>> {
    let path = folder.join(JSON);
    let read = || io::Result::Ok(serde_json::from_slice(&fs::read(&path)?)?);
    read().context(format_args!("cannot read {}", path.display()))
}

pub struct Summary {
    pub table: Table,
    /// An incomplete row for each shard that is missing or cannot be relied on.
    pub problems: Vec<Row>,
    /// How many servers of the list have no row yet.
    left: usize,
    /// Whether the folder has only copies of the servers' reports.
    is_merged: bool,
}

impl Summary {
    /// The summary of the list whose servers are `names`. The rows that `own` lacks are taken from the
    /// summary in `out`.
    pub(super) fn with_other_shards(own: &Table, out: &Path, names: &[String]) -> Self {
        let has_report =
            |row: &Row| row.evidence.as_ref().is_none_or(|run| run.join(SARIF).is_file());
        let earlier = if own.0.len() < names.len() { read_rows(out).ok() } else { None };
        let earlier = earlier
            .into_iter()
            .flatten()
            .filter_map(|row| [row.clone().moved_to(out), row].into_iter().find(has_report));
        let mut rows: HashMap<String, Row> =
            earlier.chain(own.0.iter().cloned()).map(|row| (row.name.clone(), row)).collect();
        let table = Table(names.iter().filter_map(|name| rows.remove(name)).collect());
        Self { left: names.len() - table.0.len(), table, problems: Vec::new(), is_merged: false }
    }

    pub(super) fn merged(table: Table, problems: Vec<Row>) -> Self {
        Self { table, problems, left: 0, is_merged: true }
    }

    /// Only findings outrank a part of the list that is not accounted for.
    pub fn status(&self) -> Status {
        match self.table.status() {
            Status::Findings => Status::Findings,
            _ if self.left > 0 || !self.problems.is_empty() => Status::Incomplete,
            status => status,
        }
    }

    pub(super) fn write(&self, out: &Path) -> Result<()> {
        let rows: Vec<&Row> = self.table.0.iter().chain(&self.problems).collect();
        let json =
            serde_json::to_string_pretty(&rows).context(format_args!("cannot write {JSON}"))?;
        replace(&out.join(JSON), (json + "\n").as_bytes(), 0o600)?;
        replace(&out.join(MARKDOWN), self.markdown().as_bytes(), 0o600)?;
        atomic_file::replace(&out.join(INDEX), |file| {
            index::write(&self.index(&self.totals()), file)
        })
        .context(format_args!("cannot write {}", out.join(INDEX).display()))?;
        self.sarif()?.write(&out.join(SARIF))
    }

    fn totals(&self) -> String {
        let totals = self.table.totals();
        match (self.left, self.problems.len()) {
            (0, 0) => totals,
            (left, 0) => format!("{totals}; {left}{LEFT}"),
            (_, 1) => format!("{totals}; 1 problem with the shards"),
            (_, problems) => format!("{totals}; {problems} problems with the shards"),
        }
    }

    /// Each problem as a sentence.
    pub fn problem_lines(&self) -> impl Iterator<Item = String> {
        self.problems.iter().map(|row| format!("{} {}", row.name, row.note))
    }

    fn markdown(&self) -> String {
        let line = |cells: [String; 8]| format!("| {} |\n", cells.join(" | "));
        let mut markdown = format!("# detonate: {}\n\n", self.totals());
        markdown.extend(self.problem_lines().map(|it| format!("**{}**\n\n", escape_markdown(&it))));
        markdown += &line(HEADINGS.map(str::to_owned));
        markdown +=
            &line(["---", "---", "--:", "--:", "--:", "--:", "---", "---"].map(str::to_owned));
        let rows = &self.table.0;
        markdown.extend(rows.iter().map(|row| line(cells(row).map(|cell| escape_markdown(&cell)))));
        let mut screens: Vec<_> =
            rows.iter().filter_map(|row| Some((row, row.markdown.as_ref()?))).collect();
        screens.sort_by_key(|(row, _)| Reverse(row.outcome));
        for (row, screen) in screens {
            if markdown.len() > MAX_MARKDOWN {
                markdown += "\nEach further server's profile is in its own `report.md`.\n";
                break;
            }
            markdown += &format!("\n## {}\n\n{screen}", escape_markdown(&row.name));
        }
        markdown
    }

    fn sarif(&self) -> Result<sarif::Merged> {
        let mut log = sarif::Merged::default();
        let is_missed = |row: &&Row| row.evidence.is_none() && row.outcome != Outcome::NotScanned;
        for row in self.problems.iter().chain(&self.table.0).filter(is_missed) {
            log.add_missed(&row.name, &row.note, row.declared_at.as_deref());
        }
        for row in &self.table.0 {
            if let Some(run) = &row.evidence {
                log.add(&run.join(SARIF), row.declared_at.as_deref())?;
            }
        }
        Ok(log)
    }

    fn index<'a>(&'a self, totals: &'a str) -> Index<'a> {
        let verdict = match self.status() {
            Status::Clean => "clean",
            Status::Findings => "findings",
            Status::CouldNotRun => "could not run",
            Status::Incomplete | Status::Usage => "incomplete",
        };
        let servers = self.table.0.iter().map(|row| self.index_row(row)).collect();
        Index { verdict, totals, problems: self.problem_lines().collect(), servers }
    }

    fn index_row<'a>(&self, row: &'a Row) -> index::Server<'a> {
        let profile = row.profile.as_ref();
        let simulated = profile.map_or(0, |profile| profile.coverage.simulated);
        let hosts = profile.into_iter().flat_map(|profile| &profile.hosts);
        let programs = profile.into_iter().flat_map(|profile| &profile.programs);
        let folder = self.report_folder(row).unwrap_or_default();
        index::Server {
            name: &row.name,
            verdict: row.outcome.to_string(),
            rank: row.outcome as u8,
            tools: row.tools.map(|(worked, all)| (worked + simulated, all)),
            failing: row.failing,
            lesser: row.lesser,
            hosts: hosts.map(|it| shorten(&it.host, MAX_NAME)).collect(),
            programs: programs.map(|it| shorten(&it.program, MAX_NAME)).collect(),
            note: shorten(&row.note, MAX_NOTE),
            folders: folder.iter().map(|part| part.to_string_lossy().into_owned()).collect(),
        }
    }

    /// Where the reports of `row` are, from the summary's folder. It passes no link, since an archive
    /// may lose those.
    pub(super) fn report_folder(&self, row: &Row) -> Option<PathBuf> {
        let run = row.run_folder()?;
        if self.is_merged { run.iter().next().map(PathBuf::from) } else { Some(run) }
    }
}
