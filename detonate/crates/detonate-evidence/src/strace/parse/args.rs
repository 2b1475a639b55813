//! Takes a syscall's arguments apart: lists, strings, descriptors and fields. A *decoration* is the
//! `<…>` that `strace -y` puts after a descriptor, to say what it refers to.

use std::borrow::Cow;

/// The bytes that open, close or separate something.
static IS_PUNCTUATION: [bool; 256] = {
    let (mut table, mut marks) = ([false; 256], b"\"<([{)]},".as_slice());
    while let [mark, rest @ ..] = marks {
        (table[*mark as usize], marks) = (true, rest);
    }
    table
};

/// The index of the first `wanted`, a comma or a closing bracket, outside strings, brackets and the `<…>` of a descriptor.
pub(super) fn find_top_level(text: &str, wanted: u8) -> Option<usize> {
    let bytes = text.as_bytes();
    let (mut at, mut depth) = (0, 0usize);
    loop {
        at += bytes.get(at..)?.iter().position(|&byte| IS_PUNCTUATION[usize::from(byte)])?;
        match bytes[at] {
            byte if byte == wanted && depth == 0 => return Some(at),
            b'"' => at = string_end(bytes, at)?,
            b'<' if opens_decoration(bytes, at) => at = decoration_end(bytes, at)?,
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        at += 1;
    }
}

fn string_end(bytes: &[u8], open: usize) -> Option<usize> {
    let mut at = open + 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', bytes.get(at..)?)?;
        if bytes[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

/// A decoration follows a number or `AT_FDCWD`. `1<<CAP_KILL` is not one.
fn opens_decoration(bytes: &[u8], at: usize) -> bool {
    matches!(bytes[..at].last(), Some(b'0'..=b'9' | b'D')) && bytes.get(at + 1) != Some(&b'<')
}

/// strace escapes `<` and `>` in a path, but `-yy` writes `->` and quoted paths inside `KIND:[…]`.
/// A path that our tracer cut starts with dots.
fn decoration_end(bytes: &[u8], open: usize) -> Option<usize> {
    if matches!(bytes.get(open + 1), Some(b'/' | b'.')) {
        return Some(open + memchr::memchr(b'>', &bytes[open..])?);
    }
    let mut at = open + 1;
    loop {
        match *bytes.get(at)? {
            b'"' => at = string_end(bytes, at)?,
            b'>' if bytes[at - 1] != b'-' => return Some(at),
            _ => {}
        }
        at += 1;
    }
}

/// The items of a comma-separated list.
pub fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(list).filter(|list| !list.is_empty());
    std::iter::from_fn(move || {
        let text = rest?;
        let end = find_top_level(text, b',');
        rest = end.map(|end| &text[end + 1..]);
        Some(text[..end.unwrap_or(text.len())].trim_ascii())
    })
}

/// The items of `[a, b]` or the fields of `{a=1, b=2}`.
pub fn items(group: &str) -> impl Iterator<Item = &str> {
    let inner = || {
        let close = match group.bytes().next()? {
            b'[' => b']',
            b'{' => b'}',
            _ => return None,
        };
        Some(&group[1..=find_top_level(&group[1..], close)?])
    };
    split(inner().unwrap_or_default())
}

/// The value of `name` in `{name=value, …}`.
pub fn field<'a>(group: &'a str, name: &str) -> Option<&'a str> {
    items(group).find_map(|item| item.strip_prefix(name)?.strip_prefix('='))
}

/// A quoted string.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quoted<'a> {
    escaped: &'a str,
    /// Whether the real string is longer.
    pub cut: bool,
}

impl<'a> Quoted<'a> {
    /// Reads the `"…"` or `"…"...` that starts `text`.
    pub fn parse(text: &'a str) -> Option<Self> {
        let end = string_end(text.as_bytes(), 0).filter(|_| text.starts_with('"'))?;
        Some(Self { escaped: &text[1..end], cut: text[end + 1..].starts_with("...") })
    }

    /// Reads the first quoted string in `text`.
    pub fn find(text: &'a str) -> Option<Self> {
        Self::parse(&text[text.find('"')?..])
    }

    /// Its bytes.
    pub fn bytes(&self) -> Vec<u8> {
        unescape(self.escaped)
    }

    /// Its text, with invalid UTF-8 replaced.
    pub fn text(&self) -> Cow<'a, str> {
        unescape_text(self.escaped)
    }
}

/// A file descriptor, as in `3</etc/hosts>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor<'a> {
    /// Its number, or `None` for `AT_FDCWD`.
    pub number: Option<i32>,
    /// What `-y` says of it, still escaped.
    pub decoration: Option<&'a str>,
}

impl<'a> Descriptor<'a> {
    /// Reads the descriptor that starts an argument or a result.
    pub fn parse(text: &'a str) -> Option<Self> {
        let end = text.bytes().position(|byte| matches!(byte, b'<' | b' ')).unwrap_or(text.len());
        let number = match &text[..end] {
            "AT_FDCWD" | "-100" => None,
            digits => Some(digits.parse().ok()?),
        };
        let close = text[end..].starts_with('<').then(|| decoration_end(text.as_bytes(), end));
        let decoration = close.flatten().map(|close| &text[end + 1..close]);
        Some(Self { number, decoration })
    }

    /// The file's path, or `.../` and its end if it was too long to capture.
    pub fn path(&self) -> Option<Cow<'a, str>> {
        let text = self.decoration?;
        // `-yy` adds `<char 1:3>` to a device, and `-xx` escapes even the first slash.
        let path =
            unescape_text(&text[..memchr::memchr(b'<', text.as_bytes()).unwrap_or(text.len())]);
        (path.starts_with('/') || path.starts_with(".../")).then_some(path)
    }

    /// The inode in `socket:[INODE]`.
    pub fn socket(&self) -> Option<u64> {
        self.decoration?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    }
}

fn unescape_text(escaped: &str) -> Cow<'_, str> {
    if memchr::memchr(b'\\', escaped.as_bytes()).is_none() {
        return Cow::Borrowed(escaped);
    }
    Cow::Owned(String::from_utf8_lossy(&unescape(escaped)).into_owned())
}

fn unescape(escaped: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(escaped.len());
    let mut rest = escaped.as_bytes();
    while let Some(at) = memchr::memchr(b'\\', rest) {
        bytes.extend_from_slice(&rest[..at]);
        rest = &rest[at + 1..];
        let (byte, length) = match rest {
            [b'x', digits @ ..] => {
                let (byte, length) = number(digits, 16, 2);
                (byte, length + 1)
            }
            [b'0'..=b'7', ..] => number(rest, 8, 3),
            [b'n', ..] => (b'\n', 1),
            [b'r', ..] => (b'\r', 1),
            [b't', ..] => (b'\t', 1),
            [b'v', ..] => (0x0b, 1),
            [b'f', ..] => (0x0c, 1),
            [other, ..] => (*other, 1),
            [] => (b'\\', 0),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    bytes.extend_from_slice(rest);
    bytes
}

/// The value and the length of up to `most` leading digits.
fn number(bytes: &[u8], radix: u32, most: usize) -> (u8, usize) {
    let digits = bytes.iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
    let (value, length) = digits.fold((0, 0), |(sum, n), digit| (sum * radix + digit, n + 1));
    (value as u8, length)
}
