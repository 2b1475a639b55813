//! What a lock approves, in the form in which a proxy asks about it.

use std::collections::{BTreeMap, BTreeSet};

use detonate_analysis::definition::Definition;
use detonate_analysis::normalise::fixed_start;
use detonate_evidence::Enforcement;

/// What a server may do.
#[derive(Clone, Debug, Default)]
pub struct Approval {
    /// The lock file.
    pub lock: String,
    /// The command that approves what was refused.
    pub remedy: String,
    /// Whether to let everything through, and only report it.
    pub warn_only: bool,
    /// What it may tell the agent in its handshake.
    pub instructions: Option<String>,
    /// Its tools, by name.
    pub tools: BTreeMap<String, ApprovedTool>,
    /// Its prompts and templates, by kind and name, if it is held to them.
    pub content: Option<BTreeMap<String, Definition>>,
    /// The hosts that it may contact at any time.
    pub hosts: BTreeSet<String>,
    /// Those that its install steps may.
    pub install_hosts: BTreeSet<String>,
    /// The programs that it may run.
    pub programs: BTreeSet<String>,
    /// Whether it may change the user's files.
    pub may_change_files: bool,
    /// The hash of each package, by `NAME VERSION`.
    pub packages: BTreeMap<String, String>,
}

/// What one tool is, and may do.
#[derive(Clone, Debug, Default)]
pub struct ApprovedTool {
    /// Its definition.
    pub declared: Definition,
    /// The hosts that may be contacted during its calls, some of them [patterns](super::argument_pattern).
    pub hosts: BTreeSet<String>,
}

impl Approval {
    /// For `run.json`. `user_folders` are the writable ones, by their paths in the sandbox.
    pub(crate) fn record(&self, user_folders: impl Iterator<Item = String>) -> Enforcement {
        Enforcement {
            lock: self.lock.clone(),
            remedy: self.remedy.clone(),
            warn_only: self.warn_only,
            programs: self.programs.iter().cloned().collect(),
            read_only: user_folders.filter(|_| !self.may_change_files).collect(),
        }
    }

    /// The programs as a sandbox takes them: one whose name varies becomes its folder.
    pub(crate) fn sandbox_programs(&self) -> Vec<String> {
        let folder = |start: &str| start.rfind('/').map(|slash| start[..=slash].to_owned());
        let spell = |program: &String| fixed_start(program).map_or(Some(program.clone()), folder);
        self.programs.iter().filter_map(spell).collect()
    }
}
