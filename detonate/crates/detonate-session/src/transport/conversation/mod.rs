//! Carries one client's messages to an endpoint, and the server's back.
//!
//! Each message is a POST of its own. Requests run side by side. Any other message, and the handshake, is
//! taken by the server before the next is sent, so that it sees them in the client's order.

mod post;
mod streams;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use hyper::Method;
use hyper::header::{HeaderMap, HeaderValue};
use serde_json::json;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;
use url::Url;

use super::{Endpoint, Http, Sink};
use crate::mcp::envelope::{Envelope, Id};
use crate::mcp::frame::Frame;
use crate::mcp::{INTERNAL_ERROR, Outline};
use detonate_evidence::GapKind;
use detonate_evidence::error::Error;

const SESSION_HEADER: &str = "mcp-session-id";
const REVISION_HEADER: &str = "mcp-protocol-version";
/// How long the next message waits for the server to take one that needs no answer.
const ORDER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long it waits for the stream of the server's own messages. Some send no header before an event.
const STREAM_TIMEOUT: Duration = Duration::from_millis(500);

/// Why a conversation has ended before the client did.
pub(crate) enum End {
    /// The server has ended the session, as it may at any time. A new one will work.
    Expired(Error),
    Failed(Error),
}

struct Conversation {
    http: Http,
    sink: Sink,
    /// Whether this is the older transport, in which answers come on one stream.
    is_sse: bool,
    /// The endpoint's own path. That for posts may hold a session's ID.
    path: String,
    state: Mutex<State>,
}

struct State {
    /// Where messages are posted.
    url: Url,
    session: Option<HeaderValue>,
    revision: Option<HeaderValue>,
    is_stateless: bool,
    /// Whether any request has succeeded.
    is_established: bool,
}

/// A line of the client's.
struct Outgoing {
    frame: Frame,
    envelopes: Vec<Envelope>,
}

impl Outgoing {
    fn requests(&self) -> Vec<Id> {
        self.envelopes.iter().filter_map(Envelope::request).map(|(id, _)| id.clone()).collect()
    }

    fn method(&self) -> &str {
        self.envelopes.first().and_then(|first| first.method.as_deref()).unwrap_or_default()
    }
}

/// Sends `earlier` and then `input` to `endpoint` until `input` closes, and then ends the session.
pub(crate) async fn converse(
    endpoint: Endpoint,
    sink: Sink,
    earlier: Vec<Frame>,
    input: &mut UnboundedReceiver<Frame>,
) -> Result<(), End> {
    let Endpoint { http, url, stream } = endpoint;
    let (events, posts) = stream.unzip();
    let (path, url) = (url.path().to_owned(), posts.unwrap_or(url));
    let state =
        State { url, session: None, revision: None, is_stateless: false, is_established: false };
    let conversation =
        Arc::new(Conversation { http, sink, is_sse: events.is_some(), path, state: state.into() });
    let mut sender = Sender {
        conversation,
        tasks: JoinSet::new(),
        open: HashMap::new(),
        outline: <_>::default(),
    };
    if let Some(events) = events {
        sender.tasks.spawn(sender.conversation.clone().follow_only_stream(events));
    }
    for frame in earlier {
        sender.send(frame).await;
    }
    loop {
        tokio::select! {
            biased;
            Some(ended) = sender.tasks.join_next() => ended.unwrap_or(Ok(()))?,
            frame = input.recv() => match frame {
                Some(frame) => sender.send(frame).await,
                None => break,
            },
        }
    }
    sender.tasks.abort_all();
    let (mut url, headers) = sender.conversation.target();
    if headers.contains_key(SESSION_HEADER) {
        _ = sender.conversation.http.send(Method::DELETE, &mut url, headers, Bytes::new()).await;
    }
    Ok(())
}

/// Starts a task for each of the client's messages.
struct Sender {
    conversation: Arc<Conversation>,
    tasks: JoinSet<Result<(), End>>,
    /// The task of each request that can still be cancelled.
    open: HashMap<Id, AbortHandle>,
    outline: Outline,
}

impl Sender {
    async fn send(&mut self, frame: Frame) {
        let message = Outgoing { envelopes: self.outline.read(&frame), frame };
        let (conversation, requests) = (self.conversation.clone(), message.requests());
        if message.frame.partial {
            return conversation.lose(&requests, GapKind::MessageLimit, "it is over --max-message");
        }
        let [first, ..] = &message.envelopes[..] else { return };
        self.open.retain(|_, task| !task.is_finished());
        let cancelled = first.cancels.as_ref().and_then(|named| self.open.remove(&named.id));
        // In the stateless style, to close a request's connection is to cancel it.
        if first.cancels.is_none() || !conversation.state().is_stateless {
            let method = message.method().to_owned();
            let (taken, is_taken) = oneshot::channel::<()>();
            let task = self.tasks.spawn(conversation.post(message, taken));
            match (method.as_str(), &requests[..]) {
                ("initialize", _) => {
                    _ = is_taken.await;
                    self.listen().await;
                }
                ("server/discover", _) | (_, []) => _ = timeout(ORDER_TIMEOUT, is_taken).await,
                (_, [only]) => _ = self.open.insert(only.clone(), task),
                _ => {}
            }
        }
        cancelled.inspect(AbortHandle::abort);
    }

    /// Opens the stream of the server's own messages. A server drops those that it sends before that.
    async fn listen(&mut self) {
        let conversation = self.conversation.clone();
        if !conversation.is_sse && conversation.state().is_established {
            let (opened, is_opened) = oneshot::channel::<()>();
            self.tasks.spawn(conversation.follow_own_messages(opened));
            _ = timeout(STREAM_TIMEOUT, is_opened).await;
        }
    }
}

impl Conversation {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The URL and the headers of the session.
    fn target(&self) -> (Url, HeaderMap) {
        let (state, mut headers) = (self.state(), HeaderMap::new());
        for (name, value) in [(SESSION_HEADER, &state.session), (REVISION_HEADER, &state.revision)]
        {
            value.iter().for_each(|value| _ = headers.insert(name, value.clone()));
        }
        (state.url.clone(), headers)
    }

    /// Fails `requests`, whose answers cannot be had, and records that as a gap.
    fn lose(&self, requests: &[Id], kind: GapKind, why: &str) {
        let message = format!("detonate: the request has no answer: {why}");
        for id in requests {
            self.sink.gap(kind, format!("request {} has no answer: {why}", id.value()));
        }
        self.sink.fail(requests, &json!({ "code": INTERNAL_ERROR, "message": message }));
    }
}
