//! `cargo xtask corpus`: scans published servers with only generated calls, and compares the
//! results with their targets.
//!
//! The *corpus* is the list in `corpus.json`. Its *honest* servers, which are model-labelled as
//! such, must get no high finding, and few of medium. Each of its published *bugs* must be found in the vulnerable
//! version, and not in the fixed one. Of the *advisories*, which are harder to reach, most must.

mod bugs;
mod enforced;
mod honest;
mod speed;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use xshell::{Shell, cmd};

use self::bugs::Bug;
use self::honest::HonestServer;
use crate::host;

#[derive(clap::Args)]
pub struct Args {
    /// Only four honest servers and the bugs, with a debug build and no timing, as in CI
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
    advisories: Vec<Bug>,
}

/// The name and the line of each honest server that needs a service, and that starts.
pub fn popular_servers() -> Result<Vec<(String, String)>> {
    let Corpus { servers, .. } = serde_json::from_str(include_str!("corpus.json"))?;
    let popular = servers.into_iter().filter(|server| !server.offline && server.tools > 0);
    Ok(popular.map(|server| (server.name, server.line)).collect())
}

pub fn run(args: &Args) -> Result<()> {
    let mut corpus: Corpus = serde_json::from_str(include_str!("corpus.json"))?;
    corpus.servers.retain(|server| server.quick || !args.quick);
    corpus.advisories.retain(|_| !args.quick);
    host::apt_install(&[
        "chromium",
        "curl",
        "git",
        "libfaketime",
        "procps",
        "python3",
        "python3-pip",
    ])?;
    let shell = host::shell()?;
    if args.sandbox == "docker" {
        crate::engine::ensure()?.into_iter().for_each(|(name, value)| shell.set_var(name, value));
    }
    shell.set_var("DETONATE_SANDBOX", &args.sandbox);
    let target = host::root().join(shell.var("CARGO_TARGET_DIR").unwrap_or("target".into()));
    let binary = match &args.binary {
        Some(binary) => binary.canonicalize()?,
        None => {
            let cargo = if args.quick { host::cargo_for_tests } else { host::cargo_for_release };
            host::build(cargo(&shell), ["detonate"]).map(|[binary]| binary)?
        }
    };

    let honest = corpus.servers.iter().map(|server| &*server.line);
    let bugs = corpus.bugs.iter().chain(&corpus.advisories);
    let versions =
        bugs.flat_map(|bug| [&bug.vulnerable].into_iter().chain(&bug.fixed)).map(String::as_str);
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
        "env {root...} {binary} scan --list {out}/servers.txt --out {out} --jobs {jobs} --timeout 2m --idle {idle} --write-lock {out}/locks"
    );
    scan.ignore_status().ignore_stdout().run()?;

    let mut met = honest::check(&shell, &binary, &out, &corpus.servers, &corpus.advisories)?
        & bugs::check(&shell, &out, &corpus.bugs, &corpus.advisories)?;
    met &= enforced::check(&shell, &binary, &out, &corpus.servers)?;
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
