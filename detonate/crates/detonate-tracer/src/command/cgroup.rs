//! The cgroup that the command of `detonate strace` runs in, since the tracer selects by cgroup.
//! Each one's `cgroup.events` is locked while its owner lives, so an unlocked one was abandoned by
//! a crash.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::CgroupMounts;
use detonate_evidence::error::{Context, Remedy, Result};

const PREFIX: &str = "detonate-strace-";
/// Together, a second.
const REMOVE_ATTEMPTS: u32 = 200;
const RETRY_DELAY: Duration = Duration::from_millis(5);

/// A child of this process's own cgroup, so that the command keeps the limits that it would have
/// had. Dropping it hands any remaining process back.
pub(super) struct Cgroup {
    path: PathBuf,
    /// Its `cgroup.events`, locked for as long as this process lives.
    events: File,
}

impl Cgroup {
    pub(super) fn create() -> Result<Self> {
        let top = CgroupMounts::find()?.unified;
        let listing = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let own = listing.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
        let parent = Some(top.join(own)).filter(|own| own.is_dir()).unwrap_or(top);
        // Held until ours is locked, so that no other process takes it for an abandoned one.
        let _parent_lock = File::open(&parent).and_then(|folder| folder.lock().map(|()| folder));
        remove_abandoned(&parent);
        let path = parent.join(format!("{PREFIX}{}-{:08x}", std::process::id(), fastrand::u32(..)));
        let what = format!("cannot create the cgroup {}", path.display());
        fs::create_dir(&path)
            .context(&what)
            .remedy("root, on a host whose cgroups are writable")?;
        let events = lock_events(&path).inspect_err(|_| _ = fs::remove_dir(&path)).context(what)?;
        Ok(Self { path, events })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn freezer(&self) -> Result<File> {
        self.control("cgroup.freeze")
    }

    /// Whoever writes `0` here joins the cgroup.
    pub(super) fn procs_file(&self) -> Result<File> {
        self.control("cgroup.procs")
    }

    /// It has priority data to read whenever [`Cgroup::is_empty`] may have changed.
    pub(super) fn events(&self) -> &File {
        &self.events
    }

    pub(super) fn is_empty(&self) -> bool {
        let mut text = [0; 16];
        self.events.read_at(&mut text, 0).is_err() || text.starts_with(b"populated 0")
    }

    fn control(&self, name: &str) -> Result<File> {
        let path = self.path.join(name);
        File::options().write(true).open(&path).context(format!("cannot open {}", path.display()))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

fn lock_events(cgroup: &Path) -> std::io::Result<File> {
    let events = File::open(cgroup.join("cgroup.events"))?;
    events.try_lock()?;
    Ok(events)
}

/// Removes the cgroups of tracers that were killed outright.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && lock_events(&entry.path()).is_ok()
        {
            remove(&entry.path());
        }
    }
}

/// Moves the processes of `cgroup` to its parent, which thaws them, and removes it. Cgroups that
/// the command made inside go the same way.
fn remove(cgroup: &Path) {
    let parent_procs = cgroup.with_file_name("cgroup.procs");
    for _ in 0..REMOVE_ATTEMPTS {
        let folders = walkdir::WalkDir::new(cgroup).contents_first(true).into_iter().flatten();
        for folder in folders.filter(|entry| entry.file_type().is_dir()) {
            let members = fs::read_to_string(folder.path().join("cgroup.procs"));
            members.unwrap_or_default().lines().for_each(|pid| _ = fs::write(&parent_procs, pid));
            _ = fs::remove_dir(folder.path());
        }
        if !cgroup.exists() {
            return;
        }
        // A process is ending, or forked meanwhile.
        std::thread::sleep(RETRY_DELAY);
    }
    log::warn!("cannot remove the cgroup {}", cgroup.display());
}
