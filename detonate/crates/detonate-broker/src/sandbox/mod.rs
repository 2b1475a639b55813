//! Builds sandboxes: one policy, with two *backends*, Docker and our own native one.
//!
//! A [`Spec`] describes a sandbox, and [`crate::privileged::Broker`] builds it in three steps. Only
//! the first differs between the backends.
//!
//! 1. `docker` or `native` starts *init*, our own first process, confined and with nothing to run.
//! 2. `populate` adds the writable folders, the planted files and the caller's mounts from outside.
//! 3. When the sandbox is *released*, init starts the *entrypoint*, the server's command.
//!
//! A *guest* path is one inside the sandbox. A *scratch* folder is a writable tmpfs.

mod account;
mod cache;
pub(crate) mod cgroup;
mod cgroup_parent;
pub(crate) mod channel;
pub(crate) mod cleanup;
mod disk_watch;
pub(crate) mod docker;
pub(crate) mod init;
pub(crate) mod instance;
pub mod interpreters;
mod launch;
mod loopback;
mod mounts;
pub(crate) mod native;
mod ownership;
mod populate;
mod process;
mod programs;
mod seccomp;
mod spec;
pub(crate) mod wire_spec;

pub(crate) use account::Account;
pub use cache::{CACHE_ENTRIES, cache_dir};
pub use cleanup::Removed;
pub use detonate_evidence::paths::HOME;
pub use docker::EngineSettings;
pub use spec::{
    Choice, Exit, FileIdentity, FilledFolder, Kind, Limits, Mount, PATH, PlantedFile, Prepared,
    Reached, Runtime, Spec,
};

/// A folder of ours inside every sandbox, which the server cannot enter.
const INIT_DIR: &str = "/dev/.detonate";

/// An image's `/etc` is covered until init runs, so that no `ld.so.preload` can inject code into
/// it.
const ETC: &str = "/etc";

const HOSTNAME: &str = "sandbox";
