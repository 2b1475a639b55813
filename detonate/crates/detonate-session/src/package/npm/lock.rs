//! Reads the `package-lock.json` that npm wrote: which packages it resolved, and where it put each.
//! A dependency from outside the registry is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::package::{OUTSIDE, Requirement, tree};
use detonate_evidence::Package;
use detonate_evidence::error::{Context, Error, Result};

/// npm uses the first of these that a project has.
const FILES: [&str; 2] = ["npm-shrinkwrap.json", "package-lock.json"];

/// The packages that are on disk, by their folders.
#[derive(Debug, Deserialize)]
pub(super) struct Lock {
    pub packages: BTreeMap<String, LockedPackage>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LockedPackage {
    /// Only set when it differs from the folder's name.
    name: Option<String>,
    pub version: String,
    integrity: Option<String>,
    resolved: String,
    link: bool,
    /// Whether it came inside another package's archive.
    pub in_bundle: bool,
    /// What the registry claims, which the archive can contradict.
    pub has_install_script: bool,
    pub bin: BTreeMap<String, String>,
    dependencies: BTreeMap<String, Value>,
    optional_dependencies: BTreeMap<String, Value>,
    dev_dependencies: BTreeMap<String, Value>,
}

impl Lock {
    /// That of the folder `top` in `root`. A project may depend on its own folders and archives, and a
    /// published package may not.
    pub fn read(root: &Path, top: &Path, is_project: bool) -> Result<Self> {
        let mut texts = FILES.iter().filter_map(|name| tree::read(root, top.join(name)));
        let mut lock: Self = serde_json::from_str(&texts.next().unwrap_or_default())
            .context("cannot read the lock file that npm wrote")?;
        let is_outside = |(folder, locked): &(&String, &LockedPackage)| {
            let is_address = |spec: &Value| spec.as_str().is_some_and(|spec| spec.contains("://"));
            let own = locked.dependencies.values().chain(locked.optional_dependencies.values());
            let is_local = locked.link || locked.resolved.starts_with("file:");
            is_local && !is_project
                || own.chain(locked.dev_dependencies.values()).any(is_address)
                    && tree::is_folder(root, top.join(folder))
        };
        if let Some((folder, _)) = lock.packages.iter().find(is_outside) {
            let name = if folder.is_empty() { "the project" } else { folder };
            return Err(Error::new(format!(
                "{name} is, or needs, something from outside the registry"
            ))
            .remedy(OUTSIDE));
        }
        // The lock also names the project's own folders, and the optional packages for other platforms.
        lock.packages.retain(|folder, _| {
            folder.contains("node_modules/") && tree::is_folder(root, top.join(folder))
        });
        Ok(lock)
    }

    /// Each name and version once.
    pub fn packages(&self) -> Vec<Package> {
        let package = |(folder, locked): (&String, &LockedPackage)| Package {
            name: locked.name(folder).to_owned(),
            version: locked.version.clone(),
            hash: locked.integrity.clone(),
        };
        self.packages.iter().map(package).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Every folder, each after those that it depends on.
    pub fn dependencies_first(&self) -> Vec<&str> {
        let (mut order, mut seen) = (Vec::new(), BTreeSet::new());
        let mut stack: Vec<(&str, bool)> =
            self.packages.keys().rev().map(|folder| (folder.as_str(), false)).collect();
        while let Some((folder, expanded)) = stack.pop() {
            if expanded {
                order.push(folder);
            } else if seen.insert(folder) {
                stack.push((folder, true));
                let locked = &self.packages[folder];
                let names = locked.dependencies.keys().chain(locked.optional_dependencies.keys());
                stack.extend(names.filter_map(|name| Some((self.find(folder, name)?, false))));
            }
        }
        order
    }

    /// The folder that `require(name)` reaches from `from`.
    fn find(&self, from: &str, name: &str) -> Option<&str> {
        Path::new(from).ancestors().find_map(|folder| {
            let candidate = folder.join("node_modules").join(name);
            Some(self.packages.get_key_value(candidate.to_str()?)?.0.as_str())
        })
    }
}

impl LockedPackage {
    pub fn is_from_registry(&self, folder: &str) -> bool {
        !self.resolved.starts_with("file:") && Requirement::npm(self.name(folder)).is_ok()
    }

    pub fn name<'a>(&'a self, folder: &'a str) -> &'a str {
        self.name.as_deref().or(folder.rsplit("node_modules/").next()).unwrap_or(folder)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dependency_comes_before_its_user_even_in_a_cycle() {
        let lock: Lock = serde_json::from_value(serde_json::json!({"packages": {
            "node_modules/a": {"dependencies": {"z": "1"}},
            "node_modules/a/node_modules/z": {"dependencies": {"m": "1"}},
            "node_modules/m": {"dependencies": {"a": "1"}},
            "node_modules/z": {},
        }}))
        .unwrap();
        assert_eq!(
            lock.dependencies_first(),
            ["node_modules/m", "node_modules/a/node_modules/z", "node_modules/a", "node_modules/z"]
        );
    }
}
