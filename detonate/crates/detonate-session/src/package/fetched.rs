//! The cache's record of a fetched package. It holds all that a later run needs in order to start
//! the server without a package manager. It is stored as JSON, so its field names are fixed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::cache::{Check, Checksum};
use detonate_evidence::Package;
use detonate_evidence::error::Result;

/// A package on disk, with all that a warm start needs to know.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Fetched {
    /// The files as the registry gave them.
    pub tree: PathBuf,
    /// The files after the install steps, once those have run. The package's scripts could write
    /// there, so nothing in it is ever parsed.
    pub installed: Option<PathBuf>,
    /// Of both trees. The first release kept none, so its trees are fetched again.
    #[serde(default)]
    pub checksums: BTreeMap<PathBuf, Checksum>,
    /// It and its dependencies.
    pub packages: Vec<Package>,
    /// The command for each of its executables.
    pub executables: BTreeMap<String, Vec<String>>,
    /// The folder of executables, inside the sandbox.
    pub bin: String,
    /// The variables that it needs.
    pub env: BTreeMap<String, String>,
    /// The versions of Node that it asks for.
    pub node: Option<String>,
    /// The home page that it names.
    pub homepage: Option<String>,
    /// What must run in a sandbox before it is ready, in order.
    pub scripts: Vec<Script>,
}

impl Fetched {
    /// Records what `tree` holds now.
    pub fn finish(&mut self, tree: &Path) -> Result<()> {
        self.checksums.insert(tree.to_owned(), Checksum::of(tree)?);
        Ok(())
    }

    /// Whether `tree` still holds what it did then.
    pub fn is_intact(&self, tree: &Path, check: Check) -> bool {
        self.checksums.get(tree).is_some_and(|checksum| checksum.matches(tree, check))
    }

    /// Its trees, which a server may be running from.
    pub fn trees(&self) -> Vec<&Path> {
        [&self.tree].into_iter().chain(&self.installed).map(PathBuf::as_path).collect()
    }
}

/// A command that finishes an installation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Script {
    pub label: String,
    pub command: Vec<String>,
    pub workdir: String,
    pub env: BTreeMap<String, String>,
    /// Whether a package's own code runs, rather than just the interpreter's.
    pub untrusted: bool,
    /// Whether the server cannot work if this fails.
    pub required: bool,
}
