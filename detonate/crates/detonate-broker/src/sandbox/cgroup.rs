//! Creates, limits, inspects and removes sandboxes' cgroups, on hosts with only version 2 and on
//! *hybrid* ones, where some controllers are still mounted in version 1 (*legacy*).
//!
//! The tracer's filter and the freezer always use version 2. A limit goes to version 1 where its
//! controller is mounted there.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{Limits, cgroup_parent};
use detonate_evidence::error::{Context as _, Remedy as _, Result};
use detonate_tracer::CgroupMounts;

/// The kernel's default period, which a bare quota refers to.
pub(super) const CPU_PERIOD_MICROS: u64 = 100_000;

/// In place of a controller's name, it means the version 2 hierarchy.
const UNIFIED: &str = "unified";

/// How long a cgroup may stay busy, and how often its removal is tried meanwhile.
const REMOVE_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_DELAY: Duration = Duration::from_millis(2);

impl Limits {
    /// Microseconds of CPU time in each period.
    pub(super) fn cpu_quota(&self) -> u64 {
        u64::from(self.millicpus) * CPU_PERIOD_MICROS / 1000
    }
}

/// The hierarchies in which sandboxes get their cgroups.
#[derive(Debug)]
pub(crate) struct CgroupHierarchies {
    mounts: CgroupMounts,
    /// This process's own cgroups, if it is in a container.
    container: Option<String>,
}

/// A sandbox's new cgroups.
pub(super) struct Created {
    pub(super) folders: Vec<PathBuf>,
    /// The controllers that could not be had.
    pub(super) inherited: Vec<String>,
}

impl CgroupHierarchies {
    pub(crate) fn find() -> Result<Self> {
        Ok(Self { mounts: CgroupMounts::find()?, container: cgroup_parent::own_listing() })
    }

    fn legacy(&self, controller: &str) -> Option<&Path> {
        let found =
            self.mounts.legacy.iter().find(|(_, options)| list_contains(options, controller));
        found.map(|(path, _)| path.as_path())
    }

    /// The folder below which our cgroups go, in the version 1 hierarchy of `controller` or else in version 2.
    fn parent(&self, controller: &str) -> PathBuf {
        let legacy = self.legacy(controller);
        let top = legacy.unwrap_or(&self.mounts.unified);
        let own =
            self.container.as_ref().and_then(|own| path_in(own, legacy.and(Some(controller))));
        own.map_or(top.to_owned(), |own| cgroup_parent::of_container(top, own))
    }

    /// Makes the cgroup `name` in each hierarchy that it needs. If it `may_inherit`, a limit whose controller
    /// cannot be had is left to the cgroups above.
    pub(super) fn create(&self, name: &str, limits: &Limits, may_inherit: bool) -> Result<Created> {
        let memory = limits.memory_bytes.to_string();
        let processes = limits.processes.to_string();
        let quota = limits.cpu_quota().to_string();
        let mut created =
            Created { folders: vec![self.parent(UNIFIED).join(name)], inherited: Vec::new() };
        create_cgroup(&created.folders[0])?;
        // The controller, then its file and value in version 2, then in version 1.
        let settings = [
            ("memory", ("memory.max", &*memory), ("memory.limit_in_bytes", &*memory)),
            ("memory", ("memory.swap.max", "0"), ("memory.memsw.limit_in_bytes", &memory)),
            ("pids", ("pids.max", &processes), ("pids.max", &processes)),
            ("cpu", ("cpu.max", &quota), ("cpu.cfs_quota_us", &quota)),
        ];
        for (controller, modern, legacy) in settings {
            let (file, value) = match self.legacy(controller) {
                Some(_) => legacy,
                None => match self.enable(controller) {
                    Ok(()) => modern,
                    Err(_) if may_inherit => {
                        created.inherited.push(controller.to_owned());
                        continue;
                    }
                    Err(error) => return Err(error),
                },
            };
            let folder = self.parent(controller).join(name);
            if !created.folders.contains(&folder) {
                create_cgroup(&folder)?;
                created.folders.push(folder.clone());
            }
            // A kernel that does not count swap has no file for it.
            let path = folder.join(file);
            if path.exists() || !(file.contains("swap") || file.contains("memsw")) {
                fs::write(&path, value).context(format!("cannot set {file} to {value}"))?;
            }
        }
        created.inherited.dedup();
        Ok(created)
    }

    fn enable(&self, controller: &str) -> Result<()> {
        let (parent, is_container) = (self.parent(UNIFIED), self.container.is_some());
        cgroup_parent::enable(&parent, controller, is_container)
            .context(format!("cannot enable the {controller} controller in {}", parent.display()))
            .remedy(match is_container {
                true => "--inherit-limits, to let this container's own limit stand in for the sandbox's".to_owned(),
                false => format!("boot with cgroup_enable={controller}, or do without that limit: --inherit-limits"),
            })
    }

    /// Empties and removes every cgroup below our parents whose name `is_ours`, and counts the folders.
    pub(crate) fn remove(&self, is_ours: impl Fn(&str) -> bool) -> Result<usize> {
        let mut removed = 0;
        // Version 2 comes first, since only there can a cgroup's processes be killed.
        let legacy = ["memory", "pids", "cpu"].into_iter().filter(|it| self.legacy(it).is_some());
        for parent in [UNIFIED].into_iter().chain(legacy).map(|it| self.parent(it)) {
            for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
                if entry.file_name().to_str().is_some_and(&is_ours) {
                    let folder = entry.path();
                    remove(&folder).context(format!("cannot remove {}", folder.display()))?;
                    removed += 1;
                }
            }
        }
        Ok(removed)
    }

    /// The cgroup that a process's `/proc/PID/cgroup` describes.
    pub(super) fn membership(&self, listing: &str) -> Option<Cgroup> {
        let place = |top: &Path, controller| {
            let path = path_in(listing, controller)?;
            Some(if self.container.is_some() {
                cgroup_parent::locate(top, path)
            } else {
                top.join(path)
            })
        };
        let folder = place(&self.mounts.unified, None)?;
        let counter = |controller, modern, legacy| match self.legacy(controller) {
            Some(top) => Some(place(top, Some(controller))?.join(legacy)),
            None => Some(folder.join(modern)),
        };
        Some(Cgroup {
            oom_counter: counter("memory", "memory.events", "memory.oom_control")?,
            fork_counter: counter("pids", "pids.events", "pids.events")?,
            folder,
        })
    }
}

/// The relative path that `listing` gives for the version 1 hierarchy of `controller`, or for version 2.
fn path_in<'a>(listing: &'a str, controller: Option<&str>) -> Option<&'a str> {
    listing.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        controller
            .map_or(controllers.is_empty(), |it| list_contains(controllers, it))
            .then_some(path)
    })
}

/// One sandbox's cgroup.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Cgroup {
    /// In version 2.
    pub(super) folder: PathBuf,
    oom_counter: PathBuf,
    fork_counter: PathBuf,
}

impl Cgroup {
    pub(super) fn members(&self) -> Vec<u32> {
        let listing = fs::read_to_string(self.folder.join("cgroup.procs")).unwrap_or_default();
        listing.lines().filter_map(|pid| pid.parse().ok()).collect()
    }

    /// Kills every process in it. No security module is asked, as one is for a signal.
    pub(super) fn kill(&self) -> io::Result<()> {
        kill(&self.folder)
    }

    pub(super) fn hit_memory_limit(&self) -> bool {
        has_counted(&self.oom_counter, "oom_kill ")
    }

    pub(super) fn hit_process_limit(&self) -> bool {
        has_counted(&self.fork_counter, "max ")
    }
}

fn has_counted(file: &Path, event: &str) -> bool {
    let counters = fs::read_to_string(file).unwrap_or_default();
    counters.lines().any(|line| line.strip_prefix(event).is_some_and(|count| count != "0"))
}

fn list_contains(list: &str, word: &str) -> bool {
    list.split([',', ' ', '\n']).any(|entry| entry == word)
}

fn create_cgroup(folder: &Path) -> Result<()> {
    fs::create_dir(folder)
        .context(format!("cannot make the cgroup {}", folder.display()))
        .remedy("run on the host, or in a container started with --privileged")
}

fn kill(folder: &Path) -> io::Result<()> {
    fs::write(folder.join("cgroup.kill"), "1")
}

/// A cgroup stays busy for a moment after its last process was killed.
fn remove(folder: &Path) -> io::Result<()> {
    let deadline = Instant::now() + REMOVE_TIMEOUT;
    loop {
        match fs::remove_dir(folder) {
            Err(error)
                if error.kind() == io::ErrorKind::ResourceBusy && Instant::now() < deadline =>
            {
                _ = kill(folder);
                std::thread::sleep(RETRY_DELAY);
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => return Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEGACY: &str = "cgroup /cg/cpuset cgroup rw,cpuset 0 0\n\
                          cgroup /cg/cpu,cpuacct cgroup rw,cpu,cpuacct 0 0\n\
                          cgroup /cg/memory cgroup rw,memory 0 0\n";

    fn on_a_host(mounts: &str) -> CgroupHierarchies {
        CgroupHierarchies { mounts: CgroupMounts::parse(mounts).unwrap(), container: None }
    }

    #[test]
    fn systemd_on_pure_version_2() {
        let hierarchies = on_a_host("cgroup2 /cg cgroup2 rw,nsdelegate 0 0\n");
        let cgroup = hierarchies.membership("0::/system.slice/docker-ab.scope\n").unwrap();
        assert_eq!(cgroup.oom_counter, Path::new("/cg/system.slice/docker-ab.scope/memory.events"));
    }

    #[test]
    fn hybrid() {
        let hierarchies = on_a_host(&format!("{LEGACY}none /cg/unified cgroup2 rw 0 0"));
        assert_eq!(hierarchies.legacy("cpu"), Some(Path::new("/cg/cpu,cpuacct")));
        let cgroup = hierarchies.membership("4:memory:/docker/ab\n0::/docker/ab\n").unwrap();
        assert_eq!(cgroup.folder, Path::new("/cg/unified/docker/ab"));
        assert_eq!(cgroup.oom_counter, Path::new("/cg/memory/docker/ab/memory.oom_control"));
    }

    #[test]
    fn version_1_alone_is_refused() {
        assert!(CgroupMounts::parse(LEGACY).unwrap_err().message.contains("cgroup v2"));
    }
}
