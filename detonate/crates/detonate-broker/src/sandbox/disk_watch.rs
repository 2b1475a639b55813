//! Limits how much a server may add to its writable mounts, and notices full scratch folders.
//!
//! Most file systems have no quota for a folder, so this measures: cheaply while the disk's free
//! space holds steady, and file by file once it has fallen by the limit. A deleted file can be kept
//! alive where no listing shows it, so on a disk that is nearly full the fall alone counts.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsRawFd as _, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt as _;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use nix::poll::{PollFd, PollFlags, poll};

use super::cgroup::Cgroup;
use super::wire_spec::{Entry, WireSpec};

/// How often the disks are looked at.
const INTERVAL_MILLIS: u16 = 100;

/// What a file counts for besides its content, since a disk can also run out of inodes.
const INODE_BYTES: u64 = 4096;

/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;

/// A disk with less left for ordinary users is nearly full.
const RESERVE_BYTES: u64 = 256 << 20;
const RESERVE_INODES: u64 = 4096;

#[derive(Debug)]
struct WritableMount {
    source: OwnedFd,
    /// The disk's [`headroom`] at the start, less the limit.
    floor: u64,
    /// Its headroom when last looked at.
    headroom: AtomicU64,
    /// How much further it may fall before the mount is measured.
    allowance: AtomicU64,
    /// Whether only servers write there. Elsewhere, what the user deletes may be written again.
    ours: bool,
}

#[derive(Debug)]
pub(super) struct DiskWatch {
    mounts: Vec<WritableMount>,
    limit: u64,
    scratch: Vec<OwnedFd>,
    scratch_was_full: AtomicBool,
    /// In seconds since the epoch.
    since: i64,
}

impl DiskWatch {
    pub(super) fn new(spec: &WireSpec, sources: &[OwnedFd], scratch: Vec<OwnedFd>) -> Self {
        let limit = spec.limits.disk_bytes;
        let writable = spec.entries.values().filter_map(|entry| match *entry {
            Entry::Mount { source, writable: true, ours } => {
                Some((sources.get(source)?.try_clone().ok()?, ours))
            }
            _ => None,
        });
        let mounts = writable.map(|(source, ours)| {
            let headroom = headroom(&source);
            let floor = headroom.saturating_sub(limit);
            WritableMount {
                source,
                floor,
                headroom: headroom.into(),
                allowance: limit.into(),
                ours,
            }
        });
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let (since, scratch_was_full) = (now.as_secs().cast_signed() - 1, AtomicBool::new(false));
        Self { mounts: mounts.collect(), limit, scratch, scratch_was_full, since }
    }

    /// Whether a folder in memory is full, or was when it was last looked at.
    pub(super) fn scratch_filled(&self) -> bool {
        let full = self.scratch.iter().any(|folder| free_space(folder) == 0);
        self.scratch_was_full.fetch_or(full, Ordering::Relaxed) || full
    }

    /// Waits until `event` can be read or the limit is exceeded, and tells whether it was the
    /// limit.
    pub(super) fn exceeded_before(&self, event: BorrowedFd<'_>, cgroup: &Cgroup) -> bool {
        while matches!(
            poll(&mut [PollFd::new(event, PollFlags::POLLIN)], INTERVAL_MILLIS),
            Ok(0) | Err(nix::Error::EINTR)
        ) {
            self.scratch_filled();
            if self.mounts.iter().any(|mount| self.exceeded(mount, cgroup)) {
                return true;
            }
        }
        false
    }

    fn exceeded(&self, mount: &WritableMount, cgroup: &Cgroup) -> bool {
        let now = headroom(&mount.source);
        if now < mount.floor && is_nearly_full(&mount.source) {
            return true;
        }
        let before = mount.headroom.swap(now, Ordering::Relaxed);
        let rise = if mount.ours { 0 } else { now.saturating_sub(before) };
        let allowance = mount.allowance.load(Ordering::Relaxed).saturating_add(rise);
        let left = allowance.checked_sub(before.saturating_sub(now));
        let left = left.or_else(|| self.limit.checked_sub(self.written(&mount.source, cgroup)));
        mount.allowance.store(left.unwrap_or(0), Ordering::Relaxed);
        left.is_none()
    }

    /// The space taken by files that changed since the start, and by deleted ones still in use.
    fn written(&self, source: &OwnedFd, cgroup: &Cgroup) -> u64 {
        let device = rustix::fs::fstat(source).map_or(0, |status| status.st_dev);
        let mut too_deep = false;
        let named = walkdir::WalkDir::new(format!("/proc/self/fd/{}/.", source.as_raw_fd()))
            .same_file_system(true)
            .into_iter()
            .filter_map(|entry| {
                let status = entry
                    .map_err(io::Error::from)
                    .and_then(|entry| entry.path().symlink_metadata());
                status
                    .inspect_err(|error| too_deep |= error.kind() == io::ErrorKind::InvalidFilename)
                    .ok()
            });
        let mut seen = HashSet::new();
        let deleted = cgroup
            .members()
            .into_iter()
            .flat_map(|pid| ["fd", "map_files"].map(|list| format!("/proc/{pid}/{list}")))
            .flat_map(|list| std::fs::read_dir(list).into_iter().flatten())
            .filter_map(|entry| entry.ok()?.path().metadata().ok())
            .filter(|file| file.nlink() == 0 && file.dev() == device && seen.insert(file.ino()));
        let recent = named.chain(deleted).filter(|file| file.ctime() >= self.since);
        let sum = recent
            .map(|file| file.blocks() * BLOCK_BYTES / file.nlink().max(1) + INODE_BYTES)
            .sum();
        // What lies beyond the longest path cannot be measured, and the disk has shrunk.
        if too_deep { u64::MAX } else { sum }
    }
}

fn free_space(file: &OwnedFd) -> u64 {
    rustix::fs::fstatvfs(file).map_or(u64::MAX, |disk| disk.f_bfree.saturating_mul(disk.f_frsize))
}

fn is_nearly_full(file: &OwnedFd) -> bool {
    rustix::fs::fstatvfs(file).is_ok_and(|disk| {
        // A file system that makes inodes as it needs them counts none.
        let few_inodes = disk.f_favail < disk.f_files.min(RESERVE_INODES);
        few_inodes || disk.f_bavail.saturating_mul(disk.f_frsize) < RESERVE_BYTES
    })
}

/// Free space and free inodes together. Only its changes mean anything.
fn headroom(file: &OwnedFd) -> u64 {
    // Some file systems report nearly `u64::MAX`, which would overflow below.
    let inodes = rustix::fs::fstatvfs(file).map_or(0, |disk| disk.f_ffree.min(1 << 48));
    free_space(file).saturating_add(inodes * INODE_BYTES)
}
