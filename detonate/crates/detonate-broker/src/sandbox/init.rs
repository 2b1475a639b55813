//! *init*, the first process of every sandbox: detonate's own binary, with the server's few rights.
//!
//! It holds the entrypoint back until the tracer is ready, reaps orphans, and exits when the
//! broker's socket closes. The kernel then kills all else in its PID namespace, whoever died and
//! how.
//!
//! Some servers take a parent with the ID 1 for a client that has gone. So init starts the entrypoint
//! through a *parent* process, which does nothing else.

use std::io::{self, Read as _, Write as _};
use std::os::fd::AsFd as _;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use rustix::process::{DumpableBehavior, Pid, WaitId, WaitIdOptions, WaitOptions};
use serde::{Deserialize, Serialize};

use super::channel::Channel;
use super::launch::Launch;
use super::{Exit, INIT_DIR, native};
use detonate_evidence::error::{Error, Result};

/// The socket's name in [`INIT_DIR`], in a container.
pub(super) const SOCKET: &str = "socket";

/// A way in which the broker starts detonate's binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// In a container, already confined.
    DockerInit,
    /// As root, to confine itself first.
    NativeInit,
    /// To do nothing until its input ends, and so keep a new user namespace alive.
    Idle,
}

impl Role {
    pub(super) fn argument(self) -> &'static str {
        match self {
            Self::DockerInit => "--internal-docker-init",
            Self::NativeInit => "--internal-native-init",
            Self::Idle => "--internal-idle",
        }
    }

    pub(crate) fn from_argument(argument: &str) -> Option<Self> {
        [Self::DockerInit, Self::NativeInit, Self::Idle]
            .into_iter()
            .find(|role| role.argument() == argument)
    }

    pub(super) fn command(self) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("init").arg(self.argument()).env_clear();
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    pub(crate) fn run(self) -> io::Result<()> {
        // The server has the same user, and must not reach this process's memory or descriptors.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        // The broker blocks signals, and the server would inherit that.
        SigSet::empty().thread_set_mask()?;
        let channel = match self {
            Self::Idle => return io::copy(&mut io::stdin(), &mut io::sink()).map(drop),
            Self::DockerInit => {
                Channel::new(UnixStream::connect(Path::new(INIT_DIR).join(SOCKET))?)
            }
            Self::NativeInit => Channel::new(io::stdin().as_fd().try_clone_to_owned()?),
        };
        if self == Self::NativeInit {
            reply(&channel, native::confine(&channel.receive()?.0))?;
        }
        let (launch, stdio) = channel.receive::<Launch>()?;
        let mut entrypoint = reply(&channel, launch.command(stdio))?;
        let (Release, _) = channel.receive()?;
        let (mut from_parent, mut to_init) = io::pipe()?;
        // SAFETY: init has one thread, so its child may run any code.
        if unsafe { nix::unistd::fork() }?.is_child() {
            let spawned = entrypoint.spawn().map_err(|error| launch.cannot_start(&error));
            drop(entrypoint);
            let child = reply(&channel, spawned)?;
            drop(channel);
            to_init.write_all(&child.id().to_ne_bytes())?;
            // The entrypoint is left unreaped, so that it passes to init with its status.
            let ended = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            return Ok(
                rustix::process::waitid(WaitId::Pid(Pid::from_child(&child)), ended).map(drop)?
            );
        }
        drop((entrypoint, to_init));
        let mut pid = [0; 4];
        from_parent.read_exact(&mut pid)?;
        reap(&channel, u32::from_ne_bytes(pid))
    }
}

/// Tells init to start the entrypoint.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Release;

/// What init tells the broker.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum InitMessage {
    /// How the last request went.
    Done(Result<()>),
    /// The entrypoint has ended.
    Exited(Exit),
    /// So has every other process.
    Drained,
}

/// Tells the broker how its request went, and ends init if it failed.
fn reply<T>(channel: &Channel, result: Result<T>) -> io::Result<T> {
    channel.send(&InitMessage::Done(result.as_ref().map(drop).map_err(Error::clone)))?;
    result.map_err(|error| io::Error::other(error.message))
}

/// Reports the end of `entrypoint` and of the last process, and returns when the broker hangs up.
fn reap(channel: &Channel, entrypoint: u32) -> io::Result<()> {
    // Blocked only now, because the entrypoint would have inherited the mask.
    let children = SigSet::from(Signal::SIGCHLD);
    children.thread_block()?;
    let deaths = SignalFd::new(&children)?;
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) if pid.as_raw_pid().cast_unsigned() == entrypoint => {
                let (code, signal) = (status.exit_status(), status.terminating_signal());
                channel.send(&InitMessage::Exited(Exit { code, signal, ..Exit::default() }))?;
            }
            Ok(Some(_)) => {}
            Ok(None) => {
                let mut ready =
                    [channel.as_fd(), deaths.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
                match poll(&mut ready, PollTimeout::NONE) {
                    Err(nix::Error::EINTR) => {}
                    Ok(_) if ready[0].any() == Some(false) => _ = deaths.read_signal()?,
                    _ => return Ok(()),
                }
            }
            Err(_) => {
                channel.send(&InitMessage::Drained)?;
                // The cgroup and the network must outlive the server until its evidence is read.
                return channel.receive::<()>().map(drop).or(Ok(()));
            }
        }
    }
}
