//! Records the client's handshake, so that it can be *replayed* to a new server.
//!
//! The client believes that it talks to one server. A server that starts later, for one call or
//! after a crash, must first be brought to the state that the client expects.

use std::collections::VecDeque;

use serde_json::Value;

use super::server::ParsedFrame;
use crate::mcp::discover_request;
use crate::mcp::envelope::Envelope;
use crate::mcp::frame::Frame;

/// In the order of replay. `tools/list` comes last: its answer shows that the server has started.
const METHODS: [&str; 5] = [
    "server/discover",
    "initialize",
    "notifications/initialized",
    "logging/setLevel",
    "tools/list",
];

#[derive(Default)]
pub(super) struct RecordedHandshake {
    steps: [Option<ParsedFrame>; METHODS.len()],
}

impl RecordedHandshake {
    /// Whether a message with `method` may be needed again.
    pub fn includes(method: &str) -> bool {
        METHODS.contains(&method)
    }

    /// Records a notification, or a request that succeeded.
    pub fn record(&mut self, parsed: &ParsedFrame) {
        let [Envelope { method: Some(method), .. }] = &parsed.envelopes[..] else { return };
        let Some(step) = METHODS.iter().position(|known| known == method) else { return };
        // One process never sees both styles.
        if method == "initialize" {
            self.steps[0] = None;
        }
        if method != "tools/list" || self.steps[step].is_none() {
            self.steps[step] = Some(parsed.detached());
        }
    }

    /// A stateless client may open with a call. A request of our own then shows the end of start-up.
    pub fn ensure_discover(&mut self, meta: &Value) {
        if !self.is_known() {
            let shared = meta.as_object().into_iter().flatten();
            let shared = shared.filter(|(key, _)| key.starts_with("io.modelcontextprotocol/"));
            let meta = shared.map(|(key, value)| (key.clone(), value.clone())).collect();
            self.record(&ParsedFrame::new(Frame::json(&discover_request(
                "detonate-discover",
                &meta,
            ))));
        }
    }

    pub fn is_known(&self) -> bool {
        self.steps.iter().any(Option::is_some)
    }

    pub fn has_listed(&self) -> bool {
        self.steps[METHODS.len() - 1].is_some()
    }

    pub fn replay(&self) -> VecDeque<ParsedFrame> {
        self.steps.iter().flatten().cloned().collect()
    }
}
