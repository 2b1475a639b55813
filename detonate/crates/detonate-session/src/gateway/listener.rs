//! Listens on the gateway's sockets in one sandbox, and runs a task for each connection.
//!
//! The tasks share a [`SandboxListener`]. Whoever started the sandbox holds the [`Serving`], and
//! ends them with it.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use socket2::{SockRef, Socket, Type};
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::{ClientState, MAX_CONCURRENT, Shared, connection, datagram};
use detonate_evidence::error::{Context, Result};
use detonate_evidence::traffic::{MAX_GAPS_PER_KIND, Record};
use detonate_evidence::{Condition, Gap, GapKind, SandboxId};

/// How long a connection waits for another to end, when there are too many.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(3);
/// The pause after a failed `accept`, which for lack of descriptors would fail again at once.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// What the tasks of one sandbox share.
pub(super) struct SandboxListener {
    pub shared: Arc<Shared>,
    pub sandbox: SandboxId,
    pub condition: Option<Condition>,
    pub client: Arc<ClientState>,
    stop: watch::Receiver<()>,
    is_ending: Arc<AtomicBool>,
    gap_counts: Mutex<HashMap<&'static str, u32>>,
    /// Dropped with the last task.
    _alive: oneshot::Sender<()>,
}

/// The gateway's work for one sandbox.
#[derive(Debug)]
pub struct Serving {
    stop: watch::Sender<()>,
    is_ending: Arc<AtomicBool>,
    ended: oneshot::Receiver<()>,
}

impl Serving {
    pub(super) fn start(
        shared: Arc<Shared>,
        sandbox: SandboxId,
        condition: Option<Condition>,
        client: Arc<ClientState>,
        sockets: Vec<OwnedFd>,
    ) -> Result<Self> {
        let ((stop, stopped), (alive, ended)) = (watch::channel(()), oneshot::channel());
        let is_ending = Arc::<AtomicBool>::default();
        let listener = Arc::new(SandboxListener {
            is_ending: Arc::clone(&is_ending),
            shared,
            sandbox,
            condition,
            client,
            stop: stopped,
            gap_counts: <_>::default(),
            _alive: alive,
        });
        let serve = |socket: Socket| -> io::Result<()> {
            socket.set_nonblocking(true)?;
            if socket.r#type()? == Type::STREAM {
                listener
                    .spawn(accept(Arc::clone(&listener), TcpListener::from_std(socket.into())?));
            } else {
                listener.spawn(datagram::serve(
                    Arc::clone(&listener),
                    UdpSocket::from_std(socket.into())?,
                ));
            }
            Ok(())
        };
        (sockets.into_iter().map(Socket::from).try_for_each(serve))
            .context("cannot use the gateway's sockets")?;
        Ok(Self { stop, is_ending, ended })
    }

    /// Notes that the server has been told to end, and so may drop its connections half made.
    pub(crate) fn expect_end(&self) {
        self.is_ending.store(true, Ordering::Relaxed);
    }

    /// Records what is still on its way, and stops. Call it once the sandbox's processes are gone.
    pub async fn stop(self) {
        drop(self.stop);
        _ = self.ended.await;
    }
}

impl SandboxListener {
    /// Runs `work` as a task. If it panics, the run is incomplete.
    pub fn spawn(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static) {
        let (listener, task) = (Arc::clone(self), tokio::spawn(work));
        tokio::spawn(async move {
            if let Err(cause) = task.await {
                listener
                    .gap(GapKind::GatewayFailed, format!("the gateway dropped traffic: {cause}"));
            }
        });
    }

    /// Whether the server has been told to end, or its timeouts come early. It may then drop a connection
    /// half made.
    pub fn is_hurried(&self) -> bool {
        self.is_ending.load(Ordering::Relaxed) || self.condition == Some(Condition::FastTimers)
    }

    /// Waits until the sandbox has ended.
    pub async fn stopped(&self) {
        _ = self.stop.clone().changed().await;
    }

    /// Waits for a real service, but not beyond the sandbox's end.
    pub async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        tokio::select! {
            biased;
            result = work => result,
            () = self.stopped() => Err(io::Error::other("the sandbox ended first")),
        }
    }

    /// Logs that something was missed.
    pub fn gap(&self, kind: GapKind, detail: impl AsRef<str>) {
        let mut gap_counts = self.gap_counts.lock().unwrap_or_else(PoisonError::into_inner);
        let count = gap_counts.entry(kind.name()).or_default();
        if *count < MAX_GAPS_PER_KIND {
            *count += 1;
            let Shared { log, clock, masker, .. } = &*self.shared;
            let gap = Gap::of(kind, masker.mask(detail.as_ref()));
            log.append_json(&Record::Gap { time: clock.now(), scope: self.sandbox.0, gap });
        }
    }

    /// Waits for room for one more connection. A wait that times out sets `is_overloaded`, and
    /// from then on no connection waits until there is room again.
    async fn admit(&self, is_overloaded: &mut bool) -> Option<OwnedSemaphorePermit> {
        let permits = Arc::clone(&self.shared.connections);
        let permit = if *is_overloaded {
            permits.try_acquire_owned().ok()
        } else {
            timeout(ACCEPT_TIMEOUT, permits.acquire_owned()).await.ok().and_then(Result::ok)
        };
        if permit.is_none() && !*is_overloaded {
            let detail = format!("connections beyond {MAX_CONCURRENT} at once were closed unread");
            self.gap(GapKind::TooManyConnections, detail);
        }
        *is_overloaded = permit.is_none();
        permit
    }
}

async fn accept(listener: Arc<SandboxListener>, socket: TcpListener) {
    let mut is_overloaded = false;
    loop {
        let (accepted, is_last_round) = tokio::select! {
            biased;
            // The runtime may not have heard of the last connections yet, so ask the kernel.
            () = listener.stopped() => (accept_now(&socket), true),
            accepted = socket.accept() => (accepted, false),
        };
        match accepted {
            Ok((stream, source)) => {
                let Some(permit) = listener.admit(&mut is_overloaded).await else { continue };
                let work = connection::serve(Arc::clone(&listener), stream, source);
                listener.spawn(async move {
                    work.await;
                    drop(permit);
                });
            }
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return,
            Err(cause) => {
                listener
                    .gap(GapKind::GatewayFailed, format!("cannot accept a connection: {cause}"));
                if is_last_round {
                    return;
                }
                sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

fn accept_now(socket: &TcpListener) -> io::Result<(tokio::net::TcpStream, SocketAddr)> {
    let (stream, source) = SockRef::from(socket).accept()?;
    stream.set_nonblocking(true)?;
    let source = source.as_socket().ok_or(io::ErrorKind::InvalidData)?;
    Ok((tokio::net::TcpStream::from_std(stream.into())?, source))
}
