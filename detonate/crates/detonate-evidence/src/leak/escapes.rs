//! Decodes the escapes of URLs, JSON and HTML. All kinds are undone in one pass, so text that mixes
//! them needs only one child layer.

use super::Encoding;
use super::layer::{Child, Search, is_text};

/// How much text before the first escape is decoded with it: encoded data may have begun there.
const LOOK_BACK: usize = 4 << 10;
/// The longest escape: `&#x0041;`.
const MAX_ESCAPE: usize = 8;

/// Decodes one stretch of text, if it has any escape.
#[derive(Default)]
pub(super) struct Escapes {
    /// The end of the text so far, which may be half an escape.
    held: Vec<u8>,
    /// What is decoded, but not yet given to the child.
    decoded: Vec<u8>,
    child: Option<Child>,
    /// The kind of escape that has yielded a binary byte. Compressed data must be decoded exactly.
    binary: Option<Encoding>,
}

impl Escapes {
    /// Reads `text`, which `ends` a stretch of text or is continued by the next call.
    pub fn feed(&mut self, text: &[u8], ends: bool, search: &mut Search) {
        self.held.extend_from_slice(text);
        let ready = if ends { self.held.len() } else { self.held.len().saturating_sub(MAX_ESCAPE) };
        let mut done = 0;
        while done < ready {
            let plain = memchr::memchr3(b'%', b'\\', b'&', &self.held[done..ready]);
            let next = plain.map_or(ready, |length| done + length);
            let start = self.decoded.len();
            self.decoded.extend_from_slice(&self.held[done..next]);
            // A form writes a space so. In text it is more likely a digit of base64.
            if self.binary == Some(Encoding::UrlEscapes) {
                self.decoded[start..]
                    .iter_mut()
                    .filter(|byte| **byte == b'+')
                    .for_each(|byte| *byte = b' ');
            }
            done = next;
            if plain.is_none() {
                break;
            }
            // Each level of quoting doubles the backslashes. In text, all are undone at once.
            if self.binary.is_none() && self.held[done..].starts_with(br"\\") {
                done += 1;
                continue;
            }
            let (byte, length) = match unescape(&self.held[done..]) {
                Some((encoding, byte, length)) => {
                    self.child.get_or_insert_with(|| Child::new(encoding, search));
                    if !is_text(byte) {
                        self.binary = Some(encoding);
                    }
                    (byte, length)
                }
                None => (self.held[done], 1),
            };
            self.decoded.push(byte);
            done += length;
        }
        self.held.drain(..done);

        let mut keep = if ends { 0 } else { LOOK_BACK };
        if let Some(child) = &mut self.child {
            child.feed(&self.decoded, search);
            keep = 0;
        }
        self.decoded.drain(..self.decoded.len().saturating_sub(keep));
        if let Some(child) = self.child.take_if(|_| ends) {
            child.finish(search);
            self.binary = None;
        }
    }
}

/// The kind, value and length of the escape that `text` starts with.
fn unescape(text: &[u8]) -> Option<(Encoding, u8, usize)> {
    let number =
        |digits: &[u8], radix| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
    let json = |byte, length| Some((Encoding::JsonEscapes, byte, length));
    match *text {
        [b'%', high, low, ..] => Some((Encoding::UrlEscapes, number(&[high, low], 16)?, 3)),
        [b'\\', b'u', b'0', b'0', high, low, ..] => json(number(&[high, low], 16)?, 6),
        [b'\\', b'x', high, low, ..] => json(number(&[high, low], 16)?, 4),
        [b'\\', b'n', ..] => json(b'\n', 2),
        [b'\\', b'r', ..] => json(b'\r', 2),
        [b'\\', b't', ..] => json(b'\t', 2),
        [b'\\', b'b', ..] => json(0x08, 2),
        [b'\\', b'f', ..] => json(0x0c, 2),
        [b'\\', byte @ (b'/' | b'"' | b'\'' | b'\\'), ..] => json(byte, 2),
        [b'&', b'#', ..] => {
            let end = text.iter().take(MAX_ESCAPE).position(|&byte| byte == b';')?;
            let byte = match &text[2..end] {
                [b'x' | b'X', digits @ ..] => number(digits, 16),
                digits => number(digits, 10),
            };
            Some((Encoding::HtmlEscapes, byte?, end + 1))
        }
        _ => None,
    }
}
