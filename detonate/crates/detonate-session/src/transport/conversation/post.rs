//! Posts one line of the client's, and reads the answers to its requests.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http_body_util::{BodyExt as _, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::header::HeaderMap;
use hyper::{Method, Response, StatusCode};
use serde_json::json;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::{Conversation, End, Outgoing, SESSION_HEADER};
use crate::mcp::METHOD_NOT_FOUND;
use crate::mcp::envelope::{Envelope, Id};
use crate::transport::events::{Events, TooLong};
use crate::transport::http::{Failure, is_event_stream};
use crate::transport::metadata::parse;
use crate::transport::refusal::Refusal;
use crate::transport::{Output, origin};
use detonate_evidence::GapKind;

/// How long a sandbox gets to show that its server has ended, which explains a lost answer better.
const EXIT_GRACE: Duration = Duration::from_secs(1);
/// How long a stream is still read once it has brought every answer.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
const REVISION_KEY: &str = "io.modelcontextprotocol/protocolVersion";

/// One POST, and the requests in it that have no answer yet.
struct Exchange {
    conversation: Arc<Conversation>,
    message: Outgoing,
    open: Vec<Id>,
}

impl Conversation {
    /// Drops `taken` once the next message may follow.
    pub(super) async fn post(
        self: Arc<Self>,
        message: Outgoing,
        taken: oneshot::Sender<()>,
    ) -> Result<(), End> {
        let mut exchange = Exchange { open: message.requests(), conversation: self, message };
        let rest = exchange.run().await?;
        exchange.check_origin().await;
        drop(taken);
        if let Some(mut events) = rest {
            _ = timeout(DRAIN_TIMEOUT, exchange.conversation.pass_on(&mut events)).await;
        }
        Ok(())
    }
}

impl Exchange {
    /// Gives the stream that brought the answers, if one did.
    async fn run(&mut self) -> Result<Option<Events>, End> {
        let conversation = self.conversation.clone();
        let metadata = self.metadata();
        let (mut url, mut headers) = conversation.target();
        headers.extend(metadata);
        let body = self.message.frame.bytes.slice_ref(self.message.frame.content());
        let response = match conversation.http.send(Method::POST, &mut url, headers, body).await {
            Ok(response) => response,
            Err(Failure::Unreachable(error)) => return Err(End::Failed(error)),
            Err(Failure::Cut) => {
                self.cut().await;
                return Ok(None);
            }
        };
        conversation.state().url = url;
        if !response.status().is_success() {
            return self.refused(&Refusal::read(response).await).map(|()| None);
        } else if self.message.method() == "initialize" {
            let mut state = conversation.state();
            state.session = response.headers().get(SESSION_HEADER).cloned();
            state.is_established |= conversation.is_sse;
        }
        if self.open.is_empty() || response.status() == StatusCode::ACCEPTED {
            Ok(None)
        } else if is_event_stream(&response) {
            let limit = conversation.sink.limit;
            Ok(self.read_events(Events::new(response.into_body(), limit, <_>::default())).await)
        } else {
            self.read_body(response).await.map(|()| None)
        }
    }

    /// Notes which style the client speaks, and gives the headers of the stateless one.
    fn metadata(&self) -> HeaderMap {
        let (first, mut state) = (&self.message.envelopes[0], self.conversation.state());
        let revision = first.stateless_meta.as_ref().and_then(|meta| meta[REVISION_KEY].as_str());
        if self.message.method() == "initialize" {
            (state.is_stateless, state.revision, state.session) = (false, None, None);
        } else if let Some(revision) = revision {
            (state.is_stateless, state.revision) = (true, revision.parse().ok());
        }
        let known = &self.conversation.sink.memory.metadata;
        if state.is_stateless {
            known.headers(first, self.message.frame.content())
        } else {
            HeaderMap::new()
        }
    }

    async fn deliver(&mut self, message: Vec<u8>) {
        if self.message.method() == "initialize"
            && let Some(revision) = parse(&message)["result"]["protocolVersion"].as_str()
        {
            self.conversation.state().revision = revision.parse().ok();
        }
        for envelope in self.conversation.sink.message(message).await {
            let Some(id) = envelope.answers() else { continue };
            self.open.retain(|open| open != id && Some(open) != id.as_number().as_ref());
            self.conversation.state().is_established |= !envelope.failed;
        }
    }

    async fn read_events(&mut self, mut events: Events) -> Option<Events> {
        while !self.open.is_empty() {
            match events.next().await {
                Ok(Some(event)) if event.is_message() => self.deliver(event.data).await,
                Ok(Some(_)) => {}
                Ok(None) => match self.conversation.resume(events.resumption()).await {
                    Some(resumed) => events = resumed,
                    None => {
                        self.cut().await;
                        return None;
                    }
                },
                Err(TooLong) => {
                    self.too_long();
                    return None;
                }
            }
        }
        Some(events)
    }

    async fn read_body(&mut self, response: Response<Incoming>) -> Result<(), End> {
        let (status, limit) = (response.status(), self.conversation.sink.limit);
        let body = match Limited::new(response.into_body(), limit).collect().await {
            Ok(body) => Vec::from(body.to_bytes()),
            Err(cause) => {
                if cause.is::<LengthLimitError>() {
                    self.too_long()
                } else {
                    self.cut().await
                }
                return Ok(());
            }
        };
        if Envelope::parse(&body).iter().any(|envelope| envelope.answers().is_some()) {
            self.deliver(body).await;
            self.conversation.lose(&self.open, GapKind::RequestLost, "the response is to another");
        } else if !self.conversation.is_sse && !body.trim_ascii().is_empty() {
            return self.refused(&Refusal::of_body(status, body));
        }
        // Otherwise the answer comes on the stream of the server's own messages.
        Ok(())
    }

    fn refused(&self, refusal: &Refusal) -> Result<(), End> {
        let (Self { conversation, open, .. }, method) = (self, self.message.method());
        let state = conversation.state();
        if !state.is_established && refusal.is_final(method) {
            return Err(End::Failed(refusal.fault(&conversation.http, &state.url)));
        }
        let has_session = state.session.is_some() || conversation.is_sse && state.is_established;
        let has_expired = has_session && refusal.ends_session(open.first());
        let error = refusal.error();
        if has_expired {
            (conversation.sink.emit)(Output::Expired(Some(self.message.frame.clone())));
            conversation.sink.fail(open, &error);
            return Err(End::expired(&state.url));
        }
        let hides_something = refusal.is_passing() || method.ends_with("/list");
        for id in
            open.iter().filter(|id| state.is_established && hides_something && !refusal.answers(id))
        {
            let detail =
                format!("request {} ({method}) was turned away: {}", id.value(), error["message"]);
            conversation.sink.gap(GapKind::RequestLost, detail);
        }
        conversation.sink.fail(open, &error);
        Ok(())
    }

    /// Some servers break on `server/discover`, which hides nothing: the client goes on with `initialize`.
    async fn cut(&self) {
        if self.message.method() == "server/discover" {
            let error = json!({ "code": METHOD_NOT_FOUND, "message": "detonate: the server closed the connection" });
            return self.conversation.sink.fail(&self.open, &error);
        } else if self.conversation.http.is_sandboxed && !self.open.is_empty() {
            sleep(EXIT_GRACE).await;
        }
        self.conversation.lose(
            &self.open,
            GapKind::RequestLost,
            "the server closed the connection",
        );
    }

    fn too_long(&self) {
        self.conversation.lose(
            &self.open,
            GapKind::MessageLimit,
            "the reply is over --max-message",
        );
    }

    /// Once in a run, after the first request that worked.
    async fn check_origin(&self) {
        let conversation = &self.conversation;
        if !conversation.http.is_sandboxed
            || !conversation.state().is_established
            || conversation.sink.memory.has_tried_origin.swap(true, Ordering::Relaxed)
        {
            return;
        }
        let (url, headers) = conversation.target();
        let meta = self.message.envelopes[0].stateless_meta.as_ref();
        if let Some(readable) = origin::check(&conversation.http, &url, headers, meta).await {
            (conversation.sink.emit)(Output::ForeignOrigin {
                path: conversation.path.clone(),
                readable,
            });
        }
    }
}
