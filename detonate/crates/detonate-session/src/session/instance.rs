//! Runs one server process in its sandbox.
//!
//! The router holds an [`Instance`], through which it writes to the server and stops it. A
//! [`Supervisor`] task does all the waiting, and reports back through [`Event`]s.

use std::io::ErrorKind;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::context::RunContext;
use super::traced_sandbox::{DRAIN_TIMEOUT, ExitInfo, TracedSandbox};
use crate::mcp::frame::{Frame, FrameReader};
use detonate_broker::privileged::Control;
use detonate_broker::sandbox::Exit;
use detonate_evidence::error::{Error, Result};
use detonate_evidence::strace::note::Phase;
use detonate_evidence::{CallScope, Log, SandboxId};

/// How much of a server's output may wait for a slow client.
const OUTPUT_WINDOW_BYTES: u32 = 8 << 20;
/// How long the rest of a server gets once its entrypoint or its stdout has ended unasked.
const EXIT_GRACE: Duration = Duration::from_millis(300);

/// What happened in a sandbox. `Ended` is always the last.
pub(super) enum Event {
    Running(SandboxId),
    Output(SandboxId, Frame),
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
    /// Dropping these closes the server's stdin, and ends it.
    channels: Option<(UnboundedSender<Frame>, oneshot::Sender<()>)>,
    running: Arc<OnceLock<Running>>,
}

struct Running {
    trace: Log,
    stdin: Weak<Sender>,
}

/// The long-lived server is traced in `mcp.strace`, and any other in a file of its own.
pub(super) fn start(
    context: &Arc<RunContext>,
    is_main: bool,
    events: UnboundedSender<Event>,
) -> Instance {
    let ((frames, input), (stop_on_drop, stop)) = (mpsc::unbounded_channel(), oneshot::channel());
    let (sandbox, running) = (context.host.next_sandbox_id(), Arc::<OnceLock<Running>>::default());
    let supervisor =
        Supervisor { context: context.clone(), sandbox, is_main, events, running: running.clone() };
    let guard = context.live_sandboxes.clone().try_read_owned();
    tokio::spawn(async move {
        supervisor.run(input, stop).await;
        drop(guard);
    });
    Instance { sandbox, channels: Some((frames, stop_on_drop)), running }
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
        let stdin = self.running.get().and_then(|running| running.stdin.upgrade());
        stdin.is_some_and(|stdin| rustix::io::ioctl_fionread(&*stdin).is_ok_and(|bytes| bytes > 0))
    }
}

struct Supervisor {
    context: Arc<RunContext>,
    sandbox: SandboxId,
    is_main: bool,
    events: UnboundedSender<Event>,
    running: Arc<OnceLock<Running>>,
}

impl Supervisor {
    async fn run(self, input: UnboundedReceiver<Frame>, mut stop: oneshot::Receiver<()>) {
        let main_guard =
            if self.is_main { Some(self.context.main_server_lock.lock().await) } else { None };
        let mut control = None;
        let ended = match self.start_server(&mut stop, &mut control).await {
            Ok((traced, stdin, stdout)) => {
                _ = self.events.send(Event::Running(self.sandbox));
                let writer = tokio::spawn(write_stdin(input, stdin));
                let info = self.forward_output(traced, stdout, stop).await;
                writer.abort();
                self.ended(info)
            }
            Err(fault) => Ended { exit: None, fault, record: None },
        };
        if let Some(running) = self.running.get().filter(|_| !self.is_main) {
            running.trace.close();
        }
        drop(main_guard);
        _ = self.events.send(Event::Ended(self.sandbox, Box::new(ended)));
        if let Some(control) = control
            && let Err(error) = control.destroy().await
        {
            log::warn!("{}; try: detonate clean", error.message);
        }
    }

    async fn start_server(
        &self,
        stop: &mut oneshot::Receiver<()>,
        control: &mut Option<Control>,
    ) -> Result<(TracedSandbox, Arc<Sender>, Receiver)> {
        let mut check_not_stopped = || match stop.try_recv() {
            Err(oneshot::error::TryRecvError::Empty) => Ok(()),
            _ => Err(Error::new("the run ended before the server had started")),
        };
        check_not_stopped()?;
        let context = &self.context;
        let spec = context.spec_for(self.sandbox);
        let created = context.host.create(&context.prepared, self.sandbox, &spec).await?;
        *control = Some(created.control.clone());
        check_not_stopped()?;
        let log = match self.is_main {
            true => context.trace.clone(),
            false => context.folder.log(&format!("call-{}.strace", self.sandbox))?,
        };
        let (traced, stdin, stdout) =
            TracedSandbox::start(context, self.sandbox, created, log.clone(), Phase::Setup).await?;
        let stdin = Arc::new(stdin);
        _ = self.running.set(Running { trace: log, stdin: Arc::downgrade(&stdin) });
        Ok((traced, stdin, stdout))
    }

    /// Passes on the server's output until it has ended, one way or another.
    async fn forward_output(
        &self,
        traced: TracedSandbox,
        stdout: Receiver,
        stop: oneshot::Receiver<()>,
    ) -> ExitInfo {
        let mut reader =
            FrameReader::new(stdout, self.context.limits.message_bytes, OUTPUT_WINDOW_BYTES);
        let (backpressure, events, sandbox) =
            (reader.backpressure(), self.events.clone(), self.sandbox);
        let (open, closed) = oneshot::channel::<()>();
        let mut output = tokio::spawn(async move {
            while let Ok(Some(frame)) = reader.next().await {
                _ = events.send(Event::Output(sandbox, frame));
            }
            drop(open);
        });
        let is_stop_requested = tokio::select! {
            biased;
            _ = stop => true,
            _ = traced.control.wait() => false,
            _ = closed => false,
        };
        if is_stop_requested {
            traced.shut_down().await;
        } else if timeout(EXIT_GRACE, traced.control.drained()).await.is_err() {
            traced.kill().await;
        }
        // What is left fits in the pipe, so the reader need not wait for the client any more.
        backpressure.close();
        if timeout(DRAIN_TIMEOUT, &mut output).await.is_err() {
            output.abort();
        }
        traced.close().await
    }

    fn ended(&self, ExitInfo { exit, record, stderr }: ExitInfo) -> Ended {
        let fault = match &exit {
            Ok(exit) => Error::new(format!("the server {exit}"))
                .remedy("check the server's command and arguments, and read server.stderr.log"),
            Err(error) => error.clone(),
        };
        let exit = exit.ok();
        Ended {
            fault: self.context.diagnose(fault, &stderr, exit.as_ref()),
            exit,
            record: Some(record),
        }
    }
}

async fn write_stdin(
    mut input: UnboundedReceiver<Frame>,
    stdin: Arc<Sender>,
) -> std::io::Result<()> {
    while let Some(frame) = input.recv().await {
        let mut rest = &frame.bytes[..];
        while !rest.is_empty() {
            stdin.writable().await?;
            match stdin.try_write(rest) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                written => rest = &rest[written?..],
            }
        }
    }
    Ok(())
}
