//! `cargo xtask vm-systemd`: runs both sandboxes, and detonate in a container, in QEMU, on the kind of host that most users have.
//!
//! Such a host has systemd, only cgroup v2, and Docker with its systemd cgroup driver. The guest's
//! disk is the private engine's base image with those added.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use xshell::cmd;

use super::qemu::{Guest, Qemu};
use crate::engine;
use crate::host;

/// The tests that depend on how the host arranges its cgroups.
const TESTS: [&str; 4] = [
    "sandbox::containment::the_server_has_no_privilege",
    "sandbox::resources::",
    "sandbox::faults::a_killed_proxy",
    "sandbox::doctor::it_ends",
];

/// What the guest's script prints at its end.
const PASSED: &str = "every check passed";

/// systemd runs the script in place of a normal boot, and powers off however it ends.
const KERNEL_OPTIONS: &str = "root=/dev/vda rw console=ttyS0 systemd.run=\"/bin/sh /checks\" \
    systemd.run_success_action=poweroff-immediate systemd.run_failure_action=poweroff-immediate";

/// When the guest counts as hung.
const TIME_LIMIT: Duration = Duration::from_hours(1);

#[derive(clap::Args)]
pub struct Args {
    /// Parts of the names of the end-to-end tests to run, in place of the usual ones
    filter: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(host::is_root() && cfg!(target_arch = "x86_64"), "this task needs root, on x86_64");
    let qemu = Qemu::ensure("x86_64", "qemu-system-x86")?;
    host::apt_install(&["e2fsprogs"])?;
    let (shell, folder) = (host::shell()?, host::cache("vm-systemd")?);
    for (name, value) in engine::ensure()? {
        shell.set_var(name, value);
    }
    let root = folder.join("root");
    if !root.join("etc/docker/daemon.json").exists() {
        eprintln!("making the guest, which takes a few minutes");
        cmd!(shell, "unshare --mount sh -ec {MAKE_GUEST} sh {root}").quiet().run()?;
    }

    // The tests know the program by its absolute path.
    let binaries = host::build(host::cargo_for_tests(&shell), ["detonate", "e2e"])?;
    for binary in &binaries {
        let copy = root.join(binary.strip_prefix("/")?);
        cmd!(shell, "install -D {binary} {copy}").quiet().run()?;
    }
    let [detonate, tests] = &binaries;
    // The guest cannot fetch the demonstration's package, and would unpack images slowly. So one
    // trace runs here first, with the guest's cache and an engine on the guest's data folder.
    engine::with_second(&root.join("engine"), |address| {
        let out = shell.create_temp_dir()?;
        let trace = cmd!(shell, "{detonate} trace --sandbox docker --out").arg(out.path());
        let trace = trace.env("DOCKER_HOST", address).env("DETONATE_CACHE_DIR", root.join("cache"));
        Ok(trace.env_remove("SUDO_UID").ignore_stdout().run()?)
    })?;
    let filter = if args.filter.is_empty() { TESTS.join(" ") } else { args.filter.join(" ") };
    shell.write_file(root.join("checks"), script(detonate, tests, &filter))?;

    let disk = folder.join("disk");
    shell.remove_path(&disk)?;
    cmd!(shell, "/sbin/mkfs.ext4 -q -d {root} {disk} 6G").quiet().run()?;
    let drive = format!("file={},format=raw,if=virtio,cache=unsafe", disk.display());
    let console = qemu.boot(&Guest {
        kernel: &root.join("vmlinuz"),
        initrd: &root.join("initrd.img"),
        kernel_options: KERNEL_OPTIONS,
        hardware: &["-m", "4G", "-drive", &drive],
        console: &folder.join("console"),
        time_limit: TIME_LIMIT,
    });
    shell.remove_path(&disk)?;
    let console = console?;
    print!("{console}");
    ensure!(console.contains(PASSED), "a check failed in the guest");
    ensure!(!console.contains(" 0 passed"), "no test matches {filter}");
    Ok(())
}

/// Makes the guest's root file system in the folder `$1`.
const MAKE_GUEST: &str = r#"
    rm -rf --one-file-system "$1"; mkdir "$1"
    container=$(docker create "$DETONATE_BASE_IMAGE" true)
    docker export "$container" | tar -C "$1" -x
    docker rm "$container" >/dev/null
    cd "$1"
    rm .dockerenv
    cp /etc/resolv.conf /etc/hosts etc/
    printf '#!/bin/sh\nexit 101\n' >usr/sbin/policy-rc.d; chmod +x usr/sbin/policy-rc.d
    mount -t proc proc proc; mount --rbind /dev dev
    DEBIAN_FRONTEND=noninteractive chroot . sh -ec 'apt-get -qq update
        apt-get -qq install -y --no-install-recommends systemd-sysv dbus udev docker.io \
            apparmor linux-image-cloud-amd64' >/dev/null
    # The cache of packages holds the paths that it had outside.
    mkdir -p etc/docker ".$(dirname "$1")"; ln -s / ".$1"
    echo '{"bridge": "none", "iptables": false, "data-root": "/engine/data"}' >etc/docker/daemon.json"#;

/// The script that the guest runs.
fn script(detonate: &Path, tests: &Path, filter: &str) -> String {
    format!(
        r#"exec >/dev/console 2>&1
        set -ex
        export HOME=/root DETONATE_CACHE_DIR=/cache DETONATE_BASE_IMAGE={base}
        systemctl start dbus docker
        uname -r
        [ "$(stat -f -c %T /sys/fs/cgroup)" = cgroup2fs ]
        [ "$(docker info --format '{{{{.CgroupDriver}}}}')" = systemd ]
        cd /root
        for sandbox in docker native; do
            {detonate:?} trace --sandbox $sandbox --timeout 5m >/dev/null
            grep 'openat(.*"/sandbox-data/hello.txt"' trace-output/mcp.strace
        done
        docker run --rm --privileged --memory 1g --volume {detonate:?}:/detonate {base} \
            sh -ec '/detonate doctor; cat /sys/fs/cgroup/detonate.leaf/cgroup.procs'
        {tests:?} --test-threads 1 {filter}
        [ -z "$(docker ps --all --quiet; find /sys/fs/cgroup -name 'detonate-*' -o -name 'docker-*')" ]
        set +x
        echo {PASSED}"#,
        base = engine::BASE_IMAGE,
    )
}
