//! The cache's record of a fetched package. It holds all that a later run needs in order to start
//! the server without a package manager. It is stored as JSON, so its field names are fixed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use detonate_evidence::Package;

/// A package on disk, with all that a warm start needs to know.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Fetched {
    /// The files as the registry gave them.
    pub tree: PathBuf,
    /// The files after the install steps, once those have run. The package's scripts could write
    /// there, so it is only ever mounted, never read.
    pub installed: Option<PathBuf>,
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
