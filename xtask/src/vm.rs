//! `cargo xtask vm`: runs the tracer's tests in QEMU, on Debian's kernels.
//!
//! The machine has no disk and no network: its whole system is an initramfs with busybox, the test
//! binaries and the C library. It is emulated in software, so this needs neither root nor KVM.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::host::{self, MESSAGES};

const PASSED: &str = "vm: the tests exited with 0";
/// The tests pivot their root, which the initramfs itself does not allow.
const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir /new && mount --bind / /new && cd /new && mount --move . / && exec chroot . sh /run-tests
"#;
const RUN_TESTS: &str = r#"
mkdir -p /proc /sys /dev /tmp /mnt
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mount -t cgroup2 cgroup /sys/fs/cgroup
uname -rm
DETONATE_TEST_SUBJECT=/bin/subject /bin/e2e --color never $(cat /filter)
echo "vm: the tests exited with $?"
poweroff -f
"#;

#[derive(clap::Args)]
pub struct Args {
    /// The architecture. Another than this machine's is cross-compiled
    #[arg(long, value_parser = ["x86_64", "aarch64"], default_value = std::env::consts::ARCH)]
    arch: String,
    /// A series of Debian's kernels, or the path of a kernel image
    #[arg(long = "kernel", default_values = ["6.1", "6.12"])]
    kernels: Vec<String>,
    /// The tests to run
    #[arg(default_value = "tracer::kernel::")]
    filter: String,
}

struct Machine {
    arch: &'static str,
    /// Debian's name for it.
    debian: &'static str,
    /// The packages of the emulator, and of the cross compiler.
    emulator: &'static str,
    compiler: &'static str,
    options: &'static [&'static str],
    console: &'static str,
    loader: &'static str,
}

const MACHINES: [Machine; 2] = [
    Machine {
        arch: "x86_64",
        debian: "amd64",
        emulator: "qemu-system-x86",
        compiler: "gcc-x86-64-linux-gnu",
        options: &[],
        console: "ttyS0",
        loader: "lib64/ld-linux-x86-64.so.2",
    },
    Machine {
        arch: "aarch64",
        debian: "arm64",
        emulator: "qemu-system-arm",
        compiler: "gcc-aarch64-linux-gnu",
        options: &["-machine", "virt", "-cpu", "cortex-a72"],
        console: "ttyAMA0",
        loader: "lib/ld-linux-aarch64.so.1",
    },
];

pub fn run(args: &Args) -> Result<()> {
    let machine =
        MACHINES.iter().find(|one| one.arch == args.arch).context("unknown architecture")?;
    host::apt_install(&[machine.emulator, "cpio", "gcc", "libc6-dev"])?;
    let (shell, scratch) = (host::shell()?, tempfile::tempdir()?);
    let initramfs = machine.initramfs(&shell, scratch.path(), &args.filter)?;
    for kernel in &args.kernels {
        let image = if kernel.contains('/') {
            std::path::absolute(kernel)?
        } else {
            machine.kernel(kernel)?
        };
        let Machine { arch, options, console, .. } = *machine;
        // Full preemption is the harder case for the probe.
        let line =
            format!("console={console} quiet panic=-1 no_timer_check preempt=full mitigations=off");
        eprintln!("booting {}", image.display());
        let seconds = if arch == "x86_64" { "600" } else { "1200" };
        let qemu = cmd!(
            shell,
            "timeout {seconds} qemu-system-{arch} {options...} -accel tcg -smp 2 -m 2G -nic none -no-reboot
             -display none -monitor none -serial stdio -kernel {image} -initrd {initramfs} -append {line}"
        );
        let qemu = qemu.stdin("").quiet().ignore_status();
        let mut output = qemu.read()?;
        println!("{output}");
        // An emulated guest can lock up with no message. A test that failed is never tried again.
        if !output.contains("vm: the tests exited") && !output.contains("FAILED") {
            eprintln!("the guest stopped before the tests had ended; booting it once more");
            output = qemu.read()?;
            println!("{output}");
        }
        ensure!(output.contains(PASSED), "the tests failed on Linux {kernel} for {arch}");
        ensure!(!output.contains(" 0 passed"), "no test matches {}", args.filter);
    }
    Ok(())
}

impl Machine {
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
        let busybox = self.unpack("^busybox-static$")?;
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

    /// Gives `detonate` and the end-to-end tests.
    fn build(&self, shell: &Shell, gcc: &str) -> Result<[PathBuf; 2]> {
        let mut cargo =
            cmd!(shell, "cargo test --locked --workspace --test e2e --no-run {MESSAGES}");
        if self.arch != std::env::consts::ARCH {
            host::apt_install(&[self.compiler, &format!("libc6-dev-{}-cross", self.debian)])?;
            let target = format!("{}-unknown-linux-gnu", self.arch);
            let setting = format!("CARGO_TARGET_{}", target.to_uppercase().replace('-', "_"));
            let sysroot = format!("--sysroot={}", standard_library(shell, &target)?.display());
            cargo = cargo.args(["--target", &target]).env(format!("{setting}_LINKER"), gcc);
            cargo = cargo.env(format!("{setting}_RUSTFLAGS"), sysroot);
        }
        host::build(cargo.quiet(), ["detonate", "e2e"])
    }

    fn kernel(&self, series: &str) -> Result<PathBuf> {
        let series = series.replace('.', r"\.");
        let folder =
            self.unpack(&format!(r"^linux-image-{series}\..*-cloud-{}-unsigned$", self.debian))?;
        let files = host::shell()?.read_dir(folder.join("boot"))?;
        files
            .into_iter()
            .find(|file| file.to_string_lossy().contains("/vmlinuz-"))
            .context("no kernel")
    }

    /// Unpacks the newest package whose name matches `pattern`, once. apt gets lists of its own, so
    /// that the system need not know the architecture.
    fn unpack(&self, pattern: &str) -> Result<PathBuf> {
        let (shell, debian) = (host::shell()?, self.debian);
        let cache = host::cache(&format!("vm/{debian}"))?;
        let folder = cache.join(pattern.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        if folder.exists() {
            return Ok(folder);
        }
        let lists = shell.create_dir(cache.join("lists"))?;
        let settings = [
            format!("-oDir::State::Lists={}", lists.display()),
            format!("-oAPT::Architecture={debian}"),
            format!("-oAPT::Architectures::={debian}"),
            "-oDir::State::status=/dev/null".into(),
            "-oDir::Cache::pkgcache=".into(),
            "-oDir::Cache::srcpkgcache=".into(),
            "-oAPT::Sandbox::User=root".into(),
        ];
        let settings = &settings;
        cmd!(shell, "apt-get -qq {settings...} update").quiet().run()?;
        let found = cmd!(shell, "apt-cache {settings...} search --names-only {pattern}").read()?;
        let sorted = cmd!(shell, "sort --version-sort").stdin(found).read()?;
        let package = sorted.lines().last().and_then(|line| line.split(' ').next());
        let package = package.with_context(|| format!("apt has no package like {pattern}"))?;
        eprintln!("downloading {package} for {debian}");
        let download = tempfile::tempdir_in(&cache)?;
        shell.change_dir(download.path());
        cmd!(shell, "apt-get -qq {settings...} download {package}").quiet().run()?;
        let archives = shell.read_dir(".")?;
        cmd!(shell, "dpkg-deb --extract {archives...} files").quiet().run()?;
        std::fs::rename(download.path().join("files"), &folder)?;
        Ok(folder)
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
