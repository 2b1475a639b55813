//! Finds where the cgroup hierarchies are mounted.
//!
//! The tracer needs version 2, the *unified* hierarchy. On a *hybrid* host, some controllers are still
//! mounted in version 1, as *legacy* hierarchies beside it.

use std::fs;
use std::path::PathBuf;

use detonate_evidence::error::{Context as _, Error, Result};

/// The mounts of this process's cgroup hierarchies.
#[derive(Debug)]
pub struct CgroupMounts {
    /// The version 2 mount.
    pub unified: PathBuf,
    /// The version 1 mounts, each with its options, which name its controllers.
    pub legacy: Vec<(PathBuf, String)>,
}

impl CgroupMounts {
    /// Reads them from this process's mounts.
    pub fn find() -> Result<Self> {
        let mounts = fs::read("/proc/self/mounts").context("cannot read /proc/self/mounts")?;
        Self::parse(&String::from_utf8_lossy(&mounts))
    }

    /// Reads them from the text of `/proc/self/mounts`.
    pub fn parse(mounts: &str) -> Result<Self> {
        let (mut unified, mut legacy) = (None, Vec::new());
        for line in mounts.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                [_, path, "cgroup2", ..] => _ = unified.get_or_insert_with(|| path.into()),
                [_, path, "cgroup", options, ..] => legacy.push((path.into(), options.to_owned())),
                _ => {}
            }
        }
        let unified = unified.ok_or_else(|| {
            Error::new("cannot trace a sandbox: cgroup v2 is not mounted")
                .detail("the tracer tells the server from the host by its version 2 cgroup")
                .remedy("boot with systemd.unified_cgroup_hierarchy=1")
        })?;
        Ok(Self { unified, legacy })
    }
}
