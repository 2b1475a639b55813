//! What the user says of a server: its source, and the flags that change what is fetched.

use super::{Approved, Expected, Requirement, Source, selection};
use detonate_evidence::error::{Error, Result};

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
    /// Whether a folder or a bundle gets its dependencies installed and is built, in a copy.
    pub install: bool,
    /// The Python to use: a version, a range or a path.
    pub python: Option<String>,
    /// The Node to use: a version, a range or a path.
    pub node: Option<String>,
    /// Only releases from before this day are installed. It is `YYYY-MM-DD`, in UTC.
    pub before: Option<String>,
    /// The name and value of each setting that the user gives a manifest or a bundle.
    pub settings: Vec<(String, String)>,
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
            install: false,
            python: None,
            node: None,
            before: None,
            settings: Vec::new(),
            expected: Expected::default(),
            approved: None,
            skip_build: false,
            vet: false,
            most_bytes,
        }
    }

    /// Rejects flags that do not fit the source. It needs no sandbox, so it can come first.
    pub fn check(&self) -> Result<()> {
        let source = match &self.source {
            Source::Manifest(manifest) => manifest.source(),
            source => source,
        };
        let is_image = matches!(source, Source::Image(_));
        let is_as_it_is = is_image || matches!(source, Source::Dir(_)) && !self.install;
        if is_as_it_is && (self.bin.is_some() || !self.with.is_empty() || self.before.is_some()) {
            return Err(Error::usage(
                "--bin, --with and --before are for a server that detonate installs",
            )
            .remedy(if is_image { "leave them out" } else { "add --install" }));
        } else if is_image && (self.install || self.python.is_some() || self.node.is_some()) {
            return Err(Error::usage("--install, --python and --node cannot change an image")
                .remedy("leave them out"));
        } else if self.bin.is_some() && matches!(source, Source::Bundle(_)) {
            return Err(
                Error::usage("--bin: a bundle names its own command").remedy("leave it out")
            );
        } else if !self.settings.is_empty()
            && !matches!(self.source, Source::Manifest(_) | Source::Bundle(_))
        {
            return Err(
                Error::usage("--set is for manifest: and mcpb: servers").remedy("--env NAME=VALUE")
            );
        }
        self.before.as_deref().map_or(Ok(()), selection::check_day)?;
        match source {
            Source::Dir(path) if !path.is_dir() => {
                Err(Error::usage(format!("{} is not a folder", path.display()))
                    .remedy("dir:PATH names the folder, and the command follows --"))
            }
            Source::Dir(_) if self.args.is_empty() && !self.install => {
                Err(Error::usage(format!("{} needs the command that starts it", self.source))
                    .remedy(format!(
                        "{} -- python3 server.py, or --install to have it worked out",
                        self.source
                    )))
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

    /// The flags that say the same, but for the source and the arguments.
    pub(super) fn flags(&self) -> Vec<String> {
        let settings = self.settings.iter().map(|(name, value)| format!("{name}={value}"));
        // As a flag, a path from a stranger's config would be run on the host.
        let launchers = self.expected.python.clone().filter(|it| !it.contains('/'));
        let lists = [
            ("--bin", Vec::from_iter(self.bin.clone())),
            ("--with", self.with.clone()),
            ("--python", Vec::from_iter(self.python.clone().or(launchers))),
            ("--node", Vec::from_iter(self.node.clone())),
            ("--before", Vec::from_iter(self.before.clone())),
            ("--set", settings.collect()),
        ];
        let pairs = lists
            .into_iter()
            .flat_map(|(flag, all)| all.into_iter().map(|it| [flag.to_owned(), it]));
        pairs.flatten().chain(self.install.then(|| "--install".to_owned())).collect()
    }
}
