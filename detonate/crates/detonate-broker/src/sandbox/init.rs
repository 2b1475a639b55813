//! The first process of every sandbox: detonate's own binary, with the server's few rights.
//!
//! It holds the entrypoint back until the tracer is ready, reaps orphans, and exits when the
//! broker's socket closes. The kernel then kills all else in the sandbox, whoever died and how.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd as _, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use rustix::process::{DumpableBehavior, Resource, Rlimit, WaitOptions};
use serde::{Deserialize, Serialize};

use super::channel::Channel;
use super::{BACKSTAGE, Exit, native};
use detonate_evidence::error::{Context as _, Error, Remedy as _, Result};

/// The socket's name in [`BACKSTAGE`], in a container.
pub(super) const SOCKET: &str = "socket";

const MAX_OPEN_FILES: u64 = 16_384;

/// A way in which the broker starts detonate's binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// In a container, already confined.
    DockerInit,
    /// As root, to confine itself first.
    NativeInit,
    /// To do nothing until its input ends.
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

    pub(crate) fn play(self) -> io::Result<()> {
        // The server has the same user, and must not reach this process's memory or descriptors.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        // The broker blocks signals, and the server would inherit that.
        SigSet::empty().thread_set_mask()?;
        let channel = match self {
            Self::Idle => return io::copy(&mut io::stdin(), &mut io::sink()).map(drop),
            Self::DockerInit => {
                Channel::new(UnixStream::connect(Path::new(BACKSTAGE).join(SOCKET))?)
            }
            Self::NativeInit => Channel::new(io::stdin().as_fd().try_clone_to_owned()?),
        };
        if self == Self::NativeInit {
            answer(&channel, native::confine(&channel.receive()?.0))?;
        }
        let (launch, stdio) = channel.receive::<Launch>()?;
        let mut entrypoint = answer(&channel, launch.command(stdio))?;
        let (Release, _) = channel.receive()?;
        let spawned = entrypoint.spawn().map_err(|error| launch.cannot_start(&error));
        drop(entrypoint);
        let child = answer(&channel, spawned)?;
        reap(&channel, child.id())
    }
}

/// What to start. The three standard streams travel with it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Launch {
    pub(super) argv: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) workdir: PathBuf,
    pub(super) file_bytes: u64,
}

/// Start it now.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Release;

/// What init tells the broker.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Report {
    /// How the last instruction went.
    Done(Result<()>),
    /// The entrypoint has ended.
    Exited(Exit),
    /// So has every other process.
    Drained,
}

fn answer<T>(channel: &Channel, result: Result<T>) -> io::Result<T> {
    channel.tell(&Report::Done(result.as_ref().map(drop).map_err(Error::clone)))?;
    result.map_err(|error| io::Error::other(error.message))
}

impl Launch {
    /// Does all that can be done before the release, so that the trace begins with the exec.
    fn command(&self, stdio: Vec<OwnedFd>) -> Result<Command> {
        let [stdin, stdout, stderr] =
            stdio.try_into().map_err(|_| Error::new("the server's streams did not arrive"))?;
        let Some((name, args)) = self.argv.split_first() else {
            return Err(Error::usage("there is no command to start").remedy("give one after `--`"));
        };
        std::env::set_current_dir(&self.workdir)
            .context(format!("cannot enter {} in the sandbox", self.workdir.display()))
            .remedy("let the server's user read that folder")?;
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        let limits = [
            (Resource::Core, 0),
            (Resource::Fsize, self.file_bytes),
            (Resource::Nofile, MAX_OPEN_FILES),
        ];
        for (resource, wanted) in limits {
            let limit =
                Some(wanted.min(rustix::process::getrlimit(resource).maximum.unwrap_or(wanted)));
            rustix::process::setrlimit(resource, Rlimit { current: limit, maximum: limit })
                .context("cannot set the server's limits")?;
        }
        let mut command = Command::new(self.find(name)?);
        command.arg0(name).args(args).env_clear().envs(&self.env);
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        Ok(command)
    }

    fn find(&self, name: &str) -> Result<PathBuf> {
        if name.contains('/') {
            let runs = rustix::fs::access(name, rustix::fs::Access::EXEC_OK);
            return runs.map(|()| name.into()).map_err(|errno| self.cannot_start(&errno.into()));
        }
        let path = self.env.get("PATH").map_or("", String::as_str);
        std::env::split_paths(path)
            .map(|folder| Path::new(".").join(folder).join(name))
            .find(|file| file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok())
            .ok_or_else(|| {
                Error::new(format!("cannot start `{name}`: the sandbox has no such program"))
                    .detail(format!("its PATH is {path}"))
                    .remedy("check the name, bring the program in with --mount, or use an image: that has it")
            })
    }

    fn cannot_start(&self, cause: &io::Error) -> Error {
        let name = self.argv.first().map_or("", String::as_str);
        let remedy = match cause.raw_os_error() {
            Some(libc::EACCES) => "make it executable, or name its interpreter before it",
            Some(libc::ENOEXEC) => "name its interpreter before it, or give it a #! line",
            Some(libc::ENOENT) => {
                "check that it, and the interpreter on its #! line, exist in the sandbox"
            }
            _ => "check the command, its variables and the sandbox's limits",
        };
        Error::new(format!("cannot start `{name}`: {cause}")).remedy(remedy)
    }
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
                channel.tell(&Report::Exited(Exit { code, signal, ..Exit::default() }))?;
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
                channel.tell(&Report::Drained)?;
                // The cgroup and the network must outlive the server until its evidence is read.
                return channel.receive::<()>().map(drop).or(Ok(()));
            }
        }
    }
}
