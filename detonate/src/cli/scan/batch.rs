//! `detonate scan --list`, `--config` and `--discover`: scans every server that some files name.
//!
//! Each [`Entry`] becomes a [`Job`] with an evidence folder of its own, and one that cannot be scanned still
//! gets its row in the summary.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use sha2::{Digest as _, Sha256};

use super::entry::{Entry, Line};
use super::{Args, configs, list, print};
use crate::cli::run_flags::{DEFAULT_OUT, RunFlags};
use crate::cli::transport_flags::TransportFlags;
use crate::error::{Context, Error, Result, Status};
use crate::gate::lock::Lock;
use crate::gate::policy::Policy;
use crate::package::folder_name;
use crate::scan::batch::{self, Batch, Job, Options, Row};
use crate::scan::{Locks, Scan};
use crate::session::{Host, Plan};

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
    let (shard, mut folders) = (args.shard.unwrap_or_default(), Folders::default());
    let (mut jobs, mut names, mut list) = (Vec::new(), Vec::new(), Sha256::new());
    for (index, entry) in entries.into_iter().enumerate() {
        let plain = folder_name(&entry.name);
        let folder = folders.take(&plain);
        let name = if folder == plain { entry.name.clone() } else { folder.clone() };
        // A config's entries hold paths, which differ between the machines of its shards.
        let line = entry.line.as_ref().ok().filter(|_| args.list.is_some());
        list.update(format!("{:?}", (&name, line)));
        names.push(name.clone());
        if shard.holds(index) {
            jobs.push(job(args, Entry { name, ..entry }, &out.join(folder)));
        }
    }
    let batch = Batch { out, jobs: args.jobs.unwrap_or(1).into(), resume: !args.no_resume };
    let options = Options {
        shard: Some((shard, HEXLOWER.encode(&list.finalize()))),
        skip_unchanged: args.skip_unchanged,
        stop_without_sandbox: args.exit_zero,
    };
    let table = host.block_on(batch.run_with(host, jobs, &names, &options))?;
    if !names.is_empty() {
        print(format!("{table}{}", batch::where_to_read(&batch.out)));
    }
    Ok(if args.exit_zero { Status::Clean } else { table.status() } as u8)
}

/// The names of the servers' folders so far, each with the last number that was put after it.
#[derive(Default)]
struct Folders(HashMap<String, usize>);

impl Folders {
    /// `plain` if it is free, or else `plain-2`, `plain-3` and so on.
    fn take(&mut self, plain: &str) -> String {
        let mut folder = plain.to_owned();
        while self.0.contains_key(&folder) || batch::is_reserved(&folder) {
            let number = self.0.entry(plain.to_owned()).or_insert(1);
            *number += 1;
            folder = format!("{plain}-{number}");
        }
        self.0.insert(folder.clone(), 1);
        folder
    }
}

fn job(args: &Args, Entry { name, place, line }: Entry, out: &Path) -> Job {
    let work = match line {
        Ok(line) => prepare(args, &name, line, out).map_err(|error| Row::failed(&name, &error)),
        Err(row) => Err(Row { name: name.clone(), ..*row }),
    };
    match work {
        Ok(mut work) => {
            let key = key(&work.0, &work.1);
            work.0.plan.declared_at = Some(place);
            Job { name, key, work: Ok(work) }
        }
        Err(row) => {
            Job { key: name.clone(), name, work: Err(Row { declared_at: Some(place), ..row }) }
        }
    }
}

/// The same for two scans with the same entry and flags, wherever their evidence goes.
fn key(scan: &Scan, locks: &Locks) -> String {
    // The answers to replay are in no fixed order, and their file is compared with the server's own.
    let plan = Plan { out: PathBuf::new(), replay: None, ..scan.plan.clone() };
    let key = format!("{:?}", (Scan { plan, ..scan.clone() }, locks));
    // Canaries are new in each run.
    scan.plan.stand_ins.iter().fold(key, |key, canary| key.replace(&canary.value, ""))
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
