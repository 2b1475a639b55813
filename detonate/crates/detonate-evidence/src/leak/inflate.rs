//! Finds and decompresses deflate streams. One in a gzip, zlib or zip wrapper is found at any
//! offset, by its header. A *bare* one has no header, so its start is guessed, near where binary
//! data begins.

use flate2::{Decompress, FlushDecompress, Status};

use super::Encoding;
use super::layer::{CHUNK, Child, Search, is_text};
use super::needles::SIGNIFICANT;

/// How much is held back between chunks, so that a wrapper's header is always seen whole.
const MAX_HEADER: usize = 1 << 10;
/// The most streams that one layer follows at once. All but one are false starts.
const MAX_STREAMS: usize = 8;
/// How far into binary data a bare stream is looked for.
const GUESS_SPAN: usize = 64;
/// How much of a bare stream is read if it starts with the fixed codes.
const FIXED_CODES_BYTES: usize = MAX_HEADER;

/// The deflate streams in one layer.
#[derive(Default)]
pub(super) struct Inflaters {
    held: Vec<u8>,
    streams: Vec<Stream>,
    /// Whether the layer has had any binary byte.
    had_binary: bool,
}

impl Inflaters {
    pub fn feed(&mut self, chunk: &[u8], last: bool, search: &mut Search) {
        let ended: Vec<_> =
            self.streams.extract_if(.., |stream| !stream.feed(chunk, search)).collect();
        ended.into_iter().for_each(|stream| stream.finish(search));

        let mut bytes = std::mem::take(&mut self.held);
        bytes.extend_from_slice(chunk);
        let ready = if last { bytes.len() } else { bytes.len().saturating_sub(MAX_HEADER) };
        for start in memchr::memchr3_iter(0x1f, 0x78, b'P', &bytes[..ready]) {
            if let Some((encoding, data)) = strip_wrapper(&bytes[start..]) {
                self.follow(encoding, data, last, search);
            }
        }
        for start in self.guesses(&bytes, ready, search) {
            match &bytes[start..] {
                data @ [first, ..] if first & 6 == 2 => try_fixed(data, search),
                data => self.follow(Encoding::Deflate, data, last, search),
            }
        }
        bytes.drain(..ready);
        self.held = bytes;
        if last {
            self.streams.drain(..).for_each(|stream| stream.finish(search));
        }
    }

    /// Where a bare stream may start: about the first binary byte, and after a blank line.
    fn guesses(&mut self, bytes: &[u8], ready: usize, search: &mut Search) -> Vec<usize> {
        let plausible = |&start: &usize| {
            let data = &bytes[start..];
            // The low three bits are a block's header: a final one with the fixed codes, or any
            // with dynamic ones.
            data.len() >= SIGNIFICANT
                && matches!(data[0] & 7, 0b011..=0b101)
                && !data.iter().take(2 * SIGNIFICANT).all(|&byte| is_text(byte))
        };
        let blank_lines = memchr::memchr_iter(b'\r', &bytes[..ready])
            .filter(|&at| bytes[at..].starts_with(b"\r\n\r\n"));
        let mut starts: Vec<_> = blank_lines.map(|at| at + 4).filter(plausible).collect();
        if !self.had_binary
            && let Some(binary) = bytes[..ready].iter().position(|&byte| !is_text(byte))
        {
            self.had_binary = true;
            let near = binary.saturating_sub(SIGNIFICANT)..(binary + GUESS_SPAN).min(ready);
            // The very start is always worth a try, unless it is too short for a whole value.
            let free = |start: usize| start == 0 && bytes.len() >= 2 * SIGNIFICANT;
            for start in near.filter(plausible) {
                if free(start) {
                    starts.push(start);
                } else if search.guesses > 0 {
                    search.guesses -= 1;
                    starts.push(start);
                }
            }
        }
        starts
    }

    fn follow(&mut self, encoding: Encoding, data: &[u8], last: bool, search: &mut Search) {
        let mut stream = Stream { encoding, state: Decompress::new(false), child: None };
        let goes_on = stream.feed(data, search) && !last;
        if goes_on && self.streams.len() < MAX_STREAMS {
            self.streams.push(stream);
        } else {
            search.exhausted |= goes_on;
            stream.finish(search);
        }
    }
}

/// Tries a bare stream that starts with the fixed codes, which compressors use only for short
/// input.
///
/// Almost anything decodes with them, into patterns that decode again. Only in a single call does
/// the decompressor stop at a reference to before the start, which such nonsense soon has.
fn try_fixed(data: &[u8], search: &mut Search) {
    let (mut state, mut output) = (Decompress::new(false), vec![0; CHUNK]);
    _ = state.decompress(
        &data[..data.len().min(FIXED_CODES_BYTES)],
        &mut output,
        FlushDecompress::Finish,
    );
    output.truncate(state.total_out() as usize);
    if output.len() >= SIGNIFICANT {
        let mut child = Child::new(Encoding::Deflate, search);
        child.feed(&output, search);
        child.finish(search);
    }
}

/// The deflate data in the wrapper that `bytes` starts with.
fn strip_wrapper(bytes: &[u8]) -> Option<(Encoding, &[u8])> {
    let length = |bytes: &[u8], at: usize| {
        Some(usize::from(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?)))
    };
    match *bytes {
        [0x78, 0x01 | 0x5e | 0x9c | 0xda, ref data @ ..] => Some((Encoding::Deflate, data)),
        [b'P', b'K', 3, 4, _, _, _, _, 8, 0, ..] => {
            Some((Encoding::Deflate, bytes.get(30 + length(bytes, 26)? + length(bytes, 28)?..)?))
        }
        [0x1f, 0x8b, 8, flags, ..] => {
            let [checksum, extra, name, comment] = [2, 4, 8, 16].map(|bit| flags & bit != 0);
            let mut data = bytes.get(10..)?;
            if extra {
                data = data.get(2 + length(data, 0)?..)?;
            }
            for _ in 0..u8::from(name) + u8::from(comment) {
                data = &data[memchr::memchr(0, data)? + 1..];
            }
            Some((Encoding::Gzip, data.get(if checksum { 2 } else { 0 }..)?))
        }
        _ => None,
    }
}

struct Stream {
    encoding: Encoding,
    state: Decompress,
    child: Option<Child>,
}

impl Stream {
    /// Returns whether the stream goes on.
    fn feed(&mut self, mut data: &[u8], search: &mut Search) -> bool {
        let mut output = vec![0; CHUNK.min(64 + 8 * data.len())];
        loop {
            let (read, written) = (self.state.total_in(), self.state.total_out());
            let status = self.state.decompress(data, &mut output, FlushDecompress::None);
            let read = (self.state.total_in() - read) as usize;
            let written = (self.state.total_out() - written) as usize;
            data = &data[read..];
            if written > 0 {
                let child = self.child.get_or_insert_with(|| Child::new(self.encoding, search));
                if !child.feed(&output[..written], search) {
                    return false;
                }
            }
            match status {
                Err(_) | Ok(Status::StreamEnd) => return false,
                Ok(_) if read == 0 && written == 0 => return true,
                Ok(_) => {}
            }
        }
    }

    fn finish(self, search: &mut Search) {
        if let Some(child) = self.child {
            child.finish(search);
        }
    }
}
