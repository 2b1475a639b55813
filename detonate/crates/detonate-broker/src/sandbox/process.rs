//! A process of a sandbox, held by a pidfd and by its folder in `/proc`. Its number may pass to
//! another process, but these two keep meaning this one.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd as _, OwnedFd};
use std::os::unix::fs::MetadataExt as _;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, PidfdFlags, Signal};

use super::Account;

#[derive(Debug)]
pub(super) struct Process {
    pub(super) pid: u32,
    handle: OwnedFd,
    /// Its folder in `/proc`, which goes dead with it.
    folder: File,
}

impl Process {
    pub(super) fn open(pid: u32) -> io::Result<Self> {
        let number = Pid::from_raw(pid.cast_signed()).ok_or(rustix::io::Errno::SRCH)?;
        let handle = rustix::process::pidfd_open(number, PidfdFlags::empty())?;
        let process = Self { pid, handle, folder: File::open(format!("/proc/{pid}"))? };
        if process.ends_within(Duration::ZERO) {
            return Err(rustix::io::Errno::SRCH.into());
        }
        Ok(process)
    }

    pub(super) fn file(&self, name: &str) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.folder, name, flags, Mode::empty())?.into())
    }

    pub(super) fn read(&self, name: &str) -> io::Result<String> {
        io::read_to_string(self.file(name)?)
    }

    /// Fails unless the process is really confined. An engine may ignore what it was asked for,
    /// and the broker is about to act as root inside these namespaces.
    pub(super) fn check_confinement(&self, account: &Account) -> io::Result<()> {
        let shares = |kind: &str| -> io::Result<bool> {
            let ours = std::fs::metadata(format!("/proc/self/ns/{kind}"))?.ino();
            Ok(self.file(&format!("ns/{kind}"))?.metadata()?.ino() == ours)
        };
        for kind in ["mnt", "pid", "net"] {
            if shares(kind)? {
                return Err(io::Error::other(format!("it shares the host's {kind} namespace")));
            }
        }
        // A kernel built without user namespaces has no such file.
        if shares("user").is_ok_and(|same| !same) {
            return Err(io::Error::other("it is in a user namespace"));
        }
        let status = self.read("status")?;
        // The engine reads group numbers as names too, so an image could map them to others.
        let groups =
            status.lines().filter(|line| line.starts_with("Groups:") || line.starts_with("Gid:"));
        let mut groups = groups.flat_map(str::split_whitespace).filter_map(|id| id.parse().ok());
        if let Some(id) = groups.find(|id| *id != account.gid && !account.groups.contains(id)) {
            return Err(io::Error::other(format!("it is in the group {id}")));
        }
        let uid = account.uid.to_string();
        let expected = [
            ("NSpid:", "1"),
            ("Uid:", &uid),
            ("CapBnd:", "0000000000000000"),
            ("NoNewPrivs:", "1"),
            ("Seccomp:", "2"),
        ];
        for (field, value) in expected {
            let found =
                status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().last());
            if found != Some(value) {
                return Err(io::Error::other(format!(
                    "its status has {field} {found:?}, not {value}"
                )));
            }
        }
        Ok(())
    }

    /// Fails if a security module refuses it. A process that has ended is no failure.
    pub(super) fn signal(&self, signal: Signal) -> io::Result<()> {
        match rustix::process::pidfd_send_signal(&self.handle, signal) {
            Err(rustix::io::Errno::SRCH) => Ok(()),
            sent => Ok(sent?),
        }
    }

    /// The first process of a PID namespace ends only after all the others.
    pub(super) fn ends_within(&self, time: Duration) -> bool {
        let timeout = PollTimeout::try_from(time).unwrap_or(PollTimeout::MAX);
        loop {
            match poll(&mut [PollFd::new(self.handle.as_fd(), PollFlags::POLLIN)], timeout) {
                Err(nix::Error::EINTR) => {}
                ready => return ready == Ok(1),
            }
        }
    }
}
