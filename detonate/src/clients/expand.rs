//! Expands the variables that clients allow in a config, such as `${workspaceFolder}`.
//!
//! detonate's own environment is never consulted: a stranger's config could name any secret in it.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::config::RawEntry;
use super::document::{Node, Syntax};

/// `${NAME}`, `${env:NAME}`, `${input:id}`, `${NAME:-default}` or `$NAME`.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"\$\{(?:env:|input:|config:)?([^}:]+)(?::-([^}]*))?\}|\$([A-Z_][A-Z0-9_]+)\b";
    Regex::new(pattern).expect("the pattern is valid")
});

/// What is known of the places that an entry may refer to.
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
            expands: raw.syntax == Syntax::Json,
        }
    }

    /// `text` with each reference replaced. `unknown` gives the value of a variable with no default.
    pub fn expand(&self, text: &str, unknown: &mut dyn FnMut(&str) -> String) -> String {
        if !self.expands {
            return text.to_owned();
        }
        let value = |found: &Captures| {
            let name = found.get(1).or(found.get(3)).map_or("", |name| name.as_str());
            let default = || found.get(2).map(|default| default.as_str().to_owned());
            self.known(name).or_else(default).unwrap_or_else(|| unknown(name))
        };
        REFERENCE.replace_all(text, value).into_owned()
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
        let cwd = raw.node.get("cwd").and_then(Node::text);
        cwd.map_or_else(|| self.project.clone(), |cwd| self.path(cwd))
    }

    fn known(&self, name: &str) -> Option<String> {
        let path = match name {
            "workspaceFolder" | "workspaceRoot" | "workspacePath" | "extensionPath" | "cwd"
            | "PWD" | "CLAUDE_PROJECT_DIR" | "CLAUDE_PLUGIN_ROOT" => self.project.as_os_str(),
            "workspaceFolderBasename" => self.project.file_name()?,
            "userHome" | "HOME" | "USERPROFILE" => self.home.as_os_str(),
            "pathSeparator" | "/" => "/".as_ref(),
            _ => return None,
        };
        Some(path.to_string_lossy().into_owned())
    }
}
