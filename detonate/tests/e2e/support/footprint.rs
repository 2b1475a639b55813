//! Finds a run's *footprint*: its broker, containers, cgroups, mounts, files and kernel programs on
//! this machine. Tests use it to show that a run leaves nothing behind. All of it is named for the
//! run's PID, or noted while the run is live.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Outcome, wait_until};

/// The broker, containers, cgroups, mounts and files of one process of detonate.
pub struct Footprint {
    pid: u32,
    /// Seen while it ran: the IDs of its sandboxes, and its BPF programs.
    sandboxes: Vec<String>,
    programs: BTreeSet<u32>,
}

impl Footprint {
    pub fn of(pid: u32) -> Self {
        Self { pid, sandboxes: Vec::new(), programs: BTreeSet::new() }
    }

    pub fn of_run(mut command: Command) -> (Outcome, Self) {
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let footprint = Self::of(child.id());
        (child.wait_with_output().unwrap().into(), footprint)
    }

    /// Of the sandboxes that a run with `-v` names on `stderr`, when its PID is not known.
    #[track_caller]
    pub fn of_log(stderr: &str) -> Self {
        let named = stderr.lines().filter_map(|line| {
            let rest = line.strip_prefix("detonate: sandbox ")?.split_once(" is ")?.1;
            Some(rest.split_once(" in ")?.0.to_owned())
        });
        let footprint = Self { sandboxes: named.collect(), ..Self::of(0) };
        assert!(!footprint.sandboxes.is_empty(), "no sandbox is named in:\n{stderr}");
        footprint
    }

    /// Of a run whose sandbox is up. It also notes what only an ID ties to that run.
    pub fn of_live(pid: u32) -> Self {
        let mut footprint = Self::of(pid);
        footprint.sandboxes = footprint.containers();
        let facts = footprint.descriptors();
        let ids = facts.lines().filter_map(|line| line.strip_prefix("prog_id:"));
        footprint.programs.extend(ids.map(|id| id.trim().parse::<u32>().unwrap()));
        assert!(!footprint.programs.is_empty() && !footprint.cgroups().is_empty());
        footprint
    }

    pub fn broker(&self) -> Option<i32> {
        let command = format!("detonate\0--internal-broker\0{}\0", self.pid);
        let is_ours = |folder: &PathBuf| {
            fs::read(folder.join("cmdline")).is_ok_and(|found| found == command.as_bytes())
        };
        entries("/proc")
            .filter(is_ours)
            .find_map(|folder| folder.file_name()?.to_str()?.parse().ok())
    }

    /// What the kernel says of the broker's descriptors.
    pub fn descriptors(&self) -> String {
        let broker = self.broker().expect("the run has a broker");
        entries(format!("/proc/{broker}/fdinfo")).flat_map(fs::read_to_string).collect()
    }

    /// Whether no process is left in its cgroups.
    pub fn is_empty(&self) -> bool {
        let members = |cgroup: PathBuf| fs::read(cgroup.join("cgroup.procs"));
        self.cgroups().into_iter().flat_map(members).all(|members| members.is_empty())
    }

    /// The IDs of its containers that the engine has now.
    fn containers(&self) -> Vec<String> {
        let list = ["ps", "--all", "--no-trunc", "--format", "{{.ID}} {{.Names}}"];
        let all = Outcome::of(Command::new("docker").args(list)).exits(0).stdout;
        let ours = all.lines().filter(|line| self.is_named_in(line));
        ours.filter_map(|line| Some(line.split_once(' ')?.0.to_owned())).collect()
    }

    fn is_named_in(&self, text: &str) -> bool {
        text.contains(&format!("detonate-{}-", self.pid))
            || self.sandboxes.iter().any(|id| text.contains(id))
    }

    pub fn cgroups(&self) -> Vec<PathBuf> {
        let folders = walkdir::WalkDir::new("/sys/fs/cgroup").max_depth(3).into_iter().flatten();
        let ours = folders.filter(|folder| self.is_named_in(&folder.file_name().to_string_lossy()));
        ours.map(|folder| folder.path().to_owned()).collect()
    }

    pub fn remains(&self) -> Vec<String> {
        let mut remains = self.containers();
        let state = entries("/run/detonate").chain(entries("/var/lib/detonate"));
        let state =
            state.filter(|path| path.to_string_lossy().contains(&format!("/{}-", self.pid)));
        remains.extend(state.chain(self.cgroups()).map(|path| path.display().to_string()));
        let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
        remains.extend(self.sandboxes.iter().filter(|&id| mounts.contains(id)).cloned());
        remains
    }

    /// For a run that has exited by itself: only its broker's own exit may still be under way.
    #[track_caller]
    pub fn is_gone(&self) {
        assert_eq!(self.remains(), [""; 0]);
        self.vanishes();
    }

    #[track_caller]
    pub fn vanishes(&self) {
        wait_until("the broker has ended", || self.broker().is_none());
        wait_until("nothing is left", || self.remains().is_empty());
        wait_until("the BPF programs are unloaded", || {
            self.programs.is_empty()
                || aya::programs::loaded_programs()
                    .flatten()
                    .all(|program| !self.programs.contains(&program.id()))
        });
    }
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
