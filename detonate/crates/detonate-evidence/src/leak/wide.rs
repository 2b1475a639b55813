//! Decodes ASCII text that is written in UTF-16 or UTF-32. In either byte order and at any alignment,
//! that is the same text with NULs between its characters.

use super::Encoding;
use super::layer::{Child, Search, is_text};
use super::needles::GRAM;

/// The bytes that a gram's worth of characters can take.
const SPAN: usize = 4 * GRAM;

/// The wide text in one layer.
#[derive(Default)]
pub(super) struct WideText {
    /// The end of the last chunk, where wide text may have begun.
    tail: Vec<u8>,
    child: Option<Child>,
}

impl WideText {
    pub fn feed(&mut self, chunk: &[u8], last: bool, search: &mut Search) {
        let seam = [&self.tail, &chunk[..chunk.len().min(SPAN)]].concat();
        let is_wide = has_wide_text(&seam) || has_wide_text(chunk);
        if is_wide || self.child.is_some() {
            let before = if self.child.is_none() { &self.tail[..] } else { &[] };
            let narrow: Vec<u8> =
                before.iter().chain(chunk).copied().filter(|it| *it != 0).collect();
            let child = self.child.get_or_insert_with(|| Child::new(Encoding::Utf16, search));
            child.feed(&narrow, search);
        }
        if let Some(child) = self.child.take_if(|_| last || !is_wide) {
            child.finish(search);
        }
        if !last {
            self.tail = chunk[chunk.len().saturating_sub(SPAN)..].to_vec();
        }
    }
}

/// Whether `bytes` has nearly a gram's worth of characters in a row, each followed by its NULs.
fn has_wide_text(bytes: &[u8]) -> bool {
    let begins_at = |start: usize, width: usize| {
        bytes.get(start..start + (GRAM - 1) * width).is_some_and(|units| {
            units.chunks(width).all(|unit| is_text(unit[0]) && unit[1..].iter().all(|it| *it == 0))
        })
    };
    let mut starts = memchr::memchr_iter(0, bytes).filter_map(|nul| nul.checked_sub(1));
    starts.any(|start| is_text(bytes[start]) && (begins_at(start, 2) || begins_at(start, 4)))
}
