//! The command line. One definition serves parsing, help, the man page and completions.
//!
//! Each subcommand has a module with its `Args` and a `run` function, which gives the exit status.
//! The doc comments of flags and subcommands are the help text.

mod approve;
mod clean;
mod completions;
mod diff;
mod doctor;
mod enforce_flags;
mod job;
mod keep_flags;
mod limit_flags;
mod merge;
mod proxy;
mod report;
mod run_flags;
mod scan;
mod secret_flag;
mod setup;
mod source_flags;
mod strace;
mod summary;
mod trace;
mod transport_flags;
mod values;
mod workdir_flag;
mod wrap;

use std::io::Write as _;
use std::process::ExitCode;

use clap::Parser;
use log::{Level, LevelFilter};

use crate::console::{self, Console};
use crate::error::Result;

const EXAMPLES: &str = "\
Examples:
  sudo detonate trace                          Trace the filesystem demonstration
  sudo detonate scan npm:mcp-hello-world       Vet a published server
  detonate proxy --mode filesystem             Stand between an agent and a server
  detonate report --mode filesystem            Rebuild a report from its evidence

Exit status: 0 clean, 1 findings, 2 wrong usage, 3 incomplete, 4 could not run.";

/// Shows what an MCP server really does, with evidence from the kernel
#[derive(Debug, Parser)]
#[command(name = "detonate", version, after_help = EXAMPLES)]
struct Cli {
    /// Show diagnostics, the kernel programs' too
    #[arg(short, long, global = true)]
    verbose: bool,
    #[command(subcommand)]
    command: Subcommand,
}

#[derive(Debug, clap::Subcommand)]
enum Subcommand {
    /// Start a server, list its tools, make some calls, and record what it does
    Trace(Box<trace::Args>),
    /// Stand between an MCP client and a sandboxed server, on stdio
    Proxy(Box<proxy::Args>),
    /// Exercise and probe every tool of a server
    Scan(Box<scan::Args>),
    /// Make one summary from the folders of a scan's shards
    Merge(merge::Args),
    /// Print a Kubernetes Job that scans a list of servers in shards
    Job(job::Args),
    /// Build the report from an evidence folder
    Report(report::Args),
    /// Show what changed in behaviour between two runs or locks
    Diff(diff::Args),
    /// Add what a proxy refused to its lock
    Approve(approve::Args),
    /// Trace any command, with strace's flags and no sandbox
    Strace(strace::Args),
    /// Check whether this host can trace, and name the remedy for what is missing
    Doctor(doctor::Args),
    /// Let an ordinary user's agent start the proxy
    Setup(setup::Args),
    /// Remove detonate's caches and images, and anything that a crash left, or old runs
    Clean(clean::Args),
    /// Put the proxy in front of a server in a client's config
    Wrap(wrap::Args),
    /// Take the proxy out of a client's config
    Unwrap(wrap::UnwrapArgs),
    /// Print shell completions or the man page
    Completions(completions::Args),
}

impl Subcommand {
    /// Gives the exit status.
    fn run(self) -> Result<u8> {
        match self {
            Self::Trace(args) => trace::run(*args),
            Self::Proxy(args) => proxy::run(*args),
            Self::Scan(args) => scan::run(*args),
            Self::Merge(args) => merge::run(args),
            Self::Job(args) => job::run(args),
            Self::Report(args) => report::run(args),
            Self::Diff(args) => diff::run(args),
            Self::Approve(args) => approve::run(args),
            Self::Strace(args) => strace::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Setup(args) => setup::run(args),
            Self::Clean(args) => clean::run(args),
            Self::Wrap(args) => wrap::run(args),
            Self::Unwrap(args) => wrap::unwrap(args),
            Self::Completions(args) => completions::run(args),
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    if let Some(status) = crate::privileged::internal_role() {
        return status;
    }
    let cli = Cli::parse();
    start_logging(cli.verbose);
    let status = cli.command.run().unwrap_or_else(|error| {
        console::say(format!("error: {error}\n"));
        error.status as u8
    });
    console::drain();
    ExitCode::from(status)
}

/// Progress is `log::info!` and diagnostics are `log::debug!`. Both go to stderr, as plain text.
fn start_logging(verbose: bool) {
    let level = if verbose { LevelFilter::Debug } else { LevelFilter::Info };
    env_logger::Builder::new()
        .filter_module("detonate", level)
        .target(env_logger::Target::Pipe(Box::new(Console)))
        .format(|out, record| {
            let label = if record.level() <= Level::Warn { "warning: " } else { "" };
            writeln!(out, "detonate: {label}{}", crate::text::visible(&record.args().to_string()))
        })
        .init();
}
