//! Looks into the folders that a server works in, from outside the sandbox.
//!
//! Before the server runs, [`UserFiles`] lists and fingerprints what is there. Once a sandbox's processes
//! have ended, [`copies`] searches what has changed for the canaries.

pub(super) mod copies;
mod tree;
mod user_files;

pub(super) use self::tree::Tree;
pub(super) use self::user_files::UserFiles;
