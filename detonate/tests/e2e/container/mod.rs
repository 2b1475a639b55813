//! detonate inside a privileged container, and the Job that runs it in Pods. `cargo xtask cluster` runs that Job.

mod cgroups;
mod commands;
mod job;

use std::fs::{self, File};
use std::io::Write as _;
use std::os::unix::process::CommandExt as _;
use std::path::PathBuf;
use std::process::Command;

use detonate::tracer::CgroupMounts;
use nix::sched::{CloneFlags, unshare};

use crate::support::{BINARY, Detonate, Outcome, Proxy, wait_until};

const CONTROLLERS: [&str; 3] = ["memory", "pids", "cpu"];
const SERVER: [&str; 4] = ["dir:server", "--", "sh", "server.sh"];

/// How a runtime shows cgroups to a privileged container.
#[derive(Clone, Copy, Debug, PartialEq)]
enum View {
    /// In a cgroup namespace of its own, as Docker does.
    Own,
    /// All of the node's, as containerd does for a Pod.
    Node,
}

/// What a runtime makes for a privileged container: a cgroup, and PID and mount namespaces with only cgroup v2.
struct Container {
    detonate: Detonate,
    view: View,
    /// The cgroup above its own, as a Pod has.
    pod: PathBuf,
    cgroup: PathBuf,
}

impl Container {
    /// With `offers_controllers`, it gets those that this machine has in version 2.
    fn new(view: View, offers_controllers: bool) -> Self {
        let (detonate, top) = (Detonate::new("native"), CgroupMounts::find().unwrap().unified);
        detonate.write("server/server.sh", include_str!("../../fixtures/sandbox/server.sh"));
        let pod = top.join(format!("test-pod-{:08x}", fastrand::u32(..)));
        let cgroup = pod.join("container");
        fs::create_dir_all(&cgroup).unwrap();
        for controller in Self::offered_by(&pod).iter().filter(|_| offers_controllers) {
            fs::write(pod.join("cgroup.subtree_control"), format!("+{controller}")).unwrap();
        }
        Self { detonate, view, pod, cgroup }
    }

    fn offered_by(cgroup: &std::path::Path) -> Vec<&'static str> {
        let listed = fs::read_to_string(cgroup.join("cgroup.controllers")).unwrap();
        CONTROLLERS
            .into_iter()
            .filter(|it| listed.split_whitespace().any(|own| own == *it))
            .collect()
    }

    /// `detonate WORDS…` as its first process. Start it through [`in_new_pid_namespace`].
    fn command(&self, words: &[&[&str]]) -> Command {
        let top = CgroupMounts::find().unwrap().unified;
        let script = r#"mount --make-rprivate / && mount -t proc proc /proc && mount -t tmpfs tmpfs /run
            mkdir /run/v2 && mount --bind "$0" /run/v2 && umount -l /sys/fs/cgroup
            mount --move /run/v2 /sys/fs/cgroup && exec "$@""#;
        let mut command = self.detonate.program("sh");
        command.args(["-ec", script]).arg(if self.view == View::Own { &self.cgroup } else { &top });
        command.arg(BINARY).args(words.concat()).env_remove("DOCKER_HOST");
        command.env("DETONATE_CACHE_DIR", self.detonate.path("cache"));
        let members = File::options().write(true).open(self.cgroup.join("cgroup.procs")).unwrap();
        let own =
            if self.view == View::Own { CloneFlags::CLONE_NEWCGROUP } else { CloneFlags::empty() };
        let enter = move || {
            (&members).write_all(b"0")?;
            Ok(unshare(CloneFlags::CLONE_NEWNS | own)?)
        };
        // SAFETY: the closure makes two syscalls, and neither allocates nor locks.
        unsafe { command.pre_exec(enter) };
        command
    }

    fn run(&self, words: &[&[&str]]) -> Outcome {
        let mut command = self.command(words);
        in_new_pid_namespace(move || Outcome::of(&mut command))
    }

    fn proxy(&self) -> Proxy {
        let command = self.command(&[&["proxy", "--inherit-limits", "--out", "out"], &SERVER]);
        let mut proxy =
            Proxy::start_with(command, |it| in_new_pid_namespace(|| it.spawn().unwrap()));
        proxy.initialize();
        proxy
    }

    fn is_empty(&self) -> bool {
        fs::read_to_string(self.pod.join("cgroup.events")).unwrap().starts_with("populated 0")
    }
}

/// The one process that `spawn` starts is the first of a new PID namespace.
fn in_new_pid_namespace<T: Send>(spawn: impl FnOnce() -> T + Send) -> T {
    let work = || {
        unshare(CloneFlags::CLONE_NEWPID).unwrap();
        spawn()
    };
    std::thread::scope(|threads| threads.spawn(work).join().unwrap())
}

impl Drop for Container {
    fn drop(&mut self) {
        fs::write(self.pod.join("cgroup.kill"), "1").unwrap();
        wait_until("the container is empty", || self.is_empty());
        let all = walkdir::WalkDir::new(&self.pod).contents_first(true).into_iter().flatten();
        all.filter(|it| it.file_type().is_dir()).for_each(|it| fs::remove_dir(it.path()).unwrap());
    }
}
