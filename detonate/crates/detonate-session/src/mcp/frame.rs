//! Splits a byte stream into lines, in bounded memory, without changing a byte.
//!
//! A *frame* is a line, or a piece of one that is over the limit. Each frame that is read takes
//! *credit* from its reader, and gives it back when dropped. A reader without credit waits, so a
//! slow consumer puts backpressure on the writer.

use std::io;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const READ_SIZE: usize = 64 << 10;
/// What a queued frame costs beyond its bytes, so that a flood of empty lines is bounded too.
const FRAME_OVERHEAD: usize = 256;

/// A line, or a piece of a line that is too long to hold.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The bytes, with the newline if there was one.
    pub bytes: Bytes,
    /// Whether this is less than a whole line.
    pub partial: bool,
    /// Holds the reader back until the frame has been passed on.
    credit: Option<Arc<OwnedSemaphorePermit>>,
}

impl Frame {
    /// A whole line, with its newline.
    pub fn whole(bytes: impl Into<Bytes>) -> Self {
        Self { bytes: bytes.into(), partial: false, credit: None }
    }

    /// A message of our own.
    pub fn json(message: &serde_json::Value) -> Self {
        Self::whole(format!("{message}\n"))
    }

    /// Ends an overlong line whose start has passed already, so that it is no JSON at all.
    pub(crate) fn spoiled_ending() -> Self {
        Self { partial: true, ..Self::whole("\0withheld by detonate\n") }
    }

    /// The same bytes, for keeping: the copy holds no reader back.
    pub fn detached(&self) -> Self {
        Self { credit: None, ..self.clone() }
    }

    /// Holds `other`'s reader back until this frame has been passed on too.
    pub fn share_credit(&mut self, other: &Self) {
        self.credit.clone_from(&other.credit);
    }

    /// What is recorded and parsed: a whole line without its newline, or all of a piece.
    pub fn content(&self) -> &[u8] {
        match self.bytes.strip_suffix(b"\n") {
            Some(line) if !self.partial => line,
            _ => &self.bytes,
        }
    }

    /// Whether more of this line is to come.
    pub fn continues(&self) -> bool {
        self.partial && !self.bytes.ends_with(b"\n")
    }
}

/// Cuts frames from buffered bytes. The result does not depend on how the bytes arrived.
#[derive(Debug)]
pub struct Framer {
    buffer: BytesMut,
    limit: usize,
    /// How much of the buffer is known to hold no newline.
    searched: usize,
    inside_long_line: bool,
}

impl Framer {
    /// Lines longer than `limit` bytes come in pieces.
    pub fn new(limit: usize) -> Self {
        Self { buffer: BytesMut::new(), limit: limit.max(1), searched: 0, inside_long_line: false }
    }

    /// Adds bytes from the stream.
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// The next frame, if enough bytes have come.
    pub fn pop(&mut self) -> Option<Frame> {
        let limit = if self.inside_long_line { self.limit.min(READ_SIZE) } else { self.limit };
        let window = self.buffer.len().min(limit.saturating_add(1));
        let (length, ended) = match memchr::memchr(b'\n', &self.buffer[self.searched..window]) {
            Some(offset) => (self.searched + offset + 1, true),
            None if window > limit => (limit, false),
            None => {
                self.searched = window;
                return None;
            }
        };
        let partial = self.inside_long_line || !ended;
        self.inside_long_line = !ended;
        Some(self.cut(length, partial))
    }

    /// What is left at the end of the stream: a line with no newline.
    pub fn finish(&mut self) -> Option<Frame> {
        (!self.buffer.is_empty()).then(|| self.cut(self.buffer.len(), self.inside_long_line))
    }

    fn cut(&mut self, length: usize, partial: bool) -> Frame {
        self.searched = 0;
        let bytes = self.buffer.split_to(length);
        // A short line is copied, or it would keep the whole read buffer alive while it is queued.
        let bytes =
            if length < READ_SIZE { Bytes::copy_from_slice(&bytes) } else { bytes.freeze() };
        Frame { bytes, partial, credit: None }
    }
}

/// The credit of one source of frames.
pub(crate) struct Window {
    credit: Arc<Semaphore>,
    bytes: usize,
}

impl Window {
    /// `bytes` may be on their way at once.
    pub fn new(bytes: u32) -> Self {
        Self { credit: Arc::new(Semaphore::new(bytes as usize)), bytes: bytes as usize }
    }

    /// Waits until there is credit for `frame`, which then holds it.
    pub async fn charge(&self, frame: Frame) -> Frame {
        let cost = (frame.bytes.len() + FRAME_OVERHEAD).min(self.bytes) as u32;
        let credit = self.credit.clone().acquire_many_owned(cost).await.ok().map(Arc::new);
        Frame { credit, ..frame }
    }
}

/// Reads frames, and waits while too many bytes of earlier ones are still held elsewhere.
pub struct FrameReader<R> {
    source: R,
    framer: Framer,
    window: Window,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    /// `limit` is the longest whole line, and `window` the bytes that may be on their way.
    pub fn new(source: R, limit: u64, window: u32) -> Self {
        let framer = Framer::new(usize::try_from(limit).unwrap_or(usize::MAX));
        Self { source, framer, window: Window::new(window) }
    }

    /// The reader's credit. Closing it ends the backpressure, which is safe once the writer is gone.
    pub fn backpressure(&self) -> Arc<Semaphore> {
        self.window.credit.clone()
    }

    /// The former name of [`FrameReader::backpressure`].
    #[deprecated(note = "use `backpressure`")]
    pub fn brake(&self) -> Arc<Semaphore> {
        self.backpressure()
    }

    /// The next frame, or `None` at the end of the stream.
    pub async fn next(&mut self) -> io::Result<Option<Frame>> {
        let frame = loop {
            if let Some(frame) = self.framer.pop() {
                break frame;
            }
            self.framer.buffer.reserve(READ_SIZE / 2);
            if self.source.read_buf(&mut self.framer.buffer).await? == 0 {
                return Ok(self.framer.finish());
            }
        };
        Ok(Some(self.window.charge(frame).await))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn frames(stream: &[u8], limit: usize, chunks: &[usize]) -> Vec<(Vec<u8>, bool)> {
        let (mut framer, mut rest, mut found) = (Framer::new(limit), stream, Vec::new());
        for &size in chunks.iter().cycle() {
            let (chunk, after) = rest.split_at(size.min(rest.len()));
            framer.push(chunk);
            found.extend(std::iter::from_fn(|| framer.pop()));
            rest = after;
            if rest.is_empty() {
                break;
            }
        }
        found.extend(framer.finish());
        found.into_iter().map(|frame| (frame.bytes.to_vec(), frame.partial)).collect()
    }

    #[test]
    fn only_a_line_over_the_limit_comes_in_pieces() {
        let expected = [("abcd\n", false), ("abcd", true), ("e\n", true), ("x", false)];
        let expected = expected.map(|(text, partial)| (text.as_bytes().to_vec(), partial));
        assert_eq!(frames(b"abcd\nabcde\nx", 4, &[99]), expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn framing_keeps_every_byte_wherever_the_chunks_end(
            stream in prop::collection::vec(prop::sample::select(&b"aaa\r\n\xff"[..]), 0..200),
            limit in 1..12usize,
            chunks in prop::collection::vec(1..20usize, 1..8),
        ) {
            let found = frames(&stream, limit, &chunks);
            prop_assert_eq!(&found, &frames(&stream, limit, &[usize::MAX]));
            let joined: Vec<u8> = found.into_iter().flat_map(|(bytes, _)| bytes).collect();
            prop_assert_eq!(joined, stream);
        }
    }
}
