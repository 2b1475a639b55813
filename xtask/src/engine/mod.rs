//! `cargo xtask engine`: starts a private Docker engine for the tests and benchmarks.
//!
//! The engine keeps its socket and data in one folder, and leaves the machine's networking alone.
//! Its base image is made locally, so it needs no image registry.

mod base;

use std::io::{Read as _, Write as _};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use xshell::cmd;

pub use self::base::NAME as BASE_IMAGE;
use crate::host;

/// Short, because the engine's socket paths must fit in 108 bytes.
const DEFAULT_FOLDER: &str = "/var/lib/detonate-engine";

/// How long the engine may take to start or to stop.
const TIMEOUT: Duration = Duration::from_secs(120);

/// These keep the engine away from the machine's networking, as does its own network namespace.
const NO_NETWORKING: [&str; 5] = [
    "--iptables=false",
    "--ip6tables=false",
    "--bridge=none",
    "--ip-forward=false",
    "--ip-masq=false",
];

#[derive(clap::Args)]
pub struct Args {
    /// Where the engine keeps its socket and data
    #[arg(long, default_value = DEFAULT_FOLDER)]
    dir: PathBuf,
    /// Stop the engine instead. Its images stay for the next start
    #[arg(long)]
    stop: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let folder = std::path::absolute(&args.dir)?;
    if args.stop {
        return stop(&folder);
    }
    for (name, value) in ensure_in(&folder)? {
        println!("export {name}='{}'", value.replace('\'', r"'\''"));
    }
    Ok(())
}

/// Starts the engine unless it runs, and returns the variables that select it.
pub fn ensure() -> Result<Vec<(&'static str, String)>> {
    ensure_in(Path::new(DEFAULT_FOLDER))
}

/// Runs `work` with the address of a second engine in `folder`, which has the first one's base
/// image.
pub fn with_second(folder: &Path, work: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    let (shell, first, second) =
        (host::shell()?, address(Path::new(DEFAULT_FOLDER)), address(folder));
    start(folder)?;
    let copy = r#"docker -H "$1" image inspect "$2" >/dev/null 2>&1 ||
        docker -H "$0" save "$2" | docker -H "$1" load --quiet"#;
    let copied = cmd!(shell, "sh -c {copy} {first} {second} {BASE_IMAGE}").quiet().run();
    let result = copied.map_err(Into::into).and_then(|()| work(&second));
    stop(folder).and(result)
}

fn ensure_in(folder: &Path) -> Result<Vec<(&'static str, String)>> {
    let lock = std::fs::File::create(host::cache("engine")?.join("lock"))?;
    lock.lock()?;
    if !is_responding(folder) {
        start(folder)?;
    }
    base::ensure(folder, &address(folder))?;
    Ok(vec![("DOCKER_HOST", address(folder)), ("DETONATE_BASE_IMAGE", base::NAME.to_owned())])
}

fn address(folder: &Path) -> String {
    format!("unix://{}", folder.join("docker.sock").display())
}

fn is_responding(folder: &Path) -> bool {
    let ping = || -> std::io::Result<bool> {
        let mut socket = UnixStream::connect(folder.join("docker.sock"))?;
        socket.set_read_timeout(Some(Duration::from_secs(20)))?;
        socket.write_all(b"GET /_ping HTTP/1.0\r\n\r\n")?;
        let mut status = [0; 12];
        socket.read_exact(&mut status)?;
        Ok(status.ends_with(b"200"))
    };
    ping().unwrap_or(false)
}

/// The engine's PID, if the PID file names a process that still runs from this folder.
fn running_pid(folder: &Path) -> Option<String> {
    let pid = std::fs::read_to_string(folder.join("pid")).ok()?.trim().to_owned();
    let command = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
    command.split('\0').any(|word| word == address(folder)).then_some(pid)
}

fn start(folder: &Path) -> Result<()> {
    let (shell, sudo) = (host::shell()?, host::sudo());
    let mut daemon = None;
    if running_pid(folder).is_none() {
        // Docker's own packages conflict with Debian's, so any dockerd will do.
        if !["/usr/bin", "/usr/sbin", "/usr/local/bin"]
            .iter()
            .any(|bin| Path::new(bin).join("dockerd").exists())
        {
            host::apt_install(&["docker.io"])?;
        }
        eprintln!("starting a private Docker engine in {}", folder.display());
        // What a killed engine left would keep the next one from starting.
        let stale = ["docker.sock", "pid", "exec/containerd"].map(|name| folder.join(name));
        cmd!(shell, "env {sudo...} rm -rf {stale...}").quiet().run()?;
        cmd!(shell, "env {sudo...} mkdir -p -m 755 {folder}").quiet().run()?;
        let group = cmd!(shell, "id -gn").quiet().read()?;
        let script = r#"PATH=$PATH:/usr/sbin:/sbin; echo '{}' >daemon.json
            exec setsid unshare --net dockerd --config-file daemon.json "$@" >log 2>&1"#;
        let child = Command::new("env")
            .args(sudo)
            .args(["sh", "-c", script, "sh", "--host", &address(folder), "--group", &group])
            .args(["--containerd-namespace", "detonate"])
            .args(["--containerd-plugins-namespace", "detonate-plugins"])
            .arg("--data-root")
            .arg(folder.join("data"))
            .arg("--exec-root")
            .arg(folder.join("exec"))
            .arg("--pidfile")
            .arg(folder.join("pid"))
            .args(NO_NETWORKING)
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        daemon = Some(child.context("cannot start dockerd")?);
    }
    let deadline = Instant::now() + TIMEOUT;
    while !is_responding(folder) {
        let status = daemon.as_mut().and_then(|child| child.try_wait().ok().flatten());
        if status.is_some_and(|status| !status.success()) || Instant::now() > deadline {
            bail!("the engine did not start; see {}", folder.join("log").display());
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

fn stop(folder: &Path) -> Result<()> {
    let Some(pid) = running_pid(folder) else { return Ok(()) };
    let (shell, sudo) = (host::shell()?, host::sudo());
    cmd!(shell, "env {sudo...} sh -c 'kill $0' {pid}").quiet().run()?;
    let deadline = Instant::now() + TIMEOUT;
    while running_pid(folder).is_some() {
        if Instant::now() > deadline {
            bail!("the engine, process {pid}, does not stop");
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}
