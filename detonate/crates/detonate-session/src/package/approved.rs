//! Holds a package and its dependencies to the versions and hashes of a lock.

use std::collections::BTreeMap;

use super::Requirement;
use super::selection::normalised;
use detonate_evidence::Package;
use detonate_evidence::error::{Error, Result, Status};

/// How many packages an error names.
const NAMED: usize = 5;

/// The packages of a lock.
#[derive(Clone, Debug, Default)]
pub struct Approved {
    /// The hash of each, by `NAME VERSION`.
    pub hashes: BTreeMap<String, String>,
    /// Whether to fetch what would be fetched anyway, and only tell how it differs.
    pub warn_only: bool,
}

impl Approved {
    /// Each name and version.
    pub(super) fn versions(&self) -> impl Iterator<Item = (&str, &str)> {
        self.hashes.keys().filter_map(|package| package.rsplit_once(' '))
    }

    /// The version of the package `name` to fetch, unless the lock only warns.
    pub(super) fn version_of(&self, name: &str) -> Option<&str> {
        let mut own = self.versions().filter(|(other, _)| normalised(other) == normalised(name));
        own.next().filter(|_| !self.warn_only).map(|(_, version)| version)
    }

    /// `requirement` at the approved version, unless it names one itself. `operator` comes before a version.
    pub(super) fn pin(&self, requirement: &Requirement, operator: &str) -> Requirement {
        match self.version_of(&requirement.name).filter(|_| !requirement.is_pinned()) {
            Some(version) => {
                Requirement { versions: format!("{operator}{version}"), ..requirement.clone() }
            }
            None => requirement.clone(),
        }
    }

    /// Those of `packages` that are not approved, as `NAME VERSION`.
    pub(super) fn others(&self, packages: &[Package]) -> Vec<String> {
        let named = packages.iter().map(|it| {
            (format!("{} {}", it.name, it.version), it.hash.as_deref().unwrap_or_default())
        });
        named
            .filter(|(name, hash)| self.hashes.get(name).is_none_or(|own| own != hash))
            .map(|(name, _)| name)
            .collect()
    }

    /// Fails if there are any `others`, unless that is only to be warned of.
    pub(super) fn check(&self, others: &[String]) -> Result<()> {
        if others.is_empty() || self.warn_only {
            return Ok(());
        }
        let describe = |package: &String| match self.hashes.contains_key(package) {
            true => format!("{package} with another hash"),
            false => package.clone(),
        };
        let named: Vec<_> = others.iter().take(NAMED).map(describe).collect();
        Err(Error::new(format!("the lock does not approve {}", named.join(", ")))
            .status(Status::CouldNotRun)
            .remedy("use the lock's version and the sandbox that it was written in, or scan again with --write-lock"))
    }
}
