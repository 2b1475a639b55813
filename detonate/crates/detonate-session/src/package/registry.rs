//! Prepares an `npm:` or `pypi:` server: from the cache if it is there, or else through a package
//! manager.
//!
//! A range or a tag is first *pinned* to one version. The cache is keyed by that version and by the
//! sandbox's interpreter. To *vet* a package, as a scan does, is to ask the registry for its newest
//! version and to run its install scripts again.

use std::path::PathBuf;

use super::cache::{CacheEntry, TempTree};
use super::fetched::Fetched;
use super::install::{Install, steps};
use super::manager::Manager;
use super::npm::Npm;
use super::pypi::Pip;
use super::{Request, Requirement, Server, tree};
use detonate_broker::sandbox::{Kind, Mount, PATH, Prepared, Runtime, Spec};
use detonate_evidence::error::{Error, Result};
use detonate_evidence::paths::{DATA, PACKAGE_DIR};

/// The oldest C library that the sandbox image is built on: Debian 12's.
const IMAGE_GLIBC: &str = "2.36";

/// Fetches the packages that a lock file pins, and gives the folder that holds `node_modules`.
/// Their install scripts never run.
pub fn locked_npm(name: &str, manifest: &str, lock: &str, skip_build: bool) -> Result<PathBuf> {
    let entry = CacheEntry::open(name, &["locked", manifest, lock])?;
    let fetched = cached_or_fetched(&entry, name, skip_build, |tree| {
        Npm::find(u64::MAX)?.install_locked(name, manifest, lock, tree).map(|()| Fetched::default())
    })?;
    Ok(fetched.tree)
}

/// A registry, with the sandbox that its packages must fit.
pub(super) enum Registry<'a> {
    Npm { node: &'a Runtime },
    Pypi { python: &'a Runtime, glibc: Option<&'static str> },
}

impl<'a> Registry<'a> {
    pub fn npm(sandbox: &'a Prepared) -> Result<Self> {
        let node = sandbox.node.as_ref().ok_or_else(|| missing_runtime(sandbox, "Node.js"))?;
        Ok(Self::Npm { node })
    }

    pub fn pypi(sandbox: &'a Prepared) -> Result<Self> {
        let python = sandbox.python.as_ref().ok_or_else(|| missing_runtime(sandbox, "Python 3"))?;
        Ok(Self::Pypi { python, glibc: (sandbox.kind == Kind::Docker).then_some(IMAGE_GLIBC) })
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Npm { .. } => "npm",
            Self::Pypi { .. } => "pypi",
        }
    }

    /// Equal for two sandboxes that can share a tree.
    fn platform(&self) -> String {
        let series = |runtime: &Runtime, parts| {
            runtime.version.split('.').take(parts).collect::<Vec<_>>().join(".")
        };
        match self {
            Self::Npm { node } => format!("node {}", series(node, 1)),
            Self::Pypi { python, glibc } => format!("python {} {glibc:?}", series(python, 2)),
        }
    }

    fn manager(&self, request: &Request) -> Result<Box<dyn Manager>> {
        Ok(match self {
            Self::Npm { .. } => Box::new(Npm::find(request.most_bytes)?),
            Self::Pypi { python, glibc } => {
                Box::new(Pip::find(&python.version, *glibc, request.most_bytes)?)
            }
        })
    }
}

fn missing_runtime(sandbox: &Prepared, runtime: &str) -> Error {
    Error::new(format!("the {} sandbox has no {runtime}", sandbox.kind)).remedy(
        match sandbox.kind {
            Kind::Native => format!("install {runtime}, or use --sandbox docker"),
            Kind::Docker => "--sandbox native".to_owned(),
        },
    )
}

/// Pins the package's version, fetches it unless it is cached, and lists the install steps still to run.
pub(super) fn prepare(
    request: &Request,
    package: &Requirement,
    registry: &Registry,
) -> Result<Server> {
    let package = pin(request, package, registry)?;
    let name = format!("{}:{package}", registry.name());
    let entry = CacheEntry::open(&name, &[&registry.platform(), &request.with.join("\0")])?;
    let fetched = cached_or_fetched(&entry, &name, request.skip_build, |tree| {
        registry.manager(request)?.fetch(&package, &request.with, tree)
    })?;
    let command = super::executable::choose(&package.name, &fetched.executables, request)?;

    let untrusted = fetched.scripts.iter().any(|script| script.untrusted);
    let installed = fetched.installed.clone().filter(|tree| tree.is_dir());
    let (files, install) = match installed {
        Some(tree) if !(request.vet && untrusted) => (tree, None),
        None if request.skip_build => return Err(not_cached(&name)),
        _ => {
            let install = Install::begin(entry, &fetched, untrusted)?;
            (install.tree.clone(), Some(install))
        }
    };

    let mut env = fetched.env.clone();
    // A server's own programs come last, so that a dependency cannot replace `node` or `sh`.
    env.insert("PATH".to_owned(), format!("{PATH}:{}", fetched.bin));
    let steps = install.iter().flat_map(|_| steps(&fetched, &env, &files)).collect();
    let spec = Spec {
        command,
        args: request.args.clone(),
        env,
        workdir: Some(DATA.into()),
        mounts: vec![Mount::read_only(files, PACKAGE_DIR)],
        ..Spec::default()
    };
    let mut server = Server { steps, install, ..Server::new(request, spec) };
    let bin = request.bin.iter().map(|bin| ("--bin", bin));
    let flags = bin.chain(request.with.iter().map(|with| ("--with", with)));
    server.record.replay = vec![name];
    server.record.replay.extend(flags.flat_map(|(flag, value)| [flag.to_owned(), value.clone()]));
    let scripts = fetched.scripts.iter().filter(|script| script.untrusted);
    server.record.install_scripts = scripts.map(|script| script.label.clone()).collect();
    (server.record.packages, server.record.homepage) = (fetched.packages, fetched.homepage);
    if let Registry::Npm { node } = registry {
        server.node_versions = fetched.node.map(|wanted| (wanted, node.version.clone()));
    }
    Ok(server)
}

/// Gives `package` one version. Only vetting looks for a newer one than last time, so a proxy keeps
/// running what was last scanned.
fn pin(request: &Request, package: &Requirement, registry: &Registry) -> Result<Requirement> {
    if package.is_pinned() {
        return Ok(package.clone());
    }
    let name = request.source.to_string();
    let entry = CacheEntry::open(&name, &["version", &registry.platform()])?;
    let versions = match entry.read::<String>() {
        Some(last) if request.skip_build || !request.vet => last,
        None if request.skip_build => return Err(not_cached(&name)),
        last => {
            match (registry.manager(request)?.resolve(package, scratch(&entry)?.path()), last) {
                (Ok(newest), _) => entry.write(&newest).map(|()| newest)?,
                (Err(error), Some(last)) => {
                    log::warn!("{}; using the cached {}{last}", error.message, package.name);
                    last
                }
                (Err(error), None) => return Err(error),
            }
        }
    };
    Ok(Requirement { versions, ..package.clone() })
}

fn cached_or_fetched(
    entry: &CacheEntry,
    name: &str,
    skip_build: bool,
    fetch: impl FnOnce(&std::path::Path) -> Result<Fetched>,
) -> Result<Fetched> {
    let cached = || entry.read::<Fetched>().filter(|fetched| fetched.tree.is_dir());
    if let Some(fetched) = cached() {
        return Ok(fetched);
    } else if skip_build {
        return Err(not_cached(name));
    }
    let _lock = entry.lock()?;
    if let Some(fetched) = cached() {
        return Ok(fetched);
    }
    log::info!("fetching {name}");
    let tree = entry.new_tree(&[])?;
    let mut fetched = fetch(tree.path())?;
    tree::normalise(tree.path())?;
    fetched.tree = tree.keep();
    fetched.installed = fetched.scripts.is_empty().then(|| fetched.tree.clone());
    entry.write(&fetched)?;
    Ok(fetched)
}

fn scratch(entry: &CacheEntry) -> Result<TempTree> {
    let _lock = entry.lock()?;
    entry.new_tree(&[])
}

fn not_cached(name: &str) -> Error {
    Error::new(format!("{name} is not in the cache")).remedy("run once without --skip-build")
}
