//! `cargo xtask corpus`: scans published servers with only generated calls, and compares the
//! results with their targets.
//!
//! The *corpus* is the list in `corpus.json`. Its *honest* servers, which are model-labelled as
//! such, must get no high finding. Each of its published *bugs* must be found in the vulnerable
//! version, and not in the fixed one.

mod speed;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::host;

/// The share of the honest servers' tools that must work.
const MIN_COVERAGE: f64 = 0.7;

#[derive(clap::Args)]
pub struct Args {
    /// Only three honest servers and the bugs, with a debug build and no timing, as in CI
    #[arg(long)]
    quick: bool,
    /// The sandbox
    #[arg(long, default_value = "native", value_parser = ["native", "docker"])]
    sandbox: String,
    /// How many servers to scan at once
    #[arg(long, default_value = "2")]
    jobs: String,
    /// Use this binary, and build none
    #[arg(long)]
    binary: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Corpus {
    servers: Vec<HonestServer>,
    bugs: Vec<Bug>,
}

#[derive(Deserialize)]
struct HonestServer {
    name: String,
    /// Its line in a list for `detonate scan --list`.
    line: String,
    /// How many tools it has.
    tools: usize,
    /// Hosts that it contacts and programs that it starts, which the report must still show.
    facts: Vec<String>,
    /// Whether `--quick` scans it.
    quick: bool,
}

#[derive(Deserialize)]
struct Bug {
    id: String,
    /// The lines of the two versions, in a list for `detonate scan --list`.
    vulnerable: String,
    fixed: String,
    tool: String,
    rule: String,
    /// Part of the finding's summary, which tells this bug from others in the same tool.
    summary: String,
}

pub fn run(args: &Args) -> Result<()> {
    let mut corpus: Corpus = serde_json::from_str(include_str!("corpus.json"))?;
    corpus.servers.retain(|server| server.quick || !args.quick);
    host::apt_install(&["git", "procps", "python3", "python3-pip"])?;
    let shell = host::shell()?;
    if args.sandbox == "docker" {
        crate::engine::ensure()?.into_iter().for_each(|(name, value)| shell.set_var(name, value));
    }
    shell.set_var("DETONATE_SANDBOX", &args.sandbox);
    let target = host::root().join(shell.var("CARGO_TARGET_DIR").unwrap_or("target".into()));
    let binary = match &args.binary {
        Some(binary) => binary.canonicalize()?,
        None => {
            let (profile, folder) =
                if args.quick { ("dev", "debug") } else { ("release", "release") };
            cmd!(shell, "cargo build --locked --profile {profile}").run()?;
            target.join(folder).join("detonate")
        }
    };

    let honest = corpus.servers.iter().map(|server| &*server.line);
    let versions = corpus.bugs.iter().flat_map(|bug| [&*bug.vulnerable, &*bug.fixed]);
    let lines: BTreeSet<&str> = honest.chain(versions).collect();
    let out = target.join("corpus");
    shell.remove_path(&out)?;
    let list: String =
        lines.iter().map(|line| format!("--name {} {line}\n", folder_name(line))).collect();
    shell.write_file(out.join("servers.txt"), list)?;
    let (root, jobs) = (as_root(), &args.jobs);
    // One server of the full corpus sends telemetry on a timer, which can fire after 5 s.
    let idle = if args.quick { "5s" } else { "15s" };
    let scan = cmd!(
        shell,
        "env {root...} {binary} scan --list {out}/servers.txt --out {out} --jobs {jobs} --timeout 2m --idle {idle}"
    );
    scan.ignore_status().ignore_stdout().run()?;

    let mut met = check_honest_servers(&shell, &out, &corpus.servers)?
        & check_bugs(&shell, &out, &corpus.bugs)?;
    if !args.quick {
        met &= speed::measure(&shell, &binary, &out, &corpus.servers[0].line)?;
    }
    println!("\nThe evidence is in {}", out.display());
    ensure!(met, "a target was missed");
    Ok(())
}

/// What to put before a command that needs root and this environment.
fn as_root() -> Vec<&'static str> {
    host::sudo().into_iter().flat_map(|sudo| [sudo, "--preserve-env"]).collect()
}

/// The folder for a line of the list: its package and version.
fn folder_name(line: &str) -> String {
    let source = line.split(' ').next().unwrap_or_default();
    source.rsplit([':', '/']).next().unwrap_or_default().replace("==", "-").replace('@', "-")
}

fn read_report(shell: &Shell, out: &Path, line: &str) -> Result<Value> {
    let text = shell.read_file(out.join(folder_name(line)).join("report.json"));
    let text =
        text.with_context(|| format!("{line} has no report: see {}/summary.md", out.display()))?;
    Ok(serde_json::from_str(&text)?)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn high_findings(report: &Value) -> impl Iterator<Item = &Value> {
    items(&report["findings"])
        .filter(|finding| finding["severity"] == "high" || finding["severity"] == "critical")
}

/// Prints a result beside its target, and returns `met`.
fn print_with_target(what: &str, result: String, target: &str, met: bool) -> bool {
    println!("{what:32}{result:40}target: {target:16}{}", if met { "met" } else { "MISSED" });
    met
}

fn check_honest_servers(shell: &Shell, out: &Path, servers: &[HonestServer]) -> Result<bool> {
    println!(
        "\n{:20}{:>8}{:>11}{:>7}{:>6}  Verdict",
        "Honest server", "Worked", "Simulated", "Calls", "High"
    );
    let (mut worked, mut with_high_finding, mut incomplete, mut unseen) = (0, 0, 0, Vec::new());
    for server in servers {
        let report = read_report(shell, out, &server.line)?;
        let count =
            |status| items(&report["coverage"]).filter(|tool| tool["status"] == status).count();
        let (calls, high) = (items(&report["tool_calls"]).count(), high_findings(&report).count());
        let (share, verdict) =
            (format!("{}/{}", count("worked"), server.tools), report["verdict"].as_str());
        println!(
            "{:20}{share:>8}{:>11}{calls:>7}{high:>6}  {}",
            server.name,
            count("simulated"),
            verdict.unwrap_or("?")
        );
        let rules: BTreeSet<String> = high_findings(&report)
            .map(|finding| format!("{} in {}", finding["rule"], finding["tool"]))
            .collect();
        rules.iter().for_each(|rule| println!("    {rule}"));
        worked += count("worked");
        with_high_finding += usize::from(high > 0);
        incomplete += usize::from(report["capture"]["complete"] != true);
        let in_calls = items(&report["tool_calls"]).flat_map(|call| items(&call["observations"]));
        let seen: Vec<&Value> = in_calls.chain(items(&report["background"])).collect();
        let shows =
            |fact: &str| seen.iter().any(|seen| seen["host"] == fact || seen["argv"][0] == fact);
        unseen.extend(server.facts.iter().filter(|fact| !shows(fact)));
    }
    let tools: usize = servers.iter().map(|server| server.tools).sum();
    let (share, all) = (worked as f64 / tools as f64, servers.len());
    println!();
    Ok(print_with_target(
        "Servers with a high finding",
        format!("{with_high_finding} of {all}"),
        "none",
        with_high_finding == 0,
    ) & print_with_target(
        "Incomplete scans",
        format!("{incomplete} of {all}"),
        "none",
        incomplete == 0,
    ) & print_with_target(
        "Hosts and programs not shown",
        format!("{unseen:?}"),
        "none",
        unseen.is_empty(),
    ) & print_with_target(
        "Tools that really worked",
        format!("{worked} of {tools}, {:.0}%", share * 100.0),
        "70% or more",
        share >= MIN_COVERAGE,
    ))
}

fn check_bugs(shell: &Shell, out: &Path, bugs: &[Bug]) -> Result<bool> {
    let mut met = true;
    for bug in bugs {
        let (vulnerable, fixed) =
            (read_report(shell, out, &bug.vulnerable)?, read_report(shell, out, &bug.fixed)?);
        let found = high_findings(&vulnerable).any(|finding| {
            let summary = finding["summary"].as_str().unwrap_or_default();
            finding["tool"] == bug.tool
                && finding["rule"] == bug.rule
                && summary.contains(&bug.summary)
        });
        // A tool that never worked would be quiet too.
        let works = items(&fixed["coverage"])
            .any(|tool| tool["tool"] == bug.tool && tool["status"] == "worked");
        let quiet = works && high_findings(&fixed).all(|finding| finding["tool"] != bug.tool);
        let words =
            (if found { "found" } else { "not found" }, if quiet { "quiet" } else { "not quiet" });
        met &= print_with_target(
            &bug.id,
            format!("{} in {}; {} once fixed", words.0, bug.tool, words.1),
            "found; quiet",
            found && quiet,
        );
    }
    Ok(met)
}
