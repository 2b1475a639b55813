//! A *lock* is the approved behaviour of a server: what it tells a model, what each host receives,
//! and what each tool touched.
//!
//! It is written from one scan, reviewed and committed. A later scan is reduced to a lock in the same
//! way, and fails if it holds anything that the approved one does not.

mod approval;
mod behaviour;
mod content;
mod file;
mod observe;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;

pub use self::behaviour::{Behaviour, Kind, Part, TRIED};
use crate::analysis::definition;
pub use crate::analysis::definition::{Definition, Leaf};
use crate::analysis::{self, CoverageStatus, Data, Relation, Report};
use crate::error::{Error, Result, Status};
use crate::evidence::{self, Canary, Run};
use crate::textfile::{self, TextFile};

/// The format that this version writes.
pub const FORMAT: &str = "detonate-lock/2";
/// The format of the first release, which is still read. It has no `hosts` and no `content`, and leaves out
/// what a report counts as noise.
const FIRST_FORMAT: &str = "detonate-lock/1";

/// A run, reduced to what stays the same when it is repeated.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    /// [`FORMAT`].
    pub format: String,
    /// The server, as the user named it.
    pub source: String,
    /// What the server tells the agent in its handshake.
    pub instructions: Option<String>,
    /// The hosts that it contacted, by name.
    #[serde(default)]
    pub hosts: BTreeMap<String, Host>,
    /// What else it offers a model, by kind and name, such as `prompt review`.
    #[serde(default)]
    pub content: BTreeMap<String, Definition>,
    /// What it did outside its tools.
    #[serde(default)]
    pub server: BTreeMap<Part, Behaviour>,
    /// Its tools, by name.
    #[serde(default)]
    pub tools: BTreeMap<String, Tool>,
    /// The hash of each resolved package, by `NAME VERSION`.
    #[serde(default)]
    pub packages: BTreeMap<String, String>,
    /// What the run missed. A lock with a gap is never written.
    #[serde(skip)]
    pub gaps: Vec<String>,
}

/// One host of a [`Lock`], as the profile has it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Host {
    /// What it is to the user.
    pub relation: Relation,
    /// The kinds of the user's data that it received.
    #[serde(default)]
    pub receives: BTreeSet<Data>,
    /// The names of the user's secrets that it received.
    #[serde(default)]
    pub credentials: BTreeSet<String>,
    /// Those of them that the gateway can hold for the server, with `--secret`.
    #[serde(default)]
    pub replaceable: BTreeSet<String>,
}

impl Host {
    /// One that received nothing of the user's.
    fn new(relation: Relation) -> Self {
        let (receives, credentials, replaceable) = <_>::default();
        Self { relation, receives, credentials, replaceable }
    }
}

/// One tool of a [`Lock`].
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    /// The best that its calls came to.
    pub coverage: CoverageStatus,
    /// What the server said of it. Empty for a tool that was called but never listed.
    #[serde(default)]
    pub declared: Definition,
    /// What its calls did.
    #[serde(default)]
    pub observed: Behaviour,
}

impl Lock {
    /// The lock of the run whose evidence is in `folder`.
    pub fn of(report: &Report, folder: &Path) -> Self {
        observe::lock(report, &canaries(folder))
    }

    /// The lock of an evidence folder, or the one in a lock file.
    pub fn open(path: &Path) -> Result<Self> {
        if path.is_dir() { Ok(Self::of(&analysis::analyze(path)?, path)) } else { Self::read(path) }
    }

    /// Reads a lock file.
    pub fn read(path: &Path) -> Result<Self> {
        let file = TextFile::read(path).map_err(|error| match path.exists() {
            true => error,
            false => error.remedy(format!("detonate scan SERVER --write-lock {}", path.display())),
        })?;
        Self::parse(&file)
    }

    /// Parses a lock file that has been read already.
    pub fn parse(file: &TextFile) -> Result<Self> {
        let mut lock = file::parse(file)?;
        let tools = lock.tools.values_mut().map(|tool| &mut tool.declared);
        tools.chain(lock.content.values_mut()).for_each(definition::sort);
        Ok(lock)
    }

    /// Fails unless a lock can be written to `path` with nothing lost: its folder must take a new
    /// file, and what is there already must be a lock.
    pub fn check_destination(path: &Path) -> Result<()> {
        let refusal = |why: String| Error::usage(format!("--write-lock: {} {why}", path.display()));
        let target = path.canonicalize().unwrap_or_else(|_| Path::new(".").join(path));
        match target.metadata() {
            Ok(found) if found.is_dir() => {
                return Err(refusal("is a folder".into()).remedy("the name of a file in it"));
            }
            // Such as /dev/stdout.
            Ok(found) if !found.is_file() => return Ok(()),
            Ok(found)
                if found.len() > 0 && !TextFile::read(path).is_ok_and(|it| file::is_lock(&it)) =>
            {
                return Err(refusal("exists, and is not a lock that this version can read".into())
                    .remedy("another name, or remove the file first"));
            }
            _ => {}
        }
        let names_a_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let folder = target.parent().filter(|_| !names_a_folder).unwrap_or(&target);
        tempfile::tempfile_in(folder).map(drop).map_err(|cause| {
            refusal(format!("cannot be written: {}", cause.kind()))
                .remedy("a file in a folder that exists, and that you can write without root")
        })
    }

    /// Writes the lock, unless its run missed something.
    pub fn write(&self, path: &Path) -> Result<()> {
        if !self.gaps.is_empty() {
            let message = format!("{} is not written: the run is incomplete", path.display());
            return Err(self
                .gaps
                .iter()
                .fold(Error::new(message), Error::detail)
                .status(Status::Incomplete));
        }
        Self::check_destination(path)?;
        textfile::replace(path, self.to_string().as_bytes(), 0o644)
    }

    pub(crate) fn is_first_format(&self) -> bool {
        self.format == FIRST_FORMAT
    }

    /// The versions of each package.
    pub fn versions(&self) -> BTreeMap<&str, BTreeSet<&str>> {
        let mut versions = BTreeMap::<_, BTreeSet<_>>::new();
        for package in self.packages.keys() {
            let (name, version) = package.rsplit_once(' ').unwrap_or((package, ""));
            versions.entry(name).or_default().insert(version);
        }
        versions
    }
}

/// A log imported from strace has no `run.json`, and so no canaries.
fn canaries(folder: &Path) -> Vec<Canary> {
    let bytes = std::fs::read(folder.join(evidence::RUN)).unwrap_or_default();
    serde_json::from_slice::<Run>(&bytes).map(|run| run.canaries).unwrap_or_default()
}
