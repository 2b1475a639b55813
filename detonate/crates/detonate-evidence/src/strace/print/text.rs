//! Numbers, flags and strings, spelled as strace spells them. The output is always printable ASCII.

use std::fmt;
use std::io::Write as _;

use crate::strace::names::Names;

/// Text under construction.
#[derive(Debug, Default)]
pub struct Text(pub Vec<u8>);

/// The contexts in which a byte may stand for itself: a quoted string, and a descriptor's `<…>`.
const IN_STRING: u8 = 1;
const IN_DECORATION: u8 = 2;

/// For each byte, the contexts in which it needs no escape.
const PLAIN: [u8; 256] = {
    let mut table = [0; 256];
    let mut byte = b' ';
    while byte <= b'~' {
        table[byte as usize] = match byte {
            b'"' | b'\\' => 0,
            b'<' | b'>' => IN_STRING,
            _ => IN_STRING | IN_DECORATION,
        };
        byte += 1;
    }
    table
};

impl Text {
    /// Appends `text` as it is.
    pub fn put(&mut self, text: &str) -> &mut Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    /// Appends what `value` displays as.
    pub fn display(&mut self, value: impl fmt::Display) -> &mut Self {
        _ = write!(self.0, "{value}");
        self
    }

    /// Appends `number` in decimal.
    pub fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.put(itoa::Buffer::new().format(number))
    }

    /// Appends the last `WIDTH` digits of `number`, with leading zeros.
    pub(super) fn digits<const WIDTH: usize>(&mut self, mut number: u32) -> &mut Self {
        let mut digits = [0; WIDTH];
        for digit in digits.iter_mut().rev() {
            *digit = b'0' + (number % 10) as u8;
            number /= 10;
        }
        self.0.extend_from_slice(&digits);
        self
    }

    /// As C's `%#x`.
    pub(super) fn hex(&mut self, number: u64) -> &mut Self {
        if number == 0 { self.put("0") } else { self.display(format_args!("{number:#x}")) }
    }

    /// As C's `%#03o`.
    pub(super) fn octal(&mut self, number: u64) -> &mut Self {
        self.display(format_args!("0{number:02o}"))
    }

    pub(super) fn pointer(&mut self, address: u64) -> &mut Self {
        if address == 0 { self.put("NULL") } else { self.hex(address) }
    }

    /// The name of `value`, or else its number and a remark.
    pub(super) fn choice(&mut self, names: &Names, value: u64) -> &mut Self {
        match names.of(value) {
            Some(name) => self.put(name),
            None => self.unknown(names, value),
        }
    }

    /// `A|B|0x40`.
    pub(super) fn flags(&mut self, names: &Names, value: u64) -> &mut Self {
        if value == 0 {
            return self.put(names.of(0).unwrap_or("0"));
        }
        let start = self.0.len();
        if self.named_flags(names, value) == value {
            self.0.truncate(start);
            return self.unknown(names, value);
        }
        self.0.remove(start);
        self
    }

    /// `|A|B|0x40`, to follow something else.
    pub(super) fn more_flags(&mut self, names: &Names, value: u64) -> &mut Self {
        self.named_flags(names, value);
        self
    }

    /// Gives the bits that have no name.
    fn named_flags(&mut self, names: &Names, mut value: u64) -> u64 {
        for &(flag, name) in names.entries {
            if value == 0 {
                break;
            }
            if flag != 0 && value & flag == flag {
                self.put("|").put(name);
                value &= !flag;
            }
        }
        if value != 0 {
            self.put("|").hex(value);
        }
        value
    }

    fn unknown(&mut self, names: &Names, value: u64) -> &mut Self {
        self.hex(value).put(" /* ").put(names.prefix).put("??? */")
    }

    /// `"text"`, and `...` if there is more than `limit` bytes or it was already `cut`.
    pub fn quoted(&mut self, bytes: &[u8], limit: usize, cut: bool) -> &mut Self {
        self.put("\"").escaped(&bytes[..bytes.len().min(limit)], IN_STRING).put("\"");
        if cut || bytes.len() > limit { self.put("...") } else { self }
    }

    /// `"\x01\x02"`.
    pub(super) fn quoted_hex(&mut self, bytes: &[u8]) -> &mut Self {
        self.put("\"");
        for byte in bytes {
            self.display(format_args!("\\x{byte:02x}"));
        }
        self.put("\"")
    }

    /// A name inside a descriptor's `<…>`.
    pub(super) fn file_name(&mut self, bytes: &[u8]) -> &mut Self {
        self.escaped(bytes, IN_DECORATION)
    }

    fn escaped(&mut self, mut bytes: &[u8], context: u8) -> &mut Self {
        while let Some(at) = bytes.iter().position(|&byte| PLAIN[usize::from(byte)] & context == 0)
        {
            self.0.extend_from_slice(&bytes[..at]);
            self.escape(bytes[at], matches!(bytes.get(at + 1), Some(b'0'..=b'7')));
            bytes = &bytes[at + 1..];
        }
        self.0.extend_from_slice(bytes);
        self
    }

    fn escape(&mut self, byte: u8, before_digit: bool) {
        let letter = match byte {
            b'"' | b'\\' => byte,
            b'\t'..=b'\r' => b"tnvfr"[usize::from(byte - b'\t')],
            _ => {
                let digits = [byte >> 6, byte >> 3 & 7, byte & 7].map(|digit| b'0' + digit);
                let zeros = if before_digit { 0 } else { u8::from(byte < 64) + u8::from(byte < 8) };
                self.0.push(b'\\');
                return self.0.extend_from_slice(&digits[zeros.into()..]);
            }
        };
        self.0.extend_from_slice(&[b'\\', letter]);
    }

    /// `, ` unless this is the first element of a list.
    pub(super) fn comma(&mut self, index: usize) -> &mut Self {
        if index == 0 { self } else { self.put(", ") }
    }
}
