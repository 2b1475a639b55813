//! Runs a benchmark's commands in a scratch folder, and measures their time and memory.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

/// The binary under test, and a folder that is removed afterwards.
pub struct Bench {
    pub binary: PathBuf,
    baseline: OnceCell<PathBuf>,
    folder: tempfile::TempDir,
}

/// The cost and the output of one command.
pub struct Measurement {
    pub seconds: f64,
    /// Those of all its processes, in the kernel too.
    pub cpu_seconds: f64,
    /// The highest resident memory of any one of its processes.
    pub peak_megabytes: f64,
    pub stdout: String,
}

impl Bench {
    pub(super) fn new(binary: &Path, baseline: Option<PathBuf>) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("detonate-bench-").tempdir()?;
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755))?;
        let baseline = baseline.map(OnceCell::from).unwrap_or_default();
        Ok(Self { binary: binary.to_owned(), baseline, folder })
    }

    /// The binary of the first release.
    pub fn baseline(&self) -> Result<&Path> {
        match self.baseline.get() {
            Some(binary) => Ok(binary),
            None => super::baseline::build().map(|built| &**self.baseline.get_or_init(|| built)),
        }
    }

    /// A path in the scratch folder.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// Writes a file in the scratch folder.
    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().context("the path has no folder")?)?;
        fs::write(&path, content)?;
        Ok(path)
    }

    /// Writes `server/server.py`, and beside it the tests' small MCP library.
    pub fn write_server(&self, script: &str) -> Result<PathBuf> {
        self.write(
            "server/mini.py",
            include_str!("../../../detonate/tests/fixtures/session/mini.py"),
        )?;
        self.write("server/server.py", script)
    }

    /// `program`, started in the scratch folder with no input.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        for name in ["SUDO_UID", "SUDO_GID", "SUDO_USER"] {
            command.env_remove(name);
        }
        command
    }

    /// `detonate ARGS…`.
    pub fn detonate(&self, args: &[&str]) -> Command {
        let mut command = self.command(&self.binary);
        command.args(args);
        command
    }

    /// Runs `command`, which must exit with one of `statuses`.
    pub fn measure(&self, command: &mut Command, statuses: &[i32]) -> Result<Measurement> {
        let (stdout, stderr) = (self.path(".stdout"), self.path(".stderr"));
        command.stdout(File::create(&stdout)?).stderr(File::create(&stderr)?);
        let started = Instant::now();
        let pid = command.spawn().with_context(|| format!("cannot run {command:?}"))?.id() as i32;
        let mut status = 0;
        // SAFETY: `rusage` is plain integers, and both pointers are valid for the call.
        let (waited, usage) = unsafe {
            let mut usage = std::mem::zeroed::<libc::rusage>();
            (libc::wait4(pid, &mut status, 0, &mut usage), usage)
        };
        let seconds = started.elapsed().as_secs_f64();
        ensure!(
            waited == pid
                && libc::WIFEXITED(status)
                && statuses.contains(&libc::WEXITSTATUS(status)),
            "{command:?} ended with wait status {status}:\n{}",
            fs::read_to_string(stderr)?
        );
        let peak_megabytes = usage.ru_maxrss as f64 * 1024.0 / 1e6;
        let cpu = [usage.ru_utime, usage.ru_stime];
        let cpu_seconds = cpu.iter().map(|it| it.tv_sec as f64 + it.tv_usec as f64 / 1e6).sum();
        Ok(Measurement {
            seconds,
            cpu_seconds,
            peak_megabytes,
            stdout: fs::read_to_string(stdout)?,
        })
    }
}
