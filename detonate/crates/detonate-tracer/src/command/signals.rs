//! Handles signals as strace does while it waits for the traced command: it passes them on to the
//! command, cleans up, and then ends in the way that the command did.

use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::cgroup::Cgroup;
use detonate_evidence::error::{Context, Result};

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
pub(super) fn exit_by_signal(signal: i32) {
    _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
    _ = SigSet::empty().thread_set_mask();
    // SAFETY: with that action, raising it runs none either.
    unsafe { libc::raise(signal) };
}
