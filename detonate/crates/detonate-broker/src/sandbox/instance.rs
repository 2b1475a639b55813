//! One sandbox of either backend, as the broker holds it from its start to its removal. A
//! [`Backend`] supplies a confined init, and all that follows is the same for both.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd as _, OwnedFd};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::cgroup::{Cgroup, CgroupHierarchies};
use super::channel::Channel;
use super::disk_watch::DiskWatch;
use super::init::{InitMessage, Release};
use super::launch::Launch;
use super::loopback;
use super::populate::populate;
use super::process::Process;
use super::wire_spec::{Entry, SCRATCH, WireSpec};
use super::{Account, Exit, FileIdentity, HOME, Limits, PATH, Reached};
use detonate_evidence::error::{Context as _, Error, Remedy as _, Result};
use detonate_evidence::paths::STAND_INS;

/// How long a killed sandbox may take to end. A process in uninterruptible sleep delays it.
const EXIT_TIMEOUT: Duration = Duration::from_secs(20);

/// What differs between the sandboxes: how the confined init comes to be, and what is left of it.
pub(crate) trait Backend: Send {
    /// Starts init as `account`, confined and waiting.
    fn start(&mut self, account: &Account, limits: &Limits) -> Result<InitHandle>;

    /// What an image brings.
    fn defaults(&self) -> ImageDefaults {
        ImageDefaults::default()
    }

    /// The controllers whose limits [`Backend::start`] left to the cgroups above.
    fn inherited_limits(&self) -> Vec<String> {
        Vec::new()
    }

    /// Removes all that [`Backend::start`] made, even if it failed half way.
    fn remove(&mut self) -> Result<()>;
}

/// An image's own settings.
#[derive(Clone, Debug, Default)]
pub(crate) struct ImageDefaults {
    pub(super) entrypoint: Vec<String>,
    pub(super) args: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) workdir: Option<PathBuf>,
    pub(super) volumes: BTreeSet<PathBuf>,
}

/// A running init.
#[derive(Debug)]
pub(crate) struct InitHandle {
    /// A name that the path of its cgroup contains.
    pub(super) id: String,
    pub(super) pid: u32,
    pub(super) channel: Channel,
}

impl InitHandle {
    /// Sends init a request, and waits for its result.
    pub(super) fn request(&self, request: &impl Serialize, fds: &[OwnedFd]) -> Result<()> {
        let sent = self.channel.send_with_fds(request, fds);
        match sent.and_then(|()| self.channel.receive()) {
            Ok((InitMessage::Done(result), _)) => result,
            _ => Err(Error::new("the sandbox ended before the server could start")
                .remedy("raise --max-memory or --max-processes")),
        }
    }
}

/// What the caller learns of a new sandbox.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SandboxInfo {
    pub(crate) container: String,
    pub(crate) cgroup: PathBuf,
    pub(crate) cgroup_id: u64,
    pub(crate) init_pid: u32,
    pub(crate) command: Vec<String>,
    pub(crate) canaries: Vec<FileIdentity>,
    pub(crate) scratch: Vec<PathBuf>,
    pub(crate) inherited_limits: Vec<String>,
}

/// A new sandbox.
pub(crate) struct NewSandbox {
    pub(crate) instance: Instance,
    pub(crate) info: SandboxInfo,
    /// Standard input, output and error, the freezer, inotify if there is a canary, and the scratch folders.
    pub(crate) descriptors: Vec<OwnedFd>,
}

/// Removes what the backend made, at the latest when dropped.
struct BackendGuard(Mutex<Option<Box<dyn Backend>>>);

impl BackendGuard {
    fn remove(&self) -> Result<()> {
        let mut backend = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        backend.take().map_or(Ok(()), |mut backend| backend.remove())
    }
}

impl Drop for BackendGuard {
    fn drop(&mut self) {
        if let Err(error) = self.remove() {
            log::warn!("{}", error.message);
        }
    }
}

pub(crate) struct Instance {
    handle: InitHandle,
    init: Process,
    cgroup: Cgroup,
    disk: DiskWatch,
    disk_full: AtomicBool,
    destroyed: AtomicBool,
    backend: BackendGuard,
}

impl Instance {
    /// Builds the sandbox, and holds it just before its entrypoint.
    pub(crate) fn build(
        mut backend: Box<dyn Backend>,
        mut spec: WireSpec,
        sources: Vec<OwnedFd>,
        caller: &Account,
    ) -> Result<NewSandbox> {
        let account = caller.for_server();
        let defaults = backend.defaults();
        let handle = backend.start(&account, &spec.limits);
        let inherited_limits = backend.inherited_limits();
        let backend = BackendGuard(Mutex::new(Some(backend)));
        let handle = handle?;
        let (init, cgroup) = verify_init(&handle, &account)?;

        for volume in &defaults.volumes {
            spec.entries.entry(volume.clone()).or_insert(Entry::Scratch);
        }
        let namespace = init.file("ns/mnt").context("cannot reach the sandbox")?;
        let populated = populate(namespace.as_fd(), &spec, &sources, caller)?;
        let usual = populated
            .scratch
            .iter()
            .filter(|(guest, _)| SCRATCH.map(Path::new).contains(&&**guest));
        let shared: io::Result<Vec<_>> =
            usual.map(|(guest, folder)| Ok((guest.clone(), folder.try_clone()?))).collect();
        let (scratch, folders): (_, Vec<_>) =
            shared.context("cannot share the scratch folders")?.into_iter().unzip();
        let watched = populated.scratch.into_iter().map(|(_, folder)| folder).collect();
        let disk = DiskWatch::new(&spec, &sources, watched);
        let launch = launch(spec, defaults);
        let (mut descriptors, theirs) =
            pipes(&account).context("cannot make the server's pipes")?;
        handle.request(&launch, &theirs)?;

        let what = format!("cannot open the cgroup {}", cgroup.folder.display());
        let freezer = File::options().write(true).open(cgroup.folder.join("cgroup.freeze"));
        descriptors.push(freezer.context(&what)?.into());
        descriptors.extend(populated.inotify.into_iter().chain(folders));
        let info = SandboxInfo {
            container: handle.id.clone(),
            cgroup: cgroup.folder.clone(),
            cgroup_id: cgroup.folder.metadata().context(&what)?.ino(),
            init_pid: handle.pid,
            command: launch.argv,
            canaries: populated.canaries,
            scratch,
            inherited_limits,
        };
        let (disk_full, destroyed) = Default::default();
        let instance = Self { handle, init, cgroup, disk, disk_full, destroyed, backend };
        Ok(NewSandbox { instance, info, descriptors })
    }

    pub(crate) fn cgroup(&self) -> &Path {
        &self.cgroup.folder
    }

    pub(crate) fn network(&self) -> Result<File> {
        self.init.file("ns/net").context("cannot reach the sandbox's network")
    }

    pub(crate) fn listeners(&self) -> Vec<SocketAddr> {
        loopback::listeners(&self.init)
    }

    pub(crate) fn socket(&self, is_ipv6: bool) -> Result<OwnedFd> {
        loopback::socket(&self.network()?, is_ipv6)
    }

    pub(crate) fn release(&self) -> Result<()> {
        self.handle.request(&Release, &[])
    }

    /// After the release: calls `exited` when the entrypoint ends, and returns when all else has.
    pub(crate) fn supervise(&self, exited: impl FnOnce(Exit)) {
        let exit = match self.next_message() {
            Some(InitMessage::Exited(exit)) => exit,
            _ => Exit {
                signal: Some(libc::SIGKILL),
                vanished: !self.destroyed.load(Ordering::Relaxed),
                ..Exit::default()
            },
        };
        let file_too_large = exit.signal == Some(libc::SIGXFSZ);
        let disk_full =
            self.disk_full.fetch_or(file_too_large, Ordering::Relaxed) || file_too_large;
        let oom = !exit.success() && self.cgroup.hit_memory_limit();
        exited(Exit { oom, disk_full, vanished: exit.vanished && !oom, ..exit });
        if self.next_message().is_none() {
            self.init.ends_within(EXIT_TIMEOUT);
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

    fn next_message(&self) -> Option<InitMessage> {
        while self.disk.exceeded_before(self.handle.channel.as_fd(), &self.cgroup) {
            if !self.disk_full.swap(true, Ordering::Relaxed) {
                log::warn!("the server wrote more to its mounts than the disk limit allows");
            }
            self.signal(Signal::KILL);
        }
        self.handle.channel.receive().ok().map(|(message, _)| message)
    }

    /// Signals every process but init. If a SIGKILL is refused, the whole cgroup is killed.
    pub(crate) fn signal(&self, signal: Signal) {
        let others = self.cgroup.members().into_iter().filter(|&pid| pid != self.init.pid);
        for process in others.filter_map(|pid| Process::open(pid).ok()) {
            // The number may have passed to a process outside since it was listed.
            if process.read("cgroup").is_ok_and(|listing| listing.contains(&self.handle.id))
                && let Err(cause) = process.signal(signal)
            {
                log::debug!("cannot signal a process of the sandbox: {cause}");
                if signal == Signal::KILL {
                    return self.kill_cgroup();
                }
            }
        }
    }

    fn kill_cgroup(&self) {
        self.destroyed.store(true, Ordering::Relaxed);
        if let Err(cause) = self.cgroup.kill() {
            log::warn!("cannot kill the cgroup {}: {cause}", self.cgroup.folder.display());
        }
    }

    /// Kills every process, frozen or not, and waits until they are gone.
    pub(crate) fn kill(&self) {
        self.destroyed.store(true, Ordering::Relaxed);
        if self.init.signal(Signal::KILL).is_err() {
            self.kill_cgroup();
        }
        self.init.ends_within(EXIT_TIMEOUT);
    }

    /// Removes what is left after [`Instance::kill`].
    pub(crate) fn remove(&self) -> Result<()> {
        self.backend.remove()
    }
}

/// Finds init's process and cgroup on the host, and checks that it is confined.
fn verify_init(handle: &InitHandle, account: &Account) -> Result<(Process, Cgroup)> {
    let remedy = "use an engine on this kernel with runc or crun, or --sandbox native";
    let init =
        Process::open(handle.pid).context("cannot find the sandbox on this host").remedy(remedy)?;
    let listing = init.read("cgroup").context("cannot read the sandbox's cgroup")?;
    let cgroup = CgroupHierarchies::find()?
        .membership(&listing)
        .filter(|cgroup| cgroup.folder.to_string_lossy().contains(&handle.id))
        .ok_or_else(|| {
            Error::new("cannot trace the sandbox: it has no version 2 cgroup of its own")
                .remedy(remedy)
        })?;
    init.check_confinement(account).context("the sandbox is not confined").remedy(remedy)?;
    Ok((init, cgroup))
}

/// The spec's command and variables, over the image's and over our defaults.
fn launch(spec: WireSpec, image: ImageDefaults) -> Launch {
    let argv = match (spec.command.is_empty(), spec.args.is_empty()) {
        (true, true) => [image.entrypoint, image.args],
        (true, false) => [image.entrypoint, spec.args],
        (false, _) => [spec.command, spec.args],
    };
    let pairs =
        |pairs: [(&str, &str); 2]| pairs.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let mut env = BTreeMap::from(pairs([("PATH", PATH), ("LANG", "C.UTF-8")]));
    env.extend(image.env);
    env.extend(pairs([("HOME", HOME), ("USER", "sandbox")]));
    env.extend(spec.env);
    if spec.entries.keys().any(|guest| guest.starts_with(STAND_INS)) {
        env.entry("PATH".to_owned()).and_modify(|path| path.extend([":", STAND_INS]));
    }
    let workdir = spec.workdir.or(image.workdir).unwrap_or_else(|| HOME.into());
    Launch {
        argv: argv.concat(),
        env,
        workdir,
        file_bytes: spec.limits.disk_bytes,
        programs: spec.programs,
    }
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
