//! The native backend: namespaces, a cgroup and seccomp, with no daemon and no image. The broker
//! starts init as root in a new PID namespace, and init *confines* itself before it does anything
//! else.

mod browser;
mod interpreters;
mod root;

pub(super) use browser::browser_links;
pub(super) use interpreters::expose_interpreters;

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Child;
use std::sync::Arc;

use nix::sched::{CloneFlags, setns, unshare};
use rustix::process::{DumpableBehavior, Signal};
use rustix::thread::{CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

use super::cgroup::{CgroupHierarchies, Created};
use super::channel::Channel;
use super::cleanup::StateDir;
use super::init::Role;
use super::instance::{Backend, InitHandle};
use super::{Account, HOSTNAME, Limits, seccomp};
use crate::netlink::Netlink;
use detonate_evidence::error::{Context as _, Remedy as _, Result};

const NEEDS_NAMESPACES: &str = "run on the host, or in a container started with --privileged";

/// How init is to confine itself.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Confinement {
    cgroups: Vec<PathBuf>,
    account: Account,
}

/// A native sandbox's cgroups and first process.
#[derive(Debug)]
pub(crate) struct Native {
    name: String,
    state: Arc<StateDir>,
    /// Whether a limit may be left to the cgroups above.
    may_inherit: bool,
    inherited: Vec<String>,
    init: Option<Child>,
}

impl Native {
    pub(crate) fn new(state: Arc<StateDir>, may_inherit: bool) -> Self {
        Self { name: state.next_name(), state, may_inherit, inherited: Vec::new(), init: None }
    }
}

impl Backend for Native {
    fn start(&mut self, account: &Account, limits: &Limits) -> Result<InitHandle> {
        let Created { folders: cgroups, inherited } =
            CgroupHierarchies::find()?.create(&self.name, limits, self.may_inherit)?;
        self.inherited = inherited;
        let (ours, theirs) = UnixStream::pair().context("cannot make a socket")?;
        let spawned = spawn_init(theirs);
        let init =
            self.init.insert(spawned.context("cannot start the sandbox").remedy(NEEDS_NAMESPACES)?);
        let started =
            InitHandle { id: self.name.clone(), pid: init.id(), channel: Channel::new(ours) };
        started.request(&Confinement { cgroups, account: account.clone() }, &[])?;
        Ok(started)
    }

    fn inherited_limits(&self) -> Vec<String> {
        self.inherited.clone()
    }

    fn remove(&mut self) -> Result<()> {
        if let Some(mut init) = self.init.take() {
            _ = init.kill();
            _ = init.wait();
        }
        let Ok(hierarchies) = CgroupHierarchies::find() else { return Ok(()) };
        hierarchies
            .remove(|name| name == self.name)
            .map(drop)
            .inspect_err(|_| self.state.mark_dirty())
    }
}

/// Starts the first process of a new PID namespace, which is killed when this thread ends.
fn spawn_init(socket: UnixStream) -> io::Result<Child> {
    let own = File::open("/proc/self/ns/pid")?;
    unshare(CloneFlags::CLONE_NEWPID)?;
    let spawned = Role::NativeInit.command().stdin(OwnedFd::from(socket)).spawn();
    // Or this thread could start no other.
    setns(own, CloneFlags::CLONE_NEWPID)?;
    spawned
}

/// Turns this process, root and the first of a new PID namespace, into a sandbox's init.
pub(super) fn confine(confinement: &Confinement) -> Result<()> {
    for folder in &confinement.cgroups {
        // In version 1, moving just this thread spares a wait for every CPU of the host.
        let list = ["tasks", "cgroup.procs"]
            .into_iter()
            .map(|name| folder.join(name))
            .find(|file| file.exists());
        std::fs::write(list.unwrap_or_default(), "0")
            .context(format!("cannot join {}", folder.display()))?;
    }
    let namespaces = CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS
        | CloneFlags::CLONE_NEWCGROUP;
    unshare(namespaces).context("cannot make the sandbox's namespaces").remedy(NEEDS_NAMESPACES)?;
    nix::unistd::setsid().context("cannot leave the broker's session")?;
    nix::unistd::sethostname(HOSTNAME).context("cannot name the sandbox")?;
    let loopback = Netlink::open().and_then(|netlink| netlink.set_loopback_up());
    loopback.context("cannot bring up the sandbox's loopback")?;
    root::enter()?;
    become_user(&confinement.account).context("cannot drop the sandbox's privileges")?;
    // A frozen init would not see the broker's socket close.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .context("cannot tie the sandbox to the broker")?;
    seccomp::apply()
}

fn become_user(account: &Account) -> io::Result<()> {
    for bit in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            Err(rustix::io::Errno::INVAL) => break,
            result => result?,
        }
    }
    account.switch_to()?;
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    // A change of user sets this to the host's default.
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}
