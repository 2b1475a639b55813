//! Starts the traced command, and waits for it.

use std::ffi::{CString, OsStr, OsString};
use std::io::Write as _;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{self, Gid, Pid, User};

use super::cgroup::Cgroup;
use detonate_evidence::error::{Context, Error, Result};

/// A command that is ready to start.
pub(super) struct Launch {
    command: Command,
    user: Option<(User, Vec<Gid>)>,
}

impl Launch {
    pub(super) fn prepare(words: &[OsString], user: Option<&str>) -> Result<Self> {
        let (name, args) =
            words.split_first().ok_or_else(|| Error::usage("no command to trace"))?;
        let mut command = Command::new(locate(name)?);
        command.arg0(name).args(args);
        Ok(Self { command, user: user.map(account).transpose()? })
    }

    pub(super) fn start(self, cgroup: &Cgroup, signals: &Signals) -> Result<Child> {
        let Self { mut command, user } = self;
        let mut entrance = cgroup.entrance()?;
        let enter = move || {
            entrance.write_all(b"0")?;
            if let Some((user, groups)) = &user {
                unistd::setgroups(groups)?;
                unistd::setresgid(user.gid, user.gid, user.gid)?;
                unistd::setresuid(user.uid, user.uid, user.uid)?;
            }
            Ok(())
        };
        // SAFETY: the closure only makes syscalls, and neither allocates nor locks.
        let child = signals.spawn(unsafe { command.pre_exec(enter) });
        child.context(format!("cannot run {}", command.get_program().display()))
    }
}

/// Searches PATH beforehand, so that the trace starts with one exec, as strace's does.
fn locate(name: &OsStr) -> Result<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        std::fs::metadata(name).context(format!("cannot run {}", name.display()))?;
        return Ok(name.into());
    }
    let runnable = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let mut candidates =
        std::env::split_paths(&folders).map(|folder| Path::new(".").join(folder).join(name));
    candidates.find(runnable).ok_or_else(|| {
        Error::new(format!("cannot run {}: it is not in PATH", name.display()))
            .remedy("its full path; sudo has a PATH of its own")
    })
}

fn account(name: &str) -> Result<(User, Vec<Gid>)> {
    let user = User::from_name(name).ok().flatten();
    let (Some(user), Ok(c_name)) = (user, CString::new(name)) else {
        return Err(Error::usage(format!("there is no user called {name}")));
    };
    let groups = unistd::getgrouplist(&c_name, user.gid);
    Ok((user, groups.context(format!("cannot list the groups of {name}"))?))
}

/// The signals that would otherwise end this process before it has cleaned up.
pub(super) struct Signals {
    incoming: SignalFd,
    inherited: SigSet,
}

impl Signals {
    pub(super) fn block() -> Result<Self> {
        use Signal::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
        let set = SigSet::from_iter([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM]);
        // SAFETY: the default action runs no code of ours. Were it ignored, no status would come.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        let block = || {
            let inherited = set.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
            let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
            nix::Result::Ok(Self { incoming: SignalFd::with_flags(&set, flags)?, inherited })
        };
        block().context("cannot handle signals")
    }

    /// Starts `command` with the mask that this process had, since a child inherits it.
    pub(super) fn spawn(&self, command: &mut Command) -> std::io::Result<Child> {
        let mask = self.inherited;
        // SAFETY: the closure makes one syscall.
        unsafe { command.pre_exec(move || Ok(mask.thread_set_mask()?)) }.spawn()
    }

    /// Waits for `child`, and then for `others` to empty. A signal is passed on to the child.
    /// Once that has ended, or when SIGTERM comes a second time, a signal ends the wait.
    pub(super) fn wait(&self, mut child: Child, others: Option<&Cgroup>) -> Result<ExitStatus> {
        let mut terminated = false;
        loop {
            let status = child.try_wait().context("cannot wait for the command")?;
            // Reading the cgroup's state also clears its readiness.
            if let (Some(status), true) = (status, others.is_none_or(Cgroup::is_empty)) {
                return Ok(status);
            }
            let mut sources = vec![PollFd::new(self.incoming.as_fd(), PollFlags::POLLIN)];
            sources.extend(
                others.map(|cgroup| PollFd::new(cgroup.events().as_fd(), PollFlags::POLLPRI)),
            );
            _ = poll(&mut sources, PollTimeout::NONE);
            let Ok(Some(info)) = self.incoming.read_signal() else { continue };
            match Signal::try_from(info.ssi_signo as i32) {
                Ok(Signal::SIGCHLD) | Err(_) => {}
                Ok(signal) if status.is_some() || terminated && signal == Signal::SIGTERM => {
                    return Ok(ExitStatus::from_raw(signal as i32));
                }
                // What the terminal sends reaches the child by itself.
                Ok(_) if info.ssi_code == libc::SI_KERNEL => {}
                Ok(signal) => {
                    terminated |= signal == Signal::SIGTERM;
                    _ = kill(Pid::from_raw(child.id() as i32), signal);
                }
            }
        }
    }
}

/// Ends this process as `signal` ended the command, so that a shell sees the same status.
pub(super) fn die_of(signal: i32) {
    _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
    _ = SigSet::empty().thread_set_mask();
    // SAFETY: as above.
    unsafe { libc::raise(signal) };
}
