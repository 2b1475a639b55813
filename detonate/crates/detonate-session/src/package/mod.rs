//! Turns a [`Source`], such as `npm:NAME`, into a [`Server`] that a sandbox can run.
//!
//! *Fetching* downloads and unpacks a package in a sandbox of its own, and runs none of its code.
//! *Installing* is whatever does run it, such as an install script or a build. That comes back as a
//! list of [`Step`]s, each for a traced sandbox.

mod approved;
mod assemble;
mod attempt;
mod bundle;
mod cache;
mod diagnose;
mod executable;
mod expected;
mod fetch;
mod fetched;
mod git;
mod install;
mod interpreter;
mod job;
mod manifest;
mod npm;
mod project;
mod public;
mod pypi;
mod registry;
mod request;
mod requirement;
pub mod seed;
mod selection;
mod settings;
mod source;
pub(crate) mod tree;

use std::path::PathBuf;

pub use self::approved::Approved;
pub(crate) use self::attempt::{Attempt, Attempts};
pub use self::bundle::Bundle;
pub use self::diagnose::diagnose;
pub use self::expected::Expected;
pub(crate) use self::fetch::Fetcher;
pub use self::git::Repository;
pub(crate) use self::job::Job;
pub use self::manifest::Manifest;
pub use self::request::Request;
pub use self::requirement::Requirement;
pub use self::settings::placeholder;
pub use self::source::{Source, folder_name};
use detonate_broker::sandbox::{Choice, Kind, Limits, Prepared, Spec};
use detonate_evidence::error::{Error, Result};
pub use detonate_evidence::paths::SERVER_DIR;
use detonate_evidence::{Gap, ServerRecord};

/// The remedy for a dependency that no registry has.
const OUTSIDE: &str = "a dependency comes from git, a folder or an address, and only your registry \
    is asked: install the server yourself, then use dir:PATH -- COMMAND";

/// A server that can start once its steps have run. Keep it until the server has ended: it may own
/// the files.
#[derive(Debug)]
pub struct Server {
    /// Its name, source, command, arguments and packages. `replay` holds only the words that name
    /// this exact server: the pinned source, and flags such as `--bin` and `--with`.
    pub record: ServerRecord,
    /// Its command, arguments, variables, working directory and mounts.
    pub spec: Spec,
    /// What must run first, in order, each in a traced sandbox of its own.
    pub steps: Vec<Step>,
    /// How it may differ from what a client would run.
    pub(crate) gaps: Vec<Gap>,
    /// Its packages that a lock which only warns does not approve.
    pub(crate) unapproved: Vec<String>,
    /// What its manifest gives it.
    pub(crate) configured: settings::Configured,
    /// How else it could be installed, if it is installed at all.
    pub(crate) attempts: Option<Attempts>,
    /// Why it has no command, unless its build tells of one.
    unstartable: Option<Error>,
    /// What its metadata suggests if it fails.
    remedy: Option<String>,
    install: Option<install::Install>,
}

/// An install script, a source build or byte-compilation.
#[derive(Clone, Debug)]
pub struct Step {
    /// Completes "running …".
    pub label: String,
    /// Its command, variables, working directory and mounts.
    pub spec: Spec,
    /// Whether the server cannot work if this fails. Otherwise a warning will do.
    pub required: bool,
}

impl Server {
    /// The server of `job`, whose pinned source is `pinned`.
    fn new(job: &Job, pinned: &str, spec: Spec) -> Self {
        let source = &job.request.source;
        let record = ServerRecord {
            name: source.name(),
            source: source.to_string(),
            pinned: (!matches!(source, Source::Dir(_))).then(|| pinned.to_owned()),
            command: [&spec.command[..], &spec.args].concat(),
            args: spec.args.clone(),
            replay: [vec![pinned.to_owned()], job.request.flags()].concat(),
            ..ServerRecord::default()
        };
        Self::ready(record, spec)
    }

    /// A server that needs no installing.
    pub fn ready(record: ServerRecord, spec: Spec) -> Self {
        Self {
            record,
            spec,
            steps: Vec::new(),
            gaps: Vec::new(),
            unapproved: Vec::new(),
            configured: settings::Configured::default(),
            attempts: None,
            unstartable: None,
            remedy: None,
            install: None,
        }
    }

    /// Records that the steps have run, so that later runs need not.
    pub fn installed(&mut self) -> Result<()> {
        self.unstartable.clone().map_or(Ok(()), Err)?;
        self.install.as_mut().map_or(Ok(()), install::Install::finish)
    }

    /// What to try after a start that failed: [`diagnose`], or else what the package's metadata suggests.
    pub fn diagnose(
        &self,
        stderr: &str,
        exit: Option<&detonate_broker::sandbox::Exit>,
    ) -> Option<String> {
        let remedies = diagnose(stderr, exit).into_iter().chain(self.remedy.clone());
        remedies.reduce(|first, second| format!("{first}; also, {second}"))
    }
}

/// Fetches the server if need be, with a broker of its own. This blocks. Once a package is cached, it
/// starts no program and uses no network, unless the request is to vet it.
pub fn prepare(request: &Request, sandbox: &Prepared) -> Result<Server> {
    let choice = if sandbox.kind == Kind::Native { Choice::Native } else { Choice::Docker };
    Job { request, sandbox, fetcher: &Fetcher::with_own_broker(choice)?, attempt: None }.prepare()
}

/// Fetches the packages that a lock file pins, with a broker of its own, and gives the folder that
/// holds `node_modules`. Their install scripts never run.
pub fn locked_npm(name: &str, manifest: &str, lock: &str, skip_build: bool) -> Result<PathBuf> {
    Fetcher::with_own_broker(Choice::Auto)?.locked_npm(name, manifest, lock, skip_build)
}

impl Fetcher {
    /// [`locked_npm`], in this one's sandboxes.
    pub(crate) fn locked_npm(
        &self,
        name: &str,
        manifest: &str,
        lock: &str,
        skip_build: bool,
    ) -> Result<PathBuf> {
        let entry = cache::CacheEntry::open(name, &["locked", manifest, lock])?;
        let fetched = assemble::cached_or_fetched(
            &entry,
            name,
            "",
            skip_build,
            cache::Check::Quick,
            |tree| {
                let npm = npm::Npm::new(
                    self,
                    Spec::default(),
                    &<_>::default(),
                    Limits::default().disk_bytes,
                )?;
                npm.install_locked(name, manifest, lock, tree).map(|()| <_>::default())
            },
        )?;
        Ok(fetched.tree.join(fetched::PACKAGES))
    }
}
