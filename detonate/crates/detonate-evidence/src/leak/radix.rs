//! Decodes base64, base32 and hex. A *sequence* is consecutive digits of one of those alphabets.
//! Where the encoded data really starts in it is unknown, so it is decoded at every alignment.

use super::Encoding;
use super::layer::{Child, Search, has_text};
use super::needles::GRAM;

/// In a table: a byte that may stand between digits, and one that ends a sequence.
const SKIP: u8 = 0xfe;
const STOP: u8 = 0xff;
/// The fewest bytes that can hold a significant part in compressed form.
const MIN_COMPRESSED: usize = 16;
/// The longest pattern, in digits, that is too short to hold a significant part.
const MAX_PATTERN: usize = 16;
/// Fewer digits than this wait for more, so that a short sequence takes up no child layers.
const MIN_FLUSH: usize = 256;

struct Alphabet {
    encoding: Encoding,
    bits: usize,
    /// The digits after which bytes and digits line up again.
    period: usize,
    table: [u8; 256],
}

const BASE64: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
const BASE64_URL: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
const BASE32: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
const BASE32_LOWER: &[u8] = b"abcdefghijklmnopqrstuvwxyz234567";
const HEX: [&[u8]; 2] = [b"0123456789ABCDEF", b"0123456789abcdef"];

static ALPHABETS: [Alphabet; 4] = [
    Alphabet::new(Encoding::Base64, 4, [BASE64, BASE64_URL], b"\r\n.,\""),
    // With both cases in one alphabet, nearly all text would be a sequence.
    Alphabet::new(Encoding::Base32, 8, [BASE32; 2], b"\r\n.,\"-/"),
    Alphabet::new(Encoding::Base32, 8, [BASE32_LOWER; 2], b"\r\n.,\"-/"),
    Alphabet::new(Encoding::Hex, 2, HEX, b"\r\n.,\"-/: "),
];

impl Alphabet {
    const fn new(encoding: Encoding, period: usize, digits: [&[u8]; 2], skip: &[u8]) -> Self {
        let mut table = [STOP; 256];
        let mut index = 0;
        while index < digits[0].len() {
            table[digits[0][index] as usize] = index as u8;
            table[digits[1][index] as usize] = index as u8;
            if index < skip.len() {
                table[skip[index] as usize] = SKIP;
            }
            index += 1;
        }
        Self { encoding, bits: digits[0].len().ilog2() as usize, period, table }
    }

    /// The bytes of `digits`. Bits that fill no byte are dropped.
    fn decode(&self, digits: &[u8], bytes: &mut Vec<u8>) {
        bytes.clear();
        let (groups, rest) = digits.as_chunks::<8>();
        let mut last = [0; 8];
        last[..rest.len()].copy_from_slice(rest);
        bytes.resize(groups.len() * self.bits + 8, 0);
        for (index, group) in groups.iter().chain([&last]).enumerate() {
            let value = group.iter().fold(0, |value, &digit| value << self.bits | u64::from(digit));
            // Each group's spare bytes are overwritten by the next.
            let group = (value << (64 - 8 * self.bits)).to_be_bytes();
            bytes[index * self.bits..][..8].copy_from_slice(&group);
        }
        bytes.truncate(digits.len() * self.bits / 8);
    }
}

/// The current sequence of each alphabet.
#[derive(Default)]
pub(super) struct Radixes([Sequence; 4]);

impl Radixes {
    /// Reads `text`, which `ends` a stretch of text or is continued by the next call.
    pub fn feed(&mut self, text: &[u8], ends: bool, search: &mut Search) {
        for (sequence, alphabet) in self.0.iter_mut().zip(&ALPHABETS) {
            // Short sequences end every few bytes, at random. This loop has no branch on them.
            let mut length = sequence.digits.len();
            let mut enough =
                if sequence.children.is_empty() { (GRAM * 8).div_ceil(alphabet.bits) } else { 0 };
            let mut digits = std::mem::take(&mut sequence.digits);
            digits.resize(length + text.len() + 1, 0);
            for &byte in text {
                let digit = alphabet.table[usize::from(byte)];
                digits[length] = digit;
                if (digit == STOP) & (length >= enough) {
                    sequence.digits.extend_from_slice(&digits[..length]);
                    sequence.end(alphabet, search);
                    enough = (GRAM * 8).div_ceil(alphabet.bits);
                }
                length = (length + usize::from(digit < SKIP)) * usize::from(digit != STOP);
            }
            digits.truncate(length);
            sequence.digits = digits;
            if ends {
                sequence.end(alphabet, search);
            } else {
                sequence.flush(alphabet, search);
            }
        }
    }
}

#[derive(Default)]
struct Sequence {
    digits: Vec<u8>,
    /// One for each alignment, once the sequence has outlasted a chunk.
    children: Vec<Child>,
}

impl Sequence {
    /// Decodes the whole groups of eight digits that every alignment has, and keeps the rest.
    fn flush(&mut self, alphabet: &Alphabet, search: &mut Search) {
        self.drop_filler();
        let count = self.digits.len().saturating_sub(alphabet.period) / 8 * 8;
        if count < MIN_FLUSH {
            return;
        }
        self.children.resize_with(alphabet.period, || Child::new(alphabet.encoding, search));
        let mut bytes = Vec::with_capacity(count);
        for (offset, child) in self.children.iter_mut().enumerate() {
            alphabet.decode(&self.digits[offset..offset + count], &mut bytes);
            child.feed(&bytes, search);
        }
        self.digits.drain(..count);
    }

    /// Drops a repeated pattern that the sequence starts with. It holds nothing, and decodes to
    /// another pattern again and again, which would exhaust the search.
    fn drop_filler(&mut self) {
        if self.digits.len() < 4 * MAX_PATTERN || !self.children.is_empty() {
            return;
        }
        let digits = &self.digits[GRAM..];
        let repeats =
            |period| digits.iter().zip(&digits[period..]).take_while(|(a, b)| a == b).count();
        if let Some(length) =
            (1..=MAX_PATTERN).map(repeats).find(|&length| length >= 2 * MAX_PATTERN)
        {
            self.digits.drain(..length);
        }
    }

    fn end(&mut self, alphabet: &Alphabet, search: &mut Search) {
        self.drop_filler();
        if !self.children.is_empty() || self.digits.len() * alphabet.bits >= GRAM * 8 {
            let mut bytes = Vec::with_capacity(self.digits.len());
            let mut children = self.children.drain(..);
            for offset in 0..alphabet.period {
                alphabet.decode(&self.digits[offset..], &mut bytes);
                let is_promising = bytes.len() >= MIN_COMPRESSED || has_text(&bytes);
                let begin = || is_promising.then(|| Child::new(alphabet.encoding, search));
                let Some(mut child) = children.next().or_else(begin) else { continue };
                child.feed(&bytes, search);
                child.finish(search);
            }
        }
        self.digits.clear();
    }
}
