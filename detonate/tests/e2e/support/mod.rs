//! What the end-to-end tests share. [`Detonate`] runs the real binary in a temporary folder, and an
//! [`Outcome`] holds the exit status and output to assert on.

mod footprint;
mod proxy;
mod registry;
pub mod tools;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

pub use footprint::Footprint;
pub use proxy::Proxy;
pub use registry::Registry;
use serde_json::Value;

/// The binary under test.
pub const BINARY: &str = env!("CARGO_BIN_EXE_detonate");
/// The longest wait for anything, on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Defines `NAME::native` and `NAME::docker` for each `fn NAME(detonate: Detonate)` that is named.
macro_rules! in_both_sandboxes {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn native() {
                super::$name($crate::support::Detonate::new("native"));
            }

            #[test]
            fn docker() {
                super::$name($crate::support::Detonate::new("docker"));
            }
        }
    )*};
}
pub(crate) use in_both_sandboxes;

/// A temporary working directory, and the sandbox that commands in it use.
pub struct Detonate {
    folder: tempfile::TempDir,
    pub sandbox: &'static str,
}

impl Detonate {
    /// `sandbox` is `native` or `docker`.
    pub fn new(sandbox: &'static str) -> Self {
        assert!(nix::unistd::geteuid().is_root(), "this test needs root: run `cargo xtask test`");
        let folder = tempfile::Builder::new().prefix("detonate-test-").tempdir().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        Self { folder, sandbox }
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative))
            .unwrap_or_else(|error| panic!("{relative}: {error}"))
    }

    pub fn json(&self, relative: &str) -> Value {
        serde_json::from_str(&self.read(relative)).unwrap()
    }

    pub fn json_lines(&self, relative: &str) -> Vec<Value> {
        self.read(relative).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// `out/report.json`.
    pub fn report(&self) -> Value {
        self.json("out/report.json")
    }

    /// `program`, started in this folder with this sandbox chosen.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.folder.path())
            .env("DETONATE_SANDBOX", self.sandbox)
            .env("XDG_STATE_HOME", self.path("state"))
            .stdin(Stdio::null());
        // The tests themselves may have been started through sudo.
        for name in ["SUDO_UID", "SUDO_GID", "SUDO_USER"] {
            command.env_remove(name);
        }
        command
    }

    /// [`Detonate::program`], in a new network namespace with nothing but loopback.
    pub fn offline(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.program("unshare");
        command.args(["--net", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]).arg(program);
        command
    }

    pub fn command<S: AsRef<OsStr>>(&self, args: &[S]) -> Command {
        let mut command = self.program(BINARY);
        command.args(args);
        command
    }

    pub fn run<S: AsRef<OsStr>>(&self, args: &[S]) -> Outcome {
        Outcome::of(&mut self.command(args))
    }

    /// `detonate SUBCOMMAND --out out FLAGS…` on a Python server. `script` follows `from mini import *`
    /// (see `fixtures/session/mini.py`) and precedes `serve()`.
    pub fn scripted(&self, subcommand: &str, script: &str, flags: &[&str]) -> Command {
        self.write("server/mini.py", include_str!("../../fixtures/session/mini.py"));
        self.write("server/server.py", format!("from mini import *\n{script}\nserve()\n"));
        let mut command = self.command(&[subcommand, "--out", "out"]);
        command.args(flags).args(["dir:server", "--", "python3", "-B", "server.py"]);
        command
    }

    /// Runs [`Detonate::scripted`] as `trace`.
    pub fn trace(&self, script: &str, flags: &[&str]) -> Outcome {
        Outcome::of(&mut self.scripted("trace", script, flags))
    }

    /// Starts [`Detonate::scripted`] as `proxy`, and shakes hands.
    pub fn proxy(&self, script: &str, flags: &[&str]) -> Proxy {
        let mut proxy = Proxy::start(self.scripted("proxy", script, flags));
        proxy.initialize();
        proxy
    }
}

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        let stdout: String = self.stdout.chars().take(2000).collect();
        assert_eq!(self.status, Some(status), "stderr:\n{}\nstdout:\n{stdout}", self.stderr);
        self
    }

    /// Asserts that stderr holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "{text:?} is not in:\n{}", self.stderr);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// The string under `key` in each item of `list`.
pub fn each<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap_or_default()).collect()
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
