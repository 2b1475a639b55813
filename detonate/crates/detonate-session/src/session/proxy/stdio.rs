//! Our stdin and stdout as asynchronous streams.
//!
//! tokio's own go through a thread, which adds to each message's latency. A pipe or a socket is
//! polled directly instead, and for that it is made non-blocking.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{FileType, OFlags, fcntl_getfl, fcntl_setfl};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe::{Receiver, Sender};

pub(super) type Input = Box<dyn AsyncRead + Send + Unpin>;
pub(super) type Output = Box<dyn AsyncWrite + Send + Unpin>;

/// Makes the descriptors blocking again when dropped: a shell may share them with the next command.
pub(super) struct StdioGuard(Vec<(OwnedFd, OFlags)>);

impl StdioGuard {
    pub fn take() -> (Self, Input, Output) {
        let mut stdio = Self(Vec::new());
        let input = stdio.nonblocking_copy(std::io::stdin().as_fd());
        let input: Input = match input.and_then(|fd| Receiver::from_owned_fd_unchecked(fd).ok()) {
            Some(pipe) => Box::new(pipe),
            None => Box::new(tokio::io::stdin()),
        };
        let output = stdio.nonblocking_copy(std::io::stdout().as_fd());
        let output: Output = match output.and_then(|fd| Sender::from_owned_fd_unchecked(fd).ok()) {
            Some(pipe) => Box::new(pipe),
            None => Box::new(tokio::io::stdout()),
        };
        (stdio, input, output)
    }

    /// A non-blocking copy of `fd`, unless it is a file or a terminal.
    fn nonblocking_copy(&mut self, fd: BorrowedFd<'_>) -> Option<OwnedFd> {
        let kind = FileType::from_raw_mode(rustix::fs::fstat(fd).ok()?.st_mode);
        if !matches!(kind, FileType::Fifo | FileType::Socket) {
            return None;
        }
        let (flags, copy) = (fcntl_getfl(fd).ok()?, fd.try_clone_to_owned().ok()?);
        self.0.push((fd.try_clone_to_owned().ok()?, flags));
        fcntl_setfl(fd, flags | OFlags::NONBLOCK).ok().map(|()| copy)
    }
}

impl Drop for StdioGuard {
    fn drop(&mut self) {
        // In reverse, since both may be one socket.
        for (fd, flags) in self.0.iter().rev() {
            _ = fcntl_setfl(fd, *flags);
        }
    }
}
