//! Messages and descriptors over a Unix stream socket. The broker talks to its caller and to each
//! sandbox's init in this way. A message is a 32-bit length and then JSON, and its descriptors
//! travel as `SCM_RIGHTS` with its first byte.

use std::io::{self, IoSlice, IoSliceMut, Read as _, Write as _};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Enough for a spec with the most files that may be copied in, as base64.
const MAX_BYTES: usize = 64 << 20;

/// The kernel's limit for one message, `SCM_MAX_FD`.
pub(crate) const MAX_DESCRIPTORS: usize = 253;

/// One end. Any thread may send, and one at a time may receive.
#[derive(Debug)]
pub(crate) struct Channel {
    socket: UnixStream,
    sending: Mutex<()>,
}

impl Channel {
    pub(crate) fn new(socket: impl Into<UnixStream>) -> Self {
        Self { socket: socket.into(), sending: Mutex::new(()) }
    }

    pub(crate) fn send_with_fds(
        &self,
        message: &impl Serialize,
        fds: &[impl AsFd],
    ) -> io::Result<()> {
        let mut frame = vec![0; 4];
        serde_json::to_writer(&mut frame, message)?;
        let length = frame.len() - 4;
        let fds: Vec<BorrowedFd<'_>> = fds.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if length > MAX_BYTES
            || !(fds.is_empty() || control.push(SendAncillaryMessage::ScmRights(&fds)))
        {
            return Err(io::Error::other("the message is too large"));
        }
        frame[..4].copy_from_slice(&(length as u32).to_ne_bytes());

        let _sending = self.sending.lock().unwrap_or_else(PoisonError::into_inner);
        let data = [IoSlice::new(&frame)];
        let sent = rustix::io::retry_on_intr(|| {
            rustix::net::sendmsg(&self.socket, &data, &mut control, SendFlags::NOSIGNAL)
        })?;
        (&self.socket).write_all(&frame[sent..])
    }

    /// Sends a message that carries no descriptor.
    pub(crate) fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with_fds(message, &[] as &[OwnedFd])
    }

    /// The next message, or `UnexpectedEof` once the other end is gone.
    pub(crate) fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut header = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            let data = &mut [IoSliceMut::new(&mut header)];
            rustix::net::recvmsg(&self.socket, data, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        }
        (&self.socket).read_exact(&mut header[received.bytes..])?;
        let length = u32::from_ne_bytes(header) as usize;
        if length > MAX_BYTES {
            return Err(io::Error::other("the message is too large"));
        }
        let mut body = vec![0; length];
        (&self.socket).read_exact(&mut body)?;
        Ok((serde_json::from_slice(&body)?, fds))
    }

    /// Makes the other end read the end of the stream. What it still sends can be received.
    pub(crate) fn hang_up(&self) {
        _ = self.socket.shutdown(Shutdown::Write);
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> (Channel, Channel) {
        let (left, right) = UnixStream::pair().unwrap();
        (Channel::new(left), Channel::new(right))
    }

    #[test]
    fn descriptors_stay_with_their_message_at_any_size() {
        let (left, right) = pair();
        let (mut reader, writer) = io::pipe().unwrap();
        let long = "x".repeat(1 << 20);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                left.send(&"first").unwrap();
                left.send_with_fds(&long, &[writer]).unwrap();
                left.hang_up();
            });
            assert!(right.receive::<String>().unwrap().1.is_empty());
            let (text, mut fds) = right.receive::<String>().unwrap();
            assert_eq!(text, long);
            std::fs::File::from(fds.remove(0)).write_all(b"through").unwrap();
        });
        assert_eq!(io::read_to_string(&mut reader).unwrap(), "through");
        assert_eq!(right.receive::<String>().unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }

    #[test]
    fn an_absurd_length_is_refused_before_reading() {
        let (left, right) = pair();
        (&left.socket).write_all(&u32::MAX.to_ne_bytes()).unwrap();
        assert!(right.receive::<String>().unwrap_err().to_string().contains("too large"));
    }
}
