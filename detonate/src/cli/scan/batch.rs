//! `detonate scan --list` and `--config`: scans every server that a file names.
//!
//! An *entry* is one server of that file. Each becomes a [`Job`] with an evidence folder of its
//! own, and an entry that cannot be scanned still gets its row in the summary.

use std::collections::HashSet;
use std::path::Path;

use clap::Parser;
use serde_json::Value;

use super::{Args, print};
use crate::cli::run_flags::{DEFAULT_OUT, RunFlags};
use crate::cli::values;
use crate::clients;
use crate::error::{Context, Error, Result};
use crate::evidence::Canary;
use crate::gate::lock::Lock;
use crate::gate::policy::Policy;
use crate::package::{Expected, Source, folder_name};
use crate::scan::batch::{Batch, Job, Outcome, Row};
use crate::scan::{Locks, Scan};
use crate::session::Host;
use crate::textfile::TextFile;

/// The words of one line of a list. A config's server is put in the same form.
#[derive(Debug, Default, Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Line {
    server: String,
    #[arg(last = true)]
    args: Vec<String>,
    #[arg(long)]
    name: Option<String>,
    #[arg(long)]
    bin: Option<String>,
    #[arg(long)]
    with: Vec<String>,
    #[arg(long)]
    env: Vec<String>,
    #[arg(long, value_parser = values::call)]
    call: Vec<(String, Value)>,
    #[arg(skip)]
    stand_ins: Vec<Canary>,
    #[arg(skip)]
    expected: Expected,
}

/// A server of a list or a config.
struct Entry {
    name: String,
    /// Its line in the file.
    number: usize,
    /// What to scan, or why not.
    line: Result<Line, Box<Row>>,
}

pub(super) fn run(host: &Host, args: &Args) -> Result<u8> {
    let (file, entries) = match (&args.config, &args.list) {
        (Some(config), _) => (config, from_config(config)?),
        (None, list) => {
            let list = list.as_ref().expect("one of the two flags was given");
            (list, from_list(&TextFile::read(list)?))
        }
    };
    if entries.is_empty() {
        return Err(Error::usage(format!("{} names no server", file.display()))
            .remedy("a list has one SERVER on each line, such as npm:NAME -- ARGS"));
    }
    // A mistake that every server would share is reported once.
    Policy::load(args.flags.policy.as_deref())?;
    if let Some(folder) = args.lock.as_ref().filter(|folder| !folder.is_dir()) {
        return Err(Error::usage(format!("--lock: {} is not a folder", folder.display()))
            .remedy("a folder of NAME.lock files, as --write-lock makes for many servers"));
    }
    if let Some(folder) = &args.write_lock {
        std::fs::create_dir_all(folder)
            .context(format_args!("cannot create {}", folder.display()))?;
    }

    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let default = || Path::new(DEFAULT_OUT).join(format!("{}-scan", folder_name(&stem)));
    let out = args.flags.out.clone().unwrap_or_else(default);
    let mut taken = HashSet::from(
        ["runs", "latest", "summary.md", "summary.json", "report.sarif"].map(String::from),
    );
    let (mut jobs, mut all) = (Vec::new(), Vec::new());
    for (index, entry) in entries.into_iter().enumerate() {
        let plain = folder_name(&entry.name);
        let mut names =
            [plain.clone()].into_iter().chain((2..).map(|nth| format!("{plain}-{nth}")));
        let folder = names.find(|name| taken.insert(name.clone())).unwrap_or_default();
        let name = if folder == plain { entry.name.clone() } else { folder.clone() };
        all.push(name.clone());
        if args.shard.unwrap_or_default().holds(index) {
            jobs.push(job(args, Entry { name, ..entry }, file, &out.join(folder)));
        }
    }
    let batch = Batch { out, jobs: args.jobs.unwrap_or(1).into(), resume: !args.no_resume };
    let table = host.block_on(batch.run_shard(host, jobs, &all))?;
    print(format!("{table}Reports: {}/NAME/report.md\n", batch.out.display()));
    Ok(table.status() as u8)
}

fn job(args: &Args, Entry { name, number, line }: Entry, file: &Path, out: &Path) -> Job {
    let line = match line {
        Ok(line) => line,
        Err(row) => {
            return Job { key: name.clone(), work: Err(Row { name: name.clone(), ..*row }), name };
        }
    };
    let stand_ins = line.stand_ins.clone();
    let mut work = prepare(args, &name, line, out).map_err(|error| Row::failed(&name, &error));
    // Canaries are new in each run.
    let without = |key: String, canary: &Canary| key.replace(&canary.value, "");
    let key = stand_ins.iter().fold(format!("{work:?}"), without);
    if let Ok(work) = &mut work {
        work.0.plan.declared_at = Some(format!("{}:{number}", file.display()));
    }
    Job { name, key, work }
}

/// The scan of one entry, with its own flags laid over the shared ones.
fn prepare(args: &Args, name: &str, line: Line, out: &Path) -> Result<Box<(Scan, Locks)>> {
    let shared = args.flags.clone();
    let flags = RunFlags {
        server: Some(line.server),
        args: line.args,
        bin: line.bin,
        expected: line.expected,
        with: [shared.with.clone(), line.with].concat(),
        env: [line.env, shared.env.clone()].concat(),
        out: Some(out.to_owned()),
        ..shared
    };
    let mut scan = args.scan(flags, Some(name), line.call)?;
    scan.plan.stand_ins.extend(line.stand_ins);
    let lock = format!("{}.lock", out.file_name().unwrap_or_default().display());
    let approved = args.lock.as_ref().map(|folder| folder.join(&lock));
    let locks = Locks {
        is_missing: approved.as_ref().is_some_and(|file| !file.exists()),
        approved: approved.filter(|file| file.exists()).as_deref().map(Lock::read).transpose()?,
        write: args.write_lock.as_ref().map(|folder| folder.join(&lock)),
    };
    locks.check()?;
    Ok(Box::new((scan, locks)))
}

fn from_config(path: &Path) -> Result<Vec<Entry>> {
    let entry = |entry: clients::Entry| {
        let outcome = if entry.is_local { Outcome::CouldNotRun } else { Outcome::NotScanned };
        let refusal = |why| Row { is_refused: true, ..Row::new(&entry.name, outcome, why) }.into();
        let line = entry.server.map_err(refusal).map(|server| {
            server.notes.iter().for_each(|note| log::info!("{}: {note}", entry.name));
            Line {
                server: server.source,
                args: server.args,
                bin: server.bin,
                with: server.with,
                expected: server.expected,
                env: server.env.iter().map(|(name, value)| format!("{name}={value}")).collect(),
                stand_ins: server.canaries,
                ..Line::default()
            }
        });
        Entry { name: entry.name, number: entry.line, line }
    };
    Ok(clients::read(path)?.into_iter().map(entry).collect())
}

fn from_list(file: &TextFile) -> Vec<Entry> {
    let text = file.text.replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\n', '\r']));
    lines.filter_map(|(number, text)| list_entry(&file.path, number, text)).collect()
}

/// A line is split as a shell would split it, so `#` begins a comment.
fn list_entry(file: &Path, number: usize, text: &str) -> Option<Entry> {
    const USAGE: &str = "SERVER [--name NAME] [--bin NAME] [--with SPEC] [--env KEY=VALUE] \
                         [--call TOOL=JSON] [-- ARGS]";
    let line = match shlex::split(text) {
        Some(words) if words.is_empty() => return None,
        Some(words) => {
            Line::try_parse_from(words).map_err(|error| format!("{}; try: {USAGE}", error.kind()))
        }
        None => Err("a quote is not closed".to_owned()),
    };
    let name_of = |line: &Line| {
        line.name.clone().or_else(|| Some(line.server.parse::<Source>().ok()?.name()))
    };
    let name = line.as_ref().ok().and_then(name_of).unwrap_or_else(|| format!("line-{number}"));
    let place = format!("{}:{number}", file.display());
    let line =
        line.map_err(|why| Row::new(&name, Outcome::CouldNotRun, format!("{place}: {why}")).into());
    Some(Entry { name, number, line })
}
