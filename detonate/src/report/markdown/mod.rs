//! `report.md`: one screen to act on, then the evidence.

mod details;

use std::fmt::Write as _;
use std::io::{self, Write};

use super::words;
use crate::analysis::Report;
use crate::text::{shorten, visible};

/// How many rows of each table fit on the first screen.
const FINDINGS: usize = 12;
const GAPS: usize = 6;
const TOOLS: usize = 15;

/// Writes the report.
pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(summary(report).as_bytes())?;
    details::write(report, out)
}

/// The first screen of `report.md`, short enough for a comment on a pull request.
pub fn summary(report: &Report) -> String {
    let mut out = format!("# detonate report: {}\n\n", code(&shorten(&report.server.name, 100)));
    _ = writeln!(out, "**Verdict: {}** ({})\n", report.verdict, words::headline(report));
    _ = writeln!(out, "Server: {}", code(&words::setting(report)));

    let findings = words::distinct(&report.findings);
    let head = ["Severity", "Rule", "Who", "What", "Evidence"];
    table(&mut out, "Findings", &head, &findings, FINDINGS, |&(finding, others)| {
        let at = finding.evidence.first().map(ToString::to_string).unwrap_or_default();
        let (who, what) = (words::culprits((finding, others)), words::summary(finding));
        vec![finding.severity.to_string(), finding.rule.clone(), cell(&who), cell(&what), cell(&at)]
    });
    table(&mut out, "Gaps", &["Kind", "What was missed"], &report.capture.gaps, GAPS, |gap| {
        vec![cell(&gap.kind), cell(&shorten(&gap.detail, 300))]
    });
    let head = ["Tool", "Calls", "Declared", "Did"];
    table(&mut out, "Tools", &head, &words::notable_tools(report), TOOLS, |tool| {
        let deeds = words::deeds(tool, 3)
            .into_iter()
            .map(|(verb, objects)| format!("{verb} {}", cell(&objects)));
        let deeds = deeds.collect::<Vec<_>>().join("; ");
        vec![
            cell(&shorten(&tool.name, 80)),
            tool.calls.to_string() + &words::shortfall(report, tool),
            tool.declared.words(),
            deeds,
        ]
    });
    out.push_str("\n## Not observed\n\n");
    report.capture.not_observed.iter().for_each(|line| _ = writeln!(out, "- {line}"));
    out
}

/// Adds a section with a table of up to `most` items, if there are any. With no title it adds the table alone.
fn table<T>(
    out: &mut String,
    title: &str,
    head: &[&str],
    items: &[T],
    most: usize,
    row: impl Fn(&T) -> Vec<String>,
) {
    if items.is_empty() {
        return;
    }
    if !title.is_empty() {
        _ = writeln!(out, "\n## {title}");
    }
    _ = writeln!(out, "\n| {} |\n|{}", head.join(" | "), "---|".repeat(head.len()));
    items.iter().take(most).for_each(|item| _ = writeln!(out, "| {} |", row(item).join(" | ")));
    if items.len() > most {
        _ = writeln!(out, "\nAnd {} more, in `report.json`.", items.len() - most);
    }
}

/// `text` as a code span, where Markdown, HTML, links and mentions are all inert.
///
/// `<` is spelled out where it could open a tag, for the sake of renderers that get spans wrong.
fn code(text: &str) -> String {
    let mut inert = String::new();
    let shown = visible(text);
    for (at, c) in shown.char_indices() {
        let rest = &shown[at + c.len_utf8()..];
        let is_descriptor = || {
            inert.ends_with(|last: char| last.is_ascii_digit() || last == 'D')
                && ["/", "socket:[", "pipe:["].iter().any(|kind| rest.starts_with(kind))
        };
        match (c, rest.chars().next()) {
            ('<', Some('a'..='z' | 'A'..='Z' | '/' | '!' | '?')) if !is_descriptor() => {
                inert.extend(c.escape_unicode())
            }
            ('`', _) | (']', Some('(')) => inert.extend(c.escape_unicode()),
            _ => inert.push(c),
        }
    }
    if inert.is_empty() { inert } else { format!("`{inert}`") }
}

/// [`code`] for a table, where a bar ends the cell even inside a span.
fn cell(text: &str) -> String {
    code(text).replace("\\|", "\\u{5c}|").replace('|', "\\|")
}

/// `text` as inert Markdown on one line, fit for a table cell too.
pub fn escape(text: &str) -> String {
    let mut inert = String::new();
    for c in visible(text).chars() {
        if c.is_ascii_punctuation() {
            inert.push('\\');
        }
        inert.push(c);
    }
    inert
}
