//! Finds canary values and the user's files in bytes, under nested encodings, in bounded time and memory.
//!
//! The input streams through a tree of *layers*. Each layer searches its bytes, and its *decoders*
//! give whatever looks encoded in them to a child layer, decoded. A search that reaches one of its
//! bounds is *exhausted*, and may have missed something.

mod compressed;
mod decimal;
mod decompress;
mod escapes;
mod fingerprint;
mod layer;
mod needles;
mod radix;
#[cfg(test)]
mod tests;
mod wide;

use std::fmt;
use std::io::{self, Read};
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::fingerprint::{FileHit, Fingerprints, holds_blocks};
use self::layer::{Layer, Search};
use self::needles::Needles;
use crate::Canary;

/// A way to spell bytes that the search sees through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Encoding {
    /// Either alphabet.
    Base64,
    /// In either case.
    Base32,
    /// In either case.
    Hex,
    /// `104, 105`.
    Decimal,
    /// `%41`.
    UrlEscapes,
    /// `\u0041`, `\x41`, `\n`.
    JsonEscapes,
    /// `&#65;`.
    HtmlEscapes,
    /// gzip.
    Gzip,
    /// Bare, or in a zlib stream or a zip file.
    Deflate,
    /// Last character first.
    Reversed,
    /// Brotli.
    Brotli,
    /// Zstandard.
    Zstandard,
    /// UTF-16 or UTF-32, in either byte order.
    #[serde(rename = "utf-16")]
    Utf16,
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Base64 => "base64",
            Self::Base32 => "base32",
            Self::Hex => "hex",
            Self::Decimal => "decimal",
            Self::UrlEscapes => "URL escapes",
            Self::JsonEscapes => "JSON escapes",
            Self::HtmlEscapes => "HTML escapes",
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
            Self::Reversed => "reverse",
            Self::Brotli => "Brotli",
            Self::Zstandard => "Zstandard",
            Self::Utf16 => "UTF-16",
        })
    }
}

/// What was seen of one canary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hit {
    /// Its place in the list that the [`Finder`] was made from.
    pub canary: usize,
    /// The encodings around its longest piece, outermost first.
    pub encodings: Vec<Encoding>,
    /// For each letter and digit of its random part, whether it was seen.
    pub seen: Vec<bool>,
    /// The length of its longest piece.
    longest: usize,
}

impl Hit {
    /// Whether all of it was seen.
    pub fn is_whole(&self) -> bool {
        self.seen.iter().all(|&seen| seen)
    }

    /// Adds what was seen in another place, and takes its encodings.
    pub fn absorb(&mut self, other: &Self) {
        self.seen.iter_mut().zip(&other.seen).for_each(|(seen, also)| *seen |= also);
        self.encodings.clone_from(&other.encodings);
    }

    /// How many of its characters were seen.
    pub fn count(&self) -> usize {
        self.seen.iter().filter(|&&seen| seen).count()
    }
}

/// The result of a search.
#[derive(Clone, Debug, Default)]
pub struct Found {
    /// The canaries of which a significant part was seen: 12 letters and digits in a row.
    pub hits: Vec<Hit>,
    /// The canaries of which only shorter pieces were seen. Chance can produce one in a long input.
    pub traces: Vec<Hit>,
    /// The files of which a significant part was seen.
    pub files: Vec<FileHit>,
    /// Whether a bound on decoding was reached, so that some of the input was not searched.
    pub exhausted: bool,
    /// A compressed format in the input that the search cannot read, such as `xz`.
    pub unreadable: Option<&'static str>,
}

/// Searches for a run's canaries.
#[derive(Clone, Debug)]
pub struct Finder {
    needles: Needles,
    files: Fingerprints,
}

impl Finder {
    /// A finder for these canaries.
    pub fn new(canaries: &[Canary]) -> Self {
        let needles = Needles::new(canaries.iter().map(|canary| canary.value.as_str()));
        Self { needles, files: Fingerprints::default() }
    }

    /// Has it look for these files too.
    #[must_use]
    pub fn with_files(self, files: Fingerprints) -> Self {
        Self { files, ..self }
    }

    /// Whether `secret` is long enough that chance does not explain finding it.
    pub fn can_follow(secret: &str) -> bool {
        needles::letters(secret).len() >= needles::SIGNIFICANT
    }

    /// Searches `bytes`.
    pub fn find(&self, bytes: &[u8]) -> Found {
        self.search(false, |feed| {
            feed(bytes);
        })
    }

    /// Searches all that `reader` yields, without holding it.
    pub fn find_in(&self, reader: impl Read) -> io::Result<Found> {
        self.search_reader(false, reader)
    }

    /// [`Finder::find_in`], for input that is said to be in Brotli, which has no header to know it by.
    pub fn find_in_brotli(&self, reader: impl Read) -> io::Result<Found> {
        self.search_reader(true, reader)
    }

    fn search_reader(&self, expects_brotli: bool, mut reader: impl Read) -> io::Result<Found> {
        let mut outcome = Ok(());
        let mut buffer = vec![0; layer::CHUNK];
        let found = self.search(expects_brotli, |feed| {
            outcome = loop {
                match reader.read(&mut buffer) {
                    Ok(0) => break Ok(()),
                    Ok(count) => feed(&buffer[..count]),
                    Err(error) => break Err(error),
                }
            };
        });
        outcome.map(|()| found)
    }

    fn search(&self, expects_brotli: bool, source: impl FnOnce(&mut dyn FnMut(&[u8]))) -> Found {
        if self.needles.is_empty() && self.files.is_empty() {
            return Found::default();
        }
        let mut search = Search::new(&self.needles, &self.files);
        search.expects_brotli = expects_brotli;
        let mut root = Layer::default();
        source(&mut |bytes| {
            search.add_input(bytes.len());
            root.feed(bytes, &mut search);
        });
        root.finish(&mut search);
        search.into_found()
    }
}

/// The stretches of ASCII text that `bytes` holds in any of the encodings. Most are noise, since
/// whatever looks encoded is decoded.
pub fn decoded_texts(bytes: &[u8]) -> Vec<String> {
    static NOTHING: LazyLock<Finder> = LazyLock::new(|| Finder::new(&[]));
    let (mut search, mut root) = (Search::new(&NOTHING.needles, &NOTHING.files), Layer::default());
    search.decoded = Some(Vec::new());
    root.feed(bytes, &mut search);
    root.finish(&mut search);
    let decoded = search.decoded.unwrap_or_default();
    String::from_utf8_lossy(&decoded).split_terminator('\0').map(str::to_owned).collect()
}
