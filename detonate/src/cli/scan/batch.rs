//! `detonate scan --list`, `--config` and `--discover`: scans every server that some files name.
//!
//! Each [`Entry`] becomes a [`Job`] with an evidence folder of its own, and one that cannot be scanned still
//! gets its row in the summary.

use std::collections::HashSet;
use std::path::Path;

use super::entry::{Entry, Line};
use super::{Args, configs, list, print};
use crate::cli::run_flags::{DEFAULT_OUT, RunFlags};
use crate::cli::transport_flags::TransportFlags;
use crate::error::{Context, Error, Result};
use crate::evidence::Canary;
use crate::gate::lock::Lock;
use crate::gate::policy::Policy;
use crate::package::folder_name;
use crate::scan::batch::{Batch, Job, Row};
use crate::scan::{Locks, Scan};
use crate::session::Host;

pub(super) fn run(host: &Host, args: &Args) -> Result<u8> {
    let (file, entries) = match (&args.config, &args.list) {
        (Some(config), _) => (&**config, configs::read(config, args)?),
        (_, Some(list)) => (&**list, list::read(list)?),
        (None, None) => (Path::new("discover"), configs::discover(args)?),
    };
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
            jobs.push(job(args, Entry { name, ..entry }, &out.join(folder)));
        }
    }
    let batch = Batch { out, jobs: args.jobs.unwrap_or(1).into(), resume: !args.no_resume };
    let table = host.block_on(batch.run_shard(host, jobs, &all))?;
    if !all.is_empty() {
        print(format!("{table}Reports: {}/NAME/report.md\n", batch.out.display()));
    }
    Ok(table.status() as u8)
}

fn job(args: &Args, Entry { name, place, line }: Entry, out: &Path) -> Job {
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
        work.0.plan.declared_at = Some(place);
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
        source: line.source.or(&shared.source),
        with: [shared.with.clone(), line.with].concat(),
        env: [line.env, shared.env.clone()].concat(),
        mount: [line.mounts, shared.mount.clone()].concat(),
        transport: TransportFlags {
            transport: line.transport.transport.or(shared.transport.transport),
            ..line.transport
        },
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
