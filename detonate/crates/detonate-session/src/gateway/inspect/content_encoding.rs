//! Undoes the compression that an HTTP request names in its `Content-Encoding`.

use std::io::{self, BufRead as _, BufReader, ErrorKind, Read};
use std::sync::Arc;

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

use crate::gateway::spool::Spool;

/// The most codings of one body. Each takes a window of memory.
const MAX_CODINGS: usize = 4;
/// How much of a body is decompressed to see that it can be. The search has limits of its own.
const CHECKED_BYTES: u64 = 64 << 20;
const BUFFER_BYTES: usize = 16 << 10;

/// The codings in the lower-case `header`, outermost first, without those that leave a body legible.
fn codings(header: &str) -> impl Iterator<Item = &str> {
    let all = header.rsplit(',').map(str::trim);
    all.filter(|coding| !["", "identity", "aws-chunked"].contains(coding))
}

pub(super) fn names_brotli(header: &str) -> bool {
    codings(header).any(|coding| coding == "br")
}

/// `body` without the compression that `header` names.
pub(in crate::gateway) fn decode(
    header: &str,
    body: impl Read + 'static,
) -> io::Result<Box<dyn Read>> {
    let mut plain: Box<dyn Read> = Box::new(body);
    for (count, coding) in codings(header).enumerate() {
        let mut coded = BufReader::new(plain);
        plain = match coding {
            _ if count == MAX_CODINGS => return Err(ErrorKind::Unsupported.into()),
            "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(coded)),
            // The standard means zlib, whose first byte names method 8. Some clients leave it out.
            "deflate" => match coded.fill_buf()?.first().map(|byte| byte & 0xf) {
                Some(8) => Box::new(ZlibDecoder::new(coded)),
                _ => Box::new(DeflateDecoder::new(coded)),
            },
            "br" => Box::new(brotli_decompressor::Decompressor::new(coded, BUFFER_BYTES)),
            "zstd" => Box::new(zstd::Decoder::with_buffer(coded)?),
            _ => return Err(ErrorKind::Unsupported.into()),
        };
    }
    Ok(plain)
}

/// Whether the search can see what `body` holds. Some clients name a character set in this header, so
/// text counts as it stands.
pub(super) fn is_readable(header: &str, body: &Arc<Spool>) -> bool {
    let is_text = || {
        let is_plain = |c: char| !c.is_control() || c.is_whitespace();
        let start = body.head().utf8_chunks().next();
        // The head may end inside a character.
        start.is_none_or(|it| {
            it.valid().len() + 3 >= body.head().len() && it.valid().chars().all(is_plain)
        })
    };
    let decompress =
        || io::copy(&mut decode(header, body.reader())?.take(CHECKED_BYTES), &mut io::sink());
    codings(header).next().is_none() || decompress().is_ok() || is_text()
}
