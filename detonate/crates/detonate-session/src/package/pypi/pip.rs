//! Runs the user's own pip, with their index settings, to fetch for the sandbox's Python. pip runs
//! inside `fetch.py`, which keeps it from starting a program or writing outside its folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::package::manager::{failure, run};
use detonate_evidence::error::{Context, Error, Result};

const FETCH: &str = include_str!("fetch.py");
/// The status with which `fetch.py` asks for another try: `EX_TEMPFAIL`.
const SAVED_AN_ARCHIVE: i32 = 75;
const MAX_SOURCE_ARCHIVES: usize = 50;

const OPTIONS: [&str; 9] = [
    "--no-cache-dir",
    "--no-compile",
    "--no-input",
    "--no-color",
    "--no-user",
    "--no-warn-conflicts",
    "--disable-pip-version-check",
    "--progress-bar=off",
    "--retries=2",
];

/// The host's pip.
pub(in crate::package) struct Pip {
    interpreter: PathBuf,
    /// The version of the sandbox's Python.
    pub(super) python: String,
    /// The version of the sandbox's C library, where it is not the host's.
    glibc: Option<&'static str>,
    max_bytes: u64,
}

impl Pip {
    /// Finds the host's Python.
    pub fn find(python: &str, glibc: Option<&'static str>, max_bytes: u64) -> Result<Self> {
        let host = detonate_broker::sandbox::interpreters::python().ok_or_else(|| {
            Error::new("cannot find python3, whose pip fetches Python packages")
                .remedy("install Python 3 with pip")
        })?;
        Ok(Self { interpreter: host.program, python: python.to_owned(), glibc, max_bytes })
    }

    /// Installs into `target`, and gives pip's record of each package. Source archives go to
    /// `sources`, and only their metadata is installed.
    pub(super) fn install(
        &self,
        options: &[&str],
        specs: &[String],
        target: &Path,
        sources: &Path,
    ) -> Result<Vec<Value>> {
        if specs.is_empty() {
            return Ok(Vec::new());
        }
        let what = format!("pip cannot fetch {}", specs.join(", "));
        fs::create_dir_all(sources).context(&what)?;
        // pip unpacks into TMPDIR and then moves, which is a rename only on the same file system.
        let scratch = tempfile::tempdir_in(sources.parent().unwrap_or(sources)).context(&what)?;
        let report = scratch.path().join("report.json");
        let settings = json!({"python": self.python, "glibc": self.glibc, "sources": sources});

        let mut pip = Command::new(&self.interpreter);
        // Python imports from its working folder, which must not be a stranger's checkout.
        pip.current_dir(scratch.path());
        pip.args(["-B", "-c", FETCH, &settings.to_string()]).args(OPTIONS).args(options);
        pip.arg("--find-links").arg(sources).arg("--target").arg(target);
        pip.arg("--log").arg(scratch.path().join("pip.log"));
        pip.arg("--report").arg(&report).arg("--").args(specs);
        pip.env("TMPDIR", scratch.path()).env("PIP_REQUIRE_VIRTUALENV", "0").envs(uv_index());

        let saved = || fs::read_dir(sources).map(Iterator::count).unwrap_or_default();
        for _ in 0..=MAX_SOURCE_ARCHIVES {
            let before = saved();
            let output = run(&mut pip, sources.parent().unwrap_or(sources), self.max_bytes)?;
            match output.status.code() {
                Some(0) => {
                    let report = fs::read(&report).context(&what)?;
                    let mut report: Value = serde_json::from_slice(&report).context(&what)?;
                    return serde_json::from_value(report["install"].take()).context(&what);
                }
                Some(SAVED_AN_ARCHIVE) if saved() > before => {}
                // The stand-in wheel was not taken, so the archive was named by its address.
                Some(SAVED_AN_ARCHIVE) => return Err(Error::new(what).remedy(NOT_FROM_AN_INDEX)),
                _ => return Err(self.explain(what, &output)),
            }
        }
        Err(Error::new(what)
            .detail(format!("it needs more than {MAX_SOURCE_ARCHIVES} source archives"))
            .remedy("install the server yourself, then use dir:PATH -- COMMAND"))
    }

    fn explain(&self, what: String, output: &std::process::Output) -> Error {
        let mut stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        let stdout = String::from_utf8_lossy(&output.stdout);
        if let Some((_, conflict)) = stdout.split_once("The conflict is caused by:") {
            stderr += conflict.split("To fix this").next().unwrap_or_default();
        }
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| stderr.contains(phrase));
        let remedy =
            if mentions(&["No module named pip", "No module named 'pip'", "no such option"]) {
                format!("install pip 22.2 or later for {}", self.interpreter.display())
            } else if mentions(&[
                "no program may run",
                "not from the index",
                "Cannot find command",
                "No permission to execute",
            ]) {
                NOT_FROM_AN_INDEX.to_owned()
            } else if mentions(&["may not write"]) {
                "do not install it: it reaches outside its own folder".to_owned()
            } else if mentions(&["Requires-Python", "requires a different Python"]) {
                format!(
                    "it needs another Python than the sandbox's {}, or another version",
                    self.python
                )
            } else if mentions(&["ResolutionImpossible"]) {
                "change --with, or name another version".to_owned()
            } else if mentions(&["NewConnectionError", "SSLError", "timed out", "ProxyError"]) {
                "check the network, and your index settings with `pip config list`".to_owned()
            } else {
                "check the name and the version, and that your index has them".to_owned()
            };
        failure(what, &stderr).remedy(remedy)
    }
}

const NOT_FROM_AN_INDEX: &str = "a dependency comes from git or an address, and fetching it would \
    run its code: install the server yourself, then use dir:PATH -- COMMAND";

/// Someone who starts servers with uvx may have told only uv about their index.
fn uv_index() -> Option<(&'static str, std::ffi::OsString)> {
    let index =
        ["PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"].iter().find_map(std::env::var_os);
    Some(("PIP_INDEX_URL", index?))
}
