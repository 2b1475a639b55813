//! `detonate scan`: calls every tool of a server with generated arguments, and then with *probes*,
//! which are hostile calls. This module scans one server, and [`batch`] scans many.

mod batch;
mod configs;
mod entry;
mod list;

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use super::run_flags::RunFlags;
use super::values;
use crate::clients::hosted::Allowed;
use crate::console::print;
use crate::error::{Result, Status};
use crate::evidence::Command;
use crate::gate::lock::Lock;
use crate::scan::batch::Shard;
use crate::scan::{Locks, Scan};
use crate::session::Host;

const EXAMPLES: &str = "Examples:
  sudo detonate scan npm:@modelcontextprotocol/server-filesystem -- /sandbox-data
  sudo detonate scan pypi:mcp-server-git -- --repository /sandbox-data/repo
  sudo detonate scan dir:my-server --write-lock my-server.lock -- node index.js
  sudo detonate scan --config .mcp.json
  sudo detonate scan --discover
  sudo detonate scan --list servers.txt --jobs 4";

const MANY: &str = "Many servers";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("many").conflicts_with_all(["server", "args", "mode", "bin", "call", "header", "header_env", "endpoint"]))]
#[command(group = clap::ArgGroup::new("configs").args(["config", "discover"]))]
pub(super) struct Args {
    /// Call a tool with these arguments, in place of generated ones
    #[arg(long, value_name = "TOOL[=JSON]", value_parser = values::call)]
    call: Vec<(String, Value)>,
    /// The run is incomplete unless this share of the tools worked, such as 70% [default: 0]
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    min_coverage: Option<f64>,
    /// Do not probe arguments for path escapes, injection and forged requests
    #[arg(long)]
    no_probes: bool,
    /// How long to watch the server with no request in flight
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_idle)]
    idle: Duration,
    /// The longest that the scan of a server may take, such as 2m. What is left by then is a gap
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    budget: Option<Duration>,
    /// How many copies of a server may run at once, so that the passes of its scan share the time
    #[arg(long, value_name = "N", default_value = "4", value_parser = clap::value_parser!(u8).range(1..))]
    max_servers: u8,
    /// Fail if the behaviour differs from this lock. For many servers, a folder of NAME.lock
    #[arg(long, value_name = "FILE")]
    lock: Option<PathBuf>,
    /// Record the behaviour as approved. For many servers, a folder of NAME.lock
    #[arg(long, value_name = "FILE")]
    write_lock: Option<PathBuf>,
    #[command(flatten)]
    flags: RunFlags,

    /// Scan each server in an MCP client's config, with canaries in place of its secrets
    #[arg(long, value_name = "FILE", group = "many", help_heading = MANY)]
    config: Option<PathBuf>,
    /// As --config, for each config that your clients and the current project have
    #[arg(long, group = "many", help_heading = MANY)]
    discover: bool,
    /// Contact the hosted servers of a config too
    #[arg(long, requires = "configs", help_heading = MANY)]
    remote: bool,
    /// Let a config that is not your own send this variable to this host
    #[arg(long, value_name = "NAME@HOST", requires = "remote", help_heading = MANY)]
    send: Vec<Allowed>,
    /// Scan each server in a file, one on a line
    #[arg(long, value_name = "FILE", group = "many", help_heading = MANY)]
    list: Option<PathBuf>,
    /// How many servers to scan at once [default: 1]
    #[arg(long, short, value_name = "N", requires = "many", help_heading = MANY)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: Option<u16>,
    /// Scan only every Nth server, from the Ith
    #[arg(long, value_name = "I/N", requires = "many", help_heading = MANY)]
    shard: Option<Shard>,
    /// Start from the first server, even after an interruption
    #[arg(long, requires = "many", help_heading = MANY)]
    no_resume: bool,
    /// Keep the result in --out of each server whose packages, entry and flags are the same
    #[arg(long, requires = "many", help_heading = MANY)]
    skip_unchanged: bool,
    /// Exit 0 once the result is written, whatever it says. `detonate merge` gives the verdict
    #[arg(long, requires = "many", help_heading = MANY)]
    exit_zero: bool,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let host = Host::new()?;
    if args.config.is_some() || args.list.is_some() || args.discover {
        return batch::run(&host, &args);
    }
    let mut scan = args.scan(args.flags.clone(), None, args.call.clone())?;
    scan.plan.declared_at = args.lock.as_ref().map(|lock| format!("{}:1", lock.display()));
    let approved = args.lock.as_deref().map(Lock::read).transpose()?;
    let locks = Locks { approved, is_missing: false, write: args.write_lock };
    locks.check()?;

    let finished = host.block_on(scan.run(&host))?;
    let result = super::summary::show(&finished, scan.plan.fail_on, print);
    let diff = locks.compare(&finished, &scan.plan.out)?;
    diff.iter().for_each(|diff| print(format!("\n{diff}")));
    let result = result.and_then(|status| locks.write(&finished).map(|()| status));
    let has_findings =
        finished.report.status(scan.plan.fail_on) == Status::Findings && finished.connected;
    match (diff.map_or(Status::Clean, |diff| diff.status()), result) {
        (Status::Findings, Ok(_)) => Ok(Status::Findings as u8),
        (changes, Err(error)) if changes == Status::Findings || has_findings => {
            Err(error.status(Status::Findings))
        }
        (changes, Ok(0)) => Ok(changes as u8),
        (_, result) => result,
    }
}

impl Args {
    /// The scan of the server that `flags` name.
    fn scan(
        &self,
        flags: RunFlags,
        name: Option<&str>,
        mut calls: Vec<(String, Value)>,
    ) -> Result<Scan> {
        let (mut plan, mut settings) = flags.plan(Command::Scan, name)?;
        settings.skip.retain(|tool, _| calls.iter().all(|(own, _)| own != tool));
        let from_policy = settings.calls.into_iter().map(|call| (call.tool, call.arguments.into()));
        let from_policy: Vec<_> =
            from_policy.filter(|(tool, _)| calls.iter().all(|(own, _)| own != tool)).collect();
        calls.extend(from_policy);
        // A probe that works must have nothing real to reach.
        let has_real_targets = plan.mounts.iter().any(|mount| mount.writable)
            || plan.allowed_hosts.iter().any(|host| !plan.disposable_hosts.contains(host));
        if has_real_targets && !self.no_probes {
            log::warn!(
                "{}: no probe runs with a writable mount or an allowed host; name a host that probes may \
                 damage with --disposable-host",
                plan.name
            );
        }
        (plan.samples, plan.budget) = (true, self.budget);
        plan.decoys = !(has_real_targets || self.no_probes);
        plan.min_coverage = self.min_coverage.or(settings.min_coverage);
        plan.skipped_tools = settings.skip;
        Ok(Scan { plan, calls, idle: self.idle, max_servers: self.max_servers.into() })
    }
}

/// `70%`, `70` or `0.7`.
fn parse_share(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').trim().parse::<f64>().ok();
    let share = number
        .map(|number| if text.ends_with('%') || number > 1.0 { number / 100.0 } else { number });
    share.filter(|share| (0.0..=1.0).contains(share)).ok_or("give a share, such as 70% or 0.7")
}

fn parse_idle(text: &str) -> Result<Duration, String> {
    if matches!(text, "0" | "0s") { Ok(Duration::ZERO) } else { values::duration(text) }
}
