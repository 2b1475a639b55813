//! Handles each server's output, and its end.
//!
//! A response closes its request and goes on to the client, unless it answers a replayed handshake
//! or comes too late. When a server ends, each request that it left open gets an error.

use tokio::time::Instant;

use super::Router;
use super::enforcement::describes_server;
use super::server::{ParsedFrame, Pending, Role, Server, Task};
use crate::mcp::Delivery;
use crate::mcp::envelope::{Envelope, Id, splice};
use crate::mcp::frame::Frame;
use crate::session::instance::Ended;
use detonate_evidence::clock::Timestamp;
use detonate_evidence::error::Error;
use detonate_evidence::{CallScope, Gap, GapKind, Party, SandboxId};

/// How many requests and tasks of one server are remembered for routing.
const MAX_TRACKED: usize = 4096;

impl Router {
    pub(super) fn on_running(&mut self, sandbox: SandboxId) {
        self.server(sandbox).continue_replay();
    }

    pub(super) fn on_output(&mut self, sandbox: SandboxId, frame: Frame) {
        let time = self.context.record(Party::Server, sandbox, &frame);
        let server = self.server(sandbox);
        let envelopes = server.outline.read(&frame);
        if envelopes.iter().filter_map(Envelope::answers).any(|id| server.awaits_replayed(id)) {
            return server.continue_replay();
        }
        // The client has seen one start-up already, and needs nothing more of a finished call.
        let is_forwarded = match server.role {
            Role::Main => server.is_ready(),
            Role::Spare => false,
            Role::Call { .. } => {
                server.is_ready() && (!server.is_stopping() || !server.pending.is_empty())
            }
        };
        let has_request = !server.is_stopping()
            && !frame.partial
            && envelopes.iter().any(|e| e.request().is_some());
        let frame = if server.role == Role::Main || frame.partial {
            frame
        } else {
            remap(server, frame, &envelopes)
        };
        let (mut results, mut expired, mut described) = (Vec::new(), false, Vec::new());
        let mut is_stray = envelopes.is_empty() && !frame.continues();
        for (envelope, id) in envelopes.iter().filter_map(|e| Some((e, e.answers()?))) {
            let Some((request, pending)) = self.server(sandbox).take_pending(id) else {
                is_stray = true;
                continue;
            };
            expired |= pending.expired;
            described.extend(describes_server(&pending.method).then(|| request.clone()));
            let call = self.complete_request(sandbox, &request, pending, envelope, time);
            results.extend(call.map(|call| (id.clone(), call)));
        }
        if let Some(frame) = self.without_unapproved(frame, &envelopes, &described)
            && (is_forwarded || has_request)
            && !(expired && envelopes.len() == 1 && !frame.partial)
        {
            self.downstream.send(Some(sandbox), Delivery { frame, results, fault: None, is_stray });
        }
        self.server(sandbox).stop_if_done();
    }

    /// Closes the request `id`. Gives the ID of the call whose result `response` may hold.
    fn complete_request(
        &mut self,
        sandbox: SandboxId,
        id: &Id,
        pending: Pending,
        response: &Envelope,
        time: Timestamp,
    ) -> Option<Id> {
        self.draining_since = self.draining_since.map(|_| Instant::now());
        self.outcome.answered |= !response.failed;
        if let Some(request) = pending.handshake_request.as_ref().filter(|_| !response.failed) {
            let had_listed = self.handshake.has_listed();
            self.handshake.record(request);
            if !had_listed && self.handshake.has_listed() {
                self.start_spare();
            }
        }
        let server = self.server(sandbox);
        if pending.is_call() {
            server.call_ended(id, time);
            server.next_round = response.round.then(|| response.round_state.clone());
            if let Some(task) = response.task.clone().filter(|_| server.tasks.len() < MAX_TRACKED) {
                server.tasks.insert(
                    task,
                    Task { call: id.clone(), is_done: false, rights: pending.rights },
                );
            }
            return Some(id.clone());
        }
        // A finished task's result can be fetched again, so its sandbox stays until room is needed.
        let task = server.tasks.get_mut(pending.task.as_ref()?)?;
        let has_result = pending.method == "tasks/result" || response.task_result;
        task.is_done |= has_result || pending.method == "tasks/cancel";
        task.rights.take_if(|_| task.is_done);
        let call = has_result.then(|| task.call.clone());
        server.sync_at(time);
        call
    }

    /// The request in `line` goes once more, to a new session, and the client sees only that answer.
    pub(super) fn on_expired(&mut self, sandbox: SandboxId, line: Option<Frame>) {
        self.server(sandbox).stop();
        let Some(parsed) = line.map(ParsedFrame::new) else { return };
        let [message] = &parsed.envelopes[..] else { return };
        let Some((id, method)) = message.request() else { return };
        if self.closing || !self.repeated.insert(id.clone()) {
            let detail =
                format!("request {} ({method}) was turned away with its session", id.value());
            return self.context.gap(Gap::of(GapKind::RequestLost, detail));
        }
        if let Some(pending) = self.server(sandbox).pending.get_mut(id).filter(|it| !it.cancelled) {
            (pending.cancelled, pending.expired) = (true, true);
            self.route(parsed);
        }
    }

    pub(super) fn on_ended(&mut self, sandbox: SandboxId, ended: Ended) {
        let Some(mut server) = self.servers.remove(&sandbox) else { return };
        self.downstream.ended(sandbox);
        self.context.evidence_changed.notify_one();
        let Ended { exit, fault, record } = ended;
        if let (Role::Call { request, tool }, Some(log), Some(record)) =
            (&server.role, &self.options.call_scopes, record)
        {
            log.append_json(&CallScope {
                request_id: request.value().clone(),
                tool: tool.clone(),
                ..record
            });
        }
        if server.role == Role::Main {
            self.outcome.exit = exit;
        }
        let asked_to_discover = server.awaited_methods().any(|method| method == "server/discover");
        if asked_to_discover && exit.is_some() && !server.is_stopping() && !self.outcome.answered {
            return self.restart_after_discover(&mut server, &fault);
        }
        let had_open_requests = server.has_open_requests();
        let open =
            server.pending.iter().filter(|(_, pending)| !pending.cancelled).map(|(id, _)| id);
        let open = open.chain(server.held.iter().flat_map(ParsedFrame::requests).map(|(id, _)| id));
        open.filter(|_| had_open_requests || !server.is_stopping())
            .for_each(|id| self.downstream.fail(id, &fault));
        if server.is_stopping() {
            if server.replaying_for().is_some()
                && server.held.iter().any(|held| held.first_call().is_some())
            {
                let detail =
                    format!("sandbox {sandbox} was ended while a call waited for its handshake");
                self.context.gap(Gap::of(GapKind::CallUnserved, detail));
            }
            return;
        }
        if !self.outcome.answered && self.options.proxy {
            self.close();
        } else if self.outcome.answered
            && (had_open_requests || !exit.is_some_and(|exit| exit.success()))
            && !self.context.run_file().is_extra_pass(sandbox)
        {
            log::warn!("{}", fault.message);
            self.context.gap(Gap::of(
                GapKind::ServerCrashed,
                format!("in sandbox {sandbox}, {}", fault.message),
            ));
        }
        self.outcome.fault = Some(fault);
    }

    /// Some servers exit on `server/discover`. The client is told to use `initialize`, on a new one.
    fn restart_after_discover(&mut self, server: &mut Server, fault: &Error) {
        let mut sent: Vec<_> = server.pending.drain().collect();
        sent.sort_by_key(|(_, pending)| pending.since);
        let mut again = Vec::new();
        for (id, pending) in sent {
            match pending.handshake_request {
                Some(request) => again.push(request),
                None => self.downstream.fail(&id, fault),
            }
        }
        for parsed in again.into_iter().chain(server.held.drain(..)) {
            let discover = parsed.requests().find(|(_, method)| *method == "server/discover");
            match discover.map(|(id, _)| id.clone()) {
                Some(id) => self.downstream.refuse(&id, fault),
                None => self.main_server().send(parsed),
            }
        }
    }
}

/// Each server numbers its own requests from the start, so those of a call's sandbox get new IDs.
fn remap(server: &mut Server, mut frame: Frame, envelopes: &[Envelope]) -> Frame {
    let mut changes = Vec::new();
    for envelope in envelopes {
        let request = envelope.id.as_ref().filter(|_| envelope.method.is_some());
        let Some(located) = request.or(envelope.cancels.as_ref()) else { continue };
        let new_id = format!("detonate-{}-{}", server.sandbox, located.id.value());
        let Some(new_id) = Id::new(new_id.into()) else { continue };
        if request.is_some() && server.remapped_ids.len() < MAX_TRACKED {
            server.remapped_ids.insert(new_id.clone(), located.id.clone());
        }
        changes.push((located, new_id));
    }
    if !changes.is_empty() {
        frame.bytes = splice(&frame.bytes, changes).into();
    }
    frame
}
