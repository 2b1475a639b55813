//! The byte stream on which every protocol is spoken, whether a socket, TLS or a tunnel is beneath
//! it.
//!
//! Its buffer lets one protocol look ahead, and put back what belongs to the next.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

const READ_BYTES: usize = 8 << 10;

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// Any stream, with a buffer that can be looked into and put back to.
pub(crate) struct Stream {
    io: Box<dyn Io>,
    buffer: BytesMut,
    /// How long the end of the stream is kept back, and the timer once it has come.
    linger: Option<(Duration, Option<Pin<Box<tokio::time::Sleep>>>)>,
}

impl Stream {
    pub fn new(io: impl Io + 'static) -> Self {
        Self { io: Box::new(io), buffer: BytesMut::new(), linger: None }
    }

    /// What has been read ahead.
    pub fn buffered(&self) -> &[u8] {
        &self.buffer
    }

    /// Reads further ahead. Says whether there was more. It is safe to cancel.
    pub async fn read_more(&mut self) -> io::Result<bool> {
        self.buffer.reserve(READ_BYTES);
        Ok(self.io.read_buf(&mut self.buffer).await? > 0)
    }

    /// Makes `bytes` the next to be read.
    pub fn put_back(&mut self, bytes: &[u8]) {
        let later = std::mem::replace(&mut self.buffer, bytes.into());
        self.buffer.extend_from_slice(&later);
    }

    /// Reports the end of the stream only `delay` after it has come.
    pub fn linger(&mut self, delay: Duration) {
        self.linger = Some((delay, None));
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        out: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if !this.buffer.is_empty() {
            out.put_slice(&this.buffer.split_to(this.buffer.len().min(out.remaining())));
            return Poll::Ready(Ok(()));
        }
        let before = out.filled().len();
        match ready!(Pin::new(&mut this.io).poll_read(cx, out)) {
            // Few peers end TLS with a closing alert.
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {}
            result => result?,
        }
        if let Some((delay, timer)) = this.linger.as_mut().filter(|_| out.filled().len() == before)
        {
            ready!(
                timer.get_or_insert_with(|| Box::pin(tokio::time::sleep(*delay))).as_mut().poll(cx)
            );
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncBufRead for Stream {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        if this.buffer.is_empty() {
            let mut bytes = [0; READ_BYTES];
            let mut read = ReadBuf::new(&mut bytes);
            ready!(Pin::new(&mut *this).poll_read(cx, &mut read))?;
            this.buffer.extend_from_slice(read.filled());
        }
        Poll::Ready(Ok(&this.buffer))
    }

    fn consume(mut self: Pin<&mut Self>, count: usize) {
        self.buffer.advance(count);
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

/// Writes all of `bytes`, through any TLS buffer.
pub(super) async fn send(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    use tokio::io::AsyncWriteExt;
    to.write_all(bytes).await?;
    to.flush().await
}
