//! The format of `user-files.jsonl`: what was in the data folder and the mounts before the server ran.
//!
//! A *user's file* is one that was there first. A file that the server makes is its *own*, and stays so
//! in later runs that share the data. The listing is bounded, so a folder may be *unlisted*: nothing is
//! known of what it held.

use serde::{Deserialize, Serialize};

/// One line of `user-files.jsonl`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserFile {
    /// Its path in the sandbox.
    pub path: String,
    /// What it is.
    pub kind: FileKind,
    /// For a symlink, the text that it holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// For a file that the server's arguments or variables name, the hosts of the URLs in it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
}

impl UserFile {
    /// The most files whose content the gateway looks for.
    pub const MAX_FINGERPRINTED: usize = 2000;
}

/// What a [`UserFile`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileKind {
    /// A folder whose entries are listed too.
    Folder,
    /// A folder whose entries are not, or not all.
    Unlisted,
    /// A symlink.
    Link,
    /// A file that is empty or begins as SQLite's or DuckDB's do. Those open it for writing to read it.
    Database,
    /// Any other file.
    #[serde(other)]
    File,
}
