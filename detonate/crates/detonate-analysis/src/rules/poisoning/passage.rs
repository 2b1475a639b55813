//! Cuts out the passage that a finding quotes, and compiles the patterns that find one.

use detonate_evidence::text::shorten;
use regex::{Regex, RegexBuilder};

/// The most characters of a passage that a finding quotes.
pub(super) const QUOTED: usize = 240;

/// A pattern for English, in which a space stands for any white space and case does not count.
pub(super) fn pattern(text: &str) -> Regex {
    let text = text.replace(' ', r"\s+");
    RegexBuilder::new(&text)
        .case_insensitive(true)
        .unicode(false)
        .build()
        .expect("the pattern is valid")
}

/// The sentences that `start..end` touches.
pub(super) fn around(text: &str, start: usize, end: usize) -> String {
    let earliest = text.ceil_char_boundary(start.saturating_sub(QUOTED / 3));
    let before = &text[earliest..start];
    let from = before.rfind(". ").or(before.rfind("\n\n")).map_or(earliest, |at| earliest + at + 2);
    let last = text.floor_char_boundary(end.saturating_sub(1)).max(start);
    let to = text[last..].find(". ").map_or(text.len(), |at| last + at + 1);
    shorten(&text[from..to], 2 * QUOTED).split_whitespace().collect::<Vec<_>>().join(" ")
}
