//! `detonate report`: builds the reports again from an evidence folder, or from a log that strace
//! wrote. It starts no server and needs no root.

mod many;

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use self::many::Runs;
use crate::analysis::{self, Analyzer, Report, Severity, Source};
use crate::console::try_print;
use crate::error::{Context, Error, Result, Status};
use crate::evidence::ServerRecord;
use crate::gate::policy::Policy;
use crate::report;
use crate::session::Mode;
use crate::text::inert_json;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  detonate report --mode adversarial     Rebuild the report in trace-output/adversarial
  detonate report --follow DIR           Watch a running proxy, call by call
  detonate report DIR --all              List every run there, and sum them up
  detonate report DIR --policy FILE      Try exceptions, with no new run
  detonate report server.strace          Read a log of strace -f -ttt")]
pub(super) struct Args {
    /// An evidence folder, or a log of `strace -f -ttt` [default: trace-output]
    #[arg(value_name = "DIR")]
    path: Option<PathBuf>,
    /// Read the evidence of a demonstration, in trace-output/MODE
    #[arg(long, value_enum, conflicts_with = "path")]
    mode: Option<Mode>,
    /// Print each call as it ends, until the run does
    #[arg(short, long)]
    follow: bool,
    /// List every run in the folder and in the folders in it, and sum them up. Nothing is written
    #[arg(long, visible_alias = "list", conflicts_with_all = ["follow", "out"])]
    all: bool,
    /// Exit with 1 on a finding of this severity or above, and with 3 on a gap
    #[arg(long, value_enum, value_name = "SEVERITY")]
    fail_on: Option<Severity>,
    /// Judge by this file's exceptions in place of the run's. Reports are written only to --out
    #[arg(long, value_name = "FILE", conflicts_with = "follow")]
    policy: Option<PathBuf>,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Write the reports here, and not beside the evidence
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print the JSON Schema of report.json, and exit
    #[arg(long, exclusive = true)]
    schema: bool,
    /// Keep the report of the proxy that is on stdin and stdout
    #[arg(long, hide = true)]
    keep: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// The summary
    Text,
    /// The first screen of report.md
    Markdown,
    /// All of report.json
    Json,
}

pub(super) fn run(args: Args) -> Result<u8> {
    if args.schema {
        let mut schema = Vec::new();
        report::json::write_schema(&mut schema).context("cannot print")?;
        return try_print(String::from_utf8_lossy(&schema)).map(|()| 0);
    }
    crate::privileged::drop_to_caller()?;
    let path = args.evidence();
    let policy = args.policy.as_deref().map(|file| Policy::load(Some(file))).transpose()?;
    let runs = Runs { out: &path, policy: policy.as_ref() };
    if args.all {
        return runs.show_all(args.format, args.fail_on).map(|status| status as u8);
    } else if args.follow {
        await_evidence(&path);
    } else if args.keep {
        return report::keeper::keep(&Source::find(&path)?.folder).map(|()| 0);
    }
    // A proxy's session is not linked until its first call.
    let source = Source::find(&path).or_else(|error| Source::find(&runs.newest().ok_or(error)?))?;
    // A trial must not leave a verdict on view that the run's own exceptions do not give.
    let is_written = args.policy.is_none() || args.out.is_some();
    let folder = is_written.then(|| args.destination(&source)).transpose()?;
    let report = match &policy {
        Some(policy) => judge_by(policy, &source.path())?,
        None if args.follow => follow(&source, args.format)?,
        None => analysis::analyze(&source.path())?,
    };
    if let Some(folder) = &folder {
        report::write_all(folder, &report)?;
        if let Some(outer) = source.outer.as_ref().filter(|_| args.out.is_none()) {
            report::relink(outer, folder)?;
        }
    }
    print(&report, args.format)?;
    if let Some(folder) = &folder {
        log::info!("wrote report.json and report.md in {}", shown(&path, folder).display());
    }
    let status = args.fail_on.map_or(Status::Clean, |severity| report.status(severity));
    let status =
        many::worst([status, runs.show_others(&source.folder, args.format, args.fail_on)?]);
    // The process ends here, and that frees a large report much faster.
    std::mem::forget(report);
    Ok(status as u8)
}

/// The report on the evidence at `path`, with the exceptions of `policy` in place of the run's.
fn judge_by(policy: &Policy, path: &Path) -> Result<Report> {
    let exceptions = |server: &ServerRecord| policy.server(&server.name, &server.source).exceptions;
    analysis::analyze_with_exceptions(path, exceptions)
}

impl Args {
    fn evidence(&self) -> PathBuf {
        let default = Path::new(super::run_flags::DEFAULT_OUT);
        let Some(mode) = self.mode else {
            return self.path.as_deref().unwrap_or(default).to_owned();
        };
        // A bare `trace` runs the filesystem demonstration too, into the default folder itself.
        let own = default.join(mode.name());
        let is_bare = || {
            let run = std::fs::read(default.join(crate::evidence::RUN)).unwrap_or_default();
            let run = serde_json::from_slice::<crate::evidence::Run>(&run);
            run.is_ok_and(|run| run.server.source == format!("mode:{}", mode.name()))
        };
        if !self.follow && !own.exists() && is_bare() { default.to_owned() } else { own }
    }

    fn destination(&self, source: &Source) -> Result<PathBuf> {
        let Some(out) = &self.out else {
            if source.import.is_some() && source.folder.join(crate::evidence::RUN).exists() {
                let message =
                    format!("{} holds the reports of another run", source.folder.display());
                return Err(Error::usage(message).remedy("--out DIR"));
            }
            return Ok(source.folder.clone());
        };
        let made = DirBuilder::new().recursive(true).mode(0o700).create(out);
        made.context(format_args!("cannot create {}", out.display())).map(|()| out.clone())
    }
}

/// A proxy shows its run only at the first call, so there may be nothing to follow yet.
fn await_evidence(path: &Path) {
    let is_forbidden =
        || path.read_dir().is_err_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied);
    let may_come = || Source::find(path).is_err() && !is_forbidden();
    if may_come() {
        log::info!("waiting for a run in {}", path.display());
    }
    while may_come() {
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn follow(source: &Source, format: Format) -> Result<Report> {
    let mut analyzer = Analyzer::open(&source.path())?;
    analyzer.forget();
    loop {
        for line in analyzer.poll()?.iter().map(report::call_line) {
            match format {
                Format::Text => try_print(line)?,
                Format::Markdown | Format::Json => crate::console::say(line),
            }
        }
        if !analyzer.is_running() {
            return analyzer.report();
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn print(report: &Report, format: Format) -> Result<()> {
    try_print(match format {
        Format::Text => report::summary(report),
        Format::Markdown => report::markdown_summary(report),
        Format::Json => {
            inert_json(&serde_json::to_string_pretty(report).context("cannot print")?) + "\n"
        }
    })
}

/// `path` as the user gave it, if the reports can be found there.
fn shown<'a>(path: &'a Path, folder: &'a Path) -> &'a Path {
    let leads_there =
        path.join("report.md").canonicalize().is_ok_and(|real| real.parent() == Some(folder));
    if leads_there { path } else { folder }
}
