//! `cargo xtask bench`: measures speed and memory, and compares each figure with its target.
//!
//! Most targets are ratios to a baseline that is measured in the same run, so they depend little on
//! the machine. To add a benchmark, write a function that takes a [`Bench`], and list it in
//! [`BENCHMARKS`].

mod baseline;
mod fetch;
mod figures;
mod harness;
mod html;
mod lock;
mod merge;
mod proxy;
mod report;
mod scan;
mod startup;
mod tracer;
mod upload;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, bail, ensure};

use self::figures::{interleaved_medians, percentile, print_figure, print_with_target};
use self::harness::{Bench, Measurement};
use crate::host;

type Benchmark = (&'static str, &'static str, fn(&Bench) -> Result<()>);

/// The name, what it measures, and the function.
const BENCHMARKS: &[Benchmark] = &[
    ("html", "opening report.html", html::run),
    ("lock", "repeated scans of real servers against their locks", lock::run),
    ("startup", "the whole `detonate trace` command, already built", startup::run),
    ("upload", "100 MB through the gateway", upload::run),
    ("proxy", "what the proxy adds to a call, and to the first response", proxy::latency),
    ("enforce", "what a lock adds to a call", proxy::enforcement),
    ("exit", "the proxy's exit after many large replies", proxy::exit),
    ("soak", "100,000 calls through one proxy", proxy::soak),
    ("report", "`detonate report` on a million events", report::run),
    ("merge", "`detonate merge` on 10,000 results", merge::run),
    ("open", "open and close in a tight loop, with paths resolved", tracer::open),
    ("short", "`node -e 0`, from start to exit", tracer::short),
    ("server", "the filesystem server: start, one call, exit", tracer::server),
    ("flood", "5 million opens at full speed", tracer::flood),
    ("host", "a syscall in a process that is not traced", tracer::host),
    ("parameters", "a scan of a tool with ever more parameters", scan::parameters),
    ("fetch", "the first fetch of a package", fetch::run),
    ("popular", "warm scans of the popular servers", scan::popular),
];

#[derive(clap::Args)]
pub struct Args {
    /// Measure this binary, instead of building a release
    #[arg(long)]
    binary: Option<PathBuf>,
    /// Compare with this binary, instead of building the first release
    #[arg(long)]
    baseline: Option<PathBuf>,
    /// Run the benchmarks in this process, with no heading
    #[arg(long, hide = true, requires = "binary")]
    in_process: bool,
    /// The benchmarks to run [default: all]
    names: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let known: Vec<_> = BENCHMARKS.iter().map(|(name, ..)| *name).collect();
    if let Some(name) = args.names.iter().find(|name| !known.contains(&name.as_str())) {
        bail!("there is no benchmark `{name}`; there are {}", known.join(", "));
    }
    ensure!(host::is_root(), "the benchmarks need root: try `sudo -E cargo xtask bench`");
    let binary = match &args.binary {
        Some(binary) => std::path::absolute(binary)?,
        None => {
            host::build(host::cargo_for_release(&host::shell()?), ["detonate"]).map(|[it]| it)?
        }
    };
    let baseline = args.baseline.as_deref().map(std::path::absolute).transpose()?;
    let is_chosen = |name: &str| args.names.is_empty() || args.names.iter().any(|one| one == name);
    let mut chosen = BENCHMARKS.iter().filter(|(name, ..)| is_chosen(name));
    if args.in_process {
        return chosen
            .try_for_each(|(.., benchmark)| benchmark(&Bench::new(&binary, baseline.clone())?));
    }
    println!("{}", describe_machine()?);
    let mut failed = Vec::new();
    for (name, subject, _) in chosen {
        println!("\n{name}: {subject}");
        // A child's peak memory starts at its parent's, so one benchmark's data must not count in the next.
        let mut own = Command::new(std::env::current_exe()?);
        own.args(["bench", name, "--in-process", "--binary"]).arg(&binary);
        own.args(baseline.iter().flat_map(|path| ["--baseline".as_ref(), path.as_os_str()]));
        if !own.status()?.success() {
            failed.push(*name);
        }
    }
    ensure!(failed.is_empty(), "these benchmarks failed: {}", failed.join(", "));
    Ok(())
}

fn describe_machine() -> Result<String> {
    let read = std::fs::read_to_string;
    let processors = read("/proc/cpuinfo")?;
    let model = processors.lines().find_map(|line| line.strip_prefix("model name\t: "));
    let load = read("/proc/loadavg")?;
    Ok(format!(
        "{} cores of {}, Linux {}, load {}",
        std::thread::available_parallelism()?,
        model.unwrap_or(std::env::consts::ARCH),
        read("/proc/sys/kernel/osrelease")?.trim(),
        load.split(' ').next().unwrap_or_default()
    ))
}
