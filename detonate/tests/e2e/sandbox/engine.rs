//! An engine of a test's own, which it may stop and clean without disturbing other tests. It
//! has one image, with no files.

use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::{Inside, inside, run};
use crate::support::{Detonate, Footprint, Outcome, wait_until};

/// An image with no file in it. It runs the host's programs, if `/usr` is mounted.
pub const EMPTY_IMAGE: &str = "empty";

/// Each starts an engine in the current folder, at the address `$0`. It gets a network namespace of its own,
/// so it can reach nothing.
const DOCKER: &str = r#"PATH=$PATH:/usr/sbin; name=$(basename "$PWD"); echo '{}' >daemon.json
    exec unshare --net dockerd --config-file daemon.json --host "$0" --pidfile "$PWD/pid" \
        --data-root "$PWD/data" --exec-root "$PWD/x" --containerd-namespace "$name" \
        --containerd-plugins-namespace "$name-plugins" --iptables=false --ip6tables=false \
        --bridge=none --ip-forward=false --ip-masq=false >>log 2>&1"#;
/// crun cannot run a container where cgroups v1 and v2 are both mounted.
const PODMAN: &str = r#"PATH=$PATH:/usr/sbin; export CONTAINERS_CONF=$PWD/containers.conf
    printf '[engine]\nlock_type = "file"\n' >containers.conf
    exec unshare --net --mount podman --root "$PWD/data" --runroot "$PWD/x" --tmpdir "$PWD/tmp" \
        --network-config-dir "$PWD/net" --runtime runc --cgroup-manager cgroupfs \
        --events-backend file system service --time 0 "$0" >>log 2>&1"#;

pub struct Engine {
    pub detonate: Detonate,
    script: &'static str,
    daemon: Option<Child>,
}

impl Engine {
    pub fn new() -> Self {
        Self::run_by(DOCKER)
    }

    pub fn podman() -> Self {
        Self::run_by(PODMAN)
    }

    fn run_by(script: &'static str) -> Self {
        let mut engine = Self { detonate: Detonate::new("docker"), script, daemon: None };
        engine.start();
        engine.import(":", &[]);
        engine
    }

    /// Makes [`EMPTY_IMAGE`], with what the shell's `script` puts in its root, and `more` settings.
    pub fn import(&self, script: &str, more: &[&str]) {
        let import = format!(
            r#"cd "$(mktemp -d -p .)"; chmod 755 .; for name in bin lib lib64; do ln -s usr/$name .; done
            {script}
            tar -c . | docker import "$@" - empty"#
        );
        let changes = [
            r#"ENTRYPOINT ["python3", "-B"]"#,
            r#"CMD ["server.py"]"#,
            "WORKDIR /app",
            "ENV GREETING=hello LD_PRELOAD=/missing.so",
            "VOLUME /state",
            "USER root",
        ];
        let changes = changes.iter().chain(more).flat_map(|change| ["-c", change]);
        run(self.with(self.detonate.program("sh")).args(["-ec", &import, "sh"]).args(changes));
    }

    pub fn host(&self) -> String {
        format!("unix://{}", self.detonate.path("sock").display())
    }

    pub fn with(&self, mut command: Command) -> Command {
        command.env("DOCKER_HOST", self.host());
        command
    }

    pub fn docker(&self, args: &[&str]) -> Outcome {
        Outcome::of(self.with(Command::new("docker")).args(args))
    }

    /// `detonate SUBCOMMAND` on the server of `inside.py`, in [`EMPTY_IMAGE`].
    pub fn inside(&self, subcommand: &str, flags: &[&str]) -> Command {
        inside(&self.detonate, subcommand, &[]);
        let mut command = self.with(self.detonate.command(&[subcommand, "--out", "out"]));
        command.args([
            "--mount",
            "/usr:/usr",
            "--mount",
            "server:/app",
            &format!("image:{EMPTY_IMAGE}"),
        ]);
        command.args(flags);
        command
    }

    fn start(&mut self) {
        let mut command = self.detonate.program("sh");
        self.daemon = Some(
            command.args(["-c", self.script, &self.host()]).stdout(Stdio::null()).spawn().unwrap(),
        );
        wait_until("the engine answers", || {
            let ended = self.daemon.as_mut().unwrap().try_wait().unwrap();
            assert!(ended.is_none(), "{}", self.detonate.read("log"));
            self.docker(&["ps"]).status == Some(0)
        });
    }

    fn stop(&mut self) {
        if let Some(mut daemon) = self.daemon.take()
            && daemon.try_wait().is_ok_and(|ended| ended.is_none())
        {
            _ = kill(Pid::from_raw(daemon.id().cast_signed()), Signal::SIGTERM);
            _ = daemon.wait();
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stop();
    }
}

#[test]
fn a_restart_costs_the_call_in_flight_and_no_more() {
    let mut engine = Engine::new();
    let mut server = Inside::behind(engine.inside("proxy", &[]));
    server.expect(&[("write('/sandbox-data/before')", "ok")]);
    let code = "write('/sandbox-data/waiting') and time.sleep(1000)";
    server.proxy.send_call("cut", "attempt", json!({ "code": code }));
    wait_until("the call runs", || engine.detonate.path("out/sandbox-data/waiting").exists());

    engine.stop();
    let response = server.proxy.response("cut").to_string();
    assert!(response.contains("ended from outside"), "{response}");
    server.proxy.send_call("down", "attempt", json!({ "code": "1" }));
    let response = server.proxy.response("down").to_string();
    assert!(response.contains("cannot create the container"), "{response}");

    engine.start();
    server.expect(&[("os.path.exists('/sandbox-data/before')", "True")]);
    let footprint = Footprint::of(server.proxy.pid());
    server.proxy.finish();
    let report = engine.detonate.report();
    assert_eq!(report["verdict"], "incomplete");
    assert!(report["tool_calls"][0]["observations"].to_string().contains("/sandbox-data/before"));
    assert_eq!(engine.docker(&["ps", "--all", "--quiet"]).exits(0).stdout, "");
    footprint.is_gone();
}
