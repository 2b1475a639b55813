//! The router's view of one sandboxed server: its role, and the requests that it has yet to answer.
//!
//! This also writes *notes* to the server's trace. A phase note marks where a call begins or ends.
//! A *sync* note tells the live view that the trace is complete up to that time.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use super::handshake::RecordedHandshake;
use crate::enforce::CallInFlight;
use crate::mcp::envelope::{Envelope, Id};
use crate::mcp::frame::Frame;
use crate::mcp::{Outline, Progress};
use crate::session::context::RunContext;
use crate::session::instance::{self, Event, Instance};
use crate::session::surroundings::Surroundings;
use detonate_evidence::clock::Timestamp;
use detonate_evidence::strace::note::{Note, Phase};
use detonate_evidence::{Party, SandboxId};

/// At least the length of a sync note in the trace, so that one note does not cause the next.
const SYNC_NOTE_BYTES: u64 = 64;

/// A frame, and the messages in it.
#[derive(Clone)]
pub(super) struct ParsedFrame {
    pub frame: Frame,
    pub envelopes: Vec<Envelope>,
}

impl ParsedFrame {
    pub fn new(frame: Frame) -> Self {
        Self { envelopes: Envelope::parse(frame.content()), frame }
    }

    pub fn detached(&self) -> Self {
        Self { frame: self.frame.detached(), envelopes: self.envelopes.clone() }
    }

    pub fn requests(&self) -> impl Iterator<Item = (&Id, &str)> {
        self.envelopes.iter().filter_map(Envelope::request)
    }

    pub fn first_call(&self) -> Option<&Envelope> {
        self.envelopes.iter().find(|envelope| envelope.call().is_some())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Role {
    /// The long-lived server.
    Main,
    /// Started, and waiting for a call.
    Spare,
    /// Serves one call.
    Call { request: Id, tool: Option<String> },
}

/// A request that the server has not answered.
pub(super) struct Pending {
    pub method: String,
    pub since: Instant,
    /// The task that it asks about.
    pub task: Option<String>,
    /// The request itself, if it belongs to the handshake.
    pub handshake_request: Option<ParsedFrame>,
    /// Whether the client no longer waits for it.
    pub cancelled: bool,
    /// Whether we have answered it ourselves.
    pub expired: bool,
    /// What lets a call reach its hosts.
    pub rights: Option<CallInFlight>,
}

impl Pending {
    pub fn is_call(&self) -> bool {
        self.method == "tools/call"
    }

    /// A subscription stays open by design.
    pub fn is_awaited(&self) -> bool {
        !self.cancelled && self.method != "subscriptions/listen"
    }
}

pub(super) struct Task {
    /// The call that began it.
    pub call: Id,
    /// Whether the client has fetched its result, or cancelled it.
    pub is_done: bool,
    pub rights: Option<CallInFlight>,
}

pub(super) struct Server {
    pub sandbox: SandboxId,
    pub role: Role,
    pub pending: HashMap<Id, Pending>,
    /// The client's messages, until the server is up and has been through the handshake.
    pub held: Vec<ParsedFrame>,
    /// The server's own requests, by the ID under which the client knows them.
    pub remapped_ids: HashMap<Id, Id>,
    pub tasks: HashMap<String, Task>,
    /// Whether it waits for another round of its call, and that round's `requestState`.
    pub next_round: Option<Option<String>>,
    pub outline: Outline,
    context: Arc<RunContext>,
    instance: Instance,
    running: bool,
    replay: VecDeque<ParsedFrame>,
    /// The step of the replay that it has yet to answer, and since when.
    replayed_request: Option<(Id, Instant)>,
    /// The length of its trace at the last sync.
    synced: u64,
}

impl Server {
    pub fn launch(
        context: &Arc<RunContext>,
        surroundings: &Arc<Surroundings>,
        role: Role,
        replay: VecDeque<ParsedFrame>,
        events: &UnboundedSender<Event>,
    ) -> Self {
        let instance = instance::start(context, surroundings, role == Role::Main, events.clone());
        Self {
            sandbox: instance.sandbox,
            role,
            pending: HashMap::new(),
            held: Vec::new(),
            remapped_ids: HashMap::new(),
            tasks: HashMap::new(),
            next_round: None,
            outline: Outline::default(),
            context: context.clone(),
            instance,
            running: false,
            replay,
            replayed_request: None,
            synced: 0,
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.instance.is_stopping()
    }

    /// Whether it has seen all that the client believes it has.
    pub fn is_ready(&self) -> bool {
        self.running && self.replayed_request.is_none()
    }

    pub fn progress(&self) -> Progress {
        match self.running {
            false => Progress::Building,
            true if self.instance.has_unread_input() => Progress::Unread,
            true => Progress::Read,
        }
    }

    /// The methods of the requests for which the client waits.
    pub fn awaited_methods(&self) -> impl Iterator<Item = &str> {
        let sent = self.pending.values().filter(|pending| pending.is_awaited());
        let held = self.held.iter().flat_map(ParsedFrame::requests).map(|(_, method)| method);
        sent.map(|pending| pending.method.as_str()).chain(held)
    }

    /// Whether the client still waits for it. Many servers never answer `server/discover`.
    pub fn has_open_requests(&self) -> bool {
        self.awaited_methods().any(|method| method != "server/discover") || !self.held.is_empty()
    }

    pub fn is_in_call(&self) -> bool {
        self.awaited_methods().any(|method| method == "tools/call")
    }

    pub fn knows_request(&self, id: &Id) -> bool {
        self.pending.contains_key(id)
            || self.held.iter().flat_map(ParsedFrame::requests).any(|(held, _)| held == id)
    }

    /// Passes on a message of the client's. An answer is never held: the handshake may wait for it.
    pub fn send(&mut self, parsed: ParsedFrame) {
        let is_answer =
            self.running && parsed.envelopes.iter().any(|envelope| envelope.answers().is_some());
        if !self.is_ready() && !is_answer {
            return self.held.push(parsed);
        }
        let time = self.context.record(Party::Client, self.sandbox, &parsed.frame);
        for envelope in &parsed.envelopes {
            if let Some(cancelled) =
                envelope.cancels.as_ref().and_then(|named| self.pending.get_mut(&named.id))
            {
                (cancelled.cancelled, cancelled.rights) = (true, None);
            }
            let Some((id, method)) = envelope.request() else { continue };
            let pending = Pending {
                method: method.to_owned(),
                since: Instant::now(),
                task: envelope.task.clone(),
                handshake_request: RecordedHandshake::includes(method).then(|| parsed.detached()),
                cancelled: false,
                expired: false,
                rights: envelope.call().zip(self.context.enforcer.as_ref()).map(
                    |(id, enforcer)| {
                        let tool = envelope.tool.as_deref().unwrap_or_default();
                        enforcer.begin_call(self.sandbox, id, tool, parsed.frame.bytes.clone())
                    },
                ),
            };
            if pending.is_call() {
                let request = Some(id.value().clone());
                self.note(time, Note::Phase { name: Phase::Execution, request, finished: None });
            }
            self.pending.insert(id.clone(), pending);
        }
        self.instance.write(parsed.frame);
    }

    /// Goes on with the replay, now that the server runs or has answered its last step.
    pub fn continue_replay(&mut self) {
        (self.running, self.replayed_request) = (true, None);
        if self.is_stopping() {
            return;
        }
        while let Some(step) = self.replay.pop_front() {
            self.context.record(Party::Replay, self.sandbox, &step.frame);
            self.replayed_request =
                step.requests().next().map(|(id, _)| (id.clone(), Instant::now()));
            self.instance.write(step.frame);
            if self.replayed_request.is_some() {
                return;
            }
        }
        std::mem::take(&mut self.held).into_iter().for_each(|parsed| self.send(parsed));
    }

    pub fn awaits_replayed(&self, id: &Id) -> bool {
        let replayed = self.replayed_request.as_ref().map(|(id, _)| id);
        replayed.is_some_and(|replayed| replayed == id || Some(replayed) == id.as_number().as_ref())
    }

    /// How long it has left a step of the replay unanswered.
    pub fn replaying_for(&self) -> Option<Duration> {
        self.replayed_request.as_ref().map(|(_, since)| since.elapsed())
    }

    /// The request that a client would take a response with `id` to answer.
    pub fn take_pending(&mut self, id: &Id) -> Option<(Id, Pending)> {
        self.pending.remove_entry(id).or_else(|| self.pending.remove_entry(&id.as_number()?))
    }

    /// Whether a round or a task that it keeps is unfinished.
    pub fn has_unfinished_work(&self) -> bool {
        self.next_round.is_some() || self.tasks.values().any(|task| !task.is_done)
    }

    /// Marks the end of a call that is no longer pending.
    pub fn call_ended(&self, id: &Id, time: Timestamp) {
        let name = match self.pending.values().any(Pending::is_call) {
            _ if self.is_stopping() => Phase::Teardown,
            true => Phase::Execution,
            false => Phase::Idle,
        };
        self.note(time, Note::Phase { name, request: None, finished: Some(id.value().clone()) });
        self.context.evidence_changed.notify_one();
    }

    /// Ends a call's own sandbox if nothing more can come for it.
    pub fn stop_if_done(&mut self) {
        let waits = self.next_round.is_some() || !self.tasks.is_empty() || self.has_open_requests();
        if matches!(self.role, Role::Call { .. }) && !waits {
            self.stop();
        }
    }

    pub fn stop(&mut self) {
        if self.running && !self.is_stopping() {
            let note = Note::Phase { name: Phase::Teardown, request: None, finished: None };
            self.note(self.context.clock.now(), note);
        }
        self.instance.stop();
    }

    /// Ends it, and answers none of its open requests.
    pub fn abandon(&mut self) {
        self.pending.clear();
        self.held.clear();
        self.stop();
    }

    /// Lets the live view read on, if the trace has grown by more than the last sync note.
    pub fn sync(&mut self) {
        let length = self.instance.trace_length();
        if self.running && length > self.synced + SYNC_NOTE_BYTES {
            self.sync_at(self.context.clock.now());
        }
        self.synced = length;
    }

    /// Lets the live view read all that happened up to `time`.
    pub fn sync_at(&self, time: Timestamp) {
        self.note(time, Note::Sync);
        self.context.evidence_changed.notify_one();
    }

    fn note(&self, time: Timestamp, note: Note) {
        self.context.note(self.sandbox, time, note);
    }
}
