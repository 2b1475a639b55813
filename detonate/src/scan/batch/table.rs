//! The rows of a batch as a table for the terminal, with their totals and their exit status.

use std::fmt;

use super::{Outcome, Row};
use crate::error::Status;
use crate::report::hosts_in_brief;
use crate::text::{log_line, shorten, visible};

pub(super) const MAX_NOTE: usize = 400;
pub(super) const HEADINGS: [&str; 8] =
    ["Server", "Result", "Tools worked", "Simulated", "Failing", "Lesser", "Talks to", "Note"];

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

    pub(super) fn totals(&self) -> String {
        let mut outcomes: Vec<Outcome> = self.0.iter().map(|row| row.outcome).collect();
        outcomes.sort_unstable_by_key(|outcome| std::cmp::Reverse(*outcome));
        let counts = outcomes.chunk_by(Outcome::eq).map(|same| match same[0] {
            Outcome::Findings => format!("{} with findings", same.len()),
            outcome => format!("{} {outcome}", same.len()),
        });
        let totals = counts.collect::<Vec<_>>().join(", ");
        match self.0.iter().filter(|row| row.is_unchanged).count() {
            _ if totals.is_empty() => "no server is in this shard".to_owned(),
            0 => totals,
            unchanged => format!("{totals}; skipped {unchanged} unchanged"),
        }
    }
}

pub(super) fn cells(row: &Row) -> [String; 8] {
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
