//! One line of `messages.jsonl` or of the proxy's transcript. It holds a line that crossed between
//! a client and a server, byte for byte, with its time and its sender.

use std::borrow::Cow;

use data_encoding::BASE64;
use serde::{Deserialize, Serialize};

use crate::clock::Timestamp;

/// Who wrote a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Party {
    /// The MCP client: an agent, or detonate's own driver.
    Client,
    /// The server.
    Server,
    /// detonate in the client's place: the handshake, replayed to a new sandbox.
    Replay,
}

/// The bytes of a line, without its final newline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Payload<'a> {
    /// Valid UTF-8.
    Text(Cow<'a, str>),
    /// Anything else.
    Base64(String),
}

impl<'a> Payload<'a> {
    /// Holds `bytes` without loss.
    pub fn new(bytes: &'a [u8]) -> Self {
        match std::str::from_utf8(bytes) {
            Ok(text) => Self::Text(Cow::Borrowed(text)),
            Err(_) => Self::Base64(BASE64.encode(bytes)),
        }
    }

    /// The text, with invalid UTF-8 replaced as a lenient client would. `None` if the base64 is
    /// damaged.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Text(text) => Some(Cow::Borrowed(text)),
            Self::Base64(encoded) => {
                let bytes = BASE64.decode(encoded.as_bytes()).ok()?;
                Some(Cow::Owned(String::from_utf8_lossy(&bytes).into_owned()))
            }
        }
    }
}

/// A line as it crossed. It need not be JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message<'a> {
    /// Just before it went to the server, or just after it came from it. Never decreases in a file.
    pub time: Timestamp,
    /// Who wrote it.
    pub from: Party,
    /// The sandbox at the other end. The transcript has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<u32>,
    /// Whether this is a piece of a line that was over the limit, or had no end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// The bytes.
    #[serde(flatten)]
    pub payload: Payload<'a>,
}

impl<'a> Message<'a> {
    /// A message that holds `bytes`.
    pub fn new(
        time: Timestamp,
        from: Party,
        scope: Option<u32>,
        partial: bool,
        bytes: &'a [u8],
    ) -> Self {
        Self { time, from, scope, partial, payload: Payload::new(bytes) }
    }
}
