//! Writes `report.md`: a summary of one screen, and then the details. The server's text goes in
//! code spans, so that it cannot add links, HTML or mentions.

mod details;

use std::fmt::Write as _;
use std::io::{self, Write};

use super::{phrases, profile};
use detonate_analysis::{Report, Severity};
use detonate_evidence::text::{shorten, visible};

/// How many rows of each table fit on the first screen.
const MAX_FINDINGS: usize = 12;
const MAX_GAPS: usize = 6;
const MAX_TOOLS: usize = 15;

/// Writes the report.
pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(summary(report).as_bytes())?;
    details::write(report, out)
}

/// The start of `report.md`, short enough for a comment on a pull request.
pub fn summary(report: &Report) -> String {
    let mut out = format!("# detonate report: {}\n\n", code(&shorten(&report.server.name, 100)));
    out += &first_screen(report, "##");
    let head = ["Tool", "Calls", "Declared", "Did"];
    table(&mut out, "## Tools", &head, &phrases::notable_tools(report), MAX_TOOLS, |tool| {
        let activities = phrases::activities(tool, 3)
            .into_iter()
            .map(|(verb, objects)| format!("{verb} {}", cell(&objects)));
        let activities = activities.collect::<Vec<_>>().join("; ");
        vec![
            cell(&shorten(&tool.name, 80)),
            tool.calls.to_string() + &phrases::coverage_suffix(report, tool),
            tool.declared.words(),
            activities,
        ]
    });
    out.push_str("\n## Not observed\n\n");
    report.capture.not_observed.iter().for_each(|line| _ = writeln!(out, "- {line}"));
    out
}

/// The verdict, the profile, the findings and the gaps, under headings that begin with `level`.
pub fn first_screen(report: &Report, level: &str) -> String {
    let mut out = format!("**Verdict: {}** ({})\n\n", report.verdict, phrases::headline(report));
    _ = writeln!(out, "Server: {}", code(&phrases::run_description(report)));

    let answers = profile::answers(report);
    let lines = answers.iter().flat_map(|answer| {
        let questions = [answer.question].into_iter().chain(std::iter::repeat(""));
        questions.zip(&answer.lines)
    });
    let (title, head) = (format!("{level} Profile"), ["Question", "Answer", "Evidence"]);
    table(&mut out, &title, &head, &lines.collect::<Vec<_>>(), usize::MAX, |(question, line)| {
        let marked = line.severity.filter(|severity| *severity >= Severity::Medium);
        let mark = marked.map(|severity| format!("**{severity}** ")).unwrap_or_default();
        let at = line.evidence.as_ref().map(ToString::to_string).unwrap_or_default();
        vec![(*question).to_owned(), mark + &cell(&line.text), cell(&at)]
    });
    let findings = phrases::distinct(&report.findings);
    let (title, head) =
        (format!("{level} Findings"), ["Severity", "Rule", "Who", "What", "Evidence"]);
    table(&mut out, &title, &head, &findings, MAX_FINDINGS, |&(finding, others)| {
        let at = finding.evidence.first().map(ToString::to_string).unwrap_or_default();
        let (who, what) =
            (phrases::attributed_to_all((finding, others)), phrases::summary(finding));
        vec![finding.severity.to_string(), finding.rule.clone(), cell(&who), cell(&what), cell(&at)]
    });
    let (title, head) = (format!("{level} Gaps"), ["Kind", "What was missed"]);
    table(&mut out, &title, &head, &report.capture.gaps, MAX_GAPS, |gap| {
        vec![cell(&gap.kind), cell(&shorten(&gap.detail, 300))]
    });
    out
}

/// Adds a section with a table of up to `limit` items, if there are any. `title` is its whole heading. With none it adds the table alone.
fn table<T>(
    out: &mut String,
    title: &str,
    head: &[&str],
    items: &[T],
    limit: usize,
    row: impl Fn(&T) -> Vec<String>,
) {
    if items.is_empty() {
        return;
    }
    if !title.is_empty() {
        _ = writeln!(out, "\n{title}");
    }
    _ = writeln!(out, "\n| {} |\n|{}", head.join(" | "), "---|".repeat(head.len()));
    items.iter().take(limit).for_each(|item| _ = writeln!(out, "| {} |", row(item).join(" | ")));
    if items.len() > limit {
        _ = writeln!(out, "\nAnd {} more, in `report.json`.", items.len() - limit);
    }
}

/// `text` as a code span, where Markdown, HTML, links and mentions have no effect.
///
/// `<` is spelled out where it could open a tag, for the sake of renderers that get spans wrong.
fn code(text: &str) -> String {
    let mut escaped = String::new();
    let shown = visible(text);
    for (at, c) in shown.char_indices() {
        let rest = &shown[at + c.len_utf8()..];
        let is_descriptor = || {
            escaped.ends_with(|last: char| last.is_ascii_digit() || last == 'D')
                && ["/", "socket:[", "pipe:["].iter().any(|kind| rest.starts_with(kind))
        };
        match (c, rest.chars().next()) {
            ('<', Some('a'..='z' | 'A'..='Z' | '/' | '!' | '?')) if !is_descriptor() => {
                escaped.extend(c.escape_unicode())
            }
            ('`', _) | (']', Some('(')) => escaped.extend(c.escape_unicode()),
            _ => escaped.push(c),
        }
    }
    if escaped.is_empty() { escaped } else { format!("`{escaped}`") }
}

/// [`code`] for a table, where a bar ends the cell even inside a span.
fn cell(text: &str) -> String {
    code(text).replace("\\|", "\\u{5c}|").replace('|', "\\|")
}

/// `text` as literal Markdown on one line, fit for a table cell too.
pub fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in visible(text).chars() {
        if c.is_ascii_punctuation() {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}
