//! `cargo xtask vm`: runs the tests of the tracer and of nested cgroups in QEMU, on Debian's kernels.
//!
//! The guest has no disk and no network: its whole system is an initramfs with busybox, the test
//! binaries and the C library. Once QEMU is installed, this needs no root.

mod qemu;
pub mod systemd;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use self::qemu::{Guest, Qemu};
use crate::host;

/// What [`RUN_TESTS`] prints if every test passed.
const PASSED: &str = "vm: the tests exited with 0";
/// The tests call `pivot_root`, which fails on the initramfs itself, so this moves to a bind mount.
const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir /new && mount --bind / /new && cd /new && mount --move . / && exec chroot . sh /run-tests
"#;
const RUN_TESTS: &str = r#"
mkdir -p /proc /sys /dev /tmp /mnt /run
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mount -t cgroup2 cgroup /sys/fs/cgroup
echo +memory +pids +cpu >/sys/fs/cgroup/cgroup.subtree_control
uname -rm
DETONATE_TEST_SUBJECT=/bin/subject /bin/e2e --color never $(cat /filter)
echo "vm: the tests exited with $?"
poweroff -f
"#;

#[derive(clap::Args)]
pub struct Args {
    /// The architecture. If it is not this machine's, the tests are cross-compiled
    #[arg(long, value_parser = ["x86_64", "aarch64"], default_value = std::env::consts::ARCH)]
    arch: String,
    /// A series of Debian's kernels, or the path of a kernel image
    #[arg(long = "kernel", default_values = ["6.1", "6.12"])]
    kernels: Vec<String>,
    /// The tests to run, with spaces between the filters
    #[arg(default_value = "tracer::kernel:: container::cgroups::")]
    filter: String,
}

/// How to build for one architecture, and how to emulate it.
struct Machine {
    arch: &'static str,
    /// Debian's name for the architecture.
    debian_arch: &'static str,
    qemu_package: &'static str,
    cross_compiler_package: &'static str,
    /// QEMU's options for the machine.
    hardware: &'static [&'static str],
    serial_device: &'static str,
    /// The path of the dynamic loader.
    loader: &'static str,
    /// When a guest counts as hung.
    time_limit: Duration,
}

const MACHINES: [Machine; 2] = [
    Machine {
        arch: "x86_64",
        debian_arch: "amd64",
        qemu_package: "qemu-system-x86",
        cross_compiler_package: "gcc-x86-64-linux-gnu",
        hardware: &["-m", "2G"],
        serial_device: "ttyS0",
        loader: "lib64/ld-linux-x86-64.so.2",
        time_limit: Duration::from_mins(10),
    },
    Machine {
        arch: "aarch64",
        debian_arch: "arm64",
        qemu_package: "qemu-system-arm",
        cross_compiler_package: "gcc-aarch64-linux-gnu",
        hardware: &["-m", "2G", "-machine", "virt", "-cpu", "cortex-a72"],
        serial_device: "ttyAMA0",
        loader: "lib/ld-linux-aarch64.so.1",
        time_limit: Duration::from_mins(20),
    },
];

pub fn run(args: &Args) -> Result<()> {
    let machine =
        MACHINES.iter().find(|one| one.arch == args.arch).context("unknown architecture")?;
    let qemu = Qemu::ensure(machine.arch, machine.qemu_package)?;
    host::apt_install(&["cpio", "gcc", "libc6-dev"])?;
    let (shell, scratch) = (host::shell()?, tempfile::tempdir()?);
    let initramfs = machine.initramfs(&shell, scratch.path(), &args.filter)?;
    for kernel in &args.kernels {
        let image = if kernel.contains('/') {
            std::path::absolute(kernel)?
        } else {
            machine.kernel(kernel)?
        };
        // Full preemption is the harder case for the kernel programs. The check of the timer
        // interrupt can fail on a busy host.
        let options = format!("console={} no_timer_check preempt=full", machine.serial_device);
        let output = qemu.boot(&Guest {
            kernel: &image,
            initrd: &initramfs,
            kernel_options: &options,
            hardware: machine.hardware,
            console: &scratch.path().join("console"),
            time_limit: machine.time_limit,
        })?;
        print!("{output}");
        ensure!(output.contains(PASSED), "the tests failed on Linux {kernel} for {}", machine.arch);
        ensure!(!output.contains(" 0 passed"), "no test matches {}", args.filter);
    }
    Ok(())
}

impl Machine {
    /// Packs the guest's whole system into an archive in `scratch`.
    fn initramfs(&self, shell: &Shell, scratch: &Path, filter: &str) -> Result<PathBuf> {
        let (root, gcc) = (scratch.join("root"), format!("{}-linux-gnu-gcc", self.arch));
        let install = |from: &Path, to: &Path| {
            let to = root.join(to.strip_prefix("/").unwrap_or(to));
            cmd!(shell, "install -D {from} {to}").quiet().run()
        };
        // The tests know the binary by its absolute path.
        let [binary, tests] = self.build(shell, &gcc)?;
        install(&binary, &binary)?;
        install(&tests, "bin/e2e".as_ref())?;
        let busybox = host::apt_unpack("^busybox-static$", self.debian_arch)?;
        let mut places = ["bin/busybox", "usr/bin/busybox"].iter().map(|at| busybox.join(at));
        install(&places.find(|at| at.exists()).context("no busybox")?, "bin/busybox".as_ref())?;
        for library in [self.loader, "lib/libc.so.6", "lib/libm.so.6", "lib/libgcc_s.so.1"] {
            let name = Path::new(library).file_name().unwrap_or_default();
            install(
                cmd!(shell, "{gcc} -print-file-name={name}").read()?.as_ref(),
                library.as_ref(),
            )?;
        }
        let mut sources = shell.read_dir("detonate/tests/fixtures/tracer")?;
        sources.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
        cmd!(shell, "{gcc} -static -pthread -o {root}/bin/subject {sources...}").quiet().run()?;
        for (name, text) in [("init", INIT), ("run-tests", RUN_TESTS), ("filter", filter)] {
            shell.write_file(root.join(name), text)?;
        }
        let _inside = shell.push_dir(&root);
        let pack = "chmod +x init && find . | cpio --quiet -o -H newc > ../initramfs";
        cmd!(shell, "sh -c {pack}").quiet().run()?;
        Ok(scratch.join("initramfs"))
    }

    /// Builds `detonate` and the end-to-end tests, and returns their paths.
    fn build(&self, shell: &Shell, gcc: &str) -> Result<[PathBuf; 2]> {
        let mut cargo = host::cargo_for_tests(shell);
        if self.arch != std::env::consts::ARCH {
            host::apt_install(&[
                self.cross_compiler_package,
                &format!("libc6-dev-{}-cross", self.debian_arch),
            ])?;
            let target = format!("{}-unknown-linux-gnu", self.arch);
            let setting = format!("CARGO_TARGET_{}", target.to_uppercase().replace('-', "_"));
            let sysroot = format!("--sysroot={}", standard_library(shell, &target)?.display());
            cargo = cargo.args(["--target", &target]).env(format!("{setting}_LINKER"), gcc);
            cargo = cargo.env(format!("{setting}_RUSTFLAGS"), sysroot);
        }
        host::build(cargo.quiet(), ["detonate", "e2e"])
    }

    /// The image of Debian's newest kernel in `series`, such as `6.1`.
    fn kernel(&self, series: &str) -> Result<PathBuf> {
        let (escaped, arch) = (series.replace('.', r"\."), self.debian_arch);
        let pattern = format!(r"^linux-image-{escaped}\..*-cloud-{arch}-unsigned$");
        let folder = host::apt_unpack(&pattern, arch).with_context(|| {
            format!("cannot get Linux {series}; name another series, or an image, with --kernel")
        })?;
        let files = host::shell()?.read_dir(folder.join("boot"))?;
        files
            .into_iter()
            .find(|file| file.to_string_lossy().contains("/vmlinuz-"))
            .context("no kernel")
    }
}

/// A sysroot that has Rust's standard library for `target`.
fn standard_library(shell: &Shell, target: &str) -> Result<PathBuf> {
    let version = cmd!(shell, "rustc --version").read()?;
    let version = version.split(' ').nth(1).context("rustc gave no version")?;
    let own = PathBuf::from(cmd!(shell, "rustc --print sysroot").read()?);
    let prefix = host::cache("rust-std")?.join(format!("{target}-{version}"));
    let found =
        || [&own, &prefix].into_iter().find(|root| root.join("lib/rustlib").join(target).exists());
    if found().is_none() {
        eprintln!("installing Rust's standard library for {target}");
        let conda = format!("rust-std-{target}={version}");
        _ = cmd!(shell, "rustup target add {target}").quiet().ignore_stderr().run().or_else(|_| {
            cmd!(shell, "micromamba create -qy --no-deps -p {prefix} -c conda-forge {conda}").run()
        });
    }
    found().cloned().with_context(|| format!("cannot install the standard library for {target}"))
}
