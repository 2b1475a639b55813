//! Records the syscalls of chosen cgroups with eBPF, as strace's text.
//!
//! [`Probe`] is the privileged half: it loads the kernel programs and chooses the cgroups.
//! [`Recorder`] needs no privilege: it drains the ring that [`Handles`] leads to.

mod assemble;
mod brake;
pub mod btf;
mod calls;
pub mod command;
mod config;
mod diagnostics;
mod event;
mod evidence;
pub(crate) mod loading;
mod numbering;
mod plan;
mod probe;
mod reader;
mod recorder;
mod ring;
#[cfg(test)]
mod tests;
mod vigil;

use std::os::fd::OwnedFd;
use std::time::Duration;

pub use evidence::transcribe;
pub use probe::Probe;
pub use recorder::Recorder;
use serde::{Deserialize, Serialize};

/// How to load the probe.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProbeOptions {
    /// The ring's size in bytes, if not the default. It is rounded up to a power of two.
    pub ring_bytes: Option<u32>,
    /// Whether the kernel programs log their diagnostics, through `log::debug!`.
    pub verbose: bool,
}

/// What a [`Recorder`] needs from a [`Probe`]. None of it lets the holder choose what is traced.
#[derive(Debug)]
pub struct Handles {
    /// At most eight, in an order that must be kept.
    pub descriptors: Vec<OwnedFd>,
    /// The rest.
    pub info: HandleInfo,
}

/// The part of [`Handles`] that is plain data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HandleInfo {
    ring_bytes: u32,
}

/// A planted file, as `stat` identifies it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CanaryFile {
    /// Its path in the sandbox.
    pub path: String,
    /// `st_dev`.
    pub dev: u64,
    /// `st_ino`.
    pub ino: u64,
    /// Its `IN_OPEN` watch in [`ScopeOptions::witness`].
    pub watch: Option<i32>,
}

/// What the recorder should know of a sandbox.
#[derive(Debug, Default)]
pub struct ScopeOptions {
    /// The sandbox's `cgroup.freeze`, open for writing.
    pub freezer: Option<OwnedFd>,
    /// The canary files.
    pub canaries: Vec<CanaryFile>,
    /// An inotify instance that watches them.
    pub witness: Option<OwnedFd>,
}

/// What was recorded of one scope.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// The events written.
    pub events: u64,
    /// The events lost.
    pub lost: u64,
    /// How long the sandbox was frozen.
    pub paused: Duration,
    /// Whether an exec succeeded. If none did, the tracer was blind.
    pub entrypoint_seen: bool,
    /// The processes seen, in order of appearance; at most 4,096.
    pub pids: Vec<u32>,
}
