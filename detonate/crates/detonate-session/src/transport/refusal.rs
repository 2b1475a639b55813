//! Reads an HTTP response that holds no result: as a JSON-RPC error for the client, or as the reason
//! why the server cannot be used at all.

use hyper::body::Incoming;
use hyper::{Response, StatusCode};
use serde_json::{Value, json};
use url::{Position, Url};

use super::Http;
use super::http::{location, place, short_body};
use super::metadata::parse;
use crate::mcp::INTERNAL_ERROR;
use crate::mcp::envelope::Id;
use detonate_evidence::error::Error;

/// The longest body that an error quotes. A cut could halve a secret, so a longer one is left out.
const QUOTED_BYTES: usize = 300;

pub(super) struct Refusal {
    status: StatusCode,
    location: Option<String>,
    body: Vec<u8>,
}

impl Refusal {
    pub async fn read(response: Response<Incoming>) -> Self {
        let (status, location) = (response.status(), location(&response).map(str::to_owned));
        Self { status, location, body: short_body(response.into_body()).await }
    }

    /// A successful response whose `body` answers nothing.
    pub fn of_body(status: StatusCode, body: Vec<u8>) -> Self {
        Self { status, location: None, body }
    }

    fn own_error(&self) -> Option<Value> {
        let error = parse(&self.body).get_mut("error")?.take();
        (error["code"].is_i64() && error["message"].is_string()).then_some(error)
    }

    /// The server's own JSON-RPC error, or one that gives the status.
    pub fn error(&self) -> Value {
        self.own_error()
            .unwrap_or_else(|| json!({ "code": INTERNAL_ERROR, "message": self.description() }))
    }

    fn description(&self) -> String {
        let text = String::from_utf8_lossy(self.body.trim_ascii());
        match self.own_error() {
            Some(error) => format!("HTTP {}: {}", self.status, error["message"]),
            None if text.is_empty() || text.len() > QUOTED_BYTES || text.starts_with('<') => {
                format!("HTTP {}", self.status)
            }
            None => format!("HTTP {}: {text}", self.status),
        }
    }

    /// Whether the server itself answered the request `id`, rather than turned it away unread.
    pub fn answers(&self, id: &Id) -> bool {
        self.own_error().is_some() && parse(&self.body)["id"] == *id.value()
    }

    /// Whether the same request might get an answer at another time.
    pub fn is_passing(&self) -> bool {
        matches!(self.status.as_u16(), 401 | 408 | 429 | 502..=504)
    }

    /// Whether it says that the session has ended. Many servers say so with 400.
    pub fn ends_session(&self, request: Option<&Id>) -> bool {
        let names_session = String::from_utf8_lossy(&self.body).to_lowercase().contains("session");
        !request.is_some_and(|id| self.answers(id))
            && (self.status == StatusCode::NOT_FOUND
                || self.status == StatusCode::BAD_REQUEST && names_session)
    }

    /// Whether no other handshake would fare better.
    pub fn is_final(&self, method: &str) -> bool {
        matches!(self.status.as_u16(), 401 | 403) && method != "server/discover"
            || method == "initialize" && self.own_error().is_none()
    }

    /// Why the server at `url` cannot be used.
    pub fn fault(&self, http: &Http, url: &Url) -> Error {
        let error = Error::new(format!("{} answered {}", place(url), self.description()));
        let moved = self.location.as_ref().and_then(|location| url.join(location).ok());
        error.remedy(match (self.status.as_u16(), moved) {
            (401 | 403, _) if http.has_headers() => "check the key that --header gives".to_owned(),
            (401 | 403, _) => {
                "--header 'Authorization: Bearer ${VARIABLE}', with a key or an OAuth \
                               token in that variable"
                    .to_owned()
            }
            (_, Some(moved)) => {
                format!("if you trust it, the URL that it names: {}", &moved[..Position::AfterPath])
            }
            (429 | 500.., _) => "later, or check the server".to_owned(),
            _ => {
                "check the URL's path, which often ends in /mcp or /sse, and --transport".to_owned()
            }
        })
    }
}
