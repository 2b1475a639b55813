//! Expands the variables that clients allow in a config, such as `${workspaceFolder}`.
//!
//! detonate's own environment is never consulted: a stranger's config could name any secret in it.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::document::Syntax;
use super::entry::RawEntry;

/// `${NAME}`, `${KIND:NAME}`, either with a default, opencode's `{env:NAME}` and `{file:PATH}`, or `$NAME`.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x)
        \$\{ (?: (env|localEnv|containerEnv|input|config|command|file) : )? ([^}:]+) (?: :-? ([^}]*) )? \}
        | \{ (env|file) : ([^}]+) \}
        | \$ ([A-Z_][A-Z0-9_]+) \b";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Something that the client fills in.
pub(super) struct Reference<'a> {
    pub name: &'a str,
    /// Whether the value is a variable's. Otherwise it comes from a prompt, a setting or a file.
    pub is_variable: bool,
    pub default: Option<&'a str>,
}

/// What is known of the places that an entry may refer to.
#[derive(Clone)]
pub(super) struct Variables {
    project: PathBuf,
    home: PathBuf,
    /// Codex, the one client that uses TOML, expands nothing.
    expands: bool,
}

impl Variables {
    pub fn of(raw: &RawEntry) -> Self {
        Self {
            project: raw.project.clone(),
            home: std::env::home_dir().unwrap_or_else(|| "/".into()),
            expands: raw.syntax != Syntax::Toml,
        }
    }

    /// `text` with each reference replaced by what `value` gives for it.
    pub fn replace(&self, text: &str, mut value: impl FnMut(Reference) -> String) -> String {
        if !self.expands {
            return text.to_owned();
        }
        let replace = |found: &Captures| {
            let group =
                |groups: &[usize]| Some(groups.iter().find_map(|&it| found.get(it))?.as_str());
            let (kind, name) = (group(&[1, 4]).unwrap_or("env"), group(&[2, 5, 6]).unwrap_or(""));
            value(Reference {
                name: if kind == "file" { name.rsplit('/').next().unwrap_or(name) } else { name },
                is_variable: kind.to_lowercase().ends_with("env"),
                default: group(&[3]),
            })
        };
        REFERENCE.replace_all(text, replace).into_owned()
    }

    /// `text` with each reference replaced. `unknown` gives the value of a variable with no default.
    pub fn expand(&self, text: &str, unknown: &mut dyn FnMut(&str) -> String) -> String {
        self.replace(text, |Reference { name, default, .. }| {
            self.known(name).or(default.map(String::from)).unwrap_or_else(|| unknown(name))
        })
    }

    /// `text` with the known references replaced, and the others left as references.
    pub fn expand_known(&self, text: &str) -> String {
        self.expand(text, &mut |name| format!("${{{name}}}"))
    }

    /// The host path that `text` names.
    pub fn path(&self, text: &str) -> PathBuf {
        super::paths::on_host(&self.expand_known(text), &self.project)
    }

    /// The folder that the client starts the server in.
    pub fn cwd(&self, raw: &RawEntry) -> PathBuf {
        raw.body.string("cwd").map_or_else(|| self.project.clone(), |cwd| self.path(cwd))
    }

    /// The folder that `name` stands for, if it is one that needs no environment.
    pub fn known(&self, name: &str) -> Option<String> {
        let path = match name {
            "workspaceFolder"
            | "workspaceRoot"
            | "workspacePath"
            | "extensionPath"
            | "cwd"
            | "PWD"
            | "CLAUDE_PROJECT_DIR"
            | "CLAUDE_PLUGIN_ROOT"
            | "ZED_WORKTREE_ROOT"
            | "localWorkspaceFolder"
            | "containerWorkspaceFolder" => self.project.as_os_str(),
            "workspaceFolderBasename" => self.project.file_name()?,
            "userHome" | "HOME" | "USERPROFILE" => self.home.as_os_str(),
            "pathSeparator" | "/" => "/".as_ref(),
            _ => return None,
        };
        Some(path.to_string_lossy().into_owned())
    }
}
