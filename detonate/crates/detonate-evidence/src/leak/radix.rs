//! Decodes runs of base64, base32 and hex. Where a run really starts is unknown, so each is decoded
//! at every alignment.

use super::Encoding;
use super::layer::{Child, Search, has_text};
use super::needles::GRAM;

/// In a table: a byte that may stand between digits, and one that ends a run.
const SKIP: u8 = 0xfe;
const STOP: u8 = 0xff;
/// The fewest bytes that can hold a telling part in compressed form.
const COMPRESSED: usize = 16;
/// The longest pattern, in digits, that is too short to hold a telling part.
const PATTERN: usize = 16;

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
    // With both cases in one alphabet, nearly all text would be a run.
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

/// The current run of each alphabet.
#[derive(Default)]
pub(super) struct Radixes([Run; 4]);

impl Radixes {
    /// Reads `text`, which `ends` a stretch of text or is continued by the next call.
    pub fn feed(&mut self, text: &[u8], ends: bool, search: &mut Search) {
        for (run, alphabet) in self.0.iter_mut().zip(&ALPHABETS) {
            // Short runs end every few bytes, at random. This loop has no branch on them.
            let mut length = run.digits.len();
            let mut enough =
                if run.children.is_empty() { (GRAM * 8).div_ceil(alphabet.bits) } else { 0 };
            let mut digits = std::mem::take(&mut run.digits);
            digits.resize(length + text.len() + 1, 0);
            for &byte in text {
                let digit = alphabet.table[usize::from(byte)];
                digits[length] = digit;
                if (digit == STOP) & (length >= enough) {
                    run.digits.extend_from_slice(&digits[..length]);
                    run.end(alphabet, search);
                    enough = (GRAM * 8).div_ceil(alphabet.bits);
                }
                length = (length + usize::from(digit < SKIP)) * usize::from(digit != STOP);
            }
            digits.truncate(length);
            run.digits = digits;
            if ends {
                run.end(alphabet, search);
            } else {
                run.flush(alphabet, search);
            }
        }
    }
}

#[derive(Default)]
struct Run {
    digits: Vec<u8>,
    /// One for each alignment, once the run has outlasted a chunk.
    children: Vec<Child>,
}

impl Run {
    /// Decodes the whole groups of eight digits that every alignment has, and keeps the rest.
    fn flush(&mut self, alphabet: &Alphabet, search: &mut Search) {
        self.drop_filler();
        let count = self.digits.len().saturating_sub(alphabet.period) / 8 * 8;
        if count < 256 {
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

    /// Drops a repeated pattern that the run starts with. It holds nothing, and decodes to another
    /// pattern again and again, which would exhaust the search.
    fn drop_filler(&mut self) {
        if self.digits.len() < 4 * PATTERN || !self.children.is_empty() {
            return;
        }
        let digits = &self.digits[GRAM..];
        let repeats =
            |period| digits.iter().zip(&digits[period..]).take_while(|(a, b)| a == b).count();
        if let Some(length) = (1..=PATTERN).map(repeats).find(|&length| length >= 2 * PATTERN) {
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
                let is_promising = bytes.len() >= COMPRESSED || has_text(&bytes);
                let begin = || is_promising.then(|| Child::new(alphabet.encoding, search));
                let Some(mut child) = children.next().or_else(begin) else { continue };
                child.feed(&bytes, search);
                child.finish(search);
            }
        }
        self.digits.clear();
    }
}
