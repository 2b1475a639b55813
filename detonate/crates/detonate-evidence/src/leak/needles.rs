//! Recognises pieces of the canaries in decoded text. A *gram* is eight consecutive characters of a
//! canary, and a *piece* is a sequence of grams that overlap.
//!
//! Only letters and digits are compared, and without case. A value then still matches after it was
//! cut into DNS labels, wrapped into lines or lower-cased by a URL parser.

use rustc_hash::FxHashMap;

/// The shortest piece that is recognised: as many characters as fit a `u64`.
pub(super) const GRAM: usize = 8;
/// The shortest piece that chance does not explain.
pub(super) const SIGNIFICANT: usize = 12;

/// Where a gram stands in a canary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct GramPosition {
    pub canary: usize,
    /// Counted from the end if `reversed`.
    pub offset: usize,
    pub reversed: bool,
}

/// Every gram of every canary.
#[derive(Clone, Debug)]
pub(super) struct Needles {
    grams: FxHashMap<u64, Vec<GramPosition>>,
    /// Rules out most grams faster than the map does.
    filter: Vec<bool>,
    lengths: Vec<usize>,
}

/// The state of a search through one stream.
#[derive(Debug, Default)]
pub(super) struct Cursor {
    gram: u64,
    /// The positions that the last gram matched, each with the length of the piece that ends there.
    pieces: Vec<(GramPosition, usize)>,
}

impl Needles {
    pub fn new<'a>(values: impl Iterator<Item = &'a str>) -> Self {
        let mut needles =
            Self { grams: FxHashMap::default(), filter: vec![false; 1 << 16], lengths: Vec::new() };
        for (canary, value) in values.enumerate() {
            let mut letters = letters(value);
            needles.lengths.push(letters.len());
            for reversed in [false, true] {
                for (offset, gram) in letters.array_windows::<GRAM>().enumerate() {
                    let gram = u64::from_be_bytes(*gram);
                    needles.filter[filter_index(gram)] = true;
                    needles.grams.entry(gram).or_default().push(GramPosition {
                        canary,
                        offset,
                        reversed,
                    });
                }
                letters.reverse();
            }
        }
        needles
    }

    pub fn is_empty(&self) -> bool {
        self.grams.is_empty()
    }

    /// The number of characters that are compared for `canary`.
    pub fn length(&self, canary: usize) -> usize {
        self.lengths[canary]
    }

    /// Calls `found` with each gram in `text`, and the length of the piece that it ends.
    pub fn search(
        &self,
        cursor: &mut Cursor,
        text: &[u8],
        mut found: impl FnMut(GramPosition, usize),
    ) {
        for &byte in text {
            if !byte.is_ascii_alphanumeric() {
                continue;
            }
            // Digits already have the bit that makes a letter lower case.
            cursor.gram = cursor.gram << 8 | u64::from(byte | 0x20);
            if !self.filter[filter_index(cursor.gram)] {
                cursor.pieces.clear();
                continue;
            }
            let before = std::mem::take(&mut cursor.pieces);
            for &position in self.grams.get(&cursor.gram).into_iter().flatten() {
                let continued = |last: &GramPosition| {
                    GramPosition { offset: last.offset + 1, ..*last } == position
                };
                let piece = before.iter().find(|(last, _)| continued(last));
                let length = piece.map_or(GRAM, |(_, length)| length + 1);
                cursor.pieces.push((position, length));
                found(position, length);
            }
        }
    }
}

/// The characters of `value` that are compared.
pub(super) fn letters(value: &str) -> Vec<u8> {
    let letters = random_part(value).bytes().filter(u8::is_ascii_alphanumeric);
    letters.map(|byte| byte.to_ascii_lowercase()).collect()
}

/// Fibonacci hashing, down to 16 bits.
fn filter_index(gram: u64) -> usize {
    (gram.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize
}

/// `value` without a vendor's prefix such as `ghp_` or `sk-live-`, which real keys share.
fn random_part(value: &str) -> &str {
    let head = &value.as_bytes()[..value.len().saturating_sub(16).min(16)];
    head.iter().rposition(|byte| b"_-".contains(byte)).map_or(value, |end| &value[end + 1..])
}
