//! Passes an inspected request on to the real service, in the version of HTTP that the service
//! speaks. The reply is streamed back as it is.

use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::{http1, http2};
use hyper::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, HOST, HeaderValue, SEC_WEBSOCKET_EXTENSIONS,
    TRANSFER_ENCODING, UPGRADE,
};
use hyper::{Request, Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::time::timeout;

use super::exchange::SpooledRequest;
use super::{Body, websocket};
use crate::gateway::flow::{Disposition, Flow};
use crate::gateway::service;
use crate::gateway::tls::{HTTP_1, HTTP_2};

/// How long a service may take to begin its reply. The request keeps its permit meanwhile.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// Bounds how much of a service's replies waits for a slow peer, in HTTP/2.
const RECEIVE_WINDOW_BYTES: u32 = 1 << 20;

/// A connection to the real service.
pub(super) enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

/// Keeps one connection to the real service alive for each of the peer's.
#[derive(Default)]
pub(super) struct Forwarder(Mutex<Option<Sender>>);

impl Forwarder {
    fn swap(&self, sender: Option<Sender>) -> Option<Sender> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), sender)
    }

    pub async fn connect(&self, flow: &Flow, version: Version) -> Result<Sender, Disposition> {
        match self.swap(None) {
            Some(Sender::Http1(sender)) if sender.is_ready() => return Ok(Sender::Http1(sender)),
            Some(Sender::Http2(sender)) if !sender.is_closed() => {
                self.swap(Some(Sender::Http2(sender.clone())));
                return Ok(Sender::Http2(sender));
            }
            _ => {}
        }
        let wants_http2 = version == Version::HTTP_2;
        let protocols: &[_] = if wants_http2 { &[HTTP_2, HTTP_1] } else { &[HTTP_1] };
        let (service, agreed) = service::connect(flow, protocols).await?;
        let service = TokioIo::new(service);
        let failed =
            |cause| Disposition::Failed(format!("the service does not speak HTTP: {cause}"));
        if agreed.as_deref() == Some(HTTP_2) || (wants_http2 && !flow.tls) {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.initial_connection_window_size(RECEIVE_WINDOW_BYTES);
            let (sender, connection) = builder.handshake(service).await.map_err(failed)?;
            tokio::spawn(connection);
            Ok(Sender::Http2(sender))
        } else {
            let mut builder = http1::Builder::new();
            builder.preserve_header_case(true);
            let (sender, connection) = builder.handshake(service).await.map_err(failed)?;
            tokio::spawn(connection.with_upgrades());
            Ok(Sender::Http1(sender))
        }
    }

    pub async fn send(
        &self,
        flow: &Flow,
        mut sender: Sender,
        request: SpooledRequest,
    ) -> io::Result<Response<Incoming>> {
        let request = rebuild(flow, request, matches!(sender, Sender::Http2(_)))?;
        let exchange = async {
            let response = match &mut sender {
                Sender::Http1(sender) => sender.send_request(request).await,
                Sender::Http2(sender) => sender.send_request(request).await,
            };
            response.map_err(io::Error::other)
        };
        let response = flow
            .listener
            .unless_stopped(async { timeout(RESPONSE_TIMEOUT, exchange).await? })
            .await?;
        self.swap(Some(sender));
        Ok(response)
    }
}

/// The request as it goes out. Its framing is our own, so the service reads what was searched.
fn rebuild(flow: &Flow, request: SpooledRequest, is_http2: bool) -> io::Result<Request<Body>> {
    let (authority, target) = (request.authority(flow).to_owned(), request.target().to_owned());
    let SpooledRequest { mut head, body, trailers, .. } = request;
    let is_websocket = websocket::is_requested(&head);
    let headers = &mut head.headers;
    // Compressed frames could not be searched.
    for name in [EXPECT, SEC_WEBSOCKET_EXTENSIONS] {
        headers.remove(name);
    }
    if !is_websocket && headers.remove(UPGRADE).is_some() {
        headers.remove(CONNECTION);
    }
    let was_chunked = headers.remove(TRANSFER_ENCODING).is_some();
    if !trailers.is_empty() {
        headers.remove(CONTENT_LENGTH);
    } else if was_chunked || body.len() > 0 {
        headers.insert(CONTENT_LENGTH, body.len().into());
    }
    if !is_http2 {
        if !headers.contains_key(HOST) {
            headers.insert(HOST, authority.parse().map_err(io::Error::other)?);
        }
        // HTTP/2 may send each cookie as a header of its own.
        let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if cookies.len() > 1 {
            let joined = HeaderValue::from_bytes(&cookies.join(&b"; "[..]));
            headers.insert(COOKIE, joined.map_err(io::Error::other)?);
        }
        head.uri = target.parse().map_err(io::Error::other)?;
        head.version = head.version.min(Version::HTTP_11);
    }
    if body.len() == 0 && trailers.is_empty() {
        return Ok(Request::from_parts(head, Body::default()));
    }
    let trailers = (!trailers.is_empty()).then(|| Ok(Frame::trailers(trailers)));
    let frames = body.chunks().map(|chunk| chunk.map(Frame::data)).chain(trailers);
    Ok(Request::from_parts(head, StreamBody::new(stream::iter(frames)).map_err(Into::into).boxed()))
}
