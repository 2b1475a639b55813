//! Handles one HTTP request: reads it whole, inspects it and records it.
//!
//! The answer is the real service's if the request may pass, an error if it is blocked or refused, and
//! otherwise one that the gateway makes up.

use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{
    ACCEPT, CONTENT_ENCODING, CONTENT_TYPE, HOST, HeaderName, HeaderValue, LOCATION,
};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Method, Request, Response, StatusCode, Version};
use tokio::time::timeout;

use super::{Body, HttpConnection, Upgrade, is_corrupt, websocket};
use crate::gateway::MAX_CONCURRENT;
use crate::gateway::answers::{Question, Reply};
use crate::gateway::flow::{Disposition, Flow};
use crate::gateway::har::Exchange;
use crate::gateway::held::Credentials;
use crate::gateway::inspect::{BodyInfo, Part, content_encoding};
use crate::gateway::spool::{HEAD_BYTES, Spool};
use detonate_evidence::GapKind;
use detonate_evidence::clock::Timestamp;
use detonate_evidence::traffic::Content;

/// How long a body may stand still.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// How much of a URL, and of all headers together, is logged.
const LOGGED_BYTES: usize = 8 << 10;
/// How much of a method or a header's name is logged, and the least of each header's value.
const LOGGED_WORD_BYTES: usize = 64;

/// A request that has been read as far as it went.
pub(super) struct SpooledRequest {
    pub head: Parts,
    pub body: Arc<Spool>,
    pub trailers: HeaderMap,
    /// Why it is not whole.
    failure: Option<(StatusCode, String)>,
}

/// `None` means that the peer is to get no answer.
pub(super) async fn handle(
    connection: &HttpConnection,
    time: Timestamp,
    mut request: Request<Incoming>,
) -> Option<Response<Body>> {
    let flow = &connection.flow;
    let Ok(_permit) = flow.shared().requests.try_acquire() else {
        let detail = format!("requests beyond {MAX_CONCURRENT} at once were refused unread");
        flow.gap(GapKind::TooManyConnections, &detail);
        return Some(refusal(StatusCode::SERVICE_UNAVAILABLE, &detail));
    };
    let peer = hyper::upgrade::on(&mut request);
    let mut request = receive(flow, request).await;
    let mut inspection = flow.inspect(request.parts(flow)).await;
    let content = request.content(flow);
    let credentials = Credentials::find(flow, &content, &mut inspection.leaks);
    let block_reason = request.block_reason(flow).or_else(|| credentials.block_reason(flow));
    let service = match flow.decide(&inspection, block_reason) {
        Disposition::Passed => connection.forwarder.connect(flow, request.head.version).await,
        disposition => Err(disposition),
    };
    let disposition = service.as_ref().err().unwrap_or(&Disposition::Passed);
    flow.record(time, content.clone(), disposition, inspection);
    let Content::Http { method, url, body, .. } = &content else { return None };
    let body = body.start.text().unwrap_or_default();
    let recorder = flow.shared().recorder.as_ref().filter(|_| service.is_ok());
    let recorded = recorder.map(|it| (it, it.request(method, url, &request.head.headers, &body)));
    let started = SystemTime::now();
    let scrubber = service.as_ref().ok().and_then(|_| credentials.insert(&mut request.head));

    let is_websocket = websocket::is_requested(&request.head);
    let is_tunnel =
        request.head.method == Method::CONNECT && request.head.version < Version::HTTP_2;
    let upgrade =
        |service| _ = connection.swap_upgrade(Some(Upgrade { peer, service, is_websocket }));
    Some(match (service, &request.failure) {
        (_, Some((status, reason))) => refusal(*status, reason),
        (Ok(service), None) => match connection.forwarder.send(flow, service, request).await {
            Ok(mut response) => {
                if is_websocket && response.status() == StatusCode::SWITCHING_PROTOCOLS {
                    upgrade(Some(hyper::upgrade::on(&mut response)));
                }
                note_redirect(flow, response.headers());
                let response = response.map(|body| body.map_err(Into::into).boxed());
                let response = match scrubber {
                    Some(scrubber) => scrubber.scrub(response).await,
                    None => Ok(response),
                };
                let response = response.unwrap_or_else(|cause| {
                    error(StatusCode::BAD_GATEWAY, format!("detonate withheld the reply: {cause}"))
                });
                let exchange = recorded.map(|(it, request)| it.begin(request, started, &response));
                response.map(|body| copied(body, exchange))
            }
            Err(cause) => refusal(StatusCode::BAD_GATEWAY, &cause.to_string()),
        },
        (Err(Disposition::Blocked(reason)), None) => refusal(StatusCode::FORBIDDEN, &reason),
        (Err(Disposition::Refused(explanation)), None) => error(StatusCode::FORBIDDEN, explanation),
        (Err(Disposition::Failed(reason)), None) => refusal(StatusCode::BAD_GATEWAY, &reason),
        (Err(_), None) if is_websocket || is_tunnel => {
            upgrade(None);
            let response =
                if is_tunnel { Response::new(()) } else { websocket::accept(&request.head) };
            response.map(|()| Body::default())
        }
        (Err(_), None) => {
            let question = Question { method, url, accept: request.header(ACCEPT), body: &body };
            response(flow.listener.client.answers.reply(flow, &question)?)
        }
    })
}

fn note_redirect(flow: &Flow, headers: &HeaderMap) {
    let location = headers.get(LOCATION).and_then(|value| value.to_str().ok());
    if let Some((enforcer, location)) = flow.shared().enforcer.as_ref().zip(location) {
        enforcer.note_redirect(flow.listener.sandbox, &flow.host, location);
    }
}

/// A real service's `body`, which also goes to `exchange`.
fn copied(body: Body, mut exchange: Option<Exchange>) -> Body {
    let copy = move |frame: Frame<Bytes>| {
        if let Some((exchange, data)) = exchange.as_mut().zip(frame.data_ref()) {
            exchange.push(data);
        }
        frame
    };
    body.map_frame(copy).boxed()
}

fn response(Reply { status, headers, body }: Reply) -> Response<Body> {
    let mut response = Response::new(Full::from(body).map_err(Into::into).boxed());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    for (name, value) in headers {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            response.headers_mut().append(name, value);
        }
    }
    response
}

fn refusal(status: StatusCode, reason: &str) -> Response<Body> {
    error(status, format!("detonate did not pass this request on: {reason}"))
}

/// Clients look for the text under either name.
fn error(status: StatusCode, text: String) -> Response<Body> {
    let headers = vec![(CONTENT_TYPE.to_string(), "application/json".to_owned())];
    let body = serde_json::json!({ "error": text, "message": text }).to_string().into_bytes();
    response(Reply { status: status.as_u16(), headers, body })
}

async fn receive(flow: &Flow, request: Request<Incoming>) -> SpooledRequest {
    let (head, mut incoming) = request.into_parts();
    let (mut body, mut trailers) = (flow.shared().spools.open(), HeaderMap::new());
    let failure = loop {
        let (gap, status, reason) = match timeout(BODY_TIMEOUT, incoming.frame()).await {
            Ok(None) => break None,
            Ok(Some(Ok(frame))) => match frame.into_data().map(|data| body.push(&data)) {
                Ok(Ok(())) => continue,
                Ok(Err(limit)) => {
                    (Some(GapKind::UploadLimit), StatusCode::PAYLOAD_TOO_LARGE, limit.to_string())
                }
                Err(frame) => {
                    trailers.extend(frame.into_trailers().unwrap_or_default());
                    continue;
                }
            },
            Ok(Some(Err(cause))) => {
                let gap = is_corrupt(&cause).then_some(GapKind::MalformedTraffic);
                (gap, StatusCode::BAD_REQUEST, format!("a body broke off: {cause}"))
            }
            Err(_) => {
                let reason = format!("a body stood still for {} s", BODY_TIMEOUT.as_secs());
                (Some(GapKind::UploadLimit), StatusCode::REQUEST_TIMEOUT, reason)
            }
        };
        gap.inspect(|&kind| flow.gap(kind, &reason));
        break Some((status, reason));
    };
    SpooledRequest { head, body: Arc::new(body), trailers, failure }
}

impl SpooledRequest {
    fn header(&self, name: impl hyper::header::AsHeaderName) -> &str {
        self.head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// The host and port that the request claims to be for.
    pub fn authority<'a>(&'a self, flow: &'a Flow) -> &'a str {
        let header = Some(self.header(HOST)).filter(|host| !host.is_empty());
        self.head.uri.authority().map(Authority::as_str).or(header).unwrap_or(&flow.host)
    }

    pub fn target(&self) -> &str {
        self.head.uri.path_and_query().map_or("", |target| target.as_str())
    }

    fn encoding(&self) -> String {
        let lines = self.head.headers.get_all(CONTENT_ENCODING).iter();
        let lines = lines.map(|line| String::from_utf8_lossy(line.as_bytes()).to_lowercase());
        lines.collect::<Vec<_>>().join(",")
    }

    /// What is to be searched.
    fn parts(&self, flow: &Flow) -> Vec<Part> {
        let mut parts = vec![Part::new("url", format!("{} {}", self.head.method, self.target()))];
        if !is_flow_host(flow, self.authority(flow)) {
            parts.push(Part::new("name", self.authority(flow)));
        }
        for (name, value) in self.head.headers.iter().chain(&self.trailers) {
            if name != HOST || value != self.authority(flow) {
                let line = [name.as_ref(), b": ".as_slice(), value.as_bytes()].concat();
                parts.push(Part::new(format!("header {name}"), line));
            }
        }
        let url = format!("{}{}", self.authority(flow), self.target());
        let info = BodyInfo {
            url,
            content_type: self.header(CONTENT_TYPE).into(),
            encoding: self.encoding(),
        };
        parts.push(Part::body(&self.body).with_info(info));
        parts
    }

    /// A reason to block it, other than what a search finds.
    fn block_reason(&self, flow: &Flow) -> Option<String> {
        let hosts =
            self.head.headers.get_all(HOST).iter().map(|host| host.to_str().unwrap_or_default());
        if let Some((_, reason)) = &self.failure {
            Some(reason.clone())
        } else if self.head.method == Method::CONNECT {
            Some("a tunnel could lead anywhere".into())
        } else if !hosts.chain([self.authority(flow)]).all(|host| is_flow_host(flow, host)) {
            // A service that many share would pass it to the other host.
            Some("it names another host than the one that is allowed".into())
        } else {
            None
        }
    }

    fn content(&self, flow: &Flow) -> Content {
        let (scheme, default_port) = if flow.tls { ("https", ":443") } else { ("http", ":80") };
        let authority = self.authority(flow);
        let authority = authority.strip_suffix(default_port).unwrap_or(authority);
        let url = format!("{scheme}://{authority}{}", self.target());
        let mut left_bytes = LOGGED_BYTES;
        let headers = self.head.headers.iter().chain(&self.trailers).map(|(name, value)| {
            let value = flow.masked_text(value.as_bytes(), left_bytes.max(LOGGED_WORD_BYTES));
            left_bytes = left_bytes.saturating_sub(value.len());
            (flow.masked_text(name.as_ref(), LOGGED_WORD_BYTES), value)
        });
        let mut plain = Vec::new();
        if let Ok(decoder) = content_encoding::decode(&self.encoding(), self.body.reader()) {
            _ = decoder.take(HEAD_BYTES as u64).read_to_end(&mut plain);
        }
        let start = if plain.is_empty() { self.body.head() } else { &plain };
        Content::Http {
            version: format!("{:?}", self.head.version),
            method: flow.masked_text(self.head.method.as_str().as_bytes(), LOGGED_WORD_BYTES),
            url: flow.masked_text(url.as_bytes(), LOGGED_BYTES),
            headers: headers.collect(),
            body: flow.excerpt(start, self.body.len()),
        }
    }
}

/// Whether `authority` is the host that the connection was made to.
fn is_flow_host(flow: &Flow, authority: &str) -> bool {
    let Ok(authority) = authority.parse::<Authority>() else { return false };
    let host = authority.host().trim_matches(['[', ']']).trim_end_matches('.');
    !authority.as_str().contains('@')
        && (host.eq_ignore_ascii_case(&flow.host)
            || (host.eq_ignore_ascii_case("localhost") && flow.destination.ip().is_loopback()))
}
