//! Runs one server process in its sandbox, or holds one session with a hosted server.
//!
//! The router holds an [`Instance`], through which it writes to the server and stops it, whatever the
//! transport. A [`Supervisor`] task does all the waiting, and reports back through [`Event`]s.

mod channel;
mod discovery;
mod hosted;
mod sandboxed;
mod transport_state;

use std::sync::{Arc, OnceLock};

use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::sync::oneshot;

use self::channel::Channel;
pub(super) use self::transport_state::TransportState;
use super::context::RunContext;
use super::surroundings::Surroundings;
use crate::mcp::frame::{Frame, Window};
use crate::transport::{Output, Sink};
use detonate_broker::sandbox::Exit;
use detonate_evidence::error::Error;
use detonate_evidence::strace::note::Note;
use detonate_evidence::{
    CALL_TRACE_PREFIX, CallScope, Log, SIDE_TRACE_PREFIX, SandboxId, Transport,
};

/// How much of a server's output may wait for a slow client.
const OUTPUT_WINDOW_BYTES: u32 = 8 << 20;
/// How a server that speaks HTTP counts as having ended, if its session did so in good order.
const ENDED_WELL: Exit =
    Exit { code: Some(0), signal: None, oom: false, disk_full: false, vanished: false };

/// What happened in a sandbox. `Ended` is always the last.
pub(super) enum Event {
    Running(SandboxId),
    Output(SandboxId, Frame),
    /// Its HTTP session is over, and it refused this line unread.
    Expired(SandboxId, Option<Frame>),
    Ended(SandboxId, Box<Ended>),
}

pub(super) struct Ended {
    /// Absent if it never started.
    pub exit: Option<Exit>,
    /// Why it can answer no more.
    pub fault: Error,
    pub record: Option<CallScope>,
}

pub(super) struct Instance {
    pub sandbox: SandboxId,
    context: Arc<RunContext>,
    /// Dropping these closes the server's input, and ends it.
    channels: Option<(UnboundedSender<Frame>, oneshot::Sender<()>)>,
    running: Arc<OnceLock<Running>>,
}

struct Running {
    trace: Log,
    /// Absent for a hosted server.
    channel: Option<Arc<Channel>>,
}

/// The long-lived server is traced in `mcp.strace`, and any other in a file of its own.
pub(super) fn start(
    context: &Arc<RunContext>,
    surroundings: &Arc<Surroundings>,
    is_main: bool,
    events: UnboundedSender<Event>,
) -> Instance {
    let ((frames, input), (stop_on_drop, stop)) = (mpsc::unbounded_channel(), oneshot::channel());
    let (sandbox, running) = (context.host.next_sandbox_id(), Arc::<OnceLock<Running>>::default());
    let outlet = Outlet { context: context.clone(), sandbox, events };
    let prefix = match surroundings.data_copy {
        Some(_) => Some(SIDE_TRACE_PREFIX),
        None => (!is_main).then_some(CALL_TRACE_PREFIX),
    };
    let (own_trace, surroundings) = (prefix.map(|it| sandbox.trace(it)), surroundings.clone());
    let supervisor = Supervisor { outlet, surroundings, own_trace, running: running.clone() };
    let guard = context.live_sandboxes.clone().try_read_owned();
    tokio::spawn(async move {
        match supervisor.outlet.context.transport.hosted.clone() {
            Some(url) => supervisor.run_hosted(&url, input, stop).await,
            None => supervisor.run_sandboxed(input, stop).await,
        }
        drop(guard);
    });
    Instance { sandbox, context: context.clone(), channels: Some((frames, stop_on_drop)), running }
}

impl Instance {
    pub fn write(&self, frame: Frame) {
        if let Some((frames, _)) = &self.channels {
            _ = frames.send(frame);
        }
    }

    pub fn stop(&mut self) {
        self.channels = None;
    }

    pub fn is_stopping(&self) -> bool {
        self.channels.is_none()
    }

    pub fn trace_length(&self) -> u64 {
        self.running.get().map_or(0, |running| running.trace.seal().bytes)
    }

    pub fn has_unread_input(&self) -> bool {
        self.running.get().is_some_and(|running| match &running.channel {
            Some(channel) => channel.has_unread_input(),
            // Streamable HTTP answers each request in some way, so only the network can be silent.
            None => self.context.transport.known().kind != Transport::Sse,
        })
    }
}

struct Supervisor {
    outlet: Outlet,
    surroundings: Arc<Surroundings>,
    /// The name of its trace, unless it is the long-lived server.
    own_trace: Option<String>,
    running: Arc<OnceLock<Running>>,
}

/// Leads from one instance to the router and the evidence.
#[derive(Clone)]
struct Outlet {
    context: Arc<RunContext>,
    sandbox: SandboxId,
    events: UnboundedSender<Event>,
}

impl Outlet {
    fn send(&self, event: Event) {
        _ = self.events.send(event);
    }

    fn output(&self, frame: Frame) {
        self.send(Event::Output(self.sandbox, frame));
    }

    fn note(&self, note: Note) {
        self.context.note(self.sandbox, self.context.clock.now(), note);
    }

    fn message_limit(&self) -> usize {
        self.context.limits.message_bytes.try_into().unwrap_or(usize::MAX)
    }

    /// For a conversation over HTTP.
    fn sink(&self) -> Sink {
        let outlet = self.clone();
        Sink {
            memory: self.context.transport.memory.clone(),
            limit: self.message_limit(),
            window: Window::new(OUTPUT_WINDOW_BYTES),
            emit: Box::new(move |output| match output {
                Output::Message(frame) => outlet.output(frame),
                Output::Expired(line) => outlet.send(Event::Expired(outlet.sandbox, line)),
                Output::Gap(gap) => outlet.context.gap(gap),
                Output::ForeignOrigin { path, readable } => {
                    outlet.note(Note::ForeignOrigin { path, readable })
                }
            }),
        }
    }
}
