//! Carries messages to and from a server in its sandbox, on stdio or over HTTP.
//!
//! While the transport is *undecided*, the client's messages go to stdin and are kept. The server's first
//! message on stdout decides for stdio. If it listens instead and leaves stdin unread, its endpoint is
//! looked for, and the kept messages go there.

use std::io::ErrorKind;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::Outlet;
use super::discovery::Discovery;
use crate::mcp::envelope::Envelope;
use crate::mcp::frame::{Frame, FrameReader};
use crate::transport::{End, Endpoint, converse};
use detonate_broker::privileged::Control;
use detonate_evidence::Transport;
use detonate_evidence::error::Result;

/// How often a server is checked for listeners, if it is expected to have one and if it only may.
const EXPECTED_INTERVAL: Duration = Duration::from_millis(20);
const UNDECIDED_INTERVAL: Duration = Duration::from_millis(100);
/// How long a server that has read stdin may be silent before its listeners are tried all the same.
const SILENCE: Duration = Duration::from_secs(5);
/// How much of the start of stdout is held back while undecided, and searched for URLs.
const BANNER_BYTES: usize = 32 << 10;
const BANNER_LINES: usize = 200;

pub(super) struct Channel {
    outlet: Outlet,
    stdin: Weak<Sender>,
    stage: Mutex<Stage>,
    banner: Mutex<Vec<u8>>,
}

enum Stage {
    Undecided(Undecided),
    Stdio,
    /// The server is expected to listen.
    Searching,
    Connected,
}

#[derive(Default)]
struct Undecided {
    /// The client's messages so far.
    sent: Vec<Frame>,
    /// When the first of them was in the pipe.
    written: Option<Instant>,
    /// What the server printed before it read any. A client should not get the log of one that speaks HTTP.
    held: Vec<Frame>,
}

impl Channel {
    pub fn new(outlet: Outlet, stdin: &Arc<Sender>) -> Self {
        let transport = &outlet.context.transport;
        let is_stdio = transport.known().kind == Transport::Stdio;
        let stage = match transport.expects_http() {
            true => Stage::Searching,
            false if is_stdio => Stage::Stdio,
            false => Stage::Undecided(Undecided::default()),
        };
        Self { outlet, stdin: Arc::downgrade(stdin), stage: stage.into(), banner: Mutex::default() }
    }

    fn stage(&self) -> MutexGuard<'_, Stage> {
        self.stage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn banner(&self) -> MutexGuard<'_, Vec<u8>> {
        self.banner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_http(&self) -> bool {
        matches!(*self.stage(), Stage::Searching | Stage::Connected)
    }

    pub fn has_unread_input(&self) -> bool {
        match *self.stage() {
            Stage::Undecided(_) | Stage::Stdio => self.is_pipe_unread(),
            Stage::Searching => true,
            Stage::Connected => false,
        }
    }

    fn is_pipe_unread(&self) -> bool {
        let stdin = self.stdin.upgrade();
        stdin.is_some_and(|stdin| rustix::io::ioctl_fionread(&*stdin).is_ok_and(|bytes| bytes > 0))
    }

    /// Reads stdout to its end. Sends on `closed` if no message can come after that.
    pub async fn read_stdout(
        self: Arc<Self>,
        mut reader: FrameReader<Receiver>,
        closed: oneshot::Sender<()>,
    ) {
        while let Ok(Some(frame)) = reader.next().await {
            self.take_output(frame);
        }
        if let Stage::Undecided(undecided) = &mut *self.stage() {
            self.release(undecided);
        }
        if !self.is_http() {
            _ = closed.send(());
        }
    }

    fn take_output(&self, frame: Frame) {
        let mut stage = self.stage();
        if matches!(*stage, Stage::Stdio) {
            return self.outlet.output(frame);
        }
        let mut banner = self.banner();
        let room = BANNER_BYTES - banner.len();
        banner.extend(frame.bytes.iter().take(room));
        let Stage::Undecided(undecided) = &mut *stage else {
            return self.outlet.context.stderr.append(&frame.bytes);
        };
        let has_read = undecided.written.is_some() && !self.is_pipe_unread();
        let envelopes = Envelope::parse(frame.content());
        // A server may log the messages that it gets over HTTP.
        let is_stdio =
            envelopes.iter().any(|it| has_read || it.answers().is_some() && !is_ours(it));
        undecided.held.push(frame);
        if is_stdio
            || has_read
            || banner.len() == BANNER_BYTES
            || undecided.held.len() > BANNER_LINES
        {
            self.release(undecided);
        }
        if is_stdio {
            *stage = Stage::Stdio;
            let mut known = self.outlet.context.transport.known();
            (known.kind, known.remedy) = (Transport::Stdio, None);
        }
    }

    fn release(&self, undecided: &mut Undecided) {
        undecided.held.drain(..).for_each(|frame| self.outlet.output(frame));
    }

    /// Sends `input` to the server until it closes. A server that speaks HTTP keeps its stdin open.
    pub async fn write(
        self: Arc<Self>,
        mut input: UnboundedReceiver<Frame>,
        stdin: Arc<Sender>,
        control: Control,
    ) -> Result<(), End> {
        let endpoint = if self.is_http() {
            self.find_endpoint(&control).await
        } else {
            tokio::select! {
                biased;
                _ = self.write_stdin(&mut input, &stdin) => return Ok(()),
                endpoint = self.find_endpoint(&control) => endpoint,
            }
        };
        let endpoint = endpoint.map_err(End::Failed)?;
        self.outlet.context.found(&endpoint);
        let earlier = match std::mem::replace(&mut *self.stage(), Stage::Connected) {
            Stage::Undecided(Undecided { sent, held, .. }) => {
                held.iter().for_each(|frame| self.outlet.context.stderr.append(&frame.bytes));
                sent
            }
            _ => Vec::new(),
        };
        converse(endpoint, self.outlet.sink(), earlier, &mut input).await
    }

    async fn write_stdin(
        &self,
        input: &mut UnboundedReceiver<Frame>,
        stdin: &Sender,
    ) -> std::io::Result<()> {
        while let Some(frame) = input.recv().await {
            self.if_undecided(|undecided| undecided.sent.push(frame.clone()));
            let mut rest = &frame.bytes[..];
            while !rest.is_empty() {
                stdin.writable().await?;
                match stdin.try_write(rest) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                    // One that closes stdin as it starts may still listen.
                    Err(_) if self.if_undecided(|_| ()).is_some() => rest = &[],
                    written => rest = &rest[written?..],
                }
                self.if_undecided(|undecided| {
                    _ = undecided.written.get_or_insert_with(Instant::now)
                });
            }
        }
        Ok(())
    }

    fn if_undecided<T>(&self, work: impl FnOnce(&mut Undecided) -> T) -> Option<T> {
        if let Stage::Undecided(undecided) = &mut *self.stage() {
            Some(work(undecided))
        } else {
            None
        }
    }

    /// Never ends if the server speaks on stdio.
    async fn find_endpoint(&self, control: &Control) -> Result<Endpoint> {
        let is_expected = self.is_http();
        let mut discovery = Discovery::new(&self.outlet, control, is_expected);
        loop {
            sleep(if is_expected { EXPECTED_INTERVAL } else { UNDECIDED_INTERVAL }).await;
            let may_listen = self.if_undecided(|undecided| {
                let Some(written) = undecided.written else { return false };
                let is_unread = self.is_pipe_unread();
                if !is_unread {
                    self.release(undecided);
                }
                is_unread || written.elapsed() > SILENCE
            });
            if may_listen.is_none() && !is_expected {
                return std::future::pending().await;
            } else if may_listen != Some(false) {
                let printed =
                    [self.banner().clone(), self.outlet.context.stderr.tail()].join(&b'\n');
                let found = discovery.look(&String::from_utf8_lossy(&printed)).await?;
                if let Some(endpoint) = found.filter(|_| !matches!(*self.stage(), Stage::Stdio)) {
                    return Ok(endpoint);
                }
            }
        }
    }
}

/// Whether `response` answers one of the probes that look for an endpoint.
fn is_ours(response: &Envelope) -> bool {
    response.answers().is_some_and(|id| id.value() == crate::transport::PROBE_ID)
}
