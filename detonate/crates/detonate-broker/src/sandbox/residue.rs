//! What a broker has made, recorded so that it can be removed however the broker ends.
//!
//! Each broker locks a folder in `/run/detonate` and puts that folder's name in the name of every
//! cgroup and container. A folder that nobody locks marks what a crash left.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use super::cgroup::Hierarchies;
use super::docker::Engine;
use detonate_evidence::error::{Context as _, Remedy as _, Result};

const FOLDER: &str = "/run/detonate";

/// For what must be executable, which `/run` often forbids.
const DISK_FOLDER: &str = "/var/lib/detonate";

/// Holds the engine's address while containers may exist.
const ENGINE_FILE: &str = "engine";

/// One broker's claim on all that bears its name.
#[derive(Debug)]
pub(crate) struct Claim {
    id: String,
    sandboxes: AtomicU32,
    unsettled: AtomicBool,
    _lock: File,
}

/// How much a sweep removed.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Swept {
    /// How many containers.
    pub containers: usize,
    /// How many cgroups.
    pub cgroups: usize,
    /// How many images.
    pub images: usize,
}

impl Claim {
    /// The ID starts with the PID of the detonate that is served, so that `docker ps` shows it.
    pub(crate) fn new(owner: u32) -> Result<Self> {
        let id = format!("{owner}-{:08x}", getrandom::u32().context("cannot get random bytes")?);
        let parent = folder()?;
        let claim = || {
            // No sweep may see the new folder before it is locked.
            let parent = File::open(parent)?;
            parent.lock_shared()?;
            fs::create_dir(Path::new(FOLDER).join(&id))?;
            let lock = File::open(Path::new(FOLDER).join(&id))?;
            lock.lock().map(|()| lock)
        };
        let lock = claim().context(format!("cannot write to {FOLDER}"))?;
        Ok(Self::held(id, lock))
    }

    fn held(id: String, lock: File) -> Self {
        Self { id, sandboxes: AtomicU32::new(0), unsettled: AtomicBool::new(false), _lock: lock }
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

    /// Call this before making a container.
    pub(crate) fn note_engine(&self, engine: &Engine) -> Result<()> {
        let link = std::os::unix::fs::symlink(engine.socket(), self.folder().join(ENGINE_FILE));
        link.or_else(|error| {
            if error.kind() == std::io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) }
        })
        .context(format!("cannot write to {FOLDER}"))
    }

    /// Records that something could not be removed, so that it is tried again.
    pub(super) fn unsettle(&self) {
        self.unsettled.store(true, Ordering::Relaxed);
    }

    /// Ends a claim whose sandboxes have all ended. If that fails, a later sweep finds it.
    pub(crate) fn settle(&self) {
        if self.unsettled.load(Ordering::Relaxed) {
            _ = self.sweep();
        } else {
            self.remove_folders();
        }
    }

    fn remove_folders(&self) {
        // The parent stays: another broker may be about to make its own folder there.
        _ = fs::remove_dir_all(Path::new(DISK_FOLDER).join(&self.id));
        _ = fs::remove_dir_all(self.folder());
    }

    /// Removes all that bears this claim's name, unless it was settled.
    fn sweep(&self) -> Result<Swept> {
        let mut swept = Swept::default();
        if !self.folder().exists() {
            return Ok(swept);
        }
        let prefix = format!("detonate-{}-", self.id);
        if let Ok(hierarchies) = Hierarchies::find() {
            swept.cgroups = hierarchies.remove(|name| name.starts_with(&prefix))?;
        }
        // An engine that is down removes our containers itself when it starts again.
        if let Ok(socket) = self.folder().join(ENGINE_FILE).read_link()
            && let Ok(engine) = Engine::at(&socket)
        {
            swept.containers = engine.remove_containers(&self.id)?;
        }
        self.remove_folders();
        Ok(swept)
    }
}

/// The folder that all brokers share, made if it is missing. Only root can enter it.
pub(crate) fn folder() -> Result<&'static Path> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(FOLDER);
    made.context(format!("cannot write to {FOLDER}")).remedy("make /run writable for root")?;
    Ok(Path::new(FOLDER))
}

/// Removes what dead brokers left. Live ones are not disturbed.
pub(crate) fn sweep_abandoned() -> Result<Swept> {
    let mut total = Swept::default();
    for claim in abandoned().context(format!("cannot read {FOLDER}"))? {
        let swept = claim.sweep()?;
        total.containers += swept.containers;
        total.cgroups += swept.cgroups;
    }
    Ok(total)
}

fn abandoned() -> std::io::Result<Vec<Claim>> {
    let Ok(parent) = File::open(FOLDER) else { return Ok(Vec::new()) };
    parent.lock()?;
    let take = |entry: fs::DirEntry| {
        let id = entry.file_name().into_string().ok()?;
        let lock = File::open(entry.path()).ok().filter(|_| entry.path().is_dir())?;
        lock.try_lock().ok()?;
        Some(Claim::held(id, lock))
    };
    Ok(fs::read_dir(FOLDER)?.flatten().filter_map(take).collect())
}

/// Waits until no other broker builds the image, and keeps them waiting while the file is open.
pub(super) fn turn_to_build() -> Result<File> {
    let turn = File::create(Path::new(FOLDER).join("build.lock"));
    turn.and_then(|file| file.lock().map(|()| file)).context(format!("cannot write to {FOLDER}"))
}
