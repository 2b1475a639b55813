//! Finds out whether a URL is an MCP endpoint, and of which transport.
//!
//! Many servers take only one session or one event stream in their life, so nothing here uses one up: the
//! probe for Streamable HTTP is a `ping`, and a stream of the older transport is kept.

use std::time::Duration;

use bytes::Bytes;
use hyper::Method;
use hyper::header::HeaderMap;
use serde_json::json;
use tokio::time::timeout;
use url::Url;

use super::Http;
use super::events::Events;
use super::http::{Failure, is_event_stream, place, short_body};
use super::refusal::Refusal;
use detonate_evidence::Transport;
use detonate_evidence::error::{Error, Result};

/// The ID of the `ping`.
pub(crate) const PROBE_ID: &str = "detonate-probe";
/// How long a probe may take. A hosted server may have to start first.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// Where a server takes messages.
pub(crate) struct Endpoint {
    pub(super) http: Http,
    pub url: Url,
    /// In the older transport: the stream of the server's messages, and the URL for the client's.
    pub(super) stream: Option<(Events, Url)>,
}

/// What a search has found.
pub(crate) struct Found {
    pub endpoint: Endpoint,
    /// Whether it spoke JSON-RPC. Otherwise it only refused the probe in a way that an endpoint may.
    pub is_sure: bool,
}

impl Endpoint {
    pub fn transport(&self) -> Transport {
        if self.stream.is_some() { Transport::Sse } else { Transport::Http }
    }

    /// The endpoint that the user says is at `url`. `limit` is the longest message.
    pub async fn at(http: &Http, url: &Url, kind: Transport, limit: usize) -> Result<Self> {
        let found = match kind {
            Transport::Sse => return Self::open_stream(http, url, limit).await,
            Transport::Auto => Self::search(http, std::slice::from_ref(url), kind, limit).await,
            Transport::Http | Transport::Stdio => None,
        };
        // If nothing is there, the handshake will say why.
        let assumed = || Self { http: http.clone(), url: url.clone(), stream: None };
        Ok(found.map_or_else(assumed, |found| found.endpoint))
    }

    /// The first of `urls` that is surely an endpoint of this `kind`, or else the first that may be.
    pub async fn search(http: &Http, urls: &[Url], kind: Transport, limit: usize) -> Option<Found> {
        let mut likely = None;
        for url in urls {
            if kind != Transport::Sse {
                match timeout(PROBE_TIMEOUT, Self::ping(http, url, limit)).await {
                    Ok(Ok(Some(found))) if found.is_sure => return Some(found),
                    Ok(Ok(found)) => likely = likely.or(found),
                    Ok(Err(Failure::Unreachable(_))) => return None,
                    // A server may break on `ping`. But a listener that speaks no HTTP looks the same.
                    Ok(Err(Failure::Cut)) if kind == Transport::Http => {
                        let endpoint = Self { http: http.clone(), url: url.clone(), stream: None };
                        likely.get_or_insert(Found { endpoint, is_sure: false });
                    }
                    Ok(Err(Failure::Cut)) | Err(_) => {}
                }
            }
            if kind != Transport::Http
                && let Ok(endpoint) = Self::open_stream(http, url, limit).await
            {
                return Some(Found { endpoint, is_sure: true });
            }
        }
        likely
    }

    async fn ping(http: &Http, url: &Url, limit: usize) -> Result<Option<Found>, Failure> {
        let mut url = url.clone();
        let ping = json!({ "jsonrpc": "2.0", "id": PROBE_ID, "method": "ping" }).to_string();
        let response = http.send(Method::POST, &mut url, HeaderMap::new(), ping.into()).await?;
        let status = response.status().as_u16();
        let said = match is_event_stream(&response) {
            true => {
                let mut events = Events::new(response.into_body(), limit, <_>::default());
                events.next().await.ok().flatten().unwrap_or_default().data
            }
            false => short_body(response.into_body()).await,
        };
        let is_sure = status != 405 && super::metadata::parse(&said).get("jsonrpc").is_some();
        let endpoint = Self { http: http.clone(), url, stream: None };
        let is_likely = matches!(status, 400 | 401 | 403 | 406 | 415 | 421 | 422 | 500);
        Ok((is_sure || is_likely).then_some(Found { endpoint, is_sure }))
    }

    async fn open_stream(http: &Http, url: &Url, limit: usize) -> Result<Self> {
        let no_stream = || {
            Error::new(format!("{} does not say where to post, as SSE begins", place(url)))
                .remedy("check the URL's path, or leave --transport out")
        };
        let open = async {
            let mut url = url.clone();
            let response =
                match http.send(Method::GET, &mut url, HeaderMap::new(), Bytes::new()).await {
                    Ok(response) if is_event_stream(&response) => response,
                    Ok(response) => return Err(Refusal::read(response).await.fault(http, &url)),
                    Err(Failure::Unreachable(error)) => return Err(error),
                    Err(Failure::Cut) => return Err(no_stream()),
                };
            let mut events = Events::new(response.into_body(), limit, <_>::default());
            let first = events.next().await.ok().flatten().filter(|event| event.is_endpoint());
            let first = first.ok_or_else(no_stream)?;
            let posts = http.resolve(&url, String::from_utf8_lossy(&first.data).trim());
            let posts = posts.ok_or_else(|| {
                Error::new(format!("{} asks for its messages at another host", place(&url)))
                    .remedy("that host's own URL, if you trust it")
            })?;
            Ok(Self { http: http.clone(), url, stream: Some((events, posts)) })
        };
        timeout(PROBE_TIMEOUT, open).await.unwrap_or_else(|_| Err(no_stream()))
    }
}
