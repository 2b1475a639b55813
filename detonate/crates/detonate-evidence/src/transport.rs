//! How messages reach a server.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::named;

/// One of MCP's transports.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    /// stdio, unless the server listens for HTTP instead
    #[default]
    Auto,
    /// Lines on its standard input and output
    Stdio,
    /// Streamable HTTP
    #[value(alias = "streamable-http")]
    Http,
    /// The older HTTP with server-sent events
    Sse,
}

named!(Transport { Auto => "auto", Stdio => "stdio", Http => "http", Sse => "sse" });
