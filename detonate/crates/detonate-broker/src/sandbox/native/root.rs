//! Builds the native sandbox's root file system: a tmpfs on which the host's system folders are
//! mounted read-only, and nothing else of the host. Paths here are relative, because the new root
//! is the working directory until the pivot.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags};

use crate::sandbox::INIT_DIR;
use crate::sandbox::mounts::DetachedMount;
use detonate_evidence::error::{Context as _, Result};

/// Programs and libraries. Those that are symlinks on the host are symlinks here.
pub(super) const SYSTEM: [&str; 8] =
    ["usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "nix/store"];

/// The only parts of `/etc` that are shown. None holds a secret, or says which host this is. A `*` stands for
/// a version.
const PUBLIC_SETTINGS: &[&str] = &[
    "ImageMagick-*",
    "alternatives",
    "ca-certificates/extracted",
    "crypto-policies",
    "debian_version",
    "fonts",
    "ghostscript",
    "java-*/jvm-amd64.cfg",
    "java-*/jvm-arm64.cfg",
    "java-*/logging.properties",
    "java-*/net.properties",
    "java-*/security",
    "ld.so.cache",
    "libreoffice",
    "locale.alias",
    "magic",
    "mime.types",
    "os-release",
    "pki/ca-trust/extracted",
    "pki/tls/certs",
    "protocols",
    "services",
    "shells",
    "ssl/cert.pem",
    "ssl/certs",
    "terminfo",
    "texmf",
];

/// Chromium cannot make a sandbox of its own inside ours, and a process for each tab would soon reach our limit.
/// Debian's script reads this file before it starts it.
const CHROMIUM_FLAGS: (&str, &str) = (
    "etc/chromium.d/sandbox",
    "export CHROMIUM_FLAGS=\"$CHROMIUM_FLAGS --no-sandbox --renderer-process-limit=2\"\n",
);

const DEVICES: [&str; 6] =
    ["dev/null", "dev/zero", "dev/full", "dev/random", "dev/urandom", "dev/tty"];

const LINKS: [(&str, &str); 6] = [
    // Without it, Node searches every zone for the local one.
    ("etc/localtime", "/usr/share/zoneinfo/Etc/UTC"),
    ("dev/fd", "/proc/self/fd"),
    ("dev/stdin", "/proc/self/fd/0"),
    ("dev/stdout", "/proc/self/fd/1"),
    ("dev/stderr", "/proc/self/fd/2"),
    ("dev/ptmx", "pts/ptmx"),
];

/// Where the host's own settings and state lie among its programs, and what Docker hides in
/// `/proc`.
const HIDDEN: [&str; 13] = [
    "usr/etc",
    "usr/local/etc",
    "usr/local/src",
    "usr/local/var",
    "usr/src",
    "proc/acpi",
    "proc/asound",
    "proc/scsi",
    "proc/kcore",
    "proc/keys",
    "proc/latency_stats",
    "proc/sched_debug",
    "proc/timer_list",
];

/// Builds the root and moves this process into it. The mount namespace must be its own.
pub(super) fn enter() -> Result<()> {
    let host = create_empty().context("cannot make the sandbox's root")?;
    let settings = public_settings();
    for path in SYSTEM.into_iter().chain(settings.iter().map(String::as_str)).chain(DEVICES) {
        mount_from_host(&host, path).context(format!("cannot show /{path} in the sandbox"))?;
    }
    add_own_files().context("cannot fill the sandbox's root")?;
    pivot().context("cannot enter the sandbox's root")
}

/// The paths of [`PUBLIC_SETTINGS`], with each version that the host has.
fn public_settings() -> Vec<String> {
    let listed = fs::read_dir("/etc").into_iter().flatten().flatten();
    let names: Vec<String> =
        listed.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let expand = |pattern: &&str| match pattern.split_once('*') {
        Some((start, rest)) => {
            let versions = names.iter().filter(|name| name.starts_with(start));
            versions.map(|name| format!("etc/{name}{rest}")).collect()
        }
        None => vec![format!("etc/{pattern}")],
    };
    PUBLIC_SETTINGS.iter().flat_map(expand).collect()
}

/// Makes an empty root the working directory, and gives the host's.
fn create_empty() -> io::Result<OwnedFd> {
    rustix::process::umask(Mode::from_raw_mode(0o022));
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    let root = DetachedMount::new("tmpfs", &[("mode", "755")])?;
    // Any folder will do that is not needed again.
    root.attach(open_path("/sys")?)?;
    rustix::process::fchdir(&root)?;
    open_path("/")
}

fn mount_from_host(host: &OwnedFd, path: &str) -> io::Result<()> {
    let outside = Path::new("/").join(path);
    let Ok(metadata) = outside.metadata() else { return Ok(()) };
    fs::create_dir_all(Path::new(path).parent().unwrap_or(Path::new("")))?;
    if let Ok(target) = outside.read_link()
        && SYSTEM.contains(&path)
        && outside.canonicalize()?.starts_with("/usr")
    {
        return symlink(target, path);
    }
    if metadata.is_dir() {
        fs::create_dir(path)?;
    } else {
        File::create_new(path)?;
    }
    let source = rustix::fs::openat(host, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let tree = if DEVICES.contains(&path) {
        DetachedMount::copy(source)
    } else {
        DetachedMount::restricted_copy(source, false)
    };
    tree?.attach(open_path(path)?)
}

fn add_own_files() -> io::Result<()> {
    for folder in
        ["proc", "sys", "dev/pts", "dev/shm", "run", "var/tmp", "etc/chromium.d", &INIT_DIR[1..]]
    {
        fs::create_dir_all(folder)?;
    }
    for (link, target) in LINKS {
        symlink(target, link)?;
    }
    fs::write("etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")?;
    fs::write("etc/resolv.conf", "")?;
    fs::write("etc/timezone", "Etc/UTC\n")?;
    fs::write(CHROMIUM_FLAGS.0, CHROMIUM_FLAGS.1)?;
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    rustix::mount::mount(
        "devpts",
        "dev/pts",
        "devpts",
        flags,
        c"newinstance,ptmxmode=666,mode=620,max=64",
    )?;
    rustix::mount::mount("proc", "proc", "proc", flags | MountFlags::NODEV, None)?;
    DetachedMount::restricted_copy(open_path("proc/sys")?, false)?
        .attach(open_path("proc/sys")?)?;
    for path in HIDDEN {
        let Ok(metadata) = fs::symlink_metadata(path) else { continue };
        let empty = if metadata.is_dir() { "sys" } else { "etc/resolv.conf" };
        DetachedMount::restricted_copy(open_path(empty)?, false)?.attach(open_path(path)?)?;
    }
    Ok(())
}

fn pivot() -> io::Result<()> {
    // With both arguments the same, the old root ends up on top of the new one, and is detached.
    rustix::process::pivot_root(".", ".")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")?;
    let flags = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    Ok(rustix::mount::mount_remount("/", flags, "")?)
}

fn open_path(path: &str) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}
