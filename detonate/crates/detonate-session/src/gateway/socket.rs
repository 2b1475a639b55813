//! A peer's TCP socket, read together with the time at which its bytes arrived.
//!
//! The kernel stamps a packet during the syscall that sends it (`SO_TIMESTAMPNS`). That time tells
//! which call sent a request, however late the gateway gets to it.

use std::io::{self, IoSliceMut};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::sys::time::TimeSpec;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use detonate_evidence::clock::{Clock, Timestamp};

/// A stamp that seems older than this is taken to come from before a step of the system's clock.
const MAX_STAMP_AGE: Duration = Duration::from_secs(60);

/// When the bytes that were last read had arrived. Clones share it.
#[derive(Clone)]
pub(super) struct ArrivalTime {
    clock: Clock,
    nanos: Arc<AtomicU64>,
}

impl ArrivalTime {
    pub fn new(clock: Clock) -> Self {
        Self { clock, nanos: Arc::new(clock.now().0.into()) }
    }

    pub fn get(&self) -> Timestamp {
        Timestamp(self.nanos.load(Ordering::Relaxed))
    }

    /// Takes the kernel's stamp. That is in the system's time, which may have been stepped.
    pub fn set(&self, stamp: Option<TimeSpec>) {
        let age =
            stamp.and_then(|stamp| (SystemTime::UNIX_EPOCH + Duration::from(stamp)).elapsed().ok());
        let age = age.filter(|age| *age < MAX_STAMP_AGE).unwrap_or_default();
        self.nanos.store(self.clock.now().0 - age.as_nanos() as u64, Ordering::Relaxed);
    }

    pub fn age(&self) -> Duration {
        Duration::from_nanos(self.clock.now().0.saturating_sub(self.get().0))
    }
}

/// A connection from the sandbox. A reset reads as its end.
pub(super) struct PeerSocket {
    pub socket: Arc<TcpStream>,
    pub arrival: ArrivalTime,
    /// Whether writes to a peer that has gone seem to succeed, so that all it sent is still read.
    pub ignores_write_errors: bool,
}

impl PeerSocket {
    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let (mut parts, mut control) = ([IoSliceMut::new(buffer)], nix::cmsg_space!(TimeSpec));
        let socket = self.socket.as_raw_fd();
        let message = recvmsg::<()>(socket, &mut parts, Some(&mut control), MsgFlags::empty())?;
        if message.bytes > 0 {
            self.arrival.set(message.cmsgs().into_iter().flatten().find_map(|item| match item {
                ControlMessageOwned::ScmTimestampns(stamp) => Some(stamp),
                _ => None,
            }));
        }
        Ok(message.bytes)
    }
}

impl AsyncRead for PeerSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        out: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        loop {
            let budget = ready!(tokio::task::coop::poll_proceed(cx));
            ready!(self.socket.poll_read_ready(cx))?;
            match self.socket.try_io(Interest::READABLE, || self.receive(out.initialize_unfilled()))
            {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                count => {
                    budget.made_progress();
                    out.advance(count.unwrap_or(0));
                    return Poll::Ready(Ok(()));
                }
            }
        }
    }
}

impl AsyncWrite for PeerSocket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.socket.poll_write_ready(cx))?;
            match self.socket.try_write(bytes) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                Err(_) if self.ignores_write_errors => return Poll::Ready(Ok(bytes.len())),
                written => return Poll::Ready(written),
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        _ = SockRef::from(&*self.socket).shutdown(Shutdown::Write);
        Poll::Ready(Ok(()))
    }
}
