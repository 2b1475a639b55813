//! Reads the `package-lock.json` that npm wrote: which packages it resolved, and where it put each.
//! A dependency from outside the registry is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use detonate_evidence::Package;
use detonate_evidence::error::{Context, Error, Result};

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
    pub engines: Value,
    dependencies: BTreeMap<String, Value>,
    optional_dependencies: BTreeMap<String, Value>,
}

impl Lock {
    pub fn read(tree: &Path) -> Result<Self> {
        let what = "cannot read the lock file that npm wrote";
        let text = std::fs::read(tree.join("package-lock.json")).context(what)?;
        let mut lock: Self = serde_json::from_slice(&text).context(what)?;
        lock.packages.remove("");
        let local = |locked: &LockedPackage| {
            let mut wanted =
                locked.dependencies.values().chain(locked.optional_dependencies.values());
            let is_address = |spec: &Value| spec.as_str().is_some_and(|spec| spec.contains("://"));
            locked.link || locked.resolved.starts_with("file:") || wanted.any(is_address)
        };
        if let Some((folder, _)) = lock.packages.iter().find(|(_, locked)| local(locked)) {
            return Err(Error::new(format!(
                "{folder} is, or needs, something from outside the registry"
            ))
            .remedy("install the server yourself, then use dir:PATH -- COMMAND"));
        }
        // The lock also names the optional packages for other platforms.
        lock.packages.retain(|folder, _| tree.join(folder).is_dir());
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
