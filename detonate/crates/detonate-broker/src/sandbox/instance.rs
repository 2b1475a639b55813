//! One sandbox of either kind, as the broker holds it from its start to its removal.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd as _, OwnedFd};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::cgroup::{Cgroup, Hierarchies};
use super::channel::Channel;
use super::disk_watch::DiskWatch;
use super::furnish::furnish;
use super::init::{Launch, Release, Report};
use super::order::{Item, Order};
use super::process::Process;
use super::{Account, Exit, FileIdentity, HOME, Limits, PATH, Reached};
use detonate_evidence::error::{Context as _, Error, Remedy as _, Result};

/// What differs between the sandboxes: how the confined init comes to be, and what is left of it.
pub(crate) trait Shell: Send {
    /// Starts init as `account`, confined and waiting.
    fn start(&mut self, account: &Account, limits: &Limits) -> Result<Started>;

    /// What an image brings.
    fn defaults(&self) -> Defaults {
        Defaults::default()
    }

    /// Removes all that [`Shell::start`] made, even if it failed half way.
    fn remove(&mut self) -> Result<()>;
}

/// An image's own settings.
#[derive(Clone, Debug, Default)]
pub(crate) struct Defaults {
    pub(super) entrypoint: Vec<String>,
    pub(super) args: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) workdir: Option<PathBuf>,
    pub(super) volumes: BTreeSet<PathBuf>,
}

/// A running init.
#[derive(Debug)]
pub(crate) struct Started {
    /// A name that the path of its cgroup contains.
    pub(super) id: String,
    pub(super) pid: u32,
    pub(super) channel: Channel,
}

impl Started {
    pub(super) fn instruct(&self, instruction: &impl Serialize, fds: &[OwnedFd]) -> Result<()> {
        let sent = self.channel.send(instruction, fds);
        match sent.and_then(|()| self.channel.receive()) {
            Ok((Report::Done(result), _)) => result,
            _ => Err(Error::new("the sandbox ended before the server could start")
                .remedy("raise --max-memory or --max-processes")),
        }
    }
}

/// What the caller learns of a new sandbox.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    pub(crate) container: String,
    pub(crate) cgroup: PathBuf,
    pub(crate) cgroup_id: u64,
    pub(crate) init_pid: u32,
    pub(crate) command: Vec<String>,
    pub(crate) canaries: Vec<FileIdentity>,
}

/// A new sandbox.
pub(crate) struct Built {
    pub(crate) instance: Instance,
    pub(crate) description: Description,
    /// Standard input, output and error, the freezer, and the witness if there is a canary.
    pub(crate) descriptors: Vec<OwnedFd>,
}

/// Removes the shell, at the latest when dropped.
struct Owned(Mutex<Option<Box<dyn Shell>>>);

impl Owned {
    fn remove(&self) -> Result<()> {
        let mut shell = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        shell.take().map_or(Ok(()), |mut shell| shell.remove())
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if let Err(error) = self.remove() {
            log::warn!("{}", error.message);
        }
    }
}

pub(crate) struct Instance {
    started: Started,
    init: Process,
    cgroup: Cgroup,
    disk: DiskWatch,
    disk_full: AtomicBool,
    destroyed: AtomicBool,
    shell: Owned,
}

impl Instance {
    /// Builds the sandbox, and holds it just before its entrypoint.
    pub(crate) fn build(
        mut shell: Box<dyn Shell>,
        mut order: Order,
        sources: Vec<OwnedFd>,
        caller: &Account,
    ) -> Result<Built> {
        let account = caller.for_server();
        let defaults = shell.defaults();
        let started = shell.start(&account, &order.limits);
        let shell = Owned(Mutex::new(Some(shell)));
        let started = started?;
        let (init, cgroup) = inspect(&started, &account)?;

        for volume in &defaults.volumes {
            order.items.entry(volume.clone()).or_insert(Item::Scratch);
        }
        let namespace = init.file("ns/mnt").context("cannot reach the sandbox")?;
        let furnished = furnish(namespace.as_fd(), &order, &sources, caller)?;
        let disk = DiskWatch::new(&order, &sources, furnished.scratch);
        let launch = launch(order, defaults);
        let (mut descriptors, theirs) =
            pipes(&account).context("cannot make the server's pipes")?;
        started.instruct(&launch, &theirs)?;

        let what = format!("cannot open the cgroup {}", cgroup.folder.display());
        let freezer = File::options().write(true).open(cgroup.folder.join("cgroup.freeze"));
        descriptors.push(freezer.context(&what)?.into());
        descriptors.extend(furnished.witness);
        let description = Description {
            container: started.id.clone(),
            cgroup: cgroup.folder.clone(),
            cgroup_id: cgroup.folder.metadata().context(&what)?.ino(),
            init_pid: started.pid,
            command: launch.argv,
            canaries: furnished.canaries,
        };
        let (disk_full, destroyed) = Default::default();
        let instance = Self { started, init, cgroup, disk, disk_full, destroyed, shell };
        Ok(Built { instance, description, descriptors })
    }

    pub(crate) fn cgroup(&self) -> &Path {
        &self.cgroup.folder
    }

    pub(crate) fn network(&self) -> Result<File> {
        self.init.file("ns/net").context("cannot reach the sandbox's network")
    }

    pub(crate) fn release(&self) -> Result<()> {
        self.started.instruct(&Release, &[])
    }

    /// After the release: calls `exited` when the entrypoint ends, and returns when all else has.
    pub(crate) fn supervise(&self, exited: impl FnOnce(Exit)) {
        let exit = match self.next_report() {
            Some(Report::Exited(exit)) => exit,
            _ => Exit {
                signal: Some(libc::SIGKILL),
                vanished: !self.destroyed.load(Ordering::Relaxed),
                ..Exit::default()
            },
        };
        let too_long = exit.signal == Some(libc::SIGXFSZ);
        let disk_full = self.disk_full.fetch_or(too_long, Ordering::Relaxed) || too_long;
        let oom = !exit.success() && self.cgroup.hit_memory_limit();
        exited(Exit { oom, disk_full, vanished: exit.vanished && !oom, ..exit });
        if self.next_report().is_none() {
            self.init.ends_within(Duration::from_secs(20));
        }
    }

    pub(crate) fn limits_reached(&self) -> Vec<Reached> {
        let limits = [
            (Reached::Memory, self.cgroup.hit_memory_limit()),
            (Reached::Processes, self.cgroup.hit_process_limit()),
            (Reached::Scratch, self.disk.scratch_filled()),
            (Reached::Disk, self.disk_full.load(Ordering::Relaxed)),
        ];
        limits.into_iter().filter_map(|(limit, reached)| reached.then_some(limit)).collect()
    }

    fn next_report(&self) -> Option<Report> {
        while self.disk.exceeded_before(self.started.channel.as_fd(), &self.cgroup) {
            if !self.disk_full.swap(true, Ordering::Relaxed) {
                log::warn!("the server wrote more to its mounts than the disk limit allows");
            }
            self.signal(Signal::KILL);
        }
        self.started.channel.receive().ok().map(|(report, _)| report)
    }

    /// Signals every process but init.
    pub(crate) fn signal(&self, signal: Signal) {
        let others = self.cgroup.members().into_iter().filter(|&pid| pid != self.init.pid);
        for process in others.filter_map(|pid| Process::open(pid).ok()) {
            // The number may have passed to a process outside since it was listed.
            if process.read("cgroup").is_ok_and(|listing| listing.contains(&self.started.id)) {
                process.signal(signal);
            }
        }
    }

    /// Kills every process, frozen or not, and waits until they are gone.
    pub(crate) fn kill(&self) {
        self.destroyed.store(true, Ordering::Relaxed);
        self.init.signal(Signal::KILL);
        self.init.ends_within(Duration::from_secs(20));
    }

    /// Removes what is left after [`Instance::kill`].
    pub(crate) fn remove(&self) -> Result<()> {
        self.shell.remove()
    }
}

fn inspect(started: &Started, account: &Account) -> Result<(Process, Cgroup)> {
    let remedy = "use an engine on this kernel with runc or crun, or --sandbox native";
    let init = Process::open(started.pid)
        .context("cannot find the sandbox on this host")
        .remedy(remedy)?;
    let listing = init.read("cgroup").context("cannot read the sandbox's cgroup")?;
    let cgroup = Hierarchies::find()?
        .membership(&listing)
        .filter(|cgroup| cgroup.folder.to_string_lossy().contains(&started.id))
        .ok_or_else(|| {
            Error::new("cannot trace the sandbox: it has no version 2 cgroup of its own")
                .remedy(remedy)
        })?;
    init.check_confinement(account).context("the sandbox is not confined").remedy(remedy)?;
    Ok((init, cgroup))
}

fn launch(order: Order, image: Defaults) -> Launch {
    let argv = match (order.command.is_empty(), order.args.is_empty()) {
        (true, true) => [image.entrypoint, image.args],
        (true, false) => [image.entrypoint, order.args],
        (false, _) => [order.command, order.args],
    };
    let pairs =
        |pairs: [(&str, &str); 2]| pairs.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let mut env = BTreeMap::from(pairs([("PATH", PATH), ("LANG", "C.UTF-8")]));
    env.extend(image.env);
    env.extend(pairs([("HOME", HOME), ("USER", "sandbox")]));
    env.extend(order.env);
    let workdir = order.workdir.or(image.workdir).unwrap_or_else(|| HOME.into());
    Launch { argv: argv.concat(), env, workdir, file_bytes: order.limits.disk_bytes }
}

/// Our ends and the server's. It owns the pipes, or it could not reopen `/dev/stdout`.
fn pipes(account: &Account) -> io::Result<(Vec<OwnedFd>, Vec<OwnedFd>)> {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for server_reads in [true, false, false] {
        let (reader, writer) = io::pipe()?;
        std::os::unix::fs::fchown(&reader, Some(account.uid), Some(account.gid))?;
        let (reading, writing) =
            if server_reads { (&mut theirs, &mut ours) } else { (&mut ours, &mut theirs) };
        reading.push(reader.into());
        writing.push(writer.into());
    }
    Ok((ours, theirs))
}
