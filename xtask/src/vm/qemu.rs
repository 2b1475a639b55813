//! Gets a QEMU that is new enough, and boots a guest in it.
//!
//! The guest is emulated in software, so it needs no KVM. It has no network, and reports on its
//! serial console.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use xshell::cmd;

use crate::host;

/// Linux patches its own code through a temporary `int3` whenever a tracepoint is switched. An
/// older QEMU can go on running the stale `int3`, and the guest then locks up.
const OLDEST_VERSION: (u32, u32) = (8, 1);

/// Debian 12 has QEMU 7.2, and a newer one in its backports.
const NEEDS_BACKPORT: &str = "bookworm";

/// An oops becomes a panic, and a panic a reboot, at which `-no-reboot` ends QEMU.
const KERNEL_OPTIONS: &str = "quiet oops=panic panic=-1 mitigations=off";

/// The exit status of `timeout` when the time is up.
const TIMED_OUT: i32 = 124;

/// How much of the console an error shows: enough for an oops and the panic that follows it.
const TAIL_LINES: usize = 100;

/// A system emulator of at least [`OLDEST_VERSION`].
pub struct Qemu {
    program: String,
}

/// What to boot. The guest must power itself off when it is done.
pub struct Guest<'a> {
    pub kernel: &'a Path,
    pub initrd: &'a Path,
    /// For the kernel's command line. They must include `console=`.
    pub kernel_options: &'a str,
    /// QEMU's options for the machine: its type, memory and disks.
    pub hardware: &'a [&'a str],
    /// The file that receives the serial console.
    pub console: &'a Path,
    pub time_limit: Duration,
}

impl Qemu {
    /// The emulator for `arch`. If there is none, this installs the Debian package `package`. One
    /// that is too old is refused and not upgraded, since the machine may use it for other things.
    pub fn ensure(arch: &str, package: &str) -> Result<Self> {
        let (shell, program) = (host::shell()?, format!("qemu-system-{arch}"));
        let banner = || cmd!(shell, "{program} --version").quiet().read();
        if banner().is_err() {
            install(package).with_context(|| needs_newer(&program))?;
        }
        check_version(&banner()?).with_context(|| needs_newer(&program))?;
        Ok(Self { program })
    }

    /// Runs `guest` until it powers off, and returns the text of its console. A guest that hangs or
    /// panics is an error, and is never booted again: the kernel programs could be the cause.
    pub fn boot(&self, guest: &Guest) -> Result<String> {
        let Guest { kernel, initrd, kernel_options, hardware, console, time_limit } = *guest;
        let (shell, program) = (host::shell()?, &self.program);
        let (seconds, append) =
            (time_limit.as_secs().to_string(), format!("{KERNEL_OPTIONS} {kernel_options}"));
        shell.write_file(console, "")?;
        eprintln!("booting {}; the console is {}", kernel.display(), console.display());
        let qemu = cmd!(
            shell,
            "timeout --foreground {seconds} {program} {hardware...} -accel tcg -smp 2 -nic none
             -no-reboot -display none -monitor none -serial file:{console}
             -kernel {kernel} -initrd {initrd} -append {append}"
        );
        let status = std::process::Command::from(qemu).status().context("cannot run QEMU")?;
        let text = String::from_utf8_lossy(&shell.read_binary_file(console)?).replace('\r', "");
        check_ending(status.code(), &text, time_limit)?;
        Ok(text)
    }
}

fn install(package: &str) -> Result<()> {
    let release = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    match release.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME=")) {
        Some(NEEDS_BACKPORT) => host::apt_install_backport(package, NEEDS_BACKPORT),
        _ => host::apt_install(&[package]),
    }
}

fn needs_newer(program: &str) -> String {
    let (major, minor) = OLDEST_VERSION;
    format!(
        "this task needs {program} {major}.{minor} or later, since guests lock up in older ones\n\
         try: put a newer one on PATH. On Debian 12, remove the old one, and this task installs \
         the one in {NEEDS_BACKPORT}-backports"
    )
}

/// `banner` is the output of `--version`: `QEMU emulator version 10.0.2 (Debian …)`.
fn check_version(banner: &str) -> Result<()> {
    let parse = || {
        let mut numbers = banner.split_once("version ")?.1.split('.').map(str::parse::<u32>);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    };
    let (major, minor) = parse().with_context(|| format!("cannot find a version in {banner:?}"))?;
    ensure!((major, minor) >= OLDEST_VERSION, "the one on PATH is QEMU {major}.{minor}");
    Ok(())
}

/// Fails unless the guest powered itself off. `status` is QEMU's, which is 0 after a panic too.
fn check_ending(status: Option<i32>, console: &str, time_limit: Duration) -> Result<()> {
    let problem = match status {
        _ if console.contains("Kernel panic") => "the guest's kernel panicked".to_owned(),
        Some(0) => return Ok(()),
        Some(TIMED_OUT) => format!("the guest was still running after {time_limit:?}"),
        _ => "QEMU failed".to_owned(),
    };
    let lines: Vec<&str> = console.lines().collect();
    let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
    bail!("{problem}. The end of the console:\n{tail}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_version_with_the_fix_is_accepted() {
        let cases = [("7.2.22", false), ("8.0.4", false), ("8.1.0", true), ("10.0.2", true)];
        for (version, is_accepted) in cases {
            let banner = format!("QEMU emulator version {version} (Debian 1:{version}+ds-2)");
            assert_eq!(check_version(&banner).is_ok(), is_accepted, "{version}");
        }
        assert!(check_version("something else").is_err());
    }

    #[test]
    fn a_hang_or_a_panic_fails_with_the_end_of_the_console() {
        let limit = Duration::from_secs(600);
        let console = format!("first\n{}last\n", "more\n".repeat(TAIL_LINES));
        assert!(check_ending(Some(0), &console, limit).is_ok());
        let hang = check_ending(Some(TIMED_OUT), &console, limit).unwrap_err().to_string();
        assert!(hang.contains("after 600s") && hang.ends_with("last") && !hang.contains("first"));
        let panic = check_ending(Some(0), "Kernel panic - not syncing", limit).unwrap_err();
        assert!(panic.to_string().contains("panicked"));
    }
}
