//! The built-in sandbox: namespaces, a cgroup and seccomp, with no daemon and no image.

mod root;

pub(super) use root::SYSTEM;

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd as _, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Child;
use std::sync::Arc;

use nix::sched::{CloneFlags, setns, unshare};
use rustix::process::{DumpableBehavior, Signal};
use rustix::thread::{CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

use super::cgroup::Hierarchies;
use super::channel::Channel;
use super::init::Role;
use super::instance::{Shell, Started};
use super::residue::Claim;
use super::{Account, HOSTNAME, Limits, seccomp};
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
    claim: Arc<Claim>,
    init: Option<Child>,
}

impl Native {
    pub(crate) fn new(claim: Arc<Claim>) -> Self {
        Self { name: claim.next_name(), claim, init: None }
    }
}

impl Shell for Native {
    fn start(&mut self, account: &Account, limits: &Limits) -> Result<Started> {
        let cgroups = Hierarchies::find()?.create(&self.name, limits)?;
        let (ours, theirs) = UnixStream::pair().context("cannot make a socket")?;
        let spawned = spawn_init(theirs);
        let init =
            self.init.insert(spawned.context("cannot start the sandbox").remedy(NEEDS_NAMESPACES)?);
        let started =
            Started { id: self.name.clone(), pid: init.id(), channel: Channel::new(ours) };
        started.instruct(&Confinement { cgroups, account: account.clone() }, &[])?;
        Ok(started)
    }

    fn remove(&mut self) -> Result<()> {
        if let Some(mut init) = self.init.take() {
            _ = init.kill();
            _ = init.wait();
        }
        let Ok(hierarchies) = Hierarchies::find() else { return Ok(()) };
        hierarchies
            .remove(|name| name == self.name)
            .map(drop)
            .inspect_err(|_| self.claim.unsettle())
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
    raise_loopback().context("cannot bring up the sandbox's loopback")?;
    root::enter()?;
    become_user(&confinement.account).context("cannot drop the sandbox's privileges")?;
    // A frozen init would not see the broker's socket close.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .context("cannot tie the sandbox to the broker")?;
    seccomp::apply()
}

fn raise_loopback() -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    let mut name = [0; libc::IFNAMSIZ];
    name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    let flags = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as libc::c_short };
    let request = libc::ifreq { ifr_name: name, ifr_ifru: flags };
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, which outlives the call.
    nix::Error::result(unsafe {
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    })?;
    Ok(())
}

fn become_user(account: &Account) -> io::Result<()> {
    for bit in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            Err(rustix::io::Errno::INVAL) => break,
            result => result?,
        }
    }
    account.assume()?;
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    // A change of user sets this to the host's default.
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}
