//! Serves a connection that speaks HTTP/1.1 or HTTP/2.
//!
//! Each request is spooled, inspected and recorded before it is answered. A connection that becomes
//! a tunnel or a WebSocket goes on as a plain stream.

mod exchange;
mod forward;
mod websocket;

use std::error::Error as _;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http_body_util::combinators::BoxBody;
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::{Service, service_fn};
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use percent_encoding::{AsciiSet, percent_encode};
use tokio::io::AsyncBufReadExt as _;
use tokio::sync::oneshot;

use self::forward::Forwarder;
pub(super) use self::websocket::Unmasker;
use super::connection::Streams;
use super::flow::Flow;
use super::raw;
use super::stream::Stream;
use detonate_evidence::GapKind;

/// The longest request line with its headers.
pub(super) const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 256;
/// The least number of streams that RFC 9113 recommends to allow.
const MAX_STREAMS: u32 = 100;
/// These two bound the memory of an HTTP/2 connection.
const RECEIVE_WINDOW_BYTES: u32 = 256 << 10;
const SEND_BUFFER_BYTES: usize = 64 << 10;
/// HTTP/2 drops requests that it has not handed over yet when their connection ends.
const LINGER: Duration = Duration::from_millis(100);

pub(super) type Body = BoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>;

/// What the requests of one connection share.
struct HttpConnection {
    flow: Flow,
    forwarder: Forwarder,
    upgrade: Mutex<Option<Upgrade>>,
}

/// A connection that is to stop speaking HTTP.
struct Upgrade {
    peer: OnUpgrade,
    service: Option<OnUpgrade>,
    is_websocket: bool,
}

impl HttpConnection {
    fn new(flow: &Flow) -> Arc<Self> {
        let (forwarder, upgrade) = Default::default();
        Arc::new(Self { flow: flow.clone(), forwarder, upgrade })
    }

    fn swap_upgrade(&self, upgrade: Option<Upgrade>) -> Option<Upgrade> {
        std::mem::replace(&mut self.upgrade.lock().unwrap_or_else(PoisonError::into_inner), upgrade)
    }

    /// Each request gets a task of its own, since hyper cancels its future when the peer leaves.
    fn service(
        self: &Arc<Self>,
    ) -> impl Service<
        Request<Incoming>,
        Response = Response<Body>,
        Error = oneshot::error::RecvError,
        Future = oneshot::Receiver<Response<Body>>,
    > + use<> {
        let connection = Arc::clone(self);
        service_fn(move |request| {
            let (task, time) = (Arc::clone(&connection), connection.flow.arrival.get());
            let (answer, answered) = oneshot::channel();
            connection.flow.listener.spawn(async move {
                // With no answer, hyper ends the connection or resets the stream.
                if let Some(response) = exchange::handle(&task, time, request).await {
                    _ = answer.send(response);
                }
            });
            answered
        })
    }
}

/// Serves HTTP/1.1. Gives the connection back if it has become a tunnel.
pub(super) async fn serve_http1(flow: &Flow, mut peer: Stream) -> Option<Streams> {
    escape_request_line(&mut peer);
    let connection = HttpConnection::new(flow);
    let mut served = http1::Builder::new()
        // A real reply may be endless, so there the peer's end must stop it.
        .half_close(flow.is_simulated)
        .preserve_header_case(true)
        .max_headers(MAX_HEADERS)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(peer), connection.service())
        .with_upgrades();
    if let Err(cause) = (&mut served).await
        && (cause.is_parse() || is_corrupt(&cause))
    {
        flow.gap(GapKind::MalformedTraffic, format!("an HTTP request cannot be read: {cause}"));
    }
    if let Some(parts) = served.into_parts() {
        let mut peer = parts.io.into_inner();
        peer.put_back(&parts.read_buf);
        raw::drain(flow, peer).await;
        return None;
    }
    let upgrade = connection.swap_upgrade(None)?;
    let open = async |upgrade: OnUpgrade| Some(Stream::new(TokioIo::new(upgrade.await.ok()?)));
    let service = match upgrade.service {
        Some(service) => Some(open(service).await?),
        None => None,
    };
    let streams = Streams { peer: open(upgrade.peer).await?, service };
    if upgrade.is_websocket {
        raw::serve_websocket(flow, streams).await;
        return None;
    }
    Some(streams)
}

/// Some clients leave characters in a URL that most services take and hyper does not. Those clients make
/// one request on a connection.
fn escape_request_line(peer: &mut Stream) {
    const REFUSED: &AsciiSet = &AsciiSet::EMPTY.add(b'<').add(b'>').add(b'`');
    let line = peer.buffered().split(|&byte| byte == b'\n').next().unwrap_or_default();
    let (length, escaped) = (line.len(), percent_encode(line, REFUSED).to_string());
    peer.consume(length);
    peer.put_back(escaped.as_bytes());
}

/// Serves HTTP/2.
pub(super) async fn serve_http2(flow: &Flow, mut peer: Stream) {
    peer.linger(LINGER);
    let served = http2::Builder::new(TokioExecutor::new())
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .initial_connection_window_size(RECEIVE_WINDOW_BYTES)
        .max_send_buf_size(SEND_BUFFER_BYTES)
        // A malformed stream would be reset without a word. This makes it the connection's error.
        .max_local_error_reset_streams(0)
        .serve_connection(TokioIo::new(peer), HttpConnection::new(flow).service())
        .await;
    if let Err(cause) = served
        && (io_cause(&cause).is_none() || is_corrupt(&cause))
    {
        let detail = cause.source().map_or(cause.to_string(), ToString::to_string);
        flow.gap(GapKind::MalformedTraffic, format!("HTTP/2 cannot be read: {detail}"));
    }
}

fn io_cause(error: &hyper::Error) -> Option<&std::io::Error> {
    std::iter::successors(error.source(), |&cause| cause.source())
        .find_map(|cause| cause.downcast_ref())
}

/// Whether `error` comes from bad bytes, rather than from a peer that went away.
fn is_corrupt(error: &hyper::Error) -> bool {
    use std::io::ErrorKind::{InvalidData, InvalidInput};
    io_cause(error).is_some_and(|cause| matches!(cause.kind(), InvalidData | InvalidInput))
}
