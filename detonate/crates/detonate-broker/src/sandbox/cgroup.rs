//! Creates, limits, inspects and removes sandboxes' cgroups, on hosts with only version 2 and on
//! *hybrid* ones, where some controllers are still mounted in version 1 (*legacy*).
//!
//! The tracer's filter and the freezer always use version 2. A limit goes to version 1 where its
//! controller is mounted there.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::Limits;
use detonate_evidence::error::{Context as _, Remedy as _, Result};
use detonate_tracer::CgroupMounts;

/// The kernel's default period, which a bare quota refers to.
pub(super) const CPU_PERIOD_MICROS: u64 = 100_000;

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
pub(crate) struct CgroupHierarchies(CgroupMounts);

impl CgroupHierarchies {
    pub(crate) fn find() -> Result<Self> {
        CgroupMounts::find().map(Self)
    }

    fn legacy(&self, controller: &str) -> Option<&Path> {
        let found = self.0.legacy.iter().find(|(_, options)| list_contains(options, controller));
        found.map(|(path, _)| path.as_path())
    }

    /// Makes the cgroup `name` at the top of each hierarchy that it needs, and gives the folders.
    pub(super) fn create(&self, name: &str, limits: &Limits) -> Result<Vec<PathBuf>> {
        let memory = limits.memory_bytes.to_string();
        let processes = limits.processes.to_string();
        let quota = limits.cpu_quota().to_string();
        let mut folders = vec![self.0.unified.join(name)];
        create_cgroup(&folders[0])?;
        // The controller, then its file and value in version 2, then in version 1.
        let settings = [
            ("memory", ("memory.max", &*memory), ("memory.limit_in_bytes", &*memory)),
            ("memory", ("memory.swap.max", "0"), ("memory.memsw.limit_in_bytes", &memory)),
            ("pids", ("pids.max", &processes), ("pids.max", &processes)),
            ("cpu", ("cpu.max", &quota), ("cpu.cfs_quota_us", &quota)),
        ];
        for (controller, modern, legacy) in settings {
            let (folder, (file, value)) = match self.legacy(controller) {
                Some(top) => (top.join(name), legacy),
                None => (self.enable(controller)?.join(name), modern),
            };
            if !folders.contains(&folder) {
                create_cgroup(&folder)?;
                folders.push(folder.clone());
            }
            // A kernel that does not count swap has no file for it.
            let path = folder.join(file);
            if path.exists() || !(file.contains("swap") || file.contains("memsw")) {
                fs::write(&path, value).context(format!("cannot set {file} to {value}"))?;
            }
        }
        Ok(folders)
    }

    fn enable(&self, controller: &str) -> Result<&Path> {
        let file = self.0.unified.join("cgroup.subtree_control");
        if !fs::read_to_string(&file).is_ok_and(|enabled| list_contains(&enabled, controller)) {
            fs::write(&file, format!("+{controller}"))
                .context(format!("cannot enable the {controller} controller in {}", self.0.unified.display()))
                .remedy(format!(
                    "boot with cgroup_enable={controller}; in a container, start it with --cgroupns=host"
                ))?;
        }
        Ok(&self.0.unified)
    }

    /// Empties and removes every top-level cgroup whose name `is_ours`, and counts the folders.
    pub(crate) fn remove(&self, is_ours: impl Fn(&str) -> bool) -> Result<usize> {
        let mut removed = 0;
        for top in [&self.0.unified].into_iter().chain(self.0.legacy.iter().map(|(path, _)| path)) {
            for entry in fs::read_dir(top).into_iter().flatten().flatten() {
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
        let path_in = |wanted: &dyn Fn(&str) -> bool| {
            listing.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
                wanted(controllers).then_some(path)
            })
        };
        let folder = self.0.unified.join(path_in(&str::is_empty)?);
        let counter = |controller, modern, legacy| match self.legacy(controller) {
            Some(top) => {
                Some(top.join(path_in(&|list| list_contains(list, controller))?).join(legacy))
            }
            None => Some(folder.join(modern)),
        };
        Some(Cgroup {
            oom_counter: counter("memory", "memory.events", "memory.oom_control")?,
            fork_counter: counter("pids", "pids.events", "pids.events")?,
            folder,
        })
    }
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
        .remedy("run on the host, or in a container started with --privileged --cgroupns=host")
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

    #[test]
    fn systemd_on_pure_version_2() {
        let hierarchies = CgroupHierarchies(
            CgroupMounts::parse("cgroup2 /cg cgroup2 rw,nsdelegate 0 0\n").unwrap(),
        );
        let cgroup = hierarchies.membership("0::/system.slice/docker-ab.scope\n").unwrap();
        assert_eq!(cgroup.oom_counter, Path::new("/cg/system.slice/docker-ab.scope/memory.events"));
    }

    #[test]
    fn hybrid() {
        let hierarchies = CgroupHierarchies(
            CgroupMounts::parse(&format!("{LEGACY}none /cg/unified cgroup2 rw 0 0")).unwrap(),
        );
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
