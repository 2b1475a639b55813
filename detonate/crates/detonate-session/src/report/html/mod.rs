//! `report.html`: one file that needs no network.
//!
//! The page is fixed. The report is embedded in it as JSON, which the scripts beside this file turn
//! into text nodes, so writing it costs one pass and nothing of a server's is ever parsed as markup.

mod data;
pub mod index;
mod page;

use std::io::{self, Write};

use self::page::Page;
use detonate_analysis::Report;
use detonate_evidence::text::{shorten, visible};

/// The most findings or gaps, and characters of each, that are shown without scripts.
const MAX_FALLBACK_ITEMS: usize = 100;
const MAX_FALLBACK_TEXT: usize = 500;

const STYLE: &str =
    concat!(include_str!("page.css"), include_str!("profile.css"), include_str!("timeline.css"));
/// Each comes after those that it imports.
const MODULES: [&str; 13] = [
    include_str!("dom.js"),
    include_str!("theme.js"),
    include_str!("data.js"),
    include_str!("summary.js"),
    include_str!("findings.js"),
    include_str!("flows.js"),
    include_str!("profile.js"),
    include_str!("tools.js"),
    include_str!("processes.js"),
    include_str!("chart.js"),
    include_str!("detail.js"),
    include_str!("timeline.js"),
    include_str!("main.js"),
];

/// Writes the report.
pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let title = format!("{}: {}", escape(&report.server.name), report.verdict);
    let page = Page { markup: include_str!("page.html"), style: STYLE, modules: &MODULES };
    page.write(out, &title, |out| fallback(report, out), &data::page(report))
}

/// The profile, the findings and the gaps, for a viewer that runs no script.
fn fallback(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    for answer in super::profile::answers(report) {
        let lines: Vec<_> = answer.lines.iter().map(|line| escape(&line.text)).collect();
        writeln!(out, "<li><b>{}</b> {}</li>", answer.question, lines.join("<br>"))?;
    }
    for finding in report.findings.iter().take(MAX_FALLBACK_ITEMS) {
        let accepted = if finding.accepted.is_some() { ", accepted" } else { "" };
        let tool = finding.tool.as_deref().unwrap_or("the server");
        let text = escape(&format!("{}, {tool}: {}", finding.rule, finding.summary));
        writeln!(out, "<li><b>{}{accepted}</b> {text}</li>", finding.severity)?;
    }
    let mut gaps = report.capture.gaps.iter().take(MAX_FALLBACK_ITEMS);
    gaps.try_for_each(|gap| writeln!(out, "<li><b>gap</b> {}</li>", escape(&gap.detail)))
}

fn escape(text: &str) -> String {
    visible(&shorten(text, MAX_FALLBACK_TEXT))
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
