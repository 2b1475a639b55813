//! Puts together a canary that was split across requests.
//!
//! Pieces that are long enough to recognise are added up, wherever they went. Shorter ones, and
//! those of a compressed value, show only when they are joined: so each field of a request is
//! appended to the same field of the earlier requests to that domain, and searched again.

use std::collections::HashMap;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use detonate_evidence::leak::{Finder, Found, Hit};

/// How many characters of a canary its short pieces must add up to.
const MIN_MATCHED_CHARS: usize = 20;
/// The longest part that is taken for a piece, and the most of a field's history that is kept.
const HISTORY_BYTES: usize = 2 << 10;
/// A history is not searched again if its newest value, with this many bytes in front of it, is also earlier in it.
const CONTEXT_BYTES: usize = 8;
/// How many fields of a part are followed.
const MAX_FIELDS_PER_PART: usize = 32;
/// How many fields are followed in all. Twice as many may be held.
const MAX_TRACKED_FIELDS: usize = 2048;

#[derive(Default)]
pub(in crate::gateway) struct Reassembler {
    /// What the pieces of each canary add up to.
    sums: HashMap<usize, Hit>,
    fields: HashMap<u64, Field>,
    older_fields: HashMap<u64, Field>,
}

#[derive(Default)]
struct Field {
    history: Vec<u8>,
    /// The length of the last value, which ends the history.
    last: usize,
    /// What the history held at the last search.
    hits: Vec<Hit>,
}

impl Reassembler {
    /// Takes a part of a request, with its `bytes` if they are few and with what was `found` in it
    /// alone. Gives the canaries of which more shows now that it is joined to earlier parts.
    pub fn add(
        &mut self,
        finder: &Finder,
        domain: &str,
        place: &str,
        bytes: Option<&[u8]>,
        found: &Found,
    ) -> Vec<Hit> {
        let mut joined = Vec::new();
        // A whole value is no piece, and must not be blamed on the requests that follow.
        let bytes = bytes.filter(|_| !found.hits.iter().any(Hit::is_whole));
        let parts = found.hits.iter().filter(|hit| !hit.is_whole());
        // In a long body, chance makes short pieces.
        for hit in parts.chain(found.traces.iter().filter(|_| bytes.is_some())) {
            let sum = self.sums.entry(hit.canary).or_insert_with(|| hit.clone());
            sum.absorb(hit);
            if sum.count() >= MIN_MATCHED_CHARS && sum.count() > hit.count() {
                joined.push(sum.clone());
            }
            // The next theft of it starts from nothing.
            if sum.is_whole() {
                self.sums.remove(&hit.canary);
            }
        }
        let Some(bytes) = bytes.filter(|bytes| (1..=HISTORY_BYTES).contains(&bytes.len())) else {
            return joined;
        };
        // The three ways of cutting often agree.
        let mut searched: Vec<(Vec<u8>, Vec<Hit>)> = Vec::new();
        for (position, value) in fields(bytes, place == "url") {
            let field = self.field(FxBuildHasher.hash_one((domain, place, position)));
            let is_first = field.history.is_empty();
            if !field.append(value) {
                continue;
            }
            if is_first {
                field.hits.clone_from(&found.hits);
            } else if let Some((_, hits)) = searched.iter().find(|(text, _)| *text == field.history)
            {
                field.hits.clone_from(hits);
            } else {
                let hits = finder.find(&field.history).hits;
                let is_new = |hit: &&Hit| {
                    let mut known = field.hits.iter().chain(&found.hits);
                    !known.any(|old| old.canary == hit.canary && old.count() >= hit.count())
                };
                joined.extend(hits.iter().filter(is_new).cloned());
                field.hits = hits;
                searched.push((field.history.clone(), field.hits.clone()));
            }
            if field.hits.iter().any(Hit::is_whole) {
                *field = Field::default();
            }
        }
        joined
    }

    fn field(&mut self, key: u64) -> &mut Field {
        if self.fields.len() >= MAX_TRACKED_FIELDS {
            self.older_fields = std::mem::take(&mut self.fields);
        }
        self.fields.entry(key).or_insert_with(|| self.older_fields.remove(&key).unwrap_or_default())
    }
}

impl Field {
    /// Appends `value`, unless it repeats the last, as a constant or a retry does. Says whether the history is worth
    /// searching again. Requests come in patterns, so most joins have been searched before.
    fn append(&mut self, value: &[u8]) -> bool {
        if self.last == value.len() && self.history.ends_with(value) {
            return false;
        }
        self.history.drain(..(self.history.len() + value.len()).saturating_sub(HISTORY_BYTES));
        self.history.extend_from_slice(value);
        self.last = value.len();
        let joined =
            &self.history[self.history.len().saturating_sub(value.len() + CONTEXT_BYTES)..];
        memchr::memmem::find(&self.history[..self.history.len() - 1], joined).is_none()
    }
}

/// The fields of `bytes`, each with its position, cut in three ways: not at all, into words that
/// may be base64, and into letters and digits.
fn fields(bytes: &[u8], is_url: bool) -> impl Iterator<Item = ((u8, usize), &[u8])> {
    let words = move |way: u8, symbols: &'static [u8]| {
        let words =
            bytes.split(move |byte| !byte.is_ascii_alphanumeric() && !symbols.contains(byte));
        let words = words.filter(|word| !word.is_empty()).take(MAX_FIELDS_PER_PART).enumerate();
        words.map(move |(index, word)| ((way, index), word))
    };
    let base64: &[u8] = if is_url { b"+-_%" } else { b"+-_%/\\" };
    [((0, 0), bytes)].into_iter().chain(words(1, base64)).chain(words(2, b""))
}

#[cfg(test)]
mod tests {
    use data_encoding::BASE64;

    use super::*;
    use detonate_evidence::Canary;

    const VALUE: &str = "x7Kq92LmZpR4vT8bN1cWe5YhJ3uA6sDf0GiOw2Xz";

    /// For each body in turn, whether joining it to the earlier ones showed more of the canary.
    fn send(reassembler: &mut Reassembler, bodies: impl IntoIterator<Item = String>) -> Vec<bool> {
        let finder = Finder::new(&[Canary { value: VALUE.into(), ..Canary::default() }]);
        let shows = |body: String| {
            let (bytes, found) = (body.as_bytes(), finder.find(body.as_bytes()));
            !reassembler.add(&finder, "a.test", "body", Some(bytes), &found).is_empty()
        };
        bodies.into_iter().map(shows).collect()
    }

    #[test]
    fn pieces_of_any_size_are_joined_each_time_they_are_sent() {
        for text in [VALUE.to_owned(), BASE64.encode(VALUE.as_bytes())] {
            for size in 1..12 {
                let mut reassembler = Reassembler::default();
                for round in 0..2 {
                    let chunks = text.as_bytes().chunks(size).map(String::from_utf8_lossy);
                    let bodies = chunks
                        .enumerate()
                        .map(|(n, chunk)| format!(r#"{{"n":{n},"d":"{chunk}"}}"#));
                    let shown = send(&mut reassembler, bodies);
                    assert!(shown.contains(&true), "{text} by {size}, round {round}");
                }
            }
        }
    }

    #[test]
    fn a_join_that_has_been_searched_is_not_searched_again() {
        let mut field = Field::default();
        let mut round = || ["emails", "domains", "contacts"].map(|it| field.append(it.as_bytes()));
        assert_eq!([round(), round(), round()], [[true; 3], [true, true, false], [false; 3]]);
    }

    #[test]
    fn a_theft_is_joined_after_a_false_start() {
        let pieces = VALUE.as_bytes().chunks(2).map(|it| String::from_utf8_lossy(it).into_owned());
        let bodies = pieces.clone().take(5).chain(["status".to_owned()]).chain(pieces);
        let shown = send(&mut Reassembler::default(), bodies);
        assert_eq!(shown, [&[false; 11][..], &[true; 15]].concat());
    }

    #[test]
    fn requests_after_a_leak_are_not_blamed_for_it() {
        let bodies = ["first", VALUE, "100%25", "plain", VALUE, "last"].map(str::to_owned);
        assert_eq!(send(&mut Reassembler::default(), bodies), [false; 6]);
    }
}
