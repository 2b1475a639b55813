//! What a run knows of its server's transport. Its first server shows that, so later ones start sooner.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use url::Url;

use crate::session::context::RunContext;
use crate::session::{Plan, Target};
use crate::transport::{Endpoint, Memory, Settings};
use detonate_evidence::Transport;
use detonate_evidence::error::Error;

pub(in crate::session) struct TransportState {
    pub(super) settings: Settings,
    /// The server's URL, if it is hosted.
    pub(super) hosted: Option<Url>,
    pub(super) memory: Arc<Memory>,
    known: Mutex<Known>,
}

#[derive(Clone, Default)]
pub(super) struct Known {
    /// `Auto` until the user or a server has said.
    pub kind: Transport,
    /// Where an earlier server was found.
    pub endpoint: Option<Url>,
    /// What to try, while a server listens and no endpoint is found.
    pub remedy: Option<String>,
}

impl TransportState {
    pub fn new(plan: &Plan) -> Self {
        let hosted = match &plan.target {
            Target::Hosted(url) => Url::parse(&url.value).ok(),
            Target::Demo(_) | Target::Server(_) => None,
        };
        let known = Known { kind: plan.transport.kind, ..Known::default() }.into();
        Self { settings: plan.transport.clone(), hosted, memory: Arc::default(), known }
    }

    pub fn is_hosted(&self) -> bool {
        self.hosted.is_some()
    }

    /// The port of the server's endpoint, if the user or an earlier server has shown it.
    pub fn own_port(&self) -> Option<u16> {
        self.settings.endpoint.as_ref().or(self.known().endpoint.as_ref())?.port_or_known_default()
    }

    pub(super) fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn expects_http(&self) -> bool {
        matches!(self.known().kind, Transport::Http | Transport::Sse)
            || self.settings.endpoint.is_some()
            || !self.settings.headers.is_empty()
            || self.is_hosted()
    }

    /// Makes the `error` of a handshake that failed fit the transport.
    pub fn explain(&self, mut error: Error, diagnose: impl FnOnce(Error) -> Error) -> Error {
        if self.expects_http() {
            error.details.clear();
            error = error.remedy("a longer --timeout, or check the server's URL and arguments");
        }
        let mut error = if self.is_hosted() { error } else { diagnose(error) };
        error.remedy = self.known().remedy.clone().or(error.remedy);
        error
    }
}

impl RunContext {
    /// Remembers where a server has been found, and records it the first time.
    pub(super) fn found(&self, endpoint: &Endpoint) {
        let (kind, url) = (endpoint.transport(), endpoint.url.clone());
        let shown =
            (!self.transport.is_hosted()).then(|| self.masker.mask(url.as_str()).into_owned());
        let known = Known { kind, endpoint: Some(url), remedy: None };
        if std::mem::replace(&mut *self.transport.known(), known).endpoint.is_none() {
            shown.iter().for_each(|url| log::info!("the server listens at {url}"));
            self.run_file().change(&self.folder, |run| {
                (run.sandbox.transport, run.sandbox.endpoint) = (Some(kind), shown);
            });
        }
    }
}
