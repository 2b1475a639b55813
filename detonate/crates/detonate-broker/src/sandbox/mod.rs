//! Two sandboxes with one policy.
//!
//! A [`Spec`] describes a sandbox, and [`crate::privileged::Broker`] builds it in three steps:
//!
//! 1. `docker` or `native` makes an empty, confined room whose first process is our own `init`.
//! 2. `furnish` adds the writable folders, the planted files and the caller's mounts from outside.
//! 3. `init` starts the entrypoint when it is told to.
//!
//! Only the first step differs between the two.

mod account;
mod cache;
pub(crate) mod cgroup;
pub(crate) mod channel;
mod disk_watch;
pub(crate) mod docker;
mod furnish;
pub(crate) mod init;
pub(crate) mod instance;
pub mod interpreters;
mod mounts;
pub(crate) mod native;
pub(crate) mod order;
mod owners;
mod process;
pub(crate) mod residue;
mod seccomp;
mod spec;

pub(crate) use account::Account;
pub use cache::{CACHE_ENTRIES, cache_dir};
pub use cgroup::Hierarchies;
pub use docker::Settings;
pub use residue::Swept;
pub use spec::{
    Choice, Exit, FileIdentity, FilledFolder, HOME, Kind, Limits, Mount, PATH, PlantedFile,
    Prepared, Reached, Runtime, Spec,
};

/// A folder of ours inside every sandbox, which the server cannot enter.
const BACKSTAGE: &str = "/dev/.detonate";

/// An image's folder that is covered until init runs.
const SETTINGS: &str = "/etc";

const HOSTNAME: &str = "sandbox";
