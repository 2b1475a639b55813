//! The cache's record of a fetched package. It holds all that a later run needs in order to start
//! the server without a package manager. It is stored as JSON, so its field names are fixed.
//!
//! A tree has one or both of two folders: [`PACKAGES`] and [`PROJECT`].

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::cache::{Check, Checksum};
use detonate_broker::sandbox::Mount;
use detonate_evidence::Package;
use detonate_evidence::error::Result;
use detonate_evidence::paths::{PACKAGE_DIR, SERVER_DIR};

/// In a tree, what a registry gave.
pub(super) const PACKAGES: &str = "package";
/// In a tree, the copy of a repository, a bundle or a user's folder.
pub(super) const PROJECT: &str = "project";

/// The mounts that show `tree` in a sandbox.
pub(super) fn mounts(tree: &Path, writable: bool) -> Vec<Mount> {
    let parts = [(tree.join(PACKAGES), PACKAGE_DIR), (tree.join(PROJECT), SERVER_DIR)];
    let mount = if writable { Mount::writable } else { Mount::read_only };
    parts.into_iter().filter(|(host, _)| host.is_dir()).map(|(host, at)| mount(host, at)).collect()
}

/// A command and its arguments, as owned strings.
pub(super) fn argv<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).to_vec()
}

/// A package on disk, with all that a warm start needs to know.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Fetched {
    /// The files as the registry gave them.
    pub tree: PathBuf,
    /// The files after the install steps, once those have run. The package's scripts could write
    /// there, so nothing in it is ever parsed.
    pub installed: Option<PathBuf>,
    /// The stamp of the user's folder that it was made from, if any.
    pub stamp: String,
    /// Of both trees.
    pub checksums: BTreeMap<PathBuf, Checksum>,
    /// It and its dependencies.
    pub packages: Vec<Package>,
    /// The command for each of its executables.
    pub executables: BTreeMap<String, Vec<String>>,
    /// The one to start if none stands out, since they are all one file.
    pub default_executable: Option<String>,
    /// The folders of executables, inside the sandbox.
    pub bins: Vec<String>,
    /// The variables that it needs.
    pub env: BTreeMap<String, String>,
    /// When it was packed, in RFC 3339, if only its own archive tells.
    pub published: Option<String>,
    /// What a report says of how it was fetched.
    pub notes: Vec<String>,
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

    /// Whether installing it runs any code of a package's.
    pub fn runs_own_code(&self) -> bool {
        self.scripts.iter().any(|script| script.untrusted)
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
    /// The folders that come first in its `PATH`.
    pub bins: Vec<String>,
    /// Whether a package's own code runs, rather than just the interpreter's.
    pub untrusted: bool,
    /// Whether the server cannot work if this fails.
    pub required: bool,
}
