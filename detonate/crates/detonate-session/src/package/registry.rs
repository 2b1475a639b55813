//! Prepares an `npm:` or `pypi:` server: from the cache if it is there, or else through a package
//! manager.
//!
//! A range or a tag is first *pinned* to one version. The cache is keyed by that version and by the
//! sandbox's interpreter. To *vet* a package, as a scan does, is to ask the registry for its newest
//! version and to run its install scripts again.

use std::path::PathBuf;

use super::cache::{CacheEntry, Check, TempTree};
use super::fetched::Fetched;
use super::install::{Install, steps};
use super::manager::{Manager, Resolved};
use super::npm::Npm;
use super::pypi::Pip;
use super::{Request, Requirement, Server, tree};
use detonate_broker::sandbox::{Kind, Mount, PATH, Prepared, Runtime, Spec};
use detonate_evidence::error::{Error, Result};
use detonate_evidence::paths::{DATA, PACKAGE_DIR};
use detonate_evidence::{Gap, GapKind};

/// The oldest C library that the sandbox image is built on: Debian 12's.
const IMAGE_GLIBC: &str = "2.36";

/// Fetches the packages that a lock file pins, and gives the folder that holds `node_modules`.
/// Their install scripts never run.
pub fn locked_npm(name: &str, manifest: &str, lock: &str, skip_build: bool) -> Result<PathBuf> {
    let entry = CacheEntry::open(name, &["locked", manifest, lock])?;
    let fetched = cached_or_fetched(&entry, name, skip_build, Check::Quick, |tree| {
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
    request.expected.check(registry, [&package.name])?;
    let operator = if matches!(registry, Registry::Npm { .. }) { "@" } else { "==" };
    let approved = request.approved.as_ref();
    let (package, gap) =
        pin(request, &approved.map_or(package.clone(), |it| it.pin(package, operator)), registry)?;
    let check = if request.vet { Check::Full } else { Check::Quick };
    let name = format!("{}:{package}", registry.name());
    let fetch = |pins: &[(&str, &str)]| {
        let mut key = vec![registry.platform(), request.with.join("\0")];
        key.extend(pins.iter().map(|(name, version)| format!("{name} {version}")));
        let entry = CacheEntry::open(&name, &Vec::from_iter(key.iter().map(String::as_str)))?;
        let fetched = cached_or_fetched(&entry, &name, request.skip_build, check, |tree| {
            registry.manager(request)?.fetch(&package, &request.with, pins, tree)
        })?;
        let others = approved.map(|it| it.others(&fetched.packages)).unwrap_or_default();
        Ok::<_, Error>((entry, fetched, others))
    };
    let (mut entry, mut fetched, mut unapproved) = fetch(&[])?;
    if let Some(approved) = approved.filter(|it| !it.warn_only && !unapproved.is_empty()) {
        // A dependency has had a release since the scan.
        (entry, fetched, unapproved) = fetch(&Vec::from_iter(approved.versions()))
            .or_else(|error| approved.check(&unapproved).and(Err(error)))?;
        approved.check(&unapproved)?;
    }
    request.expected.check(registry, fetched.packages.iter().map(|package| &package.name))?;
    let command = super::executable::choose(&package.name, &fetched.executables, request)?;

    let untrusted = fetched.scripts.iter().any(|script| script.untrusted);
    let is_intact = |tree: &PathBuf| *tree == fetched.tree || fetched.is_intact(tree, check);
    let installed = fetched.installed.clone().filter(is_intact);
    let damaged = fetched.installed.clone().filter(|_| installed.is_none());
    let (files, install) = match installed {
        Some(tree) if !(request.vet && untrusted) => (tree, None),
        None if request.skip_build && damaged.is_some() => return Err(not_intact(&name)),
        None if request.skip_build => return Err(not_cached(&name)),
        _ => {
            let install = Install::begin(entry, &fetched, damaged, request.most_bytes)?;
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
    let mut server = Server {
        steps,
        install,
        gaps: Vec::from_iter(gap),
        unapproved,
        ..Server::new(request, spec)
    };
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

/// The source of the release that [`prepare`] would run now.
pub(super) fn pinned_source(
    request: &Request,
    package: &Requirement,
    registry: &Registry,
) -> Result<String> {
    pin(request, package, registry).map(|(package, _)| format!("{}:{package}", registry.name()))
}

/// Gives `package` one version, and a gap if a client may run a newer one. Only vetting looks for a
/// newer one than last time, so a proxy keeps running what was last scanned.
fn pin(
    request: &Request,
    package: &Requirement,
    registry: &Registry,
) -> Result<(Requirement, Option<Gap>)> {
    if package.is_pinned() {
        return Ok((package.clone(), None));
    }
    let name = request.source.to_string();
    let entry = CacheEntry::open(&name, &["version", &registry.platform()])?;
    let (versions, doubt) = match entry.read::<String>() {
        Some(last) if request.skip_build || !request.vet => (last, None),
        None if request.skip_build => return Err(not_cached(&name)),
        last => {
            match (registry.manager(request)?.resolve(package, scratch(&entry)?.path()), last) {
                (Ok(Resolved { versions, passed_over }), _) => {
                    entry.write(&versions).map(|()| (versions, passed_over))?
                }
                (Err(error), Some(last)) => (last, Some(error.message)),
                (Err(error), None) => return Err(error),
            }
        }
    };
    let pinned = Requirement { versions, ..package.clone() };
    let detail = doubt.map(|doubt| {
        format!("{doubt}, so {pinned} is used, and a client may run another; name the version")
    });
    detail.iter().for_each(|detail| log::warn!("{detail}"));
    let gap = detail.filter(|_| request.vet).map(|detail| Gap::of(GapKind::OlderRelease, detail));
    Ok((pinned, gap))
}

fn cached_or_fetched(
    entry: &CacheEntry,
    name: &str,
    skip_build: bool,
    check: Check,
    fetch: impl FnOnce(&std::path::Path) -> Result<Fetched>,
) -> Result<Fetched> {
    let cached = || entry.read::<Fetched>().filter(|it| it.is_intact(&it.tree, check));
    if let Some(fetched) = cached() {
        return Ok(fetched);
    }
    // Another run may be fetching or compiling it.
    let _lock = entry.lock()?;
    if let Some(fetched) = cached() {
        return Ok(fetched);
    }
    let earlier = entry.read::<Fetched>();
    match (&earlier, skip_build) {
        (None, true) => return Err(not_cached(name)),
        (Some(_), true) => return Err(not_intact(name)),
        (None, false) => log::info!("fetching {name}"),
        (Some(_), false) => {
            log::info!("fetching {name} again: its cached files cannot be verified")
        }
    }
    let tree = entry.new_tree(&earlier.as_ref().map(Fetched::trees).unwrap_or_default())?;
    let mut fetched = fetch(tree.path())?;
    tree::normalise(tree.path())?;
    fetched.finish(tree.path())?;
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

fn not_intact(name: &str) -> Error {
    Error::new(format!("the files of {name} in the cache cannot be verified"))
        .remedy("run once without --skip-build, which fills the cache again")
}
