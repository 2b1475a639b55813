//! Records the syscalls of chosen cgroups with eBPF, as strace's text.
//!
//! [`Tracer`] is the half that needs root: it loads the *kernel programs* and tells them which
//! cgroups to *watch*. They write binary *records* to a BPF ring buffer, *the ring*. [`Recorder`]
//! is the half that needs no privilege: it reads the ring, assembles the records into *events*, and
//! prints those to each sandbox's log. A *note* is a line of ours among them, for a fact that
//! strace has no syntax for. [`Handles`] connects the two halves, which are usually in different
//! processes.

mod assemble;
mod backpressure;
pub mod btf;
mod canary_watch;
mod cgroup_mounts;
pub mod command;
mod config;
mod decode;
mod diagnostics;
mod event;
mod evidence;
pub mod loading;
mod loss;
mod pid_map;
mod plan;
mod programs;
mod reader;
mod recorder;
mod ring;
pub mod scoped_thread;
#[cfg(test)]
mod tests;
mod waker;

use std::os::fd::OwnedFd;
use std::time::Duration;

pub use cgroup_mounts::CgroupMounts;
pub use config::INITIAL_PID_NAMESPACE;
pub use evidence::transcribe;
pub use programs::Tracer;
pub use recorder::Recorder;
use serde::{Deserialize, Serialize};

/// The former name of [`Tracer`].
#[deprecated(note = "use `Tracer`")]
pub type Probe = Tracer;

/// The former name of [`TracerOptions`].
#[deprecated(note = "use `TracerOptions`")]
pub type ProbeOptions = TracerOptions;

/// The former name of [`RecordOptions`].
#[deprecated(note = "use `RecordOptions`")]
pub type ScopeOptions = RecordOptions;

/// How to load the kernel programs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TracerOptions {
    /// The ring's size in bytes, if not the default. It is rounded up to a power of two.
    pub ring_bytes: Option<u32>,
    /// Whether the kernel programs log their diagnostics, through `log::debug!`.
    pub verbose: bool,
}

/// What a [`Recorder`] needs from a [`Tracer`]. None of it lets the holder choose what is traced.
#[derive(Debug)]
pub struct Handles {
    /// At most eight, in an order that must be kept.
    pub descriptors: Vec<OwnedFd>,
    /// What is needed to use them.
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
    /// Its `IN_OPEN` watch in [`RecordOptions::witness`].
    pub watch: Option<i32>,
}

/// What the recorder should know of a sandbox.
#[derive(Debug, Default)]
pub struct RecordOptions {
    /// The sandbox's `cgroup.freeze`, open for writing.
    pub freezer: Option<OwnedFd>,
    /// The canary files.
    pub canaries: Vec<CanaryFile>,
    /// An inotify instance that watches them.
    pub witness: Option<OwnedFd>,
}

/// What was recorded of one sandbox.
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
