//! Finds the characters that a model reads and a person does not see.

use detonate_evidence::text::is_hidden;

use super::Suspicion;
use super::passage::around;
use crate::Severity;
use crate::finding::Technique;

/// One or two stray characters come from pasting, and cannot carry a message.
const TELLING: usize = 4;
/// Content has a terminal's escapes and text from the web, so there only an unbroken run counts.
const TELLING_RUN: usize = 16;

pub(super) fn find(text: &str, is_listed: bool) -> Option<Suspicion> {
    let (mut tags, mut hidden, mut first) = (String::new(), 0, None);
    let (mut base, mut run, mut longest) = (' ', 0, 0);
    for (at, c) in text.char_indices() {
        if !is_hidden(c) || matches!(c, '\n' | '\r' | '\t') {
            (base, run) = (c, 0);
            continue;
        }
        run += 1;
        // Emoji and many scripts need joiners and selectors, and a region's flag is spelled in tags.
        let is_tag = ('\u{e0020}'..='\u{e007f}').contains(&c);
        let is_spelling = match c {
            _ if is_tag => base == '\u{1f3f4}' && run <= 7,
            '\u{200c}'..='\u{200f}' | '\u{61c}' | '\u{fe00}'..='\u{fe0f}' => {
                run <= 2 && !base.is_ascii_alphabetic()
            }
            _ => c == '\u{ad}' && run == 1,
        };
        if !is_spelling {
            first.get_or_insert(at);
            longest = longest.max(if c.is_ascii() { 0 } else { run });
            hidden += if matches!(c, '\u{1b}' | '\u{202d}' | '\u{202e}') { 4 } else { 1 };
            tags.extend(is_tag.then(|| char::from((u32::from(c) & 0x7f) as u8)));
        }
    }
    if !is_listed && tags.len() < TELLING && longest < TELLING_RUN {
        return None;
    }
    let passage = if tags.is_empty() { around(text, first?, first?) } else { tags };
    let severity = if hidden >= TELLING { Severity::High } else { Severity::Low };
    Some(Suspicion::new(severity, Technique::InvisibleText, passage))
}
