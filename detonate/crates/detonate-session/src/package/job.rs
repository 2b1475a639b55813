//! One preparation of a server, and the place where each kind of source is handed to its module.

use super::{Attempt, Fetcher, Request, Server, Source, git, project, registry};
use detonate_broker::sandbox::interpreters::Language;
use detonate_broker::sandbox::{Prepared, Spec};
use detonate_evidence::error::Result;

/// A request, with what it takes to meet it. Its methods block.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub request: &'a Request,
    pub sandbox: &'a Prepared,
    pub fetcher: &'a Fetcher,
    /// What to do otherwise than the last time, if this run has prepared the server before.
    pub attempt: Option<&'a Attempt>,
}

impl Job<'_> {
    /// Fetches the server if need be.
    pub fn prepare(&self) -> Result<Server> {
        self.request.check()?;
        match &self.request.source {
            Source::Npm(package) => registry::prepare(self, Language::Node, package),
            Source::Pypi(package) => registry::prepare(self, Language::Python, package),
            Source::Git(repository) => git::prepare(self, repository),
            Source::Bundle(bundle) => bundle.prepare(self),
            Source::Manifest(manifest) => manifest.prepare(self),
            Source::Dir(path) => project::prepare_folder(self, path),
            image @ Source::Image(_) => {
                let spec = Spec { args: self.request.args.clone(), ..Spec::default() };
                Ok(Server::new(self, &image.to_string(), spec))
            }
        }
    }

    /// What [`Self::prepare`] would pin `source` to now, if it is one that has versions.
    pub fn pinned(&self, source: &Source) -> Result<Option<String>> {
        let pinned = match source {
            Source::Npm(package) => registry::pinned_source(self, Language::Node, package),
            Source::Pypi(package) => registry::pinned_source(self, Language::Python, package),
            Source::Git(repository) => git::pinned_source(self, repository),
            Source::Bundle(bundle) => bundle.pinned_source(self),
            Source::Manifest(manifest) => return self.pinned(manifest.source()),
            Source::Dir(_) | Source::Image(_) => return Ok(None),
        };
        pinned.map(Some)
    }

    /// Whether to look for something newer than the cache has.
    pub(super) fn asks_registry(&self) -> bool {
        self.request.vet && !self.request.skip_build && self.attempt.is_none()
    }
}
