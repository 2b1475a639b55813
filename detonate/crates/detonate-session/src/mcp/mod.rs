//! The Model Context Protocol as on stdio, where each line is a JSON-RPC message or a batch of them.
//!
//! [`frame`] cuts the stream into lines, and [`envelope`] parses just enough of each to route it.
//! [`Client`] is the *driver*: detonate's own MCP client, which `trace` and `scan` use. A client is
//! joined to the server by a [`Link`], on which *upstream* is towards the server.

mod client;
mod features;
pub mod frame;
mod handshake;
mod link;
mod outline;

pub use client::{Client, Failure, Reply};
pub use detonate_evidence::jsonrpc::envelope;
pub use features::ClientFeatures;
pub use handshake::{Handshake, STATELESS_REVISION, discover_request};
pub use link::{Delivery, Link, Progress, Upstream};
pub use outline::Outline;

/// The error codes of JSON-RPC 2.0.
pub(crate) const METHOD_NOT_FOUND: i64 = -32601;
pub(crate) const INTERNAL_ERROR: i64 = -32603;

/// The response of a tool that failed. It has no `structuredContent`, which a client would show in place of `text`.
pub(crate) fn tool_error(id: &envelope::Id, text: &str, is_stateless: bool) -> serde_json::Value {
    let mut result =
        serde_json::json!({ "content": [{ "type": "text", "text": text }], "isError": true });
    if is_stateless {
        result["resultType"] = "complete".into();
    }
    serde_json::json!({ "jsonrpc": "2.0", "id": id.value(), "result": result })
}
