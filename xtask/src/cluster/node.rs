//! Starts and ends the cluster of `node.sh`, and runs `kubectl` in its network.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

use crate::host;

const CONDA_PACKAGES: [&str; 4] =
    ["kubernetes-server=1.34.3", "kubernetes-node=1.34.3", "kubernetes-client=1.34.3", "etcd"];
/// The longest wait for anything.
const PATIENCE: Duration = Duration::from_mins(15);

/// A running cluster. It ends when this is dropped.
pub struct Node {
    shell: Shell,
    tools: PathBuf,
    folder: PathBuf,
    cgroup: PathBuf,
    /// It is in the cluster's network, and its child is the cluster's first process.
    unshare: Child,
}

impl Node {
    /// `folder` holds `image.tar`, the archive of `image` and of `IMAGE-pause`.
    pub fn start(folder: &Path, image: &str) -> Result<Self> {
        host::apt_install(&[
            "containerd",
            "containernetworking-plugins",
            "iproute2",
            "openssl",
            "runc",
        ])?;
        let (shell, tools) = (host::shell()?, host::cache("cluster")?.join("tools"));
        if !tools.join("bin/kubelet").exists() {
            cmd!(shell, "micromamba create -q -y -p {tools} -c conda-forge {CONDA_PACKAGES...}")
                .run()
                .context("cannot install Kubernetes; micromamba must be on PATH")?;
        }
        let top = cmd!(shell, "findmnt --first-only --noheadings --output TARGET --types cgroup2")
            .read()?;
        let cgroup = Path::new(&top).join(format!("test-cluster-{}", std::process::id()));
        fs::create_dir(&cgroup)?;
        let enter = r#"echo 0 >"$0/cgroup.procs" && exec "$@""#;
        let script = host::root().join("xtask/src/cluster/node.sh");
        let unshare = cmd!(
            shell,
            "sh -c {enter} {cgroup} setpriv --pdeathsig KILL unshare --pid --mount --net --uts --ipc --cgroup
             --mount-proc --kill-child sh {script} {tools} {folder} {image}"
        );
        let unshare = Command::from(unshare).stdin(Stdio::null()).spawn()?;
        let mut node = Self { shell, tools, folder: folder.to_owned(), cgroup, unshare };
        node.wait_until("the node is ready", |node| {
            let taints =
                |nodes: Value| nodes["items"].get(0).map(|it| it["spec"]["taints"].is_null());
            Ok(node.folder.join("kubelet.log").exists() && taints(node.get("nodes")?) == Some(true))
        })?;
        Ok(node)
    }

    pub fn kubectl(&self) -> Cmd<'_> {
        let (pid, tools, folder) = (self.unshare.id().to_string(), &self.tools, &self.folder);
        let kubectl = cmd!(
            self.shell,
            "nsenter --target {pid} --net {tools}/bin/kubectl --kubeconfig {folder}/kubeconfig --cache-dir {folder}/cache"
        );
        kubectl.env("NO_PROXY", "*").quiet()
    }

    pub fn get(&self, what: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl().args(["get", what, "--output", "json"]).read()?)?)
    }

    pub fn apply(&self, objects: &Value) -> Result<()> {
        Ok(self.kubectl().args(["apply", "--filename", "-"]).stdin(objects.to_string()).run()?)
    }

    pub fn wait_until(
        &mut self,
        what: &str,
        mut condition: impl FnMut(&Self) -> Result<bool>,
    ) -> Result<()> {
        eprintln!("waiting until {what}");
        let started = Instant::now();
        while !condition(self)? {
            let is_alive = self.unshare.try_wait()?.is_none() && started.elapsed() < PATIENCE;
            ensure!(
                is_alive,
                "gave up waiting until {what}; the logs are in {}",
                self.folder.display()
            );
            std::thread::sleep(Duration::from_millis(500));
        }
        Ok(())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        _ = fs::write(self.cgroup.join("cgroup.kill"), "1");
        _ = self.unshare.wait();
        let remove = r#"until find "$0" -depth -type d -delete 2>/dev/null; do sleep 0.2; done"#;
        let cgroup = &self.cgroup;
        _ = cmd!(self.shell, "timeout 60 sh -c {remove} {cgroup}").quiet().run();
    }
}
