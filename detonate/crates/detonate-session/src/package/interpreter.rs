//! Chooses the Node or the Python that runs a server: the one that the user names, or else the
//! sandbox's own, or else the nearest to that which the server accepts.
//!
//! One that the host lacks is installed in the cache, if the user has uv or a conda.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use pep440_rs::{Version, VersionSpecifiers};

use super::Job;
use super::cache::CacheEntry;
use detonate_broker::sandbox::interpreters::{Language, search_path};
use detonate_broker::sandbox::{Kind, Runtime, Spec};
use detonate_evidence::error::{Error, Result, Status};

const CONDAS: [&str; 3] = ["micromamba", "mamba", "conda"];
/// Under the home folder, where their installers put uv and micromamba. sudo drops these from `PATH`.
const TOOL_FOLDERS: [&str; 2] = [".local/bin", ".cargo/bin"];

/// The interpreter of one server.
#[derive(Clone, Debug)]
pub(super) struct Interpreter {
    pub language: Language,
    pub runtime: Runtime,
    /// Whether it is the one that the sandbox has anyway.
    is_default: bool,
    /// What the server asks for.
    accepted: Option<String>,
}

fn title(language: Language) -> &'static str {
    match language {
        Language::Node => "Node.js",
        Language::Python => "Python",
    }
}

fn flag(language: Language) -> &'static str {
    match language {
        Language::Node => "--node",
        Language::Python => "--python",
    }
}

/// Whether `version` is in `range`, which is npm's for Node and PEP 440's for Python. Nothing if
/// that is no range.
fn is_within(language: Language, range: &str, version: &str) -> Option<bool> {
    Some(match language {
        Language::Node => nodejs_semver::Range::parse(range)
            .ok()?
            .satisfies(&nodejs_semver::Version::parse(version).ok()?),
        Language::Python => {
            range.parse::<VersionSpecifiers>().ok()?.contains(&version.parse::<Version>().ok()?)
        }
    })
}

/// Whether a server that asks for `range` accepts `version`. As to npm and pip, nonsense accepts any.
pub(super) fn accepts(language: Language, range: Option<&str>, version: &str) -> bool {
    range.and_then(|range| is_within(language, range, version)).unwrap_or(true)
}

/// Whether `version` is what a user means by `request`: `22`, `3.12`, `cpython@3.12` or `>=3.10`.
fn is_meant(language: Language, request: &str, version: &str) -> bool {
    let bare = ["cpython", "python", "node"].iter().find_map(|name| request.strip_prefix(name));
    match bare.unwrap_or(request).trim_start_matches(['@', '-', 'v']) {
        "" => true,
        series if series.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') => {
            format!("{version}.").starts_with(&format!("{series}."))
        }
        range => is_within(language, range, version).unwrap_or(false),
    }
}

fn numbers(version: &str) -> Vec<u32> {
    version.split('.').map_while(|part| part.parse().ok()).collect()
}

impl Interpreter {
    /// The one that the user or the launcher names, if either does.
    pub fn named(job: &Job, language: Language) -> Result<Option<Self>> {
        let (own, expected) = match language {
            Language::Node => (&job.request.node, &None),
            Language::Python => (&job.request.python, &job.request.expected.python),
        };
        let Some(request) = own.as_ref().or(expected.as_ref()) else { return Ok(None) };
        let (flag, title) = (flag(language), title(language));
        // A config's path is a stranger's choice of a program, and would run on the host.
        let found = if request.contains('/') && own.is_some() {
            let program = std::path::absolute(request).unwrap_or_default();
            language
                .at(&program)
                .filter(|it| is_usable(job, it))
                .map(|it| Self::of(job, language, it))
        } else {
            Self::find(job, language, request, |version| is_meant(language, request, version))
        };
        if found.is_none() && own.is_none() && job.request.expected.python_may_differ {
            log::warn!("no {title} {request} can be had, so another is used");
            return Ok(None);
        }
        let asker = if own.is_some() { &format!("`{flag}`") } else { "its command or environment" };
        let missing = || {
            Error::new(format!("{asker} asks for {request}, and no such {title} can be had"))
                .status(if own.is_some() { Status::CouldNotRun } else { Status::Incomplete })
                .remedy(how_to_get(job, language))
        };
        found.ok_or_else(missing).map(Some)
    }

    /// One within `range`, if there is any.
    pub fn within(job: &Job, language: Language, range: Option<&str>) -> Option<Self> {
        let fits = |version: &str| accepts(language, range, version);
        Self::find(job, language, range.unwrap_or_default(), fits)
    }

    /// The one for a server that accepts `range`. As with npx, a Node that it does not accept will do.
    pub fn choose(job: &Job, language: Language, range: Option<&str>) -> Result<Self> {
        let found = Self::named(job, language)?.or_else(|| Self::within(job, language, range));
        let fallback = || default(job, language).filter(|_| language == Language::Node).cloned();
        let found = found.or_else(|| fallback().map(|it| Self::of(job, language, it)));
        let found = found.ok_or_else(|| {
            let wanted = format!("{} {}", title(language), range.unwrap_or_default());
            let has = default(job, language).map_or("none", |it| &it.version);
            let kind = job.sandbox.kind;
            Error::new(format!("it needs {}, and the {kind} sandbox has {has}", wanted.trim()))
                .remedy(how_to_get(job, language))
        })?;
        Ok(Self { accepted: range.map(str::to_owned), ..found })
    }

    fn of(job: &Job, language: Language, runtime: Runtime) -> Self {
        let is_default = default(job, language) == Some(&runtime);
        Self { language, runtime, is_default, accepted: None }
    }

    /// `wanted` is what `fits` looks for, as text.
    fn find(
        job: &Job,
        language: Language,
        wanted: &str,
        fits: impl Fn(&str) -> bool,
    ) -> Option<Self> {
        let default = default(job, language);
        if let Some(runtime) = default.filter(|it| fits(&it.version)) {
            return Some(Self::of(job, language, runtime.clone()));
        }
        let start = default.map(|it| numbers(&it.version)).unwrap_or_default();
        let entry = CacheEntry::open("interpreter", &[title(language), wanted]).ok()?;
        let folder = entry.sibling("interpreters");
        let installed = || {
            let mut all = language.installed(&folder);
            all.retain(|it| fits(&it.version) && is_usable(job, it));
            nearest(all, &start, |it| numbers(&it.version))
        };
        let install = || {
            // A start should not wait each time for what has failed before.
            let has_failed = entry.read::<()>().is_some() && !job.asks_registry();
            if job.request.skip_build || has_failed {
                return None;
            }
            let mut series = known_series(language);
            series.retain(|series| ["0", "99"].iter().any(|last| fits(&padded(series, last))));
            let series = nearest(series, &start, |it| numbers(it))?;
            let _lock = CacheEntry::open("interpreters", &[]).and_then(|it| it.lock()).ok()?;
            let found =
                installed().or_else(|| install(language, &series, &folder).then(installed)?);
            if found.is_none() {
                _ = entry.write(&());
            }
            found
        };
        let runtime = installed().or_else(install)?;
        Some(Self { language, runtime, is_default: false, accepted: None })
    }

    /// Equal for two interpreters that can share installed packages.
    pub fn platform(&self, kind: Kind) -> String {
        match self.language {
            Language::Node => format!("node {}", self.series()),
            // Wheels also depend on the C library.
            Language::Python => format!("python {} {kind}", self.series()),
        }
    }

    /// `22` for Node, and `3.12` for Python.
    pub fn series(&self) -> String {
        let parts = if self.language == Language::Node { 1 } else { 2 };
        self.runtime.version.split('.').take(parts).collect::<Vec<_>>().join(".")
    }

    /// A sandbox that has it.
    pub fn spec(&self) -> Spec {
        let runtime = (!self.is_default).then(|| self.runtime.clone());
        match self.language {
            Language::Node => Spec { node: runtime, ..Spec::default() },
            Language::Python => Spec { python: runtime, ..Spec::default() },
        }
    }

    /// Whether its files are the host's, where they can be looked at.
    pub fn is_on_host(&self, kind: Kind) -> bool {
        !self.is_default || kind == Kind::Native
    }

    /// What a report says of it, unless it is the sandbox's own.
    pub fn note(&self) -> Option<String> {
        let (title, version) = (title(self.language), &self.runtime.version);
        let reason = self.accepted.as_ref().map(|range| format!("; it asks for {range}"));
        (!self.is_default).then(|| format!("{title} {version}{}", reason.unwrap_or_default()))
    }

    /// What to try if the server fails, and does not accept it.
    pub fn remedy(&self) -> Option<String> {
        let (title, version) = (title(self.language), &self.runtime.version);
        let range =
            self.accepted.as_ref().filter(|it| !accepts(self.language, Some(it), version))?;
        let flag = flag(self.language);
        Some(format!(
            "it asks for {title} {range} and ran on {version}: install that, or see {flag}"
        ))
    }
}

fn default<'a>(job: &'a Job, language: Language) -> Option<&'a Runtime> {
    match language {
        Language::Node => job.sandbox.node.as_ref(),
        Language::Python => job.sandbox.python.as_ref(),
    }
}

fn is_usable(job: &Job, runtime: &Runtime) -> bool {
    job.sandbox.kind == Kind::Native || !runtime.is_in_system_folder()
}

fn how_to_get(job: &Job, language: Language) -> String {
    let tools = if language == Language::Node { "nvm or micromamba" } else { "uv or micromamba" };
    let other = if job.sandbox.kind == Kind::Docker { "native" } else { "docker" };
    format!(
        "install it with {tools}, name another with {}, or use --sandbox {other}",
        flag(language)
    )
}

/// The oldest of `all` that is newer than `start`, or else the newest. A series that has been out
/// for longer has more wheels and addons built for it.
fn nearest<T>(mut all: Vec<T>, start: &[u32], version: impl Fn(&T) -> Vec<u32>) -> Option<T> {
    all.sort_by_key(&version);
    let newer = all.iter().position(|it| !start.is_empty() && *version(it) > *start);
    let chosen = newer.or(all.len().checked_sub(1))?;
    Some(all.swap_remove(chosen))
}

/// The series that may be worth installing. Those of Node are the ones with long support.
fn known_series(language: Language) -> Vec<String> {
    match language {
        Language::Node => (18..=26).step_by(2).map(|major| major.to_string()).collect(),
        Language::Python => (9..=15).map(|minor| format!("3.{minor}")).collect(),
    }
}

/// `series` as a version of three numbers.
fn padded(series: &str, last: &str) -> String {
    series.split('.').chain([last, last]).take(3).collect::<Vec<_>>().join(".")
}

/// Has the user's own uv or conda install a release of `series` in a new folder in `folder`.
fn install(language: Language, series: &str, folder: &Path) -> bool {
    let mut commands = Vec::new();
    if let Some(uv) = tool("uv").filter(|_| language == Language::Python) {
        let mut uv = Command::new(uv);
        uv.args(["python", "install", series]);
        uv.env("UV_PYTHON_INSTALL_DIR", folder).env("UV_PYTHON_INSTALL_BIN", "0");
        commands.push(uv);
    }
    let package = if language == Language::Node { "nodejs" } else { "python" };
    let prefix = folder.join(format!("{package}-{series}"));
    if let Some(conda) = CONDAS.iter().find_map(|name| tool(name)).filter(|_| !prefix.exists()) {
        let mut conda = Command::new(conda);
        conda.args(["create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge"]);
        conda.arg("--prefix").arg(&prefix).arg(format!("{package}={series}"));
        commands.push(conda);
    }
    let is_new = !prefix.exists();
    let is_installed = commands.iter_mut().any(|command| {
        let tool = Path::new(command.get_program()).display().to_string();
        log::info!("installing {} {series} in the cache, with {tool}", title(language));
        // In `/`, no project's file can steer it.
        let output = command.current_dir("/").stdin(Stdio::null()).output();
        let stderr =
            output.as_ref().map(|it| String::from_utf8_lossy(&it.stderr)).unwrap_or_default();
        let succeeded = output.as_ref().is_ok_and(|output| output.status.success());
        if !succeeded {
            log::warn!("{tool} failed: {}", stderr.trim().lines().last().unwrap_or_default());
        }
        succeeded
    });
    if !is_installed && is_new {
        _ = std::fs::remove_dir_all(prefix);
    }
    is_installed
}

fn tool(name: &str) -> Option<PathBuf> {
    let (path, home) = (search_path(), std::env::home_dir());
    let own = home.iter().flat_map(|home| TOOL_FOLDERS.map(|folder| home.join(folder)));
    std::env::split_paths(&path).chain(own).map(|it| it.join(name)).find(|it| it.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_met_only_by_that_interpreter() {
        let python = |request| is_meant(Language::Python, request, "3.11.7");
        for request in ["3", "3.11", "3.11.7", "python3", "python", "cpython@3.11", ">=3.10"] {
            assert!(python(request), "{request}");
        }
        assert!(
            !["3.1", "3.12", ">=3.12", "pypy3.11", "./python", "3.11t"].into_iter().any(python)
        );
        let node = |request| is_meant(Language::Node, request, "22.11.0");
        assert!(["22", "v22.11", ">=20", "22.x"].into_iter().all(node));
        assert!(!["2", "22.1", "^20", "newest"].into_iter().any(node));
    }

    #[test]
    fn the_next_newer_version_is_the_nearest() {
        let of = |all: &[&'static str]| nearest(all.to_vec(), &[3, 11, 7], |it| numbers(it));
        assert_eq!(of(&["3.13.0", "3.9.1", "3.12.1"]), Some("3.12.1"));
        assert_eq!(of(&["3.9.1", "3.10.2"]), Some("3.10.2"));
        assert_eq!(of(&[]), None);
    }
}
