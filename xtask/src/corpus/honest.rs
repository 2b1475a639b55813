//! Checks the reports on the honest servers: no false alarm, a short list, and what matters on the first
//! screen.

use std::path::Path;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;
use xshell::{Shell, cmd};

use super::bugs::Bug;
use super::{folder_name, high_findings, items, print_with_target, read_report};

/// The share of the offline servers' tools that must work.
const MIN_COVERAGE: f64 = 0.7;
/// The share of the other servers' tools that must be exercised.
const MIN_EXERCISED: f64 = 0.9;
/// The most findings of medium or more on one server.
const MAX_FINDINGS: usize = 5;
/// How many lines of the terminal's summary are the first screen.
const SCREEN_LINES: usize = 24;

#[derive(Deserialize)]
pub struct HonestServer {
    pub name: String,
    /// Its line in a list for `detonate scan --list`.
    pub line: String,
    /// How many tools it has. One with none cannot start in a sandbox.
    pub tools: usize,
    /// Hosts that it contacts and programs that it starts, which the report must still show.
    facts: Vec<String>,
    /// What the first screen must say.
    #[serde(default)]
    first_screen: Vec<String>,
    /// Whether it needs no service, so that its scan must be complete.
    pub offline: bool,
    /// Whether `--quick` scans it.
    pub quick: bool,
}

/// What the scan of one server gave.
struct Scanned<'a> {
    server: &'a HonestServer,
    worked: usize,
    simulated: usize,
    high: usize,
    medium_or_more: usize,
    is_complete: bool,
    /// Its facts, and what its first screen must say, that are not shown.
    missing: Vec<&'a str>,
}

impl<'a> Scanned<'a> {
    fn of(server: &'a HonestServer, report: &Value, summary: &str) -> Self {
        let with_status =
            |status| items(&report["coverage"]).filter(|tool| tool["status"] == status).count();
        let medium = items(&report["findings"]).filter(|finding| finding["severity"] == "medium");
        let in_calls = items(&report["tool_calls"]).flat_map(|call| items(&call["observations"]));
        let seen: Vec<&Value> = in_calls.chain(items(&report["background"])).collect();
        let is_seen =
            |fact: &str| seen.iter().any(|seen| seen["host"] == fact || seen["argv"][0] == fact);
        let is_on_screen =
            |text: &str| summary.lines().take(SCREEN_LINES).any(|line| line.contains(text));
        let unseen = server.facts.iter().filter(|fact| !is_seen(fact));
        let off_screen = server.first_screen.iter().filter(|text| !is_on_screen(text));
        let high = high_findings(report).count();
        Self {
            server,
            worked: with_status("worked"),
            simulated: with_status("simulated"),
            high,
            medium_or_more: high + medium.count(),
            is_complete: report["capture"]["complete"] == true,
            missing: unseen.chain(off_screen).map(String::as_str).collect(),
        }
    }

    fn print(&self, report: &Value) {
        let Self { server, worked, simulated, high, medium_or_more, .. } = self;
        let (name, share) = (&server.name, format!("{worked}/{}", server.tools));
        let (calls, medium) = (items(&report["tool_calls"]).count(), medium_or_more - high);
        let verdict = report["verdict"].as_str().filter(|_| calls > 0).unwrap_or("could not run");
        println!("{name:20}{share:>8}{simulated:>11}{calls:>7}{high:>6}{medium:>8}  {verdict}");
        for finding in high_findings(report) {
            println!("    {} in {}", finding["rule"], finding["tool"]);
        }
    }
}

/// Prints a row for each server and then the targets, and returns whether all are met.
/// A finding that is one of the `known` bugs is no false alarm.
pub fn check(
    shell: &Shell,
    binary: &Path,
    out: &Path,
    servers: &[HonestServer],
    known: &[Bug],
) -> Result<bool> {
    println!("\nHonest server         Worked  Simulated  Calls  High  Medium  Verdict");
    let mut all = Vec::new();
    for server in servers {
        let (report, mut summary) = (read_report(shell, out, &server.line), String::new());
        let mut report = if server.tools == 0 { report.unwrap_or_default() } else { report? };
        if let Some(Value::Array(findings)) = report.get_mut("findings") {
            findings
                .retain(|it| !known.iter().any(|bug| bug.vulnerable == server.line && bug.is(it)));
        }
        if !server.first_screen.is_empty() {
            let folder = out.join(folder_name(&server.line));
            summary =
                cmd!(shell, "{binary} report {folder} --format text").ignore_stderr().read()?;
        }
        let scanned = Scanned::of(server, &report, &summary);
        scanned.print(&report);
        all.push(scanned);
    }
    println!();
    Ok(print_findings(&all) & print_coverage(&all))
}

fn print_findings(all: &[Scanned<'_>]) -> bool {
    let with_high = all.iter().filter(|it| it.high > 0).count();
    let most = all.iter().map(|it| it.medium_or_more).max().unwrap_or_default();
    let sum: usize = all.iter().map(|it| it.medium_or_more).sum();
    let missing: Vec<_> = all.iter().flat_map(|it| &it.missing).collect();
    print_with_target(
        "Servers with a high finding",
        format!("{with_high} of {}", all.len()),
        "none",
        with_high == 0,
    ) & print_with_target(
        "Findings of medium or more",
        format!("at most {most} on a server, {sum} in all"),
        "5 or fewer",
        most <= MAX_FINDINGS,
    ) & print_with_target("Facts not shown", format!("{missing:?}"), "none", missing.is_empty())
}

fn print_coverage(all: &[Scanned<'_>]) -> bool {
    let offline: Vec<_> = all.iter().filter(|it| it.server.offline).collect();
    let incomplete = offline.iter().filter(|it| !it.is_complete).count();
    let (worked, tools): (usize, usize) =
        (offline.iter().map(|it| it.worked).sum(), offline.iter().map(|it| it.server.tools).sum());
    let share = |part: usize, whole: usize| {
        format!("{part} of {whole}, {:.0}%", part as f64 / whole as f64 * 100.0)
    };
    let met = print_with_target(
        "Incomplete offline scans",
        format!("{incomplete} of {}", offline.len()),
        "none",
        incomplete == 0,
    ) & print_with_target(
        "Offline tools that worked",
        share(worked, tools),
        "70% or more",
        worked as f64 >= MIN_COVERAGE * tools as f64,
    );
    let tools = all.iter().map(|it| it.server.tools).sum();
    println!(
        "{:32}{}",
        "All tools that worked",
        share(all.iter().map(|it| it.worked).sum(), tools)
    );
    let popular = || all.iter().filter(|it| !it.server.offline);
    let exercised = popular().map(|it| it.worked + it.simulated).sum();
    let tools = popular().map(|it| it.server.tools).sum();
    let is_enough = exercised as f64 >= MIN_EXERCISED * tools as f64;
    met & print_with_target(
        "Popular tools exercised",
        share(exercised, tools),
        "90% or more",
        is_enough,
    )
}
