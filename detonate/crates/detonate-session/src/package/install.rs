//! Prepares the steps that finish a package's installation, such as its install scripts, and the
//! writable tree in which they run. Once they have run, that tree is kept in the cache.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::cache::{CacheEntry, TempTree};
use super::fetched::{Fetched, Script};
use super::{Step, tree};
use detonate_broker::sandbox::{Mount, Spec};
use detonate_evidence::error::Result;
use detonate_evidence::paths::PACKAGE_DIR;

/// The package's scripts, each with write access to `files`.
pub(super) fn steps(fetched: &Fetched, env: &BTreeMap<String, String>, files: &Path) -> Vec<Step> {
    let step = |script: &Script| Step {
        label: script.label.clone(),
        required: script.required,
        spec: Spec {
            command: script.command.clone(),
            env: env.clone().into_iter().chain(script.env.clone()).collect(),
            workdir: Some(script.workdir.clone().into()),
            mounts: vec![Mount::writable(files, PACKAGE_DIR)],
            ..Spec::default()
        },
    };
    fetched.scripts.iter().map(step).collect()
}

/// The tree in which a package's steps run.
#[derive(Debug)]
pub(super) struct Install {
    entry: CacheEntry,
    fetched: Fetched,
    /// A package's own code works on a copy, so the fetched files stay as the registry gave them.
    /// Byte-compilation needs none: it only adds files, each by a rename.
    copy: Option<TempTree>,
    pub tree: PathBuf,
}

impl Install {
    pub fn begin(entry: CacheEntry, fetched: &Fetched, untrusted: bool) -> Result<Self> {
        let new_tree = || {
            let _lock = entry.lock()?;
            let installed = entry.read::<Fetched>().and_then(|fetched| fetched.installed);
            entry.new_tree(&[&fetched.tree, installed.as_ref().unwrap_or(&fetched.tree)])
        };
        let copy = untrusted.then(new_tree).transpose()?;
        if let Some(copy) = &copy {
            tree::copy(&fetched.tree, copy.path())?;
            tree::normalise(copy.path())?;
        }
        let tree = copy.as_ref().map_or(&*fetched.tree, TempTree::path).to_owned();
        Ok(Self { entry, fetched: fetched.clone(), copy, tree })
    }

    /// Keeps the tree, unless the cache has one already, which another run may be using.
    pub fn finish(&mut self) -> Result<()> {
        if self.copy.is_some() {
            tree::normalise(&self.tree)?;
        }
        let _lock = self.entry.lock()?;
        let installed = self.entry.read::<Fetched>().and_then(|fetched| fetched.installed);
        if installed.is_some_and(|tree| tree.is_dir()) {
            return Ok(());
        }
        self.fetched.installed = Some(self.tree.clone());
        self.entry.write(&self.fetched)?;
        self.copy.take().map(TempTree::keep);
        Ok(())
    }
}
