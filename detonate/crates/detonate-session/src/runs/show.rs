//! Lists many runs and sums them up, for a terminal, as Markdown or as JSON.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;

use super::{Cause, Summary};
use crate::report::escape_markdown;
use detonate_analysis::Verdict;
use detonate_evidence::text::{log_line, shorten, visible};

/// The most characters of a cell.
const MAX_CELL: usize = 200;

/// Many runs, and their sum.
#[derive(Debug, Serialize)]
pub struct Overview<'a> {
    /// The worst of their verdicts.
    verdict: Verdict,
    calls: usize,
    /// One for each cause, most severe first.
    findings: Vec<SharedCause<'a>>,
    hosts: BTreeSet<&'a str>,
    runs: &'a [Summary],
}

/// A finding, with the runs that have it.
#[derive(Debug, Serialize)]
struct SharedCause<'a> {
    server: &'a str,
    #[serde(flatten)]
    cause: &'a Cause,
    runs: Vec<&'a str>,
}

impl<'a> Overview<'a> {
    /// The sum of `runs`.
    pub fn of(runs: &'a [Summary]) -> Self {
        let mut causes = BTreeMap::new();
        for Summary { server, run, findings, .. } in runs {
            for cause in findings {
                let key =
                    (Reverse(cause.severity), server, &cause.rule, &cause.tool, &cause.subject);
                let shared =
                    causes.entry(key).or_insert(SharedCause { server, cause, runs: Vec::new() });
                shared.runs.extend((shared.runs.last() != Some(&&*run.id)).then_some(&*run.id));
            }
        }
        let is_had = |verdict: &&Verdict| runs.iter().any(|run| run.verdict == **verdict);
        Self {
            verdict: Verdict::ALL.iter().find(is_had).copied().unwrap_or_default(),
            calls: runs.iter().map(|run| run.calls).sum(),
            findings: causes.into_values().collect(),
            hosts: runs.iter().flat_map(|run| &run.hosts).map(String::as_str).collect(),
            runs,
        }
    }

    /// The sum in one line, such as `findings (runs: 1 findings, 2 clean; calls: 40)`.
    pub fn headline(&self) -> String {
        let counts = Verdict::ALL.iter().filter_map(|verdict| {
            let count = self.runs.iter().filter(|run| run.verdict == *verdict).count();
            let with = if *verdict == Verdict::Findings { "with " } else { "" };
            (count > 0).then(|| format!("{count} {with}{verdict}"))
        });
        format!(
            "{} (runs: {}; calls: {})",
            self.verdict,
            Vec::from_iter(counts).join(", "),
            self.calls
        )
    }

    /// The findings, the hosts and the runs.
    pub fn tables(&self) -> [Table; 3] {
        let findings = self.findings.iter().map(|SharedCause { server, cause, runs }| {
            let Cause { severity, rule, tool, summary, .. } = (*cause).clone();
            let (count, tool) = (runs.len().to_string(), tool.unwrap_or("-".into()));
            vec![severity.to_string(), rule, (*server).into(), tool, count, summary]
        });
        let hosts = self.hosts.iter().map(|host| {
            let count = self.runs.iter().filter(|run| run.hosts.contains(*host)).count();
            vec![(*host).into(), count.to_string()]
        });
        [
            Table {
                title: "Findings".into(),
                headings: &["Severity", "Rule", "Server", "Tool", "Runs", "What happened"],
                rows: findings.collect(),
            },
            Table { title: "Hosts".into(), headings: &["Host", "Runs"], rows: hosts.collect() },
            Table::of_runs("Runs".into(), self.runs),
        ]
    }
}

/// A titled table. With no rows it is not shown at all.
#[derive(Debug)]
pub struct Table {
    title: String,
    headings: &'static [&'static str],
    rows: Vec<Vec<String>>,
}

impl Table {
    /// One row for each of `runs`.
    pub fn of_runs(title: String, runs: &[Summary]) -> Self {
        let row = |summary: &Summary| {
            let Summary { folder, run, verdict, calls, findings, gap, .. } = summary;
            let started =
                humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(run.started.0));
            let worst = findings.first().map(|Cause { severity, rule, tool, .. }| {
                let tool = tool.as_ref().map(|tool| format!(" in {tool}")).unwrap_or_default();
                format!("{severity} {rule}{tool}")
            });
            let note = if *verdict == Verdict::Incomplete { gap.clone() } else { worst };
            vec![
                started.to_string(),
                format!("{} ({})", run.command, run.state),
                verdict.to_string(),
                calls.to_string(),
                findings.len().to_string(),
                folder.display().to_string(),
                note.unwrap_or_default(),
            ]
        };
        let headings = &["Started", "Run", "Verdict", "Calls", "Findings", "Evidence", "Worst"];
        Self { title, headings, rows: runs.iter().map(row).collect() }
    }

    /// For a terminal, in aligned columns.
    pub fn text(&self) -> String {
        let lines = self.lines(|cell| visible(cell).into_owned());
        let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
        let widths: Vec<usize> = (0..self.headings.len()).filter_map(width).collect();
        let mut text = format!("\n{}\n", log_line(&self.title));
        for line in &lines {
            let cells = line.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}"));
            _ = writeln!(text, "  {}", log_line(Vec::from_iter(cells).join("  ").trim_end()));
        }
        if self.rows.is_empty() { String::new() } else { text }
    }

    /// For a job's page or a comment.
    pub fn markdown(&self) -> String {
        let mut lines = self.lines(|cell| escape_markdown(cell).to_string());
        lines.insert(1, vec!["---".to_owned(); self.headings.len()]);
        let mut text = format!("\n## {}\n\n", escape_markdown(&self.title));
        lines.iter().for_each(|line| _ = writeln!(text, "| {} |", line.join(" | ")));
        if self.rows.is_empty() { String::new() } else { text }
    }

    fn lines(&self, escape: fn(&str) -> String) -> Vec<Vec<String>> {
        let headings = self.headings.iter().map(ToString::to_string).collect();
        let rows = self
            .rows
            .iter()
            .map(|row| row.iter().map(|cell| escape(&shorten(cell, MAX_CELL))).collect());
        [headings].into_iter().chain(rows).collect()
    }
}
