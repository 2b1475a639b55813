//! The entrypoint's command, as the broker sends it to init. init turns it into a process that is
//! ready to spawn, and words the errors that a user's wrong command causes.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Resource, Rlimit};
use serde::{Deserialize, Serialize};

use detonate_evidence::error::{Context as _, Error, Remedy as _, Result};

/// The server's `RLIMIT_NOFILE`, so that it is the same under every engine and every caller.
pub(super) const MAX_OPEN_FILES: u64 = 16_384;

/// What to start. The three standard streams travel with it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Launch {
    pub(super) argv: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) workdir: PathBuf,
    /// The largest file that the server may write.
    pub(super) file_bytes: u64,
    /// The only other programs that may run, if they are limited.
    pub(super) programs: Option<Vec<String>>,
}

impl Launch {
    /// Does all that can be done before the release, so that the trace begins with the exec.
    pub(super) fn command(&self, stdio: Vec<OwnedFd>) -> Result<Command> {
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
        let entrypoint = self.find(name)?;
        if let Some(programs) = &self.programs {
            super::programs::allow_only(&entrypoint, programs, self.search_path())?;
        }
        let mut command = Command::new(entrypoint);
        command.arg0(name).args(args).env_clear().envs(&self.env);
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        Ok(command)
    }

    fn search_path(&self) -> &str {
        self.env.get("PATH").map_or("", String::as_str)
    }

    fn find(&self, name: &str) -> Result<PathBuf> {
        if name.contains('/') {
            let runs = rustix::fs::access(name, rustix::fs::Access::EXEC_OK);
            return runs.map(|()| name.into()).map_err(|errno| self.cannot_start(&errno.into()));
        }
        let path = self.search_path();
        std::env::split_paths(path)
            .map(|folder| Path::new(".").join(folder).join(name))
            .find(|file| file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok())
            .ok_or_else(|| {
                Error::new(format!("cannot start `{name}`: the sandbox has no such program"))
                    .detail(format!("its PATH is {path}"))
                    .remedy("check the name, bring the program in with --mount, or use an image: that has it")
            })
    }

    pub(super) fn cannot_start(&self, cause: &io::Error) -> Error {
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
