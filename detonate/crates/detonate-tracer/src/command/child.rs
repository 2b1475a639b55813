//! Starts the command of `detonate strace`. Between fork and exec it joins the traced cgroup and
//! becomes the user of `-u`, so that the trace begins with its exec.

use std::ffi::{CString, OsStr, OsString};
use std::io::Write as _;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use nix::unistd::{self, Gid, User};

use super::cgroup::Cgroup;
use super::signals::Signals;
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
        let mut procs_file = cgroup.procs_file()?;
        let enter = move || {
            procs_file.write_all(b"0")?;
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
