//! `cargo xtask vm-systemd`: the host that most users have, in QEMU.
//!
//! That is systemd, cgroup v2 alone and Docker's systemd driver. The guest is the engine's base
//! image with those added, and it has no network.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::engine;
use crate::host::{self, MESSAGES};

/// The tests that depend on how the host arranges its cgroups.
const TESTS: [&str; 4] = [
    "sandbox::containment::the_server_has_no_privilege",
    "sandbox::resources::",
    "sandbox::faults::a_killed_proxy",
    "sandbox::doctor::it_ends",
];

const PASSED: &str = "every check passed";

#[derive(clap::Args)]
pub struct Args {
    /// Parts of the names of the end-to-end tests to run, in place of the usual ones
    filter: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(host::is_root() && cfg!(target_arch = "x86_64"), "this task needs root, on x86_64");
    host::apt_install(&["qemu-system-x86", "e2fsprogs"])?;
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
    let cargo = cmd!(shell, "cargo test --locked -p detonate --test e2e --no-run {MESSAGES}");
    let binaries = host::build(cargo, ["detonate", "e2e"])?;
    for binary in &binaries {
        let copy = root.join(binary.strip_prefix("/")?);
        cmd!(shell, "install -D {binary} {copy}").quiet().run()?;
    }
    let [detonate, tests] = &binaries;
    // The guest cannot fetch the demonstration's package, and would unpack images slowly.
    engine::with_second(&root.join("engine"), |address| {
        let out = shell.create_temp_dir()?;
        let trace = cmd!(shell, "{detonate} trace --sandbox docker --out").arg(out.path());
        let trace = trace.env("DOCKER_HOST", address).env("DETONATE_CACHE_DIR", root.join("cache"));
        Ok(trace.env_remove("SUDO_UID").ignore_stdout().run()?)
    })?;
    let filter = if args.filter.is_empty() { TESTS.join(" ") } else { args.filter.join(" ") };
    shell.write_file(root.join("checks"), script(detonate, tests, &filter))?;

    let (disk, log) = (folder.join("disk"), folder.join("console"));
    shell.remove_path(&disk)?;
    cmd!(shell, "/sbin/mkfs.ext4 -q -d {root} {disk} 6G").quiet().run()?;
    eprintln!("booting; the console is {}", log.display());
    let drive = format!("file={},format=raw,if=virtio,cache=unsafe", disk.display());
    let serial = format!("file:{}", log.display());
    let boot = "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off \
                systemd.run=\"/bin/sh /checks\" systemd.run_success_action=poweroff-immediate \
                systemd.run_failure_action=poweroff-immediate";
    cmd!(
        shell,
        "timeout 3600 qemu-system-x86_64 -accel tcg -smp 2 -m 4G -nic none -display none -no-reboot
         -kernel {root}/vmlinuz -initrd {root}/initrd.img -append {boot}
         -drive {drive} -serial {serial}"
    )
    .quiet()
    .run()?;
    shell.remove_path(&disk)?;
    let console = String::from_utf8_lossy(&shell.read_binary_file(log)?).into_owned();
    print!("{console}");
    ensure!(console.contains(PASSED), "a check failed in the guest");
    ensure!(!console.contains(" 0 passed"), "no test matches {filter}");
    Ok(())
}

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
        {tests:?} --test-threads 1 {filter}
        [ -z "$(docker ps --all --quiet; find /sys/fs/cgroup -name 'detonate-*' -o -name 'docker-*')" ]
        set +x
        echo {PASSED}"#,
        base = engine::BASE_IMAGE,
    )
}
