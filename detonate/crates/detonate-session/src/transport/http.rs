//! Makes single HTTP requests to one server, with the user's headers. No redirect leads to another.

use std::error::Error as _;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt as _, Full};
use hyper::body::Incoming;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION, USER_AGENT};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::time::timeout;
use url::{Position, Url};

use super::Header;
use super::connector::Connector;
use detonate_broker::privileged::Control;
use detonate_evidence::error::Error;

pub(super) const EVENT_STREAM: &str = "text/event-stream";
const MAX_REDIRECTS: usize = 3;
/// A hosted server's connection is kept for less time than common servers keep it, or one could close
/// it under a request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// How much is read of a body that holds no result, and how long that may take.
const SHORT_BODY_BYTES: usize = 64 << 10;
const SHORT_BODY_TIMEOUT: Duration = Duration::from_secs(5);

/// An HTTP client for one server.
#[derive(Clone)]
pub(crate) struct Http {
    client: Client<Connector, Full<Bytes>>,
    headers: HeaderMap,
    pub(super) is_sandboxed: bool,
}

/// Why a request has no response.
pub(super) enum Failure {
    /// It was not sent.
    Unreachable(Error),
    /// The connection ended.
    Cut,
}

impl Http {
    /// For the server that listens on `addresses` in a sandbox. Each request has a connection of its own,
    /// which no timer of the server's can close early, however fast a scan runs its clock.
    pub fn sandboxed(control: &Control, addresses: &[SocketAddr], headers: &[Header]) -> Self {
        Self::new(Connector::Sandbox(control.clone(), addresses.into()), headers)
    }

    /// For a server on the network.
    pub fn hosted(headers: &[Header]) -> Self {
        Self::new(Connector::Network(<_>::default()), headers)
    }

    fn new(connector: Connector, headers: &[Header]) -> Self {
        let is_sandboxed = matches!(connector, Connector::Sandbox(..));
        let client = Client::builder(TokioExecutor::new())
            .pool_max_idle_per_host(if is_sandboxed { 0 } else { usize::MAX })
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_timer(TokioTimer::new())
            .build(connector);
        let headers = headers.iter().map(|it| (it.name.clone(), it.value.clone())).collect();
        Self { client, headers, is_sandboxed }
    }

    /// The same, without the user's headers.
    pub(super) fn anonymous(&self) -> Self {
        Self { headers: HeaderMap::new(), ..self.clone() }
    }

    pub(super) fn has_headers(&self) -> bool {
        !self.headers.is_empty()
    }

    /// `reference` as a URL at the origin of `base`, unless it names another server. One behind a reverse
    /// proxy often gets its own scheme wrong, and one in a sandbox its own host.
    pub(super) fn resolve(&self, base: &Url, reference: &str) -> Option<Url> {
        let named = base.join(reference).ok()?;
        let is_same =
            self.is_sandboxed || (named.host(), named.port()) == (base.host(), base.port());
        let mut url = base.clone();
        url.set_path(named.path());
        url.set_query(named.query());
        is_same.then_some(url)
    }

    /// Sends a request to `url`, and leaves there the URL that answered.
    pub(super) async fn send(
        &self,
        method: Method,
        url: &mut Url,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Incoming>, Failure> {
        let fixed = HeaderValue::from_static;
        headers.insert(USER_AGENT, fixed(concat!("detonate/", env!("CARGO_PKG_VERSION"))));
        if method == Method::POST {
            headers.insert(ACCEPT, fixed("application/json, text/event-stream"));
            headers.insert(CONTENT_TYPE, fixed("application/json"));
        } else {
            headers.insert(ACCEPT, fixed(EVENT_STREAM));
        }
        headers.extend(self.headers.clone());
        let mut redirects = 0..MAX_REDIRECTS;
        loop {
            let mut request = Request::new(Full::new(body.clone()));
            (*request.method_mut(), *request.headers_mut()) = (method.clone(), headers.clone());
            *request.uri_mut() = url[..Position::AfterQuery].parse().map_err(|_| Failure::Cut)?;
            let response =
                self.client.request(request).await.map_err(|cause| failure(url, &cause))?;
            let keeps_request = [StatusCode::TEMPORARY_REDIRECT, StatusCode::PERMANENT_REDIRECT];
            let next = location(&response).filter(|_| keeps_request.contains(&response.status()));
            match next.and_then(|next| self.resolve(url, next)).zip(redirects.next()) {
                Some((next, _)) => *url = next,
                None => return Ok(response),
            }
        }
    }
}

fn failure(url: &Url, error: &hyper_util::client::legacy::Error) -> Failure {
    if !error.is_connect() {
        return Failure::Cut;
    }
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let cause = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    let remedy = match cause.contains("certificate") {
        true => "check the URL, or name the file of a private authority in SSL_CERT_FILE",
        false => "check the URL, and that the server runs",
    };
    Failure::Unreachable(
        Error::new(format!("cannot connect to {}: {cause}", place(url))).remedy(remedy),
    )
}

/// The host and port of `url`. The rest may hold a key.
pub(super) fn place(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

pub(super) fn location(response: &Response<Incoming>) -> Option<&str> {
    response.headers().get(LOCATION)?.to_str().ok()
}

pub(super) fn is_event_stream(response: &Response<Incoming>) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    response.status().is_success()
        && kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with(EVENT_STREAM))
}

/// The start of a body that should be short.
pub(super) async fn short_body(mut body: Incoming) -> Vec<u8> {
    let mut start = Vec::new();
    let read = async {
        while start.len() < SHORT_BODY_BYTES
            && let Some(Ok(frame)) = body.frame().await
        {
            start.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    };
    _ = timeout(SHORT_BODY_TIMEOUT, read).await;
    start
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_hosted_server_cannot_lead_the_users_headers_elsewhere() {
        let (http, base) = (Http::hosted(&[]), Url::parse("https://a.test/mcp?key=1").unwrap());
        let resolve = |reference| http.resolve(&base, reference).map(String::from);
        for same in ["/b?c", "b?c", "https://a.test:443/b?c", "http://a.test/b?c"] {
            assert_eq!(resolve(same).unwrap(), "https://a.test/b?c");
        }
        for other in ["//b.test/mcp", "https://a.test:8443/mcp", "https://a.test@b.test/", "data:,"]
        {
            assert_eq!(resolve(other), None, "{other}");
        }
    }
}
