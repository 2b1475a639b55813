//! Where a conversation puts what it gets from the server, and what it learns.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde_json::{Value, json};

use super::metadata::Metadata;
use crate::mcp::envelope::{Envelope, Id};
use crate::mcp::frame::{Frame, Window};
use detonate_evidence::{Gap, GapKind};

/// What comes of a conversation.
pub(crate) enum Output {
    /// A message of the server's, or an error that stands for its HTTP status.
    Message(Frame),
    /// The session is over. The client's line that the server refused unread for that, if any, gets its
    /// errors next.
    Expired(Option<Frame>),
    Gap(Gap),
    /// The endpoint at `path` served a stranger's `Origin`, in a way that a web page could read or not.
    ForeignOrigin {
        path: String,
        readable: bool,
    },
}

/// What all conversations with one server share.
#[derive(Default)]
pub(crate) struct Memory {
    pub(super) metadata: Metadata,
    pub(super) has_tried_origin: AtomicBool,
}

pub(crate) struct Sink {
    pub memory: Arc<Memory>,
    /// The longest message.
    pub limit: usize,
    pub window: Window,
    pub emit: Box<dyn Fn(Output) + Send + Sync>,
}

impl Sink {
    /// Passes on the server's `message` as one line, once the client has room. Gives its envelopes.
    pub(super) async fn message(&self, mut message: Vec<u8>) -> Vec<Envelope> {
        message.truncate(message.trim_ascii_end().len());
        // In JSON, a line break can only stand between tokens.
        message.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|it| *it = b' ');
        let envelopes = Envelope::parse(&message);
        if !envelopes.iter().filter_map(Envelope::answers).any(super::origin::is_own_request) {
            self.memory.metadata.learn(&message);
            message.push(b'\n');
            (self.emit)(Output::Message(self.window.charge(Frame::whole(message)).await));
        }
        envelopes
    }

    /// Answers each of `requests` with a JSON-RPC `error`.
    pub(super) fn fail(&self, requests: &[Id], error: &Value) {
        for id in requests {
            let response = json!({ "jsonrpc": "2.0", "id": id.value(), "error": error });
            (self.emit)(Output::Message(Frame::json(&response)));
        }
    }

    pub(super) fn gap(&self, kind: GapKind, detail: String) {
        (self.emit)(Output::Gap(Gap::of(kind, detail)));
    }
}
