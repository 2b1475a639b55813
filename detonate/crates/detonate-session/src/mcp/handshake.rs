//! The driver's handshake, which finds out which of MCP's two *styles* a server speaks.
//!
//! In the older style a client opens with `initialize`. In the *stateless* one it may ask
//! `server/discover`, and every request carries the revision. Some servers hang or break on the
//! style that they do not know, so after such a failure the other is tried on a new process.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use super::client::ToolSupport;
use super::features::capabilities;
use super::{Client, Failure, Reply};
use detonate_evidence::error::{Error, Result};

/// The first revision with no handshake. Revisions are dates, so they sort as text.
pub const STATELESS_REVISION: &str = "2026-07-28";
/// The last revision with `initialize`. A server answers with an earlier one if it must.
const INITIALIZE_REVISION: &str = "2025-11-25";
const UNSUPPORTED_REVISION: i64 = -32022;
/// How long a server that has read `server/discover` may be silent before `initialize` is tried.
const DISCOVER_TIMEOUT: Duration = Duration::from_secs(3);
const SILENT: &str = "a longer --timeout, or the server's own option for its transport";
const FRAMED: &str = "it puts a header before each message, as a language server does, and no MCP client reads \
    that: look for an option that writes one message on each line";

/// What a server said of itself: the result of `initialize` or of `server/discover`, with the
/// `protocolVersion` in use.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Handshake(pub Value);

/// A `server/discover` request for a client whose requests carry `meta`.
pub fn discover_request(id: &str, meta: &Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": "server/discover", "params": { "_meta": meta } })
}

fn client_info() -> Value {
    json!({ "name": "detonate", "version": env!("CARGO_PKG_VERSION") })
}

impl Client {
    /// Opens the conversation.
    pub async fn handshake(&mut self) -> Result<Handshake> {
        self.handshake_explained(|error| error).await
    }

    /// [`Client::handshake`], where `explain` adds to the error if the server is still running.
    pub async fn handshake_explained(
        &mut self,
        explain: impl FnOnce(Error) -> Error,
    ) -> Result<Handshake> {
        let reply =
            if self.needs_initialize { self.initialize().await } else { self.negotiate().await };
        if let Ok(result) = &reply {
            self.tool_support = match (result["capabilities"].get("tools"), self.tool_support) {
                (Some(_), _) => ToolSupport::Declared,
                (None, ToolSupport::Declared) => ToolSupport::Undeclared,
                (None, known) => known,
            };
        }
        reply.map(Handshake).map_err(|failure| match failure {
            Failure::Gone(error) => error,
            Failure::Timeout(_) => {
                let error = Error::new(format!("the handshake failed: {failure}"))
                    .detail("the server must speak MCP on stdin and stdout, and flush each line");
                let Some(line) = &self.stray_line else { return explain(error.remedy(SILENT)) };
                let error = error.detail(format!("it wrote this, which is no message: {line}"));
                match line.to_ascii_lowercase().starts_with("content-length:") {
                    true => explain(error).remedy(FRAMED),
                    false => explain(error.remedy(SILENT)),
                }
            }
            _ => explain(
                Error::new(format!("the handshake failed: {failure}"))
                    .remedy("check the server's arguments, and read its server.stderr.log"),
            ),
        })
    }

    async fn negotiate(&mut self) -> Reply {
        match self.discover(DISCOVER_TIMEOUT).await {
            Ok(result) if result["supportedVersions"].is_array() => Ok(result),
            Err(Failure::Refused(_)) => match self.initialize().await {
                // Some servers refuse the unknown request and then break.
                Err(Failure::Gone(_) | Failure::Refused(_)) => self.restart_and_initialize().await,
                reply => reply,
            },
            Err(Failure::Timeout(_)) => match self.restart_and_initialize().await {
                // Stateless after all, and slow to start.
                Err(refusal @ Failure::Refused(_)) => {
                    self.restart();
                    self.discover(self.timeout).await.map_err(|_| refusal)
                }
                reply => reply,
            },
            Ok(_) | Err(Failure::Gone(_) | Failure::Unreadable) => {
                self.restart_and_initialize().await
            }
        }
    }

    async fn discover(&mut self, limit: Duration) -> Reply {
        let reply = self.discover_as(STATELESS_REVISION, limit).await;
        let Err(Failure::Refused(error)) = &reply else { return reply };
        let offered = error["data"]["supported"].as_array().into_iter().flatten();
        let later =
            offered.filter_map(Value::as_str).filter(|&offer| offer > STATELESS_REVISION).min();
        match later.filter(|_| error["code"] == UNSUPPORTED_REVISION) {
            Some(revision) => self.discover_as(revision, self.timeout).await,
            None => reply,
        }
    }

    async fn discover_as(&mut self, revision: &str, limit: Duration) -> Reply {
        self.meta = Some(json!({
            "io.modelcontextprotocol/protocolVersion": revision,
            "io.modelcontextprotocol/clientCapabilities": capabilities(self.features.as_ref()),
            "io.modelcontextprotocol/clientInfo": client_info(),
        }));
        let result = self.exchange("server/discover", json!({}), limit).await?;
        Ok(with_revision(result, revision))
    }

    async fn restart_and_initialize(&mut self) -> Reply {
        self.restart();
        self.initialize().await
    }

    async fn initialize(&mut self) -> Reply {
        self.meta = None;
        let params = json!({
            "protocolVersion": INITIALIZE_REVISION,
            "capabilities": capabilities(self.features.as_ref()),
            "clientInfo": client_info(),
        });
        let result = self.exchange("initialize", params, self.timeout).await?;
        self.needs_initialize = true;
        self.send(json!({ "method": "notifications/initialized" }));
        Ok(with_revision(result, INITIALIZE_REVISION))
    }
}

fn with_revision(mut result: Value, revision: &str) -> Value {
    if let Some(members) = result.as_object_mut() {
        members.entry("protocolVersion").or_insert(revision.into());
    }
    result
}
