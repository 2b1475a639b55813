//! A [`Spec`] as it travels to the broker. The host's paths have become descriptors and bytes, and
//! all that the sandbox is to hold has become one *entry* for each guest path.
//!
//! [`WireSpec::from_spec`] runs as the calling user. The broker never opens a path for a caller.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::{HOME, HOSTNAME, Kind, Limits, Mount, PATH, PlantedFile, Prepared, Spec, native};
use detonate_evidence::error::{Context as _, Error, Result};
use detonate_evidence::paths::STAND_INS;

/// Larger limits are lowered to these, which the kernel and Docker's signed fields still take.
const MAX_BYTES: u64 = 1 << 60;
const MAX_MILLICPUS: u32 = 10_000_000;
/// `PID_MAX_LIMIT`.
const MAX_PROCESSES: u32 = 1 << 22;
/// With the interpreters' mounts, their descriptors must fit one message.
const MAX_MOUNTS: usize = 200;
/// What is copied travels in one message too. Each file also counts for its name and its framing.
const MAX_COPIED_BYTES: u64 = 32 << 20;
const BYTES_PER_ENTRY: u64 = 256;

/// What every sandbox may write to.
pub(super) const SCRATCH: [&str; 3] = ["/tmp", "/dev/shm", HOME];

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct WireSpec {
    pub(crate) kind: Kind,
    pub(crate) image: Option<String>,
    pub(crate) command: Vec<String>,
    pub(crate) args: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) workdir: Option<PathBuf>,
    /// By path in the sandbox, so a folder comes before what it holds.
    pub(crate) entries: BTreeMap<PathBuf, Entry>,
    pub(crate) programs: Option<Vec<String>>,
    pub(crate) sinkhole: bool,
    pub(crate) loopback_ports: Vec<u16>,
    pub(crate) served_port: Option<u16>,
    pub(crate) untraced: bool,
    pub(crate) limits: Limits,
}

/// What is put at one path.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Entry {
    /// A writable file system in memory.
    Scratch,
    /// The descriptor with this index, among those that travel with the spec.
    Mount {
        source: usize,
        writable: bool,
        ours: bool,
    },
    File {
        base64: String,
        mode: u32,
        canary: bool,
    },
    Folder,
    Symlink(PathBuf),
}

impl Entry {
    fn file(bytes: &[u8], mode: u32, canary: bool) -> Self {
        Self::File { base64: data_encoding::BASE64.encode(bytes), mode, canary }
    }
}

impl WireSpec {
    pub(crate) fn from_spec(prepared: &Prepared, spec: &Spec) -> Result<(Self, Vec<OwnedFd>)> {
        if spec.mounts.len() > MAX_MOUNTS {
            return Err(Error::usage(format!("a sandbox takes at most {MAX_MOUNTS} mounts"))
                .remedy("mount a folder that holds them"));
        }
        let limits = checked_limits(spec.limits)?;
        let mut entries: BTreeMap<PathBuf, Entry> =
            SCRATCH.iter().map(|path| (path.into(), Entry::Scratch)).collect();
        let (mut exposed, mut env) =
            (native::expose_interpreters(prepared, spec), spec.env.clone());
        if prepared.kind == Kind::Native {
            exposed.links.extend(native::browser_links());
        } else if !exposed.links.is_empty() {
            // The image's own would not lead to the links.
            env.entry("PATH".to_owned()).or_insert(PATH.to_owned());
        }
        entries.extend(exposed.links.into_iter().map(|(link, to)| (link, Entry::Symlink(to))));
        let mounts = exposed.mounts;
        for folder in &spec.folders {
            entries.insert(guest_path(&folder.guest)?, Entry::Scratch);
            if let Some(host) = &folder.copy_of {
                copy_tree(host, &folder.guest, &mut entries)?;
            }
        }
        let stand_ins: Vec<_> = spec.stand_ins.iter().map(|name| stand_in(name)).collect();
        for file in identity_files(prepared).iter().chain(&stand_ins).chain(&spec.files) {
            entries
                .insert(guest_path(&file.guest)?, Entry::file(&file.bytes, file.mode, file.canary));
        }
        let mut sources = Vec::new();
        for mount in mounts.iter().chain(&spec.mounts) {
            let guest = guest_path(&mount.guest)?;
            // What the user mounts wins over what we would have planted there.
            entries.retain(|path, entry| {
                matches!(entry, Entry::Mount { .. }) || !covers(&guest, path, spec)
            });
            let Mount { writable, ours, .. } = *mount;
            entries.insert(guest, Entry::Mount { source: sources.len(), writable, ours });
            sources.push(open_source(mount)?);
        }
        let wire = Self {
            kind: prepared.kind,
            image: prepared.image.clone(),
            command: spec.command.clone(),
            args: spec.args.clone(),
            env,
            workdir: spec.workdir.clone(),
            entries,
            programs: spec.programs.clone(),
            sinkhole: spec.sinkhole,
            loopback_ports: spec.loopback_ports.clone(),
            served_port: spec.served_port,
            untraced: spec.untraced,
            limits,
        };
        Ok((wire, sources))
    }
}

/// `limits` within what the kernel and a container's runtime take.
fn checked_limits(limits: Limits) -> Result<Limits> {
    let too_low = [
        (limits.memory_bytes < 16 << 20, "--max-memory 16MiB"),
        (limits.processes < 8, "--max-processes 8"),
        (limits.millicpus < 10, "--max-cpus 0.01"),
    ];
    if let Some((_, least)) = too_low.into_iter().find(|&(low, _)| low) {
        return Err(
            Error::usage("a limit leaves no room for a server").remedy(format!("{least} or more"))
        );
    }
    Ok(Limits {
        memory_bytes: limits.memory_bytes.min(MAX_BYTES),
        processes: limits.processes.min(MAX_PROCESSES),
        millicpus: limits.millicpus.min(MAX_MILLICPUS),
        scratch_bytes: limits.scratch_bytes.min(MAX_BYTES),
        disk_bytes: limits.disk_bytes.min(MAX_BYTES),
    })
}

/// Whether a mount at `guest` hides `path`. A writable folder inside the mount stays on top.
fn covers(guest: &Path, path: &Path, spec: &Spec) -> bool {
    let mut scratch =
        spec.folders.iter().map(|folder| &*folder.guest).chain(SCRATCH.map(Path::new));
    path.starts_with(guest)
        && !scratch.any(|top| top != guest && top.starts_with(guest) && path.starts_with(top))
}

/// `path` in its normal form, if something may be put there.
fn guest_path(path: &Path) -> Result<PathBuf> {
    let refuse = |why: &str| {
        Err(Error::usage(format!("cannot use {} in the sandbox: {why}", path.display()))
            .remedy("choose a path such as /data"))
    };
    let Some(normal) = normalise(path) else {
        return refuse("it must be absolute, with no `..`");
    };
    if path.parent().is_none() || ["/proc", "/sys", "/dev"].iter().any(|own| path.starts_with(own))
    {
        return refuse("the sandbox needs that path for itself");
    }
    if path.to_str().is_none() {
        return refuse("it is not UTF-8");
    }
    Ok(normal)
}

/// `path` without `.` or spare slashes, unless it is relative or has a `..`.
pub(super) fn normalise(path: &Path) -> Option<PathBuf> {
    let is_direct =
        path.is_absolute() && path.components().all(|part| part != Component::ParentDir);
    is_direct.then(|| path.components().collect())
}

fn open_source(mount: &Mount) -> Result<OwnedFd> {
    let what = format!("cannot mount {}", mount.host.display());
    let usage = |error: Error| {
        Error::usage(error.message).remedy("name a file or folder that you can read")
    };
    let kind = std::fs::metadata(&mount.host).context(&what).map_err(usage)?.file_type();
    if !kind.is_dir() && !kind.is_file() {
        return Err(usage(Error::new(format!("{what}: it is neither a file nor a folder"))));
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    rustix::fs::open(&mount.host, flags, Mode::empty()).context(&what).map_err(usage)
}

/// A program that does nothing. The trace shows its arguments.
fn stand_in(name: &str) -> PlantedFile {
    PlantedFile {
        mode: 0o755,
        ..PlantedFile::new(Path::new(STAND_INS).join(name), "#!/bin/true\n")
    }
}

/// Programs such as git and npm fail if their user or their host has no name.
fn identity_files(prepared: &Prepared) -> [PlantedFile; 6] {
    let Prepared { uid, gid, .. } = prepared;
    let passwd = format!(
        "root:x:0:0:root:/root:/bin/sh\nsandbox:x:{uid}:{gid}::{HOME}:/bin/sh\n\
         nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n"
    );
    [
        PlantedFile::new("/etc/passwd", passwd),
        PlantedFile::new("/etc/group", format!("root:x:0:\nsandbox:x:{gid}:\nnogroup:x:65534:\n")),
        PlantedFile::new(
            "/etc/hosts",
            format!("127.0.0.1 localhost {HOSTNAME}\n::1 ip6-localhost\n"),
        ),
        PlantedFile::new("/etc/resolv.conf", ""),
        PlantedFile::new("/etc/hostname", format!("{HOSTNAME}\n")),
        // The same on every run, since a server may make a file's name of it.
        PlantedFile::new("/etc/machine-id", "5f3c9a0e7b1d4c62a8e4d1b09c7f2e35\n"),
    ]
}

fn copy_tree(host: &Path, guest: &Path, entries: &mut BTreeMap<PathBuf, Entry>) -> Result<()> {
    let what = format!("cannot copy {} into the sandbox", host.display());
    let mut total = 0;
    for found in walkdir::WalkDir::new(host).min_depth(1) {
        let found = found.context(&what)?;
        let (path, metadata) = (found.path(), found.path().symlink_metadata().context(&what)?);
        total += metadata.len() + BYTES_PER_ENTRY;
        if total > MAX_COPIED_BYTES {
            return Err(Error::usage(format!("{what}: it holds more than 32 MiB")));
        }
        let entry = if metadata.is_dir() {
            Entry::Folder
        } else if metadata.is_symlink() {
            Entry::Symlink(std::fs::read_link(path).context(&what)?)
        } else if metadata.is_file() {
            Entry::file(&std::fs::read(path).context(&what)?, metadata.permissions().mode(), false)
        } else {
            continue;
        };
        entries.insert(guest_path(&guest.join(path.strip_prefix(host).context(&what)?))?, entry);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use detonate_evidence::error::Status;

    fn wire(spec: &Spec) -> Result<WireSpec> {
        let prepared =
            Prepared { kind: Kind::Docker, image: None, node: None, python: None, uid: 7, gid: 7 };
        WireSpec::from_spec(&prepared, spec).map(|(wire, _)| wire)
    }

    #[test]
    fn a_mount_wins_over_planted_files_but_not_over_scratch_inside_it() {
        let spec = Spec {
            files: vec![
                PlantedFile::canary("/home/sandbox/.ssh/id_ed25519", "a"),
                PlantedFile::canary("/home/sandbox/.aws/credentials", "b"),
            ],
            mounts: vec![
                Mount::read_only("/usr", "/home/sandbox/.ssh/"),
                Mount::read_only("/usr", "/home"),
            ],
            ..Spec::default()
        };
        let entries = wire(&spec).unwrap().entries;
        let under_home: Vec<_> =
            entries.keys().filter_map(|path| path.to_str()?.strip_prefix("/home")).collect();
        assert_eq!(under_home, ["", "/sandbox", "/sandbox/.aws/credentials", "/sandbox/.ssh"]);
    }

    #[test]
    fn bad_mounts_are_wrong_usage() {
        let guests = ["/", "data", "/a/../proc", "/proc/self", "/dev", "/sys/fs"];
        let mounts = guests.map(|guest| Mount::read_only("/usr", guest));
        let hosts = ["/no/such/folder", "/dev/null"].map(|host| Mount::read_only(host, "/data"));
        for mount in mounts.into_iter().chain(hosts) {
            let error = wire(&Spec { mounts: vec![mount.clone()], ..Spec::default() }).unwrap_err();
            assert_eq!(error.status, Status::Usage, "{mount:?}");
        }
    }
}
