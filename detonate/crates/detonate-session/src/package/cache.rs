//! The user's cache of fetched packages.
//!
//! An *entry* is one key in the cache, with a small JSON record and a lock file. A *tree* is a
//! folder of files that a record points at. A tree is made under a new name, and the record is then
//! replaced atomically. So readers need no lock, and a crash never leaves half a package in use.
//!
//! The record holds each tree's [`Checksum`], and a tree that no longer matches is made again.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::source::folder_name;
use crate::stamp;
use detonate_evidence::error::{Context, Remedy, Result};

/// Raised when the layout of a tree changes, so that older ones are not used.
const LAYOUT_VERSION: &str = "2";

/// One name in the cache's index.
#[derive(Clone, Debug)]
pub(super) struct CacheEntry {
    folder: PathBuf,
    key: String,
}

impl CacheEntry {
    /// The entry for `name` as built from `inputs`.
    pub fn open(name: &str, inputs: &[&str]) -> Result<Self> {
        let folder = detonate_broker::sandbox::cache_dir()?.join("packages");
        // Private, because the trees inside hold whatever a package or its scripts put there.
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        made.context(format_args!("cannot create the cache {}", folder.display()))
            .remedy("set DETONATE_CACHE_DIR to a folder that you can write")?;
        let digest = Sha256::digest([&[LAYOUT_VERSION, name], inputs].concat().join("\0"));
        let key = format!("{}-{}", folder_name(name), HEXLOWER.encode(&digest[..8]));
        Ok(Self { folder, key })
    }

    /// What was last stored. A damaged record counts as none.
    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&fs::read(self.file("json")).ok()?).ok()
    }

    /// Replaces the record.
    pub fn write(&self, record: &impl Serialize) -> Result<()> {
        detonate_evidence::atomic_file::replace(&self.file("json"), |out| {
            Ok(serde_json::to_writer(out, record)?)
        })
        .context(format_args!("cannot write to the cache {}", self.folder.display()))
    }

    /// Waits until no other run fetches this entry. Dropping the file lets the next one in.
    pub fn lock(&self) -> Result<File> {
        let lock = || {
            let file = File::create(self.file("lock"))?;
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                log::info!("waiting for another run that is fetching the same package");
                file.lock()?;
            }
            Ok::<_, std::io::Error>(file)
        };
        lock().context(format_args!("cannot lock the cache {}", self.folder.display()))
    }

    /// An empty folder in the cache. The caller holds the [lock](Self::lock).
    ///
    /// The entry's other trees are removed, but for those `wanted` and those in use: a run that was
    /// killed left them.
    pub fn new_tree(&self, wanted: &[&Path]) -> Result<TempTree> {
        let prefix = format!("{}.", self.key);
        for tree in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let is_ours = tree.file_name().to_string_lossy().starts_with(&prefix);
            if is_ours
                && tree.file_type().is_ok_and(|kind| kind.is_dir())
                && !wanted.contains(&&*tree.path())
                && File::open(tree.path()).is_ok_and(|tree| tree.try_lock().is_ok())
            {
                // A build that failed may have left folders that cannot be written.
                _ = super::tree::normalise(&tree.path());
                _ = fs::remove_dir_all(tree.path());
            }
        }
        let make = || {
            let folder = tempfile::Builder::new().prefix(&prefix).tempdir_in(&self.folder)?;
            let in_use = File::open(folder.path())?;
            in_use.lock().map(|()| TempTree { folder, _in_use: in_use })
        };
        make().context(format_args!("cannot write to the cache {}", self.folder.display()))
    }

    /// An empty folder for the time being.
    pub fn scratch(&self) -> Result<TempTree> {
        let _lock = self.lock()?;
        self.new_tree(&[])
    }

    /// The path `name` in the cache, which belongs to no entry.
    pub fn sibling(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.folder.join(format!("{}.{extension}", self.key))
    }
}

/// What a tree held when it was finished.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Checksum {
    stamp: String,
    digest: String,
}

/// How closely a tree is compared with its [`Checksum`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Check {
    /// Its files are read only if their stamp has changed. A server's start waits for this.
    Quick,
    /// Its files are read, which also shows a fault of the disk.
    Full,
}

impl Checksum {
    pub fn of(tree: &Path) -> Result<Self> {
        let stamp = stamp::of_tree(tree, |_| false);
        let digest = stamp::digest(tree).context(format_args!("cannot read {}", tree.display()))?;
        Ok(Self { stamp, digest })
    }

    pub fn matches(&self, tree: &Path, check: Check) -> bool {
        check == Check::Quick && stamp::of_tree(tree, |_| false) == self.stamp
            || stamp::digest(tree).is_ok_and(|digest| digest == self.digest)
    }
}

/// A folder in the cache, which is removed unless it is kept.
#[derive(Debug)]
pub(super) struct TempTree {
    folder: TempDir,
    _in_use: File,
}

impl TempTree {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn keep(self) -> PathBuf {
        self.folder.keep()
    }
}
