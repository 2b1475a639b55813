//! Prepares the steps that finish a package's installation, such as its install scripts, and the
//! writable tree in which they run. Once they have run, that tree is kept in the cache.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::cache::{CacheEntry, TempTree};
use super::fetched::{self, Fetched, Script};
use super::{Step, tree};
use detonate_broker::sandbox::Spec;
use detonate_evidence::error::Result;

/// The package's scripts, each in a sandbox like `base` with write access to `files`.
pub(super) fn steps(fetched: &Fetched, base: &Spec, files: &Path) -> Vec<Step> {
    let step = |script: &Script| {
        let mut env = base.env.clone();
        env.extend(script.env.clone());
        let path = script.bins.iter().chain(base.env.get("PATH")).map(String::as_str);
        env.insert("PATH".to_owned(), path.collect::<Vec<_>>().join(":"));
        let spec = Spec {
            command: script.command.clone(),
            env,
            workdir: Some(script.workdir.clone().into()),
            mounts: fetched::mounts(files, true),
            ..base.clone()
        };
        Step { label: script.label.clone(), required: script.required, spec }
    };
    fetched.scripts.iter().map(step).collect()
}

/// The tree in which a package's steps run.
#[derive(Debug)]
pub(super) struct Install {
    entry: CacheEntry,
    fetched: Fetched,
    place: Option<Place>,
    /// The installed tree that the cache had, and that was found damaged.
    damaged: Option<PathBuf>,
    max_bytes: u64,
    pub tree: PathBuf,
}

#[derive(Debug)]
enum Place {
    /// A package's own code works on a copy, so the fetched files stay as the registry gave them.
    Copy(TempTree),
    /// Byte-compilation only adds files. The entry stays locked until its checksum covers them.
    Fetched { _lock: File },
}

impl Install {
    pub fn begin(
        entry: CacheEntry,
        fetched: &Fetched,
        damaged: Option<PathBuf>,
        max_bytes: u64,
    ) -> Result<Self> {
        let lock = entry.lock()?;
        let (tree, place) = if fetched.runs_own_code() {
            let latest = entry.read::<Fetched>().unwrap_or_default();
            let copy = entry.new_tree(&[fetched.trees(), latest.trees()].concat())?;
            drop(lock);
            tree::copy(&fetched.tree, copy.path(), |_| false)?;
            tree::normalise(copy.path())?;
            (copy.path().to_owned(), Place::Copy(copy))
        } else {
            (fetched.tree.clone(), Place::Fetched { _lock: lock })
        };
        Ok(Self { entry, fetched: fetched.clone(), place: Some(place), damaged, max_bytes, tree })
    }

    /// Keeps the tree, unless the cache has a sound one already, which another run may be using.
    pub fn finish(&mut self) -> Result<()> {
        let mut _lock = None;
        if let Some(Place::Copy(_)) = self.place {
            tree::normalise(&self.tree)?;
            _lock = Some(self.entry.lock()?);
            let installed = self.entry.read::<Fetched>().and_then(|fetched| fetched.installed);
            // A script can leave sparse files that would take hours to read.
            if installed.is_some() && installed != self.damaged
                || tree::size(&self.tree) > self.max_bytes
            {
                return Ok(());
            }
        }
        self.fetched.installed = Some(self.tree.clone());
        self.fetched.finish(&self.tree)?;
        self.entry.write(&self.fetched)?;
        if let Some(Place::Copy(copy)) = self.place.take() {
            copy.keep();
        }
        Ok(())
    }
}
