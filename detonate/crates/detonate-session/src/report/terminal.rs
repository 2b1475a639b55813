//! Writes for a terminal: the summary at the end of a run, and the lines that the proxy's live view
//! prints after each call.

use std::fmt::Write as _;

use anstyle::{AnsiColor, Style};

use super::{phrases, profile};
use detonate_analysis::{Finding, Report, Severity, Update, Verdict};
use detonate_evidence::Command;
use detonate_evidence::text::{log_line, shorten, visible};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
/// How many findings, gaps and tools fit on the screen.
const MAX_FINDINGS: usize = 10;
const MAX_GAPS: usize = 5;
const MAX_TOOLS: usize = 10;

fn colour(colour: AnsiColor) -> Style {
    colour.on_default().bold()
}

/// One screen for a terminal, ending in a newline. It is styled: print it through `anstream`.
pub fn summary(report: &Report) -> String {
    let style = colour(match report.verdict {
        Verdict::Findings => AnsiColor::Red,
        Verdict::Incomplete | Verdict::Untraced => AnsiColor::Yellow,
        Verdict::Clean if report.open_findings().any(|it| it.severity >= Severity::Medium) => {
            AnsiColor::Yellow
        }
        Verdict::Clean => AnsiColor::Green,
    });
    let mut out =
        format!("{style}Verdict: {}{style:#} ({})\n", report.verdict, phrases::headline(report));
    _ = writeln!(out, "{DIM}Server: {}{DIM:#}", visible(&phrases::run_description(report)));

    section(&mut out, "Profile", &profile::answers(report), usize::MAX, |out, answer| {
        for (number, line) in answer.lines.iter().enumerate() {
            let question = if number == 0 { answer.question } else { "" };
            let marked = line.severity.filter(|severity| *severity >= Severity::Medium);
            let (style, mark) =
                marked.map(|it| (severity_style(it), format!(" [{it}]"))).unwrap_or_default();
            let at = line.evidence.as_ref().map(|at| format!(" {at}")).unwrap_or_default();
            let text = log_line(&line.text);
            _ = writeln!(
                out,
                "  {question:11}{style}{text}{mark}{style:#}{DIM}{}{DIM:#}",
                visible(&at)
            );
        }
    });
    let findings = phrases::distinct(&report.findings);
    section(&mut out, "Findings", &findings, MAX_FINDINGS, |out, &(finding, others)| {
        finding_lines(out, finding, &phrases::attributed_to_all((finding, others)));
    });
    section(&mut out, "Gaps", &report.capture.gaps, MAX_GAPS, |out, gap| {
        _ = writeln!(out, "  {}: {}", log_line(&gap.kind), visible(&shorten(&gap.detail, 300)));
    });
    // A scan calls every tool, which would push the profile off the screen.
    let is_scan = report.run.command() == Some(Command::Scan);
    let tools = if is_scan { Vec::new() } else { phrases::notable_tools(report) };
    section(&mut out, "Tools", &tools, MAX_TOOLS, |out, tool| {
        let (name, calls) = (
            shorten(&tool.name, 80),
            phrases::count(tool.calls, "call") + &phrases::coverage_suffix(report, tool),
        );
        _ = writeln!(
            out,
            "  {BOLD}{}{BOLD:#} ({calls}) declares {}",
            log_line(&name),
            tool.declared.words()
        );
        for (verb, objects) in phrases::activities(tool, 3) {
            _ = writeln!(out, "    {verb} {}", visible(&objects));
        }
    });
    section(&mut out, "Not observed", &report.capture.not_observed, usize::MAX, |out, line| {
        _ = writeln!(out, "  {DIM}{}{DIM:#}", log_line(line));
    });
    out
}

fn section<T>(
    out: &mut String,
    title: &str,
    items: &[T],
    limit: usize,
    line: impl Fn(&mut String, &T),
) {
    if !items.is_empty() {
        _ = writeln!(out, "\n{BOLD}{title}{BOLD:#}");
    }
    items.iter().take(limit).for_each(|item| line(out, item));
    if items.len() > limit {
        _ = writeln!(out, "  and {} more, in report.md", items.len() - limit);
    }
}

fn severity_style(severity: Severity) -> Style {
    match severity {
        Severity::Critical | Severity::High => colour(AnsiColor::Red),
        Severity::Medium => colour(AnsiColor::Yellow),
        Severity::Low | Severity::Info => Style::new(),
    }
}

fn finding_lines(out: &mut String, finding: &Finding, attributed_to: &str) {
    let style = if finding.accepted.is_some() { DIM } else { severity_style(finding.severity) };
    let Finding { severity, rule, evidence, .. } = finding;
    let at = evidence.first().map(ToString::to_string).unwrap_or_default();
    _ = writeln!(
        out,
        "  {style}{severity:8}{style:#} {rule}: {} {DIM}{}{DIM:#}",
        visible(attributed_to),
        visible(&at)
    );
    _ = writeln!(out, "           {}", log_line(&phrases::summary(finding)));
}

/// A few lines on a call that has ended, ending in a newline. They are styled like [`summary`].
pub fn call_line(update: &Update) -> String {
    let mut out = String::new();
    if let Some(call) = &update.call {
        let activities = phrases::activities(&detonate_analysis::profile_of(call), 2);
        let activities: Vec<_> =
            activities.into_iter().map(|(verb, objects)| format!("{verb} {objects}")).collect();
        let took = call.finished.map_or(call.status.to_string(), |finished| {
            format!("{:.1} ms", finished.0.saturating_sub(call.started.0) as f64 / 1e6)
        });
        let (id, tool) = (phrases::ids(std::slice::from_ref(&call.id)), shorten(&call.tool, 80));
        let activities = activities.join("; ");
        _ = writeln!(
            out,
            "call {} {BOLD}{}{BOLD:#} {DIM}({took}){DIM:#}: {}",
            visible(&id),
            visible(&tool),
            visible(&activities)
        );
    }
    for finding in update.findings.iter().take(MAX_FINDINGS) {
        finding_lines(&mut out, finding, &phrases::attributed_to(finding));
    }
    if update.findings.len() > MAX_FINDINGS {
        _ = writeln!(out, "  and {} more", update.findings.len() - MAX_FINDINGS);
    }
    out
}
