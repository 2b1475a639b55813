//! Decides to which server each message of the client goes, and when.
//!
//! A call may outlive its response: the server may ask for input and get the call again as another
//! *round*, or answer with a *task* whose result the client fetches later. Under `fresh`, a sandbox
//! that waits for either is *parked*.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::Router;
use super::handshake::RecordedHandshake;
use super::server::{ParsedFrame, Role, Server};
use crate::mcp::envelope::{Envelope, Id, splice};
use crate::mcp::frame::Frame;
use crate::mcp::{Progress, Upstream};
use detonate_evidence::error::Error;
use detonate_evidence::{Gap, GapKind, Isolation, SandboxId};

/// How many calls run at once under `fresh`. Later ones queue.
const MAX_FRESH_CALLS: usize = 8;
/// How many sandboxes may wait for another round or keep a task. Beyond that, the oldest ends.
const MAX_PARKED: usize = 8;
/// How many sandboxes may exist, counting those that are ending.
const MAX_SANDBOXES: usize = 24;

impl Router {
    pub(super) fn on_client_message(&mut self, message: Upstream) {
        match message {
            Upstream::Frame(frame) if frame.partial => self.forward_partial(frame),
            Upstream::Frame(frame) => self.route(ParsedFrame::new(frame)),
            Upstream::Restart => {
                self.handshake = RecordedHandshake::default();
                self.servers.values_mut().for_each(Server::abandon);
            }
            Upstream::Gap(gap) => self.context.gap(gap),
            Upstream::Progress(answer) => {
                let busy = self
                    .servers
                    .values()
                    .filter(|server| server.awaited_methods().next().is_some());
                _ = answer.send(busy.map(Server::progress).min().unwrap_or(Progress::Read));
            }
            Upstream::End => self.draining_since = Some(Instant::now()),
        }
    }

    /// An overlong line cannot wait to be understood, so it goes straight to the long-lived server.
    fn forward_partial(&mut self, frame: Frame) {
        let mut outline = self.long_line.take().unwrap_or_default();
        let parsed = ParsedFrame { envelopes: outline.read(&frame), frame };
        self.long_line = parsed.frame.continues().then_some(outline);
        self.publish_on_first_call(&parsed);
        if !self.refuses_long_line(&parsed) {
            self.main_server().send(parsed);
        }
    }

    pub(super) fn route(&mut self, parsed: ParsedFrame) {
        self.publish_on_first_call(&parsed);
        self.check_roots(&parsed);
        if parsed.first_call().is_some()
            && (self.options.isolation != Isolation::Shared || self.lock_enforcer().is_some())
        {
            return self.queue.push_back(parsed);
        }
        let [message] = &parsed.envelopes[..] else { return self.main_server().send(parsed) };
        if message.cancels.as_ref().is_some_and(|named| self.withdraw(&named.id)) {
            return;
        }
        let is_notification = message.id.is_none();
        if is_notification {
            self.handshake.record(&parsed);
        }
        if self.options.isolation == Isolation::Fresh {
            if let Some((sandbox, parsed)) = self.route_to_call_sandbox(message, &parsed) {
                self.server(sandbox).send(parsed);
                return self.server(sandbox).stop_if_done();
            } else if is_notification && message.cancels.is_none() {
                let others = self.servers.values_mut().filter(|server| server.role != Role::Main);
                others
                    .filter(|server| !server.is_stopping())
                    .for_each(|server| server.send(parsed.clone()));
            }
        }
        // Only a request is worth starting a server again for.
        if parsed.requests().next().is_some()
            || self.find(|server| server.role == Role::Main).is_some()
        {
            self.main_server().send(parsed);
        }
    }

    /// Drops the call `id` if it has not reached a server yet, and tells whether it was so.
    fn withdraw(&mut self, id: &Id) -> bool {
        let is_named = |parsed: &ParsedFrame| match &parsed.envelopes[..] {
            [message] => message.call() == Some(id),
            _ => false,
        };
        if let Some(place) = self.queue.iter().position(is_named) {
            return self.queue.remove(place).is_some();
        }
        self.servers.values_mut().any(|server| {
            let Some(place) = server.held.iter().position(is_named) else { return false };
            server.held.remove(place);
            server.stop_if_done();
            true
        })
    }

    /// The sandbox of a call that `message` concerns, and the message as that server must see it.
    fn route_to_call_sandbox(
        &mut self,
        message: &Envelope,
        parsed: &ParsedFrame,
    ) -> Option<(SandboxId, ParsedFrame)> {
        if let (Some(id), Some(located)) = (message.answers(), &message.id) {
            let (&sandbox, server) =
                self.servers.iter_mut().find(|(_, server)| server.remapped_ids.contains_key(id))?;
            let original = server.remapped_ids.remove(id)?;
            return Some((
                sandbox,
                ParsedFrame::new(Frame::whole(splice(&parsed.frame.bytes, [(located, original)]))),
            ));
        }
        let sandbox = match (&message.cancels, &message.task) {
            (Some(named), _) => self.find(|server| server.knows_request(&named.id)),
            (None, Some(task)) => self.find(|server| server.tasks.contains_key(task)),
            (None, None) => None,
        };
        Some((sandbox?, parsed.clone()))
    }

    fn publish_on_first_call(&self, parsed: &ParsedFrame) {
        if parsed.first_call().is_some() {
            self.context.publish_once();
        }
    }

    /// Sends the queued calls whose turn has come.
    pub(super) fn dispatch(&mut self) {
        while !self.queue.is_empty() && self.has_room() && !self.waits_for_list() {
            let Some(parsed) = self.queue.pop_front() else { return };
            if self.refuses_call(&parsed) {
                continue;
            }
            match parsed.first_call().filter(|_| self.options.isolation == Isolation::Fresh) {
                Some(call) => {
                    let sandbox = self.sandbox_for(call);
                    self.server(sandbox).send(parsed);
                    self.start_spare();
                }
                None => self.main_server().send(parsed),
            }
        }
    }

    fn has_room(&self) -> bool {
        // A call sent during the handshake would be blamed for the server's start-up.
        let is_handshake = |method| {
            method == "initialize" || method == "server/discover" && !self.handshake.is_known()
        };
        let live = || self.servers.values().filter(|server| !server.is_stopping());
        let limit = match self.options.isolation {
            Isolation::Shared => usize::MAX,
            Isolation::Serial => 1,
            Isolation::Fresh => MAX_FRESH_CALLS,
        };
        self.long_line.is_none()
            && self.servers.len() < MAX_SANDBOXES
            && !live().any(|server| server.awaited_methods().any(is_handshake))
            && live().filter(|server| server.is_in_call()).count() < limit
    }

    /// The rounds of one call share a process, since a server may seal their state with its own key.
    fn sandbox_for(&mut self, call: &Envelope) -> SandboxId {
        let continues = |server: &Server| {
            matches!(&server.role, Role::Call { tool, .. } if *tool == call.tool)
                && server.next_round.as_ref() == Some(&call.round_state)
        };
        if let Some(sandbox) = self.find(continues).filter(|_| call.round) {
            self.server(sandbox).next_round = None;
            return sandbox;
        }
        self.end_oldest_parked();
        if let Some(meta) = &call.stateless_meta {
            self.handshake.ensure_discover(meta);
        }
        let sandbox = self
            .find(|server| server.role == Role::Spare)
            .unwrap_or_else(|| self.launch(Role::Spare));
        if let Some(request) = call.call() {
            self.server(sandbox).role =
                Role::Call { request: request.clone(), tool: call.tool.clone() };
        }
        self.options.calls = self.options.calls.map(|left| left.saturating_sub(1));
        sandbox
    }

    fn end_oldest_parked(&mut self) {
        let is_parked = |server: &&mut Server| {
            matches!(server.role, Role::Call { .. })
                && !server.is_stopping()
                && !server.has_open_requests()
        };
        let parked: Vec<_> = self.servers.values_mut().filter(is_parked).collect();
        if parked.len() >= MAX_PARKED
            && let Some(oldest) =
                parked.into_iter().min_by_key(|server| server.has_unfinished_work())
        {
            if oldest.has_unfinished_work() {
                let detail = format!(
                    "sandbox {} had an unfinished task or round, and {MAX_PARKED} were waiting",
                    oldest.sandbox
                );
                self.context.gap(Gap::of(GapKind::CallUnserved, detail));
            }
            oldest.stop();
        }
    }

    pub(super) fn start_spare(&mut self) {
        let wanted = self.options.isolation == Isolation::Fresh && self.options.calls != Some(0);
        let more_may_come =
            !self.closing && (self.draining_since.is_none() || !self.queue.is_empty());
        if wanted && more_may_come && self.find(|server| server.role == Role::Spare).is_none() {
            self.launch(Role::Spare);
        }
    }

    /// Ends each new server that has left the replayed handshake unanswered for `limit`.
    pub(super) fn expire_replays(&mut self, limit: Duration) {
        let is_stuck =
            |server: &&mut Server| !server.is_stopping() && server.replaying_for() > Some(limit);
        for server in self.servers.values_mut().filter(is_stuck) {
            let limit = humantime::format_duration(limit);
            let fault = Error::new(format!("a new server did not answer the handshake in {limit}"));
            server
                .held
                .iter()
                .flat_map(ParsedFrame::requests)
                .for_each(|(id, _)| self.downstream.fail(id, &fault));
            self.context
                .gap(Gap::of(GapKind::Timeout, format!("in sandbox {}, {fault}", server.sandbox)));
            server.abandon();
        }
    }

    /// Fails and cancels each request that is older than `limit`.
    pub(super) fn expire_requests(&mut self, limit: Duration) {
        let fault = Error::new(format!("no answer in {}", humantime::format_duration(limit)));
        for server in self.servers.values_mut().filter(|_| self.long_line.is_none()) {
            let mut cancellations = Vec::new();
            for (id, pending) in &mut server.pending {
                if !pending.is_awaited() || pending.since.elapsed() < limit {
                    continue;
                }
                (pending.cancelled, pending.expired) = (true, true);
                if pending.method == "server/discover" {
                    self.downstream.refuse(id, &fault);
                    continue;
                }
                self.downstream.fail(id, &fault);
                self.context.gap(Gap::of(
                    GapKind::Timeout,
                    format!("request {} ({}): {fault}", id.value(), pending.method),
                ));
                let params = json!({ "requestId": id.value(), "reason": "timed out" });
                cancellations.push(json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": params }));
            }
            cancellations
                .iter()
                .for_each(|message| server.send(ParsedFrame::new(Frame::json(message))));
            server.stop_if_done();
        }
    }
}
