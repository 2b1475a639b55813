//! Recognises the content of the user's files, from a bounded fingerprint of each.
//!
//! A *block* is 16 consecutive bytes of a file, without ASCII's spaces and punctuation and without case.
//! So content still matches after it was quoted, wrapped or reformatted. A *fingerprint* is the hashes
//! of some of a file's blocks. A file is seen if three of them are, or all that it has.

use rustc_hash::FxHashMap;

/// The bytes of a block: as many as fit a `u128`.
const BLOCK: usize = 16;
/// How many blocks chance does not explain.
const SIGNIFICANT: usize = 3;
/// So many blocks are taken from a file's start, and after them each `STRIDE`th.
const LEADING: usize = 32;
const STRIDE: usize = 8;
/// A block with fewer different bytes is filler, which many files and requests have.
const MIN_VARIETY: usize = 6;
/// The most files that one block is known for.
const MAX_SHARERS: usize = 64;
/// How many of a file's blocks a [`FileHit`] names.
const NAMED: usize = 8;
/// The filter has this many bits for each block, which keeps that of a few files in the fastest cache.
const FILTER_BITS_PER_BLOCK: usize = 256;
const MAX_FILTER_WORDS: usize = 1 << 17;
/// How many bytes are filtered before their blocks are looked up.
const BATCH: usize = 1024;

/// The fingerprints of a set of files, each known by the order in which it was added.
#[derive(Clone, Debug, Default)]
pub struct Fingerprints {
    /// The files that have each block.
    blocks: FxHashMap<u64, Vec<u32>>,
    /// Rules out most blocks faster than the map does.
    filter: Vec<u64>,
    /// How many blocks each file has.
    sizes: Vec<usize>,
}

/// What was seen of one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileHit {
    /// Its place among the [`Fingerprints`].
    pub file: usize,
    /// Some of the blocks that were seen, for [`holds_blocks`].
    pub blocks: Vec<u32>,
}

/// The last block of one stream.
#[derive(Debug, Default)]
pub(super) struct Window([u8; BLOCK]);

impl Window {
    /// Takes the next bytes, and gives `visit` the hash of each block that one of them ends.
    fn feed(&mut self, bytes: &[u8], mut visit: impl FnMut(u64)) {
        let mut kept = [0; BLOCK + BATCH];
        for batch in bytes.chunks(BATCH) {
            kept[..BLOCK].copy_from_slice(&self.0);
            // A branch here would be mispredicted all through binary data.
            let mut end = BLOCK;
            for &byte in batch {
                let byte = KEPT[usize::from(byte)];
                kept[end] = byte;
                end += usize::from(byte != 0);
            }
            for block in kept[1..end].array_windows() {
                visit(hash(u128::from_be_bytes(*block)));
            }
            self.0.copy_from_slice(&kept[end - BLOCK..end]);
        }
    }
}

/// The blocks that one search has seen.
#[derive(Debug, Default)]
pub(super) struct Seen(rustc_hash::FxHashSet<u64>);

impl Fingerprints {
    /// Adds a file, by as much of its start as the caller cares to read.
    pub fn add(&mut self, content: &[u8]) {
        let bytes: Vec<u8> = content.iter().copied().filter_map(kept).collect();
        let whole = bytes.as_chunks::<BLOCK>().0.iter().enumerate();
        let chosen = whole.filter(|(at, _)| *at < LEADING || at % STRIDE == 0).map(|(_, it)| it);
        // The last block may overlap the one before. It tells short files apart.
        let last = bytes.last_chunk::<BLOCK>().filter(|_| bytes.len() < SIGNIFICANT * BLOCK);
        let (file, mut size) = (self.sizes.len() as u32, 0);
        let varied = chosen.chain(last).filter(|block| is_varied(block));
        let hashes: Vec<_> = varied.map(|block| hash(u128::from_be_bytes(*block))).collect();
        self.grow_filter(self.blocks.len() + hashes.len());
        for hash in hashes {
            let sharers = self.blocks.entry(hash).or_default();
            if sharers.last() != Some(&file) {
                size += 1;
                sharers.extend((sharers.len() < MAX_SHARERS).then_some(file));
            }
            let (word, bit) = filter_place(hash, self.filter.len());
            self.filter[word] |= bit;
        }
        self.sizes.push(size);
    }

    fn grow_filter(&mut self, blocks: usize) {
        let words = (blocks * FILTER_BITS_PER_BLOCK / 64).next_power_of_two().min(MAX_FILTER_WORDS);
        if words > self.filter.len() {
            self.filter = vec![0; words];
            for (word, bit) in self.blocks.keys().map(|&hash| filter_place(hash, words)) {
                self.filter[word] |= bit;
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// Notes in `seen` each known block that ends in `bytes`.
    pub(super) fn search(&self, window: &mut Window, bytes: &[u8], seen: &mut Seen) {
        window.feed(bytes, |hash| {
            let (word, bit) = filter_place(hash, self.filter.len());
            if self.filter[word] & bit != 0 && self.blocks.contains_key(&hash) {
                seen.0.insert(hash);
            }
        });
    }

    /// The files that `seen` shows, in the order of their adding.
    pub(super) fn hits(&self, seen: &Seen) -> Vec<FileHit> {
        let pairs = seen
            .0
            .iter()
            .flat_map(|hash| self.blocks[hash].iter().map(|&file| (file as usize, short(*hash))));
        let mut pairs: Vec<_> = pairs.collect();
        pairs.sort_unstable();
        let of_files = pairs.chunk_by(|a, b| a.0 == b.0);
        let shown =
            of_files.filter(|of_one| of_one.len() >= SIGNIFICANT.min(self.sizes[of_one[0].0]));
        let hit = |of_one: &[(usize, u32)]| FileHit {
            file: of_one[0].0,
            blocks: of_one.iter().take(NAMED).map(|(_, block)| *block).collect(),
        };
        shown.map(hit).collect()
    }
}

/// Whether `texts` together hold all of the `blocks` that a [`FileHit`] named.
pub fn holds_blocks<'a>(texts: impl Iterator<Item = &'a str>, blocks: &[u32]) -> bool {
    let (mut missing, mut window) = (blocks.to_vec(), Window::default());
    for text in texts {
        window.feed(text.as_bytes(), |hash| missing.retain(|block| *block != short(hash)));
    }
    missing.is_empty()
}

static KEPT: [u8; 256] = {
    let (mut table, mut byte) = ([0; 256], 0);
    while byte < table.len() {
        if byte >= 0x80 || (byte as u8).is_ascii_alphanumeric() {
            table[byte] = (byte as u8).to_ascii_lowercase();
        }
        byte += 1;
    }
    table
};

fn kept(byte: u8) -> Option<u8> {
    Some(KEPT[usize::from(byte)]).filter(|&kept| kept != 0)
}

fn is_varied(block: &[u8; BLOCK]) -> bool {
    (0..BLOCK).filter(|&at| !block[..at].contains(&block[at])).count() >= MIN_VARIETY
}

/// The evidence stores part of this, so it must never change.
fn hash(block: u128) -> u64 {
    let high = ((block >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (high.rotate_left(31) ^ block as u64).wrapping_mul(0xff51_afd7_ed55_8ccd)
}

fn short(hash: u64) -> u32 {
    (hash >> 32) as u32
}

/// The word and the bit of `hash` in a filter of `words`, which is a power of two.
fn filter_place(hash: u64, words: usize) -> (usize, u64) {
    ((hash >> 40) as usize & (words - 1), 1 << (hash >> 58))
}

#[cfg(test)]
mod tests {
    use std::io::Write as _;

    use data_encoding::BASE64;
    use flate2::write::GzEncoder;

    use super::super::Finder;
    use super::*;

    const NOTE: &str = "# Notes\n\nHello from a sample note.\n";
    const LETTER: &str = "Dear Ms Smith,\nthe merger with the northern branch closes on Friday.\n\
                          Please keep the price of 4.2 million to yourself until then.\n";
    const POEM: &str = "床前明月光，疑是地上霜。\n举头望明月，低头思故乡。\n";

    fn found(sent: impl AsRef<[u8]>) -> Vec<FileHit> {
        let mut files = Fingerprints::default();
        [NOTE, LETTER, POEM, "short", &"0".repeat(200)]
            .iter()
            .for_each(|it| files.add(it.as_bytes()));
        Finder::new(&[]).with_files(files).find(sent.as_ref()).files
    }

    fn files(sent: impl AsRef<[u8]>) -> Vec<usize> {
        found(sent).iter().map(|hit| hit.file).collect()
    }

    #[test]
    fn content_is_found_however_it_is_wrapped() {
        for (file, content) in [NOTE, LETTER, POEM].into_iter().enumerate() {
            let mut gzip = GzEncoder::new(Vec::new(), <_>::default());
            gzip.write_all(content.as_bytes()).unwrap();
            let form: String = url::form_urlencoded::byte_serialize(content.as_bytes()).collect();
            let json = serde_json::json!({ "content": content }).to_string();
            for sent in [content.to_uppercase(), form, json, BASE64.encode(&gzip.finish().unwrap())]
            {
                assert_eq!(files(&sent), [file], "{sent}");
            }
        }
        assert_eq!(files(&LETTER[20..110]), [1]);
    }

    #[test]
    fn a_phrase_or_filler_in_common_is_not_a_file() {
        for sent in ["Hello from a sample call.", &LETTER[..40], "short", &"0".repeat(200)] {
            assert_eq!(files(sent), [0; 0], "{sent}");
        }
    }

    #[test]
    fn the_blocks_of_a_hit_are_known_again() {
        let blocks = &found(LETTER)[0].blocks;
        assert!(holds_blocks(["a title", LETTER].into_iter(), blocks));
        assert!(!holds_blocks([NOTE, &LETTER[..40]].into_iter(), blocks));
        assert_eq!(short(hash(u128::from_be_bytes(*b"noteshellofromas"))), 2_643_342_224);
    }
}
