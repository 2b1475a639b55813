//! `report.html`: one file that needs no network.
//!
//! The page is fixed. The report is embedded in it as JSON, which the scripts beside this file turn
//! into text nodes, so writing it costs one pass and nothing of a server's is ever parsed as markup.

mod data;

use std::io::{self, Write};
use std::sync::LazyLock;

use sha2::{Digest as _, Sha256};

use super::escape::EscapingWriter;
use detonate_analysis::Report;
use detonate_evidence::text::{shorten, visible};

/// The most findings or gaps, and characters of each, that are shown without scripts.
const MAX_FALLBACK_ITEMS: usize = 100;
const MAX_FALLBACK_TEXT: usize = 500;

const STYLE: &str =
    concat!(include_str!("page.css"), include_str!("profile.css"), include_str!("timeline.css"));
/// Each comes after those that it imports.
const MODULES: [&str; 12] = [
    include_str!("dom.js"),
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

/// The modules as one, in which they share a scope and so need no imports.
static SCRIPT: LazyLock<String> = LazyLock::new(|| {
    let lines = MODULES.iter().flat_map(|module| module.lines());
    lines.filter(|line| !line.starts_with("import ")).flat_map(|line| [line, "\n"]).collect()
});

/// Lets the page's own script and style run, and nothing else run or load.
static CONTENT_SECURITY_POLICY: LazyLock<String> = LazyLock::new(|| {
    // A browser hashes the text with its line ends as `\n`, whatever they were in the checkout.
    let hash = |text: &str| data_encoding::BASE64.encode(&Sha256::digest(text.replace('\r', "")));
    format!(
        "default-src 'none'; base-uri 'none'; form-action 'none'; \
         script-src 'sha256-{}'; style-src 'sha256-{}'",
        hash(&SCRIPT),
        hash(STYLE)
    )
});

/// Writes the report.
pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    // Every second piece of the page is the name of a placeholder.
    let mut pieces = include_str!("page.html").split("%%");
    while let Some(markup) = pieces.next() {
        out.write_all(markup.as_bytes())?;
        match pieces.next() {
            Some("policy") => out.write_all(CONTENT_SECURITY_POLICY.as_bytes())?,
            Some("style") => out.write_all(STYLE.as_bytes())?,
            Some("script") => out.write_all(SCRIPT.as_bytes())?,
            Some("title") => write!(out, "{}: {}", escape(&report.server.name), report.verdict)?,
            Some("fallback") => fallback(report, out)?,
            Some("data") => serde_json::to_writer(EscapingWriter(&mut *out), &data::page(report))?,
            Some(placeholder) => unreachable!("the page has no placeholder {placeholder}"),
            None => {}
        }
    }
    Ok(())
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
