//! Turns a [`Source`], such as `npm:NAME`, into a [`Server`] that a sandbox can run.
//!
//! *Fetching* downloads and unpacks a package on the host, as the calling user, and runs none of
//! its code. *Installing* is whatever does run it, such as an install script or a source build.
//! That comes back as a list of [`Step`]s, each for a traced sandbox.

mod approved;
mod cache;
mod diagnose;
mod executable;
mod expected;
mod fetched;
mod install;
mod manager;
mod npm;
mod pypi;
mod registry;
mod requirement;
pub mod seed;
mod source;
pub(crate) mod tree;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use self::approved::Approved;
pub use self::diagnose::diagnose;
pub use self::expected::Expected;
use self::registry::Registry;
pub use self::registry::locked_npm;
pub use self::requirement::Requirement;
pub use self::source::{Source, folder_name};
use detonate_broker::sandbox::{Mount, Prepared, Spec};
use detonate_evidence::error::{Context, Error, Result};
pub use detonate_evidence::paths::SERVER_DIR;
use detonate_evidence::{Gap, ServerRecord};

/// A server, as the user named it.
#[derive(Clone, Debug)]
pub struct Request {
    /// Where it comes from.
    pub source: Source,
    /// What followed `--`: the whole command for `dir:`, else the server's arguments.
    pub args: Vec<String>,
    /// Which of a package's executables to start.
    pub bin: Option<String>,
    /// Further dependencies of a package.
    pub with: Vec<String>,
    /// What the server's launcher would use. Anything else is refused.
    pub expected: Expected,
    /// The only packages that may run, if a lock is enforced.
    pub approved: Option<Approved>,
    /// Whether to fail unless the package has been fetched and installed before.
    pub skip_build: bool,
    /// Whether the package is being vetted. If so, the registry is asked again which version
    /// fits, and install scripts run again, so that this run's evidence holds them.
    pub vet: bool,
    /// The most that the package and its dependencies may unpack to.
    pub most_bytes: u64,
}

impl Request {
    /// `source` with `args`, and nothing else.
    pub fn new(source: Source, args: Vec<String>) -> Self {
        let most_bytes = detonate_broker::sandbox::Limits::default().disk_bytes;
        Self {
            source,
            args,
            bin: None,
            with: Vec::new(),
            expected: Expected::default(),
            approved: None,
            skip_build: false,
            vet: false,
            most_bytes,
        }
    }

    /// Rejects flags that do not fit the source. It needs no sandbox, so it can come first.
    pub fn check(&self) -> Result<()> {
        let published = matches!(self.source, Source::Npm(_) | Source::Pypi(_));
        if !published && (self.bin.is_some() || !self.with.is_empty()) {
            return Err(Error::usage("--bin and --with are for npm: and pypi: servers"));
        }
        match &self.source {
            Source::Dir(path) if !path.is_dir() => {
                Err(Error::usage(format!("{} is not a folder", path.display()))
                    .remedy("dir:PATH names the folder, and the command follows --"))
            }
            Source::Dir(_) if self.args.is_empty() => {
                Err(Error::usage(format!("{} needs the command that starts it", self.source))
                    .remedy(format!("{} -- python3 server.py", self.source)))
            }
            Source::Npm(_) => {
                self.with.iter().try_for_each(|with| Requirement::npm(with).map(drop))
            }
            Source::Pypi(_) => {
                self.with.iter().try_for_each(|with| Requirement::pypi(with).map(drop))
            }
            _ => Ok(()),
        }
    }
}

/// A server that can start once its steps have run. Keep it until the server has ended: it may own
/// the files.
#[derive(Debug)]
pub struct Server {
    /// Its name, source, command, arguments and packages. `replay` holds only the words that name
    /// this exact server: the pinned source, `--bin` and `--with`.
    pub record: ServerRecord,
    /// Its command, arguments, variables, working directory and mounts.
    pub spec: Spec,
    /// What must run first, in order, each in a traced sandbox of its own.
    pub steps: Vec<Step>,
    /// How it may differ from what a client would run.
    pub(crate) gaps: Vec<Gap>,
    /// Its packages that a lock which only warns does not approve.
    pub(crate) unapproved: Vec<String>,
    /// The Node that the package asks for, and the one that the sandbox has.
    node_versions: Option<(String, String)>,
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
    fn new(request: &Request, spec: Spec) -> Self {
        let source = request.source.to_string();
        let record = ServerRecord {
            name: request.source.name(),
            command: [&spec.command[..], &spec.args].concat(),
            args: spec.args.clone(),
            env: BTreeMap::new(),
            packages: Vec::new(),
            homepage: None,
            install_scripts: Vec::new(),
            replay: vec![source.clone()],
            source,
            declared_at: None,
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
            node_versions: None,
            install: None,
        }
    }

    /// Records that the steps have run, so that later runs need not.
    pub fn installed(&mut self) -> Result<()> {
        self.install.as_mut().map_or(Ok(()), install::Install::finish)
    }

    /// What to try after a start that failed: [`diagnose`], or else what the package's metadata suggests.
    pub fn diagnose(
        &self,
        stderr: &str,
        exit: Option<&detonate_broker::sandbox::Exit>,
    ) -> Option<String> {
        let node_too_old = self
            .node_versions
            .as_ref()
            .and_then(|(wanted, has)| diagnose::node_too_old(wanted, has));
        match (diagnose(stderr, exit), node_too_old) {
            (Some(remedy), Some(node_too_old)) => Some(format!("{remedy}; also, {node_too_old}")),
            (remedy, node_too_old) => remedy.or(node_too_old),
        }
    }
}

/// Fetches the server if need be. This blocks. Once a package is cached, it starts no program and
/// uses no network, unless the request is to vet it.
pub fn prepare(request: &Request, sandbox: &Prepared) -> Result<Server> {
    request.check()?;
    match &request.source {
        Source::Npm(package) => registry::prepare(request, package, &Registry::npm(sandbox)?),
        Source::Pypi(package) => registry::prepare(request, package, &Registry::pypi(sandbox)?),
        Source::Dir(path) => local_folder(request, path),
        Source::Image(_) => {
            Ok(Server::new(request, Spec { args: request.args.clone(), ..Spec::default() }))
        }
    }
}

/// The source of the release that [`prepare`] would run now, if the server is a package. This blocks.
pub(crate) fn pinned_source(request: &Request, sandbox: &Prepared) -> Result<Option<String>> {
    let (package, registry) = match &request.source {
        Source::Npm(package) => (package, Registry::npm(sandbox)?),
        Source::Pypi(package) => (package, Registry::pypi(sandbox)?),
        Source::Dir(_) | Source::Image(_) => return Ok(None),
    };
    registry::pinned_source(request, package, &registry).map(Some)
}

/// A `dir:` server: its folder, mounted read-only, and the command that the user gave.
fn local_folder(request: &Request, path: &Path) -> Result<Server> {
    let host = path.canonicalize().context(format_args!("cannot open {}", path.display()))?;
    // The program is the first word, and an interpreter's script is the second.
    let is_script = |word: &String| {
        let relative = word.strip_prefix(SERVER_DIR).unwrap_or(word).trim_start_matches('/');
        host.join(relative).is_file()
    };
    let start = 1 + usize::from(request.args.get(1).is_some_and(is_script));
    let (command, args) = request.args.split_at(start);
    let spec = Spec {
        command: command.to_vec(),
        args: args.to_vec(),
        workdir: Some(PathBuf::from(SERVER_DIR)),
        mounts: vec![Mount::read_only(&host, SERVER_DIR)],
        ..Spec::default()
    };
    let mut server = Server::new(request, spec);
    server.record.replay = vec![Source::Dir(host).to_string()];
    Ok(server)
}
