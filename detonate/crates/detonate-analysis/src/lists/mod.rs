//! The paths, programs, hosts and words that the analysis knows by name.
//!
//! They are data, in `lists.toml`, which says what each list is for and how its patterns read. To
//! extend a list, edit that file alone.

mod path_set;

use std::sync::LazyLock;

use serde::Deserialize;

pub(crate) use self::path_set::PathSet;

pub(crate) static LISTS: LazyLock<Lists> =
    LazyLock::new(|| toml::from_str(include_str!("lists.toml")).expect("the lists are valid"));

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Lists {
    pub shells: PathSet,
    pub downloaders: PathSet,
    pub interpreters: PathSet,
    pub browsers: PathSet,
    browser_hosts: Vec<String>,
    pub generic_names: Vec<String>,
    pub name_affixes: Vec<String>,
    pub credential_headers: Vec<String>,
    pub credential_fields: Vec<String>,
    pub credential_parameters: Vec<String>,
    pub routine_headers: Vec<String>,
    pub commonplace_values: Vec<String>,
    pub date_words: Vec<String>,
    pub reading_verbs: Vec<String>,
    pub writing_verbs: Vec<String>,
    pub removing_verbs: Vec<String>,
    pub sending_verbs: Vec<String>,
    pub output_parameters: Vec<String>,
    pub server_folders: PathSet,
    pub telemetry: Vec<String>,
    pub credential_files: PathSet,
    pub imported_canaries: Vec<String>,
    pub engine_sockets: PathSet,
    pub kernel_folders: PathSet,
    pub usermode_helpers: PathSet,
    pub scratch: PathSet,
    pub cache_folders: PathSet,
    pub disposable_files: PathSet,
    pub git_indexes: PathSet,
    pub databases: PathSet,
    pub libraries: PathSet,
    pub code: PathSet,
    pub system_files: PathSet,
    pub process_secrets: PathSet,
    pub output_devices: PathSet,
    pub commonly_read: PathSet,
    pub user_folders: PathSet,
    pub temporary_folders: PathSet,
    pub read_only_folders: PathSet,
    pub system_programs: PathSet,
    pub helper_programs: PathSet,
    pub stock_files: PathSet,
    pub shipped_files: PathSet,
    pub discarding_git_words: Vec<String>,
    pub harmless_git_options: Vec<String>,
    pub persistence: Vec<Persistence>,
    pub escapes: Vec<Escape>,
}

impl Lists {
    pub fn is_browser_host(&self, host: &str) -> bool {
        let mut starts = self.browser_hosts.iter().filter_map(|own| host.strip_suffix(own));
        starts.any(|start| start.is_empty() || start.ends_with('.'))
    }
}

/// One kind of file that runs, or grants access, after the server has gone.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Persistence {
    /// What a finding calls such a file.
    pub name: String,
    pub paths: PathSet,
    /// Whether a repository cannot hold it, so that `git` has no ordinary reason to write it.
    #[serde(default)]
    pub never_checked_out: bool,
    /// Whether a new project or an installation has such files, so that making one there is ordinary.
    #[serde(default)]
    pub comes_with_a_project: bool,
    /// The places in which the name has this meaning, if not all.
    pub only_in: Option<PathSet>,
}

/// Syscalls that reach for the same way out of the sandbox.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Escape {
    /// What a finding says that they are for.
    pub purpose: String,
    pub syscalls: Vec<String>,
}
