//! One layer of the search, and the bounds that all layers share. A layer works in chunks. It gives
//! all of a chunk to the decompressors, and each *stretch* of printable text to the matcher and the
//! other decoders.

use super::compressed::Decompressors;
use super::decimal::Decimals;
use super::decompress::Inflater;
use super::escapes::Escapes;
use super::fingerprint::{Fingerprints, Seen, Window};
use super::needles::{Cursor, GRAM, GramPosition, Needles, SIGNIFICANT};
use super::radix::Radixes;
use super::wide::WideText;
use super::{Encoding, Found, Hit};

/// How much a layer gathers before it processes them.
pub(super) const CHUNK: usize = 16 << 10;
/// The deepest nesting of encodings.
const MAX_DEPTH: usize = 10;
/// The most layers at one time. Each holds about a chunk, and perhaps a decompressor.
const MAX_LAYERS: usize = 192;
/// The decoded bytes that any input may cause, and the further bytes for each of its own.
const BASE_WORK: usize = 64 << 20;
const WORK_PER_BYTE: usize = 48;
/// The most decoded text that is kept for a caller.
const MAX_DECODED: usize = 4 << 20;
/// How often a search guesses at the start of a deflate stream that has no header.
const MAX_GUESSES: usize = 192;
/// How many such streams it follows inside each other.
const MAX_NESTED_GUESSES: usize = 3;

/// What all layers of one search share.
pub(super) struct Search<'a> {
    needles: &'a Needles,
    files: &'a Fingerprints,
    seen: Seen,
    /// Each stretch of text that a decoder has yielded, if those are wanted.
    pub decoded: Option<Vec<u8>>,
    /// The encodings around the layer that is working.
    path: Vec<Encoding>,
    hits: Vec<Hit>,
    /// The decoded bytes that are still allowed.
    work: usize,
    layers: usize,
    pub guesses: usize,
    /// Made for the first guess.
    inflater: Option<Inflater>,
    pub exhausted: bool,
    /// Whether the sender says that the input is in Brotli, perhaps inside another compression.
    pub expects_brotli: bool,
    /// See [`Found::unreadable`].
    pub unreadable: Option<&'static str>,
}

impl<'a> Search<'a> {
    pub fn new(needles: &'a Needles, files: &'a Fingerprints) -> Self {
        Self {
            needles,
            files,
            seen: Seen::default(),
            decoded: None,
            path: Vec::new(),
            hits: Vec::new(),
            work: BASE_WORK,
            layers: 0,
            guesses: MAX_GUESSES,
            inflater: None,
            exhausted: false,
            expects_brotli: false,
            unreadable: None,
        }
    }

    /// Whether the layer that is working is the input itself, or has only been decompressed.
    pub fn is_unwrapped(&self) -> bool {
        use Encoding::{Brotli, Deflate, Gzip, Zstandard};
        self.path.iter().all(|outer| matches!(outer, Brotli | Deflate | Gzip | Zstandard))
    }

    /// Whether the layer that is working may guess at a stream with no header. Random bytes can decompress to
    /// a repetition that looks like such a stream again, for ever.
    pub fn may_guess(&self) -> bool {
        let is_bare = |outer: &&Encoding| matches!(outer, Encoding::Brotli | Encoding::Deflate);
        self.path.iter().filter(is_bare).count() < MAX_NESTED_GUESSES
    }

    pub fn inflater(&mut self) -> &mut Inflater {
        self.inflater.get_or_insert_with(Inflater::new)
    }

    /// Allows the work that `bytes` more input may cause.
    pub fn add_input(&mut self, bytes: usize) {
        self.work = self.work.saturating_add(bytes.saturating_mul(WORK_PER_BYTE));
    }

    pub fn into_found(self) -> Found {
        let is_significant = |hit: &Hit| hit.longest >= SIGNIFICANT.min(hit.seen.len());
        let (hits, traces) = self.hits.into_iter().partition(is_significant);
        let Self { exhausted, unreadable, .. } = self;
        Found { hits, traces, files: self.files.hits(&self.seen), exhausted, unreadable }
    }

    fn record_match(&mut self, position: GramPosition, piece: usize) {
        let length = self.needles.length(position.canary);
        let known = self.hits.iter().position(|hit| hit.canary == position.canary);
        let index = known.unwrap_or_else(|| {
            let seen = vec![false; length];
            self.hits.push(Hit {
                canary: position.canary,
                encodings: Vec::new(),
                seen,
                longest: 0,
            });
            self.hits.len() - 1
        });
        let hit = &mut self.hits[index];
        let start =
            if position.reversed { length - GRAM - position.offset } else { position.offset };
        hit.seen[start..start + GRAM].fill(true);
        let simpler = piece == hit.longest && self.path.len() < hit.encodings.len();
        if piece > hit.longest || simpler {
            hit.longest = piece;
            hit.encodings.clone_from(&self.path);
            hit.encodings.extend(position.reversed.then_some(Encoding::Reversed));
        }
    }
}

/// A layer for what one decoder yields. Past a bound it has no layer, and the search is exhausted.
pub(super) struct Child {
    encoding: Encoding,
    layer: Option<Box<Layer>>,
}

impl Child {
    pub fn new(encoding: Encoding, search: &mut Search) -> Self {
        let fits = search.path.len() < MAX_DEPTH && search.layers < MAX_LAYERS;
        search.layers += usize::from(fits);
        search.exhausted |= !fits;
        Self { encoding, layer: fits.then(Box::default) }
    }

    /// Returns whether it is worth decoding more.
    pub fn feed(&mut self, bytes: &[u8], search: &mut Search) -> bool {
        let Some(layer) = &mut self.layer else { return false };
        let Some(work) = search.work.checked_sub(bytes.len()) else {
            search.exhausted = true;
            return false;
        };
        search.work = work;
        search.path.push(self.encoding);
        layer.feed(bytes, search);
        search.path.pop();
        true
    }

    pub fn finish(self, search: &mut Search) {
        let Some(mut layer) = self.layer else { return };
        search.path.push(self.encoding);
        layer.finish(search);
        search.path.pop();
        search.layers -= 1;
    }
}

/// Searches one stream, and decodes what looks encoded in it.
#[derive(Default)]
pub(super) struct Layer {
    pending: Vec<u8>,
    /// Whether the last chunk ended inside a stretch of text.
    in_text: bool,
    cursor: Cursor,
    window: Window,
    radixes: Radixes,
    decimals: Decimals,
    escapes: Escapes,
    wide: WideText,
    decompressors: Decompressors,
}

impl Layer {
    pub fn feed(&mut self, bytes: &[u8], search: &mut Search) {
        for piece in bytes.chunks(CHUNK) {
            self.pending.extend_from_slice(piece);
            if self.pending.len() >= CHUNK {
                self.process(false, search);
            }
        }
    }

    pub fn finish(&mut self, search: &mut Search) {
        self.process(true, search);
    }

    fn process(&mut self, last: bool, search: &mut Search) {
        let mut chunk = std::mem::take(&mut self.pending);
        if !search.files.is_empty() {
            search.files.search(&mut self.window, &chunk, &mut search.seen);
        }
        self.decompressors.feed(&chunk, last, search);
        self.wide.feed(&chunk, last, search);
        let mut rest = &chunk[..];
        loop {
            if !self.in_text {
                rest = skip_binary(rest);
            }
            let length = rest.iter().position(|&byte| !is_text(byte)).unwrap_or(rest.len());
            let ends = length < rest.len() || last;
            if self.in_text || !ends || length >= GRAM {
                self.read_text(&rest[..length], ends, search);
            }
            self.in_text = !ends;
            let Some(after) = rest.get(length + 1..) else { break };
            rest = after;
        }
        chunk.clear();
        self.pending = chunk;
    }

    fn read_text(&mut self, text: &[u8], ends: bool, search: &mut Search) {
        let needles = search.needles;
        needles
            .search(&mut self.cursor, text, |position, piece| search.record_match(position, piece));
        if let Some(decoded) = search.decoded.as_mut().filter(|_| !search.path.is_empty())
            && decoded.len() < MAX_DECODED
        {
            decoded.extend_from_slice(text);
            decoded.extend(ends.then_some(0));
        }
        self.radixes.feed(text, ends, search);
        self.decimals.feed(text, ends, search);
        self.escapes.feed(text, ends, search);
    }
}

static IS_BINARY: [u8; 256] = {
    let (mut table, mut byte) = ([0; 256], 0);
    while byte < table.len() {
        table[byte] = !matches!(byte as u8, b' '..=b'~' | b'\t' | b'\n' | b'\r') as u8;
        byte += 1;
    }
    table
};

pub(super) fn is_text(byte: u8) -> bool {
    IS_BINARY[usize::from(byte)] == 0
}

/// Whether `bytes` has a gram's worth of text.
pub(super) fn has_text(bytes: &[u8]) -> bool {
    skip_binary(bytes).len() >= GRAM
}

/// Skips to where a gram's worth of text may start, looking at few of the bytes on the way.
fn skip_binary(mut bytes: &[u8]) -> &[u8] {
    while let Some(window) = bytes.first_chunk::<GRAM>() {
        let binary = u64::from_be_bytes(window.map(|byte| IS_BINARY[usize::from(byte)]));
        if binary == 0 {
            break;
        }
        bytes = &bytes[GRAM - binary.trailing_zeros() as usize / 8..];
    }
    bytes
}
