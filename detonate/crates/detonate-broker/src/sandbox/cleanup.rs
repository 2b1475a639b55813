//! Keeps track of what a broker has made, so that it can be removed however the broker ends.
//!
//! Each broker locks a *state folder* in `/run/detonate`, and puts that folder's name in the name
//! of every cgroup and container. The kernel drops the lock when the broker dies, so a folder that
//! nobody locks is *abandoned*, and names what a crash left.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use super::cgroup::CgroupHierarchies;
use super::docker::Engine;
use detonate_evidence::error::{Context as _, Remedy as _, Result};

const FOLDER: &str = "/run/detonate";

/// For what must be executable, which `/run` often forbids.
const DISK_FOLDER: &str = "/var/lib/detonate";

/// Holds the engine's address while containers may exist.
const ENGINE_FILE: &str = "engine";

/// One broker's state folder, locked. All that bears its ID belongs to that broker.
#[derive(Debug)]
pub(crate) struct StateDir {
    id: String,
    sandboxes: AtomicU32,
    /// Whether something that bears the ID could not be removed.
    dirty: AtomicBool,
    _lock: File,
}

/// How much a clean-up removed.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Removed {
    /// How many containers.
    pub containers: usize,
    /// How many cgroups.
    pub cgroups: usize,
    /// How many images.
    pub images: usize,
}

impl StateDir {
    /// The ID starts with the PID of the detonate that is served, so that `docker ps` shows it.
    pub(crate) fn new(owner: u32) -> Result<Self> {
        let id = format!("{owner}-{:08x}", fastrand::u32(..));
        let parent = folder()?;
        let create = || {
            // No clean-up may see the new folder before it is locked.
            let parent = File::open(parent)?;
            parent.lock_shared()?;
            fs::create_dir(Path::new(FOLDER).join(&id))?;
            let lock = File::open(Path::new(FOLDER).join(&id))?;
            lock.lock().map(|()| lock)
        };
        let lock = create().context(format!("cannot write to {FOLDER}"))?;
        Ok(Self::locked(id, lock))
    }

    fn locked(id: String, lock: File) -> Self {
        Self { id, sandboxes: AtomicU32::new(0), dirty: AtomicBool::new(false), _lock: lock }
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    /// Only root can enter it.
    pub(crate) fn folder(&self) -> PathBuf {
        Path::new(FOLDER).join(&self.id)
    }

    /// The same, but on a disk, and made on demand.
    pub(super) fn disk_folder(&self) -> std::io::Result<PathBuf> {
        let folder = Path::new(DISK_FOLDER).join(&self.id);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).map(|()| folder)
    }

    /// A name for the next sandbox.
    pub(crate) fn next_name(&self) -> String {
        format!("detonate-{}-{}", self.id, self.sandboxes.fetch_add(1, Ordering::Relaxed))
    }

    /// Call this before making a container, so that a clean-up knows which engine to ask.
    pub(crate) fn record_engine(&self, engine: &Engine) -> Result<()> {
        let link = std::os::unix::fs::symlink(engine.socket(), self.folder().join(ENGINE_FILE));
        link.or_else(|error| {
            if error.kind() == std::io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) }
        })
        .context(format!("cannot write to {FOLDER}"))
    }

    /// Records that something could not be removed, so that it is tried again.
    pub(super) fn mark_dirty(&self) {
        self.dirty.store(true, Ordering::Relaxed);
    }

    /// Removes the folder, once its sandboxes have all ended. If that fails, it is left as
    /// abandoned.
    pub(crate) fn close(&self) {
        if self.dirty.load(Ordering::Relaxed) {
            _ = self.remove_all();
        } else {
            self.remove_folders();
        }
    }

    fn remove_folders(&self) {
        // The parent stays: another broker may be about to make its own folder there.
        _ = fs::remove_dir_all(Path::new(DISK_FOLDER).join(&self.id));
        _ = fs::remove_dir_all(self.folder());
    }

    /// Removes all that bears this ID, unless the folder was closed already.
    fn remove_all(&self) -> Result<Removed> {
        let mut removed = Removed::default();
        if !self.folder().exists() {
            return Ok(removed);
        }
        let prefix = format!("detonate-{}-", self.id);
        if let Ok(hierarchies) = CgroupHierarchies::find() {
            removed.cgroups = hierarchies.remove(|name| name.starts_with(&prefix))?;
        }
        // An engine that is down removes our containers itself when it starts again.
        if let Ok(socket) = self.folder().join(ENGINE_FILE).read_link()
            && let Ok(engine) = Engine::at(&socket)
        {
            removed.containers = engine.remove_containers(&self.id)?;
        }
        self.remove_folders();
        Ok(removed)
    }
}

/// The folder that all brokers share, made if it is missing. Only root can enter it.
pub(crate) fn folder() -> Result<&'static Path> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(FOLDER);
    made.context(format!("cannot write to {FOLDER}")).remedy("make /run writable for root")?;
    Ok(Path::new(FOLDER))
}

/// Removes what dead brokers left. Live ones are not disturbed.
pub(crate) fn remove_abandoned() -> Result<Removed> {
    let mut total = Removed::default();
    for state in abandoned().context(format!("cannot read {FOLDER}"))? {
        let removed = state.remove_all()?;
        total.containers += removed.containers;
        total.cgroups += removed.cgroups;
    }
    Ok(total)
}

fn abandoned() -> std::io::Result<Vec<StateDir>> {
    let Ok(parent) = File::open(FOLDER) else { return Ok(Vec::new()) };
    parent.lock()?;
    let try_lock = |entry: fs::DirEntry| {
        let id = entry.file_name().into_string().ok()?;
        let lock = File::open(entry.path()).ok().filter(|_| entry.path().is_dir())?;
        lock.try_lock().ok()?;
        Some(StateDir::locked(id, lock))
    };
    Ok(fs::read_dir(FOLDER)?.flatten().filter_map(try_lock).collect())
}

/// Waits until no other broker builds the image, and keeps them waiting while the file is open.
pub(super) fn lock_image_build() -> Result<File> {
    let file = File::create(Path::new(FOLDER).join("build.lock"));
    file.and_then(|file| file.lock().map(|()| file)).context(format!("cannot write to {FOLDER}"))
}
