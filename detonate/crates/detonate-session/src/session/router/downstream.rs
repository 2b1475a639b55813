//! The one stream towards the client, which several servers share.
//!
//! An overlong line passes in pieces. While one server is in the middle of a line, all other output
//! waits, so that no line is split.

use std::collections::VecDeque;

use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;

use crate::mcp::envelope::Id;
use crate::mcp::frame::Frame;
use crate::mcp::{Delivery, INTERNAL_ERROR, METHOD_NOT_FOUND};
use detonate_evidence::SandboxId;
use detonate_evidence::error::Error;

pub(super) struct Downstream {
    client: UnboundedSender<Delivery>,
    /// The server that is in the middle of a line.
    mid_line: Option<SandboxId>,
    /// Whether a server ended in the middle of a line.
    is_line_unterminated: bool,
    /// What waits for the end of that line, with its server if it has one.
    deferred: VecDeque<(Option<SandboxId>, Delivery)>,
}

impl Downstream {
    pub fn new(client: UnboundedSender<Delivery>) -> Self {
        Self { client, mid_line: None, is_line_unterminated: false, deferred: VecDeque::new() }
    }

    pub fn send(&mut self, from: Option<SandboxId>, delivery: Delivery) {
        if self.mid_line.is_some() && self.mid_line != from {
            return self.deferred.push_back((from, delivery));
        }
        if std::mem::take(&mut self.is_line_unterminated) {
            self.end_line();
        }
        let ends_line = delivery.frame.bytes.ends_with(b"\n");
        _ = self.client.send(delivery);
        self.mid_line = from.filter(|_| !ends_line);
        self.is_line_unterminated = from.is_none() && !ends_line;
        self.resume();
    }

    /// The server in `sandbox` will send no more.
    pub fn ended(&mut self, sandbox: SandboxId) {
        if self.mid_line == Some(sandbox) {
            (self.mid_line, self.is_line_unterminated) = (None, true);
            self.resume();
        } else if let Some((from, _)) =
            self.deferred.iter_mut().rfind(|(from, _)| *from == Some(sandbox))
        {
            // Its last output is still waiting, and must not hold the stream when its turn comes.
            *from = None;
        }
    }

    /// Answers `id` with an error, in the server's place.
    pub fn fail(&mut self, id: &Id, fault: &Error) {
        self.error(id, INTERNAL_ERROR, fault);
    }

    /// Answers `id` as a server would that does not know the method.
    pub fn refuse(&mut self, id: &Id, fault: &Error) {
        self.error(id, METHOD_NOT_FOUND, fault);
    }

    fn error(&mut self, id: &Id, code: i64, fault: &Error) {
        // The details quote the server's stderr, which an agent should not be fed.
        let error = json!({ "code": code, "message": format!("detonate: {}", fault.message) });
        let frame = Frame::json(&json!({ "jsonrpc": "2.0", "id": id.value(), "error": error }));
        self.send(None, Delivery { fault: Some(fault.clone()), ..frame.into() });
    }

    fn end_line(&self) {
        let mut frame = Frame::whole("\n");
        frame.partial = true;
        _ = self.client.send(frame.into());
    }

    fn resume(&mut self) {
        if self.mid_line.is_none() {
            for (from, delivery) in std::mem::take(&mut self.deferred) {
                self.send(from, delivery);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_of_different_servers_never_mix() {
        let (sender, mut client) = tokio::sync::mpsc::unbounded_channel();
        let mut down = Downstream::new(sender);
        let mut say = |sandbox, text: &'static str| {
            down.send(Some(SandboxId(sandbox)), Frame::whole(text).into());
        };
        say(1, "one ");
        say(2, "two ");
        say(3, "three\n");
        say(1, "ends\n");
        down.ended(SandboxId(2));
        let stream: Vec<u8> =
            std::iter::from_fn(|| client.try_recv().ok()).flat_map(|d| d.frame.bytes).collect();
        assert_eq!(stream, b"one ends\ntwo \nthree\n");
    }
}
