//! The summary of a batch: a table for the terminal, and `summary.md`, `summary.json` and a merged
//! `report.sarif`. Shards that share an output folder add their rows to the same files.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::path::Path;

use super::{Outcome, Row};
use crate::error::{Context, Result, Status};
use crate::report::{escape_markdown, hosts_in_brief, sarif};
use crate::text::{log_line, shorten, visible};
use crate::textfile::replace;

const SARIF: &str = "report.sarif";
const MAX_NOTE: usize = 400;
const HEADINGS: [&str; 8] =
    ["Server", "Result", "Tools worked", "Simulated", "Failing", "Lesser", "Talks to", "Note"];
/// GitHub shows 1 MiB of a job's summary.
const MAX_MARKDOWN: usize = 900 << 10;

/// A row for each server, in the order of the list.
#[derive(Debug)]
pub struct Table(pub Vec<Row>);

impl Table {
    /// Findings outrank a server that was missed. A batch in which none started could not run.
    pub fn status(&self) -> Status {
        let none_answered = self.0.iter().all(|row| row.tools.is_none());
        let any_failed =
            self.0.iter().any(|row| row.outcome == Outcome::CouldNotRun && !row.is_refused);
        match self.0.iter().map(|row| row.outcome).max() {
            Some(Outcome::Findings | Outcome::Changed) => Status::Findings,
            Some(Outcome::CouldNotRun) if none_answered && any_failed => Status::CouldNotRun,
            // Only remote servers: nothing was vetted, which must not pass for clean.
            Some(Outcome::CouldNotRun | Outcome::Incomplete | Outcome::NotScanned) => {
                Status::Incomplete
            }
            Some(Outcome::Clean | Outcome::Untraced) | None => Status::Clean,
        }
    }

    /// Writes the summary of the list whose servers are `names`. The rows of the other shards are
    /// taken from the summary that is there.
    pub(super) fn publish(&self, out: &Path, names: &[String]) -> Result<()> {
        let lock =
            File::create(out.join(".summary.lock")).and_then(|file| file.lock().map(|()| file));
        let _lock = lock.context(format_args!("cannot write to {}", out.display()))?;
        let earlier = std::fs::read(out.join("summary.json")).unwrap_or_default();
        let mut earlier: Vec<Row> = serde_json::from_slice(&earlier).unwrap_or_default();
        earlier.retain(|row| row.evidence.as_ref().is_none_or(|run| run.join(SARIF).is_file()));
        let rows: HashMap<&str, &Row> =
            earlier.iter().chain(&self.0).map(|row| (&*row.name, row)).collect();
        let all =
            Self(names.iter().filter_map(|name| rows.get(&**name).copied().cloned()).collect());
        all.write(out, names.len() - all.0.len())
    }

    /// Writes `summary.md`, `summary.json`, and one `report.sarif` for all servers.
    fn write(&self, out: &Path, in_other_shards: usize) -> Result<()> {
        let line = |cells: [String; 8]| format!("| {} |\n", cells.join(" | "));
        let others =
            (in_other_shards > 0).then(|| format!("; {in_other_shards} left to other shards"));
        let mut markdown =
            format!("# detonate: {}{}\n\n", self.totals(), others.unwrap_or_default());
        markdown += &line(HEADINGS.map(str::to_owned));
        markdown +=
            &line(["---", "---", "--:", "--:", "--:", "--:", "---", "---"].map(str::to_owned));
        markdown
            .extend(self.0.iter().map(|row| line(cells(row).map(|cell| escape_markdown(&cell)))));
        let mut rows: Vec<_> =
            self.0.iter().filter_map(|row| Some((row, row.markdown.as_ref()?))).collect();
        rows.sort_by_key(|(row, _)| std::cmp::Reverse(row.outcome));
        for (row, screen) in rows {
            if markdown.len() > MAX_MARKDOWN {
                markdown += "\nEach further server's profile is in its own `report.md`.\n";
                break;
            }
            markdown += &format!("\n## {}\n\n{screen}", escape_markdown(&row.name));
        }
        replace(&out.join("summary.md"), markdown.as_bytes(), 0o600)?;
        let json = serde_json::to_string_pretty(&self.0).context("cannot write summary.json")?;
        replace(&out.join("summary.json"), format!("{json}\n").as_bytes(), 0o600)?;
        let logs = self.0.iter().filter_map(|row| Some(row.evidence.as_ref()?.join(SARIF)));
        let is_missed = |row: &&Row| row.evidence.is_none() && row.outcome != Outcome::NotScanned;
        let missed = self.0.iter().filter(is_missed).map(|row| (&*row.name, &*row.note));
        sarif::merge_with_missed(&logs.collect::<Vec<_>>(), missed, &out.join(SARIF))
    }

    fn totals(&self) -> String {
        let mut outcomes: Vec<Outcome> = self.0.iter().map(|row| row.outcome).collect();
        outcomes.sort_unstable_by_key(|outcome| std::cmp::Reverse(*outcome));
        let counts = outcomes.chunk_by(Outcome::eq).map(|same| match same[0] {
            Outcome::Findings => format!("{} with findings", same.len()),
            outcome => format!("{} {outcome}", same.len()),
        });
        let totals = counts.collect::<Vec<_>>().join(", ");
        if totals.is_empty() { "no server is in this shard".to_owned() } else { totals }
    }
}

fn cells(row: &Row) -> [String; 8] {
    let count = |count: usize| {
        if row.tools.is_some() || count > 0 { count.to_string() } else { "-".to_owned() }
    };
    let hosts = row.profile.as_ref().map(|profile| hosts_in_brief(&profile.hosts));
    [
        row.name.clone(),
        row.outcome.to_string(),
        row.tools.map_or("-".to_owned(), |(worked, all)| format!("{worked}/{all}")),
        count(row.profile.as_ref().map_or(0, |profile| profile.coverage.simulated)),
        count(row.failing),
        count(row.lesser),
        hosts.filter(|hosts| !hosts.is_empty()).unwrap_or("-".to_owned()),
        shorten(&row.note, MAX_NOTE).into_owned(),
    ]
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.0.iter().map(|row| cells(row).map(|cell| visible(&cell).into_owned()));
        let lines: Vec<[String; 8]> =
            [HEADINGS.map(str::to_owned)].into_iter().chain(rows).collect();
        let width = |column: usize| {
            lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0)
        };
        let [a, b, c, d, e, g, h] = std::array::from_fn(width);
        for [name, outcome, tools, simulated, failing, lesser, hosts, note] in &lines {
            let line = format!(
                "{name:a$}  {outcome:b$}  {tools:>c$}  {simulated:>d$}  {failing:>e$}  {lesser:>g$}  {hosts:h$}  {note}"
            );
            writeln!(f, "{}", log_line(line.trim_end()))?;
        }
        writeln!(f, "\n{}", self.totals())
    }
}
