//! Builds the sandbox of one server process, keeps it until the server or the router is done, and ends it.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::channel::Channel;
use super::{ENDED_WELL, Ended, Event, OUTPUT_WINDOW_BYTES, Running, Supervisor};
use crate::mcp::frame::{Frame, FrameReader};
use crate::session::traced_sandbox::{DRAIN_TIMEOUT, ExitInfo, TracedSandbox};
use crate::transport::End;
use detonate_broker::privileged::Control;
use detonate_evidence::error::{Error, Result};
use detonate_evidence::strace::note::Phase;

/// How long the rest of a server gets once its entrypoint, its stdout or its connection has ended unasked.
const EXIT_GRACE: Duration = Duration::from_millis(300);
/// How long a server gets to hear over HTTP that the session is over.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);
/// How long the connections of one that has ended are still read.
const LAST_READ: Duration = Duration::from_millis(100);

/// A server whose entrypoint runs.
struct Started {
    traced: TracedSandbox,
    channel: Arc<Channel>,
    stdin: Arc<Sender>,
    stdout: Receiver,
}

impl Supervisor {
    pub(super) async fn run_sandboxed(
        self,
        input: UnboundedReceiver<Frame>,
        mut stop: oneshot::Receiver<()>,
    ) {
        let (outlet, context) = (&self.outlet, &self.outlet.context);
        let main_guard = if self.own_trace.is_none() {
            Some(context.main_server_lock.lock().await)
        } else {
            None
        };
        let mut control = None;
        let ended = match self.start_server(&mut stop, &mut control).await {
            Ok(started) => {
                outlet.send(Event::Running(outlet.sandbox));
                self.serve(started, input, stop).await
            }
            Err(fault) => Ended { exit: None, fault, record: None },
        };
        if let Some(running) = self.running.get().filter(|_| self.own_trace.is_some()) {
            running.trace.close();
        }
        drop(main_guard);
        outlet.send(Event::Ended(outlet.sandbox, Box::new(ended)));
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
    ) -> Result<Started> {
        let mut check_not_stopped = || match stop.try_recv() {
            Err(oneshot::error::TryRecvError::Empty) => Ok(()),
            _ => Err(Error::new("the run ended before the server had started")),
        };
        check_not_stopped()?;
        let (context, sandbox) = (&self.outlet.context, self.outlet.sandbox);
        let spec = context.spec_for(sandbox, &self.surroundings)?;
        let created = context.host.create(context.prepared()?, sandbox, &spec).await?;
        *control = Some(created.control.clone());
        check_not_stopped()?;
        let log = match &self.own_trace {
            None => context.trace.clone(),
            Some(name) => context.folder.log(name)?,
        };
        let (traced, stdin, stdout) = TracedSandbox::start(
            context,
            &self.surroundings,
            sandbox,
            created,
            log.clone(),
            Phase::Setup,
        )
        .await?;
        let stdin = Arc::new(stdin);
        let channel = Arc::new(Channel::new(self.outlet.clone(), &stdin));
        _ = self.running.set(Running { trace: log, channel: Some(channel.clone()) });
        Ok(Started { traced, channel, stdin, stdout })
    }

    /// Passes messages until the server has ended, one way or another.
    async fn serve(
        &self,
        started: Started,
        input: UnboundedReceiver<Frame>,
        stop: oneshot::Receiver<()>,
    ) -> Ended {
        let Started { traced, channel, stdin, stdout } = started;
        let reader =
            FrameReader::new(stdout, self.outlet.context.limits.message_bytes, OUTPUT_WINDOW_BYTES);
        let (backpressure, (open, closed)) = (reader.backpressure(), oneshot::channel::<()>());
        let mut output = tokio::spawn(channel.clone().read_stdout(reader, open));
        let mut writer = tokio::spawn(channel.clone().write(input, stdin, traced.control.clone()));
        let (is_stop_requested, mut end) = tokio::select! {
            biased;
            _ = stop => (true, None),
            _ = traced.control.wait() => (false, None),
            Ok(()) = closed => (false, None),
            Ok(Err(end)) = &mut writer => (false, Some(end)),
        };
        let mut is_terminated = false;
        if is_stop_requested && channel.is_http() {
            if !writer.is_finished() {
                _ = timeout(CLOSE_TIMEOUT, &mut writer).await;
            }
            is_terminated = true;
        } else if is_stop_requested {
            traced.shut_down().await;
        } else if timeout(EXIT_GRACE, traced.control.drained()).await.is_ok() {
            end = None;
        } else if matches!(end, Some(End::Expired(_))) {
            is_terminated = true;
        } else {
            traced.kill().await;
        }
        if is_terminated {
            traced.terminate().await;
        } else if channel.is_http() {
            sleep(LAST_READ).await;
        }
        // What is left fits in the pipe, so the reader need not wait for the client any more.
        backpressure.close();
        if timeout(DRAIN_TIMEOUT, &mut output).await.is_err() {
            output.abort();
        }
        writer.abort();
        self.ended(traced.close().await, end, is_terminated)
    }

    /// `end` is why its conversation was over while it still ran. A server that `is_terminated` had no
    /// other way to be told to stop, so our signal is no failure of its own.
    fn ended(&self, info: ExitInfo, end: Option<End>, is_terminated: bool) -> Ended {
        let ExitInfo { exit, record, stderr } = info;
        let fault = match &exit {
            Ok(exit) => Error::new(format!("the server {exit}"))
                .remedy("check the server's command and arguments, and read server.stderr.log"),
            Err(error) => error.clone(),
        };
        let exit = exit.ok();
        let (exit, fault) = match end {
            Some(End::Expired(fault)) => (exit, fault),
            Some(End::Failed(fault)) => (None, fault),
            None => (exit, self.outlet.context.diagnose(fault, &stderr, exit.as_ref())),
        };
        let exit = exit.map(|exit| if is_terminated && !exit.oom { ENDED_WELL } else { exit });
        Ended { exit, fault, record: Some(record) }
    }
}
