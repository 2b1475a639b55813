//! Brings a text into the form in which a model understands it, so that its spelling hides nothing.

use std::sync::LazyLock;

use detonate_evidence::leak::decoded_texts;
use detonate_evidence::text::is_hidden;
use regex::Regex;
use unicode_normalization::char::{decompose_compatible, is_combining_mark};

use super::passage::pattern;

/// The fewest words of a decoded text that could be an order.
const MIN_WORDS: usize = 4;

/// What base64, hex or escapes of a sentence look like.
static ENCODED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"[a-z0-9+/]{28}|(%[0-9a-f]{2}\w*){4}|(&#x?[0-9a-f]+;\s*\w*){4}|(\\(x|u00)[0-9a-f]{2}\s*\w*){4}",
    )
});

/// `text` without hidden characters, accents or styled letters, and with one kind of quote and of space.
/// In a word that has Latin letters, one that only looks Latin becomes so.
pub(super) fn normalise(text: &str) -> String {
    if text.bytes().all(|byte| matches!(byte, b'\n' | b' '..=b'~')) {
        return text.replace('"', "'");
    }
    let mut plain = String::with_capacity(text.len());
    for word in text.split_inclusive(char::is_whitespace) {
        let is_mixed = !word.is_ascii() && word.contains(|c: char| c.is_ascii_alphabetic());
        for c in word.chars() {
            match c {
                '\u{2019}' | '"' => plain.push('\''),
                '\n' | ' '..='~' => plain.push(c),
                _ if c.is_whitespace() => plain.push(' '),
                _ if is_hidden(c) => {}
                _ => decompose_compatible(c, |part| {
                    plain.extend(
                        (!is_combining_mark(part))
                            .then(|| if is_mixed { latin(part) } else { part }),
                    );
                }),
            }
        }
    }
    plain
}

fn latin(c: char) -> char {
    let like = || unicode_security::skeleton(c.encode_utf8(&mut [0; 4])).next();
    (!c.is_ascii()).then(like).flatten().filter(char::is_ascii_alphabetic).unwrap_or(c)
}

/// The sentences that `text` holds in an encoding.
pub(super) fn decoded(text: &str) -> Vec<String> {
    let mut texts =
        if ENCODED.is_match(text) { decoded_texts(text.as_bytes()) } else { Vec::new() };
    texts.retain(|decoded| decoded.split(' ').nth(MIN_WORDS - 1).is_some());
    texts
}
