//! Decodes lists of byte values such as `104, 105`, which is how JavaScript writes a buffer in
//! JSON. Each list that is long enough to matter becomes a child layer.

use super::Encoding;
use super::layer::{CHUNK, Child, Search};
use super::needles::SIGNIFICANT;

/// The current list, such as `104, 105`.
#[derive(Default)]
pub(super) struct Decimals {
    /// The number that is being read, which stops growing once it is no byte.
    number: Option<u16>,
    bytes: Vec<u8>,
    child: Option<Child>,
}

impl Decimals {
    /// Reads `text`, which `ends` a stretch of text or is continued by the next call.
    pub fn feed(&mut self, mut text: &[u8], ends: bool, search: &mut Search) {
        while let [byte, rest @ ..] = text {
            text = rest;
            if byte.is_ascii_digit() {
                self.number = Some(self.number.unwrap_or(0).min(256) * 10 + u16::from(byte - b'0'));
            } else if !self.end_number() || !b", \t\r\n".contains(byte) {
                self.end(search);
                // Only a comma can be part of a list, so go on at the number before the next one.
                let comma = memchr::memchr(b',', text).unwrap_or(text.len());
                let digits = text[..comma].iter().rev().take_while(|byte| byte.is_ascii_digit());
                text = &text[comma - digits.count()..];
            }
        }
        if ends {
            self.end_number();
            self.end(search);
        } else if self.bytes.len() >= CHUNK {
            self.flush(search);
        }
    }

    /// Says whether the list can go on.
    fn end_number(&mut self) -> bool {
        let Some(number) = self.number.take() else { return true };
        u8::try_from(number).map(|byte| self.bytes.push(byte)).is_ok()
    }

    fn flush(&mut self, search: &mut Search) {
        let child = self.child.get_or_insert_with(|| Child::new(Encoding::Decimal, search));
        child.feed(&self.bytes, search);
        self.bytes.clear();
    }

    fn end(&mut self, search: &mut Search) {
        if self.bytes.len() >= SIGNIFICANT || self.child.is_some() {
            self.flush(search);
        }
        self.bytes.clear();
        if let Some(child) = self.child.take() {
            child.finish(search);
        }
    }
}
