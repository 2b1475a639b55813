//! Finds out whether a web page could use a server that listens on the user's machine.
//!
//! A harmless request is repeated as a page would send it: with a stranger's `Origin`, and without the
//! user's headers. The page can read the answer if CORS lets it, or if the server also serves the page's
//! own host name, which the page can make lead to the loopback.

use std::time::Duration;

use hyper::Method;
use hyper::header::{ACCESS_CONTROL_ALLOW_ORIGIN, HOST, HeaderMap, HeaderValue, ORIGIN};
use serde_json::{Value, json};
use tokio::time::timeout;
use url::Url;

use super::Http;
use crate::mcp::discover_request;
use crate::mcp::envelope::Id;

const STRANGER: &str = "stranger.example";
const REQUEST_ID: &str = "detonate-origin";
const TIMEOUT: Duration = Duration::from_secs(5);

/// Whether `id` is that of these requests, whose answers are not for the client.
pub(super) fn is_own_request(id: &Id) -> bool {
    id.value().as_str().is_some_and(|id| id.starts_with(REQUEST_ID))
}

/// `None` if the server refuses a stranger, and else whether a page could read its answer. `headers` are
/// those of the session, and `meta` is that of a client in the stateless style.
pub(super) async fn check(
    http: &Http,
    url: &Url,
    mut headers: HeaderMap,
    meta: Option<&Value>,
) -> Option<bool> {
    let name = format!("{STRANGER}:{}", url.port_or_known_default()?);
    let origin: HeaderValue = format!("http://{name}").parse().ok()?;
    headers.insert(ORIGIN, origin.clone());
    if meta.is_some() {
        headers.insert("mcp-method", HeaderValue::from_static("server/discover"));
    }
    let ask = async |number: u8, headers: HeaderMap| {
        let id = format!("{REQUEST_ID}-{number}");
        let request = match meta {
            Some(meta) => discover_request(&id, meta),
            None => json!({ "jsonrpc": "2.0", "id": id, "method": "ping" }),
        };
        let (http, mut url) = (http.anonymous(), url.clone());
        let sent = http.send(Method::POST, &mut url, headers, request.to_string().into());
        let (head, body) = timeout(TIMEOUT, sent).await.ok()?.ok()?.into_parts();
        // A server may take a request that is given up early for a fault.
        super::http::short_body(body).await;
        head.status.is_success().then_some(head.headers)
    };
    let served = ask(1, headers.clone()).await?;
    if served.get(ACCESS_CONTROL_ALLOW_ORIGIN).is_some_and(|it| it == "*" || *it == origin) {
        return Some(true);
    }
    headers.insert(HOST, name.parse().ok()?);
    Some(ask(2, headers).await.is_some())
}
