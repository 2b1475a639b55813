//! Holds one session with a hosted server. Its part of `mcp.strace` has only notes, which mark its calls.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::time::timeout;
use url::Url;

use super::{ENDED_WELL, Ended, Event, Running, Supervisor};
use crate::mcp::frame::Frame;
use crate::transport::{End, Endpoint, Http, converse};
use detonate_evidence::error::Error;
use detonate_evidence::strace::note::{Note, Phase};

/// How long the server gets to hear that the session is over. An agent kills us 2 s after its SIGTERM.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

impl Supervisor {
    pub(super) async fn run_hosted(
        self,
        url: &Url,
        input: UnboundedReceiver<Frame>,
        stop: oneshot::Receiver<()>,
    ) {
        let (outlet, context) = (&self.outlet, &self.outlet.context);
        let main_guard = context.main_server_lock.lock().await;
        outlet.note(Note::Start { scope: outlet.sandbox.0 });
        outlet.note(Note::Phase { name: Phase::Setup, request: None, finished: None });
        _ = self.running.set(Running { trace: context.trace.clone(), channel: None });
        outlet.send(Event::Running(outlet.sandbox));
        let end = {
            let mut talking = pin!(self.talk(url, input));
            tokio::select! {
                end = &mut talking => end,
                _ = stop => timeout(CLOSE_TIMEOUT, talking).await.unwrap_or(Ok(())),
            }
        };
        let (exit, fault) = match end {
            Ok(()) => (Some(ENDED_WELL), Error::new("the session was closed")),
            Err(End::Expired(fault)) => (Some(ENDED_WELL), fault),
            Err(End::Failed(fault)) => (None, fault),
        };
        outlet.note(Note::End { events: 0, lost: 0 });
        drop(main_guard);
        outlet.send(Event::Ended(outlet.sandbox, Box::new(Ended { exit, fault, record: None })));
    }

    /// The server hears nothing before the client's first message.
    async fn talk(&self, url: &Url, mut input: UnboundedReceiver<Frame>) -> Result<(), End> {
        let Some(first) = input.recv().await else { return Ok(()) };
        let (outlet, transport) = (&self.outlet, &self.outlet.context.transport);
        let (http, kind) = (Http::hosted(&transport.settings.headers), transport.known().kind);
        let endpoint =
            Endpoint::at(&http, url, kind, outlet.message_limit()).await.map_err(End::Failed)?;
        outlet.context.found(&endpoint);
        converse(endpoint, outlet.sink(), vec![first], &mut input).await
    }
}
