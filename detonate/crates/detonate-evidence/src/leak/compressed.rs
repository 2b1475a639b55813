//! Finds compressed streams. One with a header, as gzip, zlib, zip and Zstandard have, is found at any
//! offset. Brotli and *bare* deflate have none, so their start is guessed, near where binary data begins.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::Encoding;
use super::decompress::Stream;
use super::layer::{Child, Search, is_text};
use super::needles::SIGNIFICANT;

/// How much is held back between chunks, so that a wrapper's header is always seen whole.
const MAX_HEADER: usize = 1 << 10;
/// The most streams that one layer follows at once. All but one are false starts.
const MAX_STREAMS: usize = 8;
/// How far into binary data a bare stream is looked for.
const GUESS_SPAN: usize = 64;
/// How much of a bare stream is read if it starts with the fixed codes.
const FIXED_CODES_BYTES: usize = MAX_HEADER;
/// The low bits of a Brotli stream's first byte, with the window that every library has by default.
const USUAL_BROTLI_WINDOW: u8 = 0b1011;

static ZSTANDARD: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(b"\x28\xb5\x2f\xfd"));
/// The formats that are recognised but not decompressed. bzip2's mark is that of a block.
static UNREADABLE: LazyLock<[(&str, Finder<'static>); 3]> = LazyLock::new(|| {
    [("bzip2", b"1AY&SY"), ("xz", b"\xfd7zXZ\0"), ("7z", b"7z\xbc\xaf\x27\x1c")]
        .map(|(format, mark)| (format, Finder::new(mark)))
});

/// The compressed streams in one layer.
#[derive(Default)]
pub(super) struct Decompressors {
    held: Vec<u8>,
    streams: Vec<Stream>,
    /// Whether the layer has had any binary byte.
    had_binary: bool,
    /// Whether the layer's first byte has been looked at.
    has_begun: bool,
}

impl Decompressors {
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
            } else if is_closed_zip(&bytes[start..]) {
                search.unreadable = Some("zip, with a password or an unusual method");
            }
        }
        if !bytes.iter().all(|&byte| is_text(byte)) || search.expects_brotli {
            for start in ZSTANDARD.find_iter(&bytes).take_while(|&start| start < ready) {
                self.follow(Encoding::Zstandard, &bytes[start..], last, search);
            }
            for start in self.brotli_starts(&bytes, ready, search) {
                self.follow(Encoding::Brotli, &bytes[start..], last, search);
            }
            let unreadable = UNREADABLE.iter().find(|(_, mark)| mark.find(&bytes).is_some());
            search.unreadable = search.unreadable.or(unreadable.map(|(format, _)| *format));
        }
        self.has_begun |= ready > 0;
        for start in self.guesses(&bytes, ready, search) {
            match &bytes[start..] {
                data @ [first, ..] if first & 6 == 2 => try_fixed(data, search),
                data if search.inflater().inflate(data).is_none() => {}
                data => self.follow(Encoding::Deflate, data, last, search),
            }
        }
        bytes.drain(..ready);
        self.held = bytes;
        if last {
            self.streams.drain(..).for_each(|stream| stream.finish(search));
        }
    }

    /// Where Brotli may start: at the layer's first byte, and after a blank line. Nearly any bytes begin
    /// like Brotli, so a window other than the usual one is tried only where a header names the format.
    fn brotli_starts(&self, bytes: &[u8], ready: usize, search: &Search) -> Vec<usize> {
        let is_declared =
            |start: usize| start == 0 && search.expects_brotli && search.is_unwrapped();
        let is_usual = |data: &[u8]| {
            data.len() >= 2 * SIGNIFICANT
                && data[0] & 0xf == USUAL_BROTLI_WINDOW
                && !data[..2 * SIGNIFICANT].iter().all(|&byte| is_text(byte))
        };
        let first = (!self.has_begun && ready > 0).then_some(0);
        let starts = first.into_iter().chain(after_blank_lines(bytes, ready));
        starts
            .filter(|&start| is_declared(start) || search.may_guess() && is_usual(&bytes[start..]))
            .collect()
    }

    /// Where a bare stream may start: about the first binary byte, and after a blank line.
    fn guesses(&mut self, bytes: &[u8], ready: usize, search: &mut Search) -> Vec<usize> {
        if !search.may_guess() {
            return Vec::new();
        }
        let plausible = |&start: &usize| {
            let data = &bytes[start..];
            // The low three bits are a block's header: a final one with the fixed codes, or any
            // with dynamic ones. A stored block gives its length, and that length inverted.
            let is_stored = matches!(*data, [0 | 1, a, b, c, d, ..] if [a, b] == [!c, !d]);
            data.len() >= SIGNIFICANT
                && (matches!(data[0] & 7, 0b011..=0b101) || is_stored)
                && !data.iter().take(2 * SIGNIFICANT).all(|&byte| is_text(byte))
        };
        let mut starts: Vec<_> = after_blank_lines(bytes, ready).filter(plausible).collect();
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
        let Some(mut stream) = Stream::new(encoding) else {
            search.exhausted = true;
            return;
        };
        let goes_on = stream.feed(data, search) && !last;
        if goes_on && self.streams.len() < MAX_STREAMS {
            self.streams.push(stream);
        } else {
            search.exhausted |= goes_on;
            stream.finish(search);
        }
    }
}

/// Where each part of a multipart body begins, of those whose blank line starts before `ready`.
fn after_blank_lines(bytes: &[u8], ready: usize) -> impl Iterator<Item = usize> {
    let returns = memchr::memchr_iter(b'\r', &bytes[..ready]);
    returns.filter(|&at| bytes[at..].starts_with(b"\r\n\r\n")).map(|at| at + 4)
}

/// Tries a bare stream that starts with the fixed codes, which compressors use only for short
/// input.
///
/// Almost anything decodes with them, until it has a reference to before the start, which nonsense soon has.
fn try_fixed(data: &[u8], search: &mut Search) {
    let output = search.inflater().inflate(&data[..data.len().min(FIXED_CODES_BYTES)]);
    if let Some(output) = output.filter(|it| it.len() >= SIGNIFICANT).map(<[u8]>::to_vec) {
        let mut child = Child::new(Encoding::Deflate, search);
        child.feed(&output, search);
        child.finish(search);
    }
}

/// Whether `bytes` starts with a zip file's entry that is encrypted, or is neither stored nor deflated.
fn is_closed_zip(bytes: &[u8]) -> bool {
    matches!(*bytes, [b'P', b'K', 3, 4, ..=63, 0, flags, _, method, 0, ..] if flags & 1 == 1 || ![0, 8].contains(&method))
}

/// The deflate data in the wrapper that `bytes` starts with.
fn strip_wrapper(bytes: &[u8]) -> Option<(Encoding, &[u8])> {
    let length = |bytes: &[u8], at: usize| {
        Some(usize::from(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?)))
    };
    match *bytes {
        [0x78, 0x01 | 0x5e | 0x9c | 0xda, ref data @ ..] => Some((Encoding::Deflate, data)),
        [b'P', b'K', 3, 4, _, _, flags, _, 8, 0, ..] if flags & 1 == 0 => {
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
