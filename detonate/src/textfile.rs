//! Reads and writes the small text files that people edit: policies, locks and client configs.

use std::fs::{self, File, Permissions};
use std::io::{self, Read as _, Write as _};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result, Status};
use crate::text::is_hidden;
use detonate_evidence::atomic_file;

/// The policy file that is read when no flag names one.
pub const POLICY: &str = "detonate.toml";
/// The longest file that is read. `~/.claude.json` holds chat history and reaches tens of MiB.
const MAX_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Encoding {
    Utf8,
    Utf16Le,
    Utf16Be,
}

/// A file's text, and what is needed to write it back in the same spelling.
#[derive(Clone, Debug)]
pub struct TextFile {
    /// Where it is.
    pub path: PathBuf,
    /// The text, without a byte order mark. Line ends are as they were.
    pub text: String,
    encoding: Encoding,
    has_mark: bool,
}

impl TextFile {
    /// Reads `path` as UTF-8 or UTF-16.
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .context(format_args!("cannot read {}", path.display()))
            .map_err(|error| error.status(Status::Usage))?;
        if bytes.len() as u64 > MAX_BYTES {
            let limit = MAX_BYTES >> 20;
            return Err(Error::usage(format!("{} is over {limit} MiB", path.display())));
        }
        Self::decode(path, &bytes)
    }

    /// Decodes `bytes`, which came from `path`.
    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Self> {
        let encoding = match bytes {
            [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => Encoding::Utf16Le,
            [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => Encoding::Utf16Be,
            _ => Encoding::Utf8,
        };
        let text = match encoding {
            Encoding::Utf8 => utf8(bytes),
            Encoding::Utf16Le => utf16(bytes, u16::from_le_bytes),
            Encoding::Utf16Be => utf16(bytes, u16::from_be_bytes),
        };
        let mut text = text.map_err(|line| {
            Error::usage(format!("{}:{line}: the text is not UTF-8 or UTF-16", path.display()))
                .remedy("save the file as UTF-8")
        })?;
        let has_mark = text.starts_with('\u{feff}');
        if has_mark {
            text.remove(0);
        }
        Ok(Self { path: path.to_owned(), text, encoding, has_mark })
    }

    /// `text` in this file's encoding.
    pub fn encode(&self, text: &str) -> Vec<u8> {
        let text = if self.has_mark { &format!("\u{feff}{text}") } else { text };
        match self.encoding {
            Encoding::Utf8 => text.as_bytes().to_vec(),
            Encoding::Utf16Le => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Encoding::Utf16Be => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }

    /// The number of the line that holds the byte at `offset`.
    pub fn line(&self, offset: usize) -> usize {
        line_after(&self.text.as_bytes()[..offset.min(self.text.len())])
    }

    /// A mistake at `offset`. The line is not quoted, since it may hold a secret.
    pub fn mistake(&self, offset: usize, what: impl std::fmt::Display) -> Error {
        let line = self.line(offset);
        let mut error = Error::usage(format!("{}:{line}: {what}", self.path.display()));
        error.details.extend(self.text.lines().nth(line - 1).and_then(pasted).map(String::from));
        error
    }
}

/// Replaces the file at `path` in one step. An existing file keeps its mode, and a symlink stays one.
pub fn replace(path: &Path, bytes: &[u8], new_mode: u32) -> Result<()> {
    let write = || -> io::Result<()> {
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let existing = fs::metadata(&target).ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            // Renaming over a device such as /dev/stdout would destroy it.
            return fs::write(&target, bytes);
        }
        let mode = existing.map_or(Permissions::from_mode(new_mode), |file| file.permissions());
        atomic_file::replace(&target, |out| {
            let mut file = *out.get_ref();
            file.write_all(bytes)?;
            file.set_permissions(mode)?;
            file.sync_all()
        })
    };
    write().context(format_args!("cannot write {}", path.display()))
}

/// `path` in the home folder, if it starts with `~`. No shell expands that in a file.
pub fn in_home(path: &Path) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(path.strip_prefix("~").ok()?))
}

/// What a web page or a word processor left in `line`, which a parser's message would not name.
fn pasted(line: &str) -> Option<&'static str> {
    let unquoted = || line.split('"').step_by(2).flat_map(str::chars);
    if line.trim_start().starts_with("```") {
        Some("the line is a Markdown code fence: remove it, and the one that closes it")
    } else if unquoted().any(|c| "“”‘’".contains(c)) {
        Some("the line has curly quotes: use straight ones")
    } else if unquoted().any(|c| !c.is_ascii() && (c.is_whitespace() || is_hidden(c))) {
        Some("the line has a no-break space or an invisible character: type it again")
    } else {
        None
    }
}

fn line_after(before: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', before).count() + 1
}

/// The text, or the line of the first invalid byte.
fn utf8(bytes: &[u8]) -> Result<String, usize> {
    std::str::from_utf8(bytes)
        .map(str::to_owned)
        .map_err(|error| line_after(&bytes[..error.valid_up_to()]))
}

/// The text, or the line of the first invalid unit.
fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, usize> {
    let (pairs, rest) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for c in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(c.map_err(|_| line_after(text.as_bytes()))?);
    }
    if rest.is_empty() { Ok(text) } else { Err(line_after(text.as_bytes())) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text_and_its_own_bytes_back() {
        let spellings: [&[u8]; 5] = [
            b"a\xc3\xa9",
            b"\xef\xbb\xbfa\xc3\xa9",
            b"\xff\xfea\0\xe9\0",
            b"\xfe\xff\0a\0\xe9",
            b"a\0\xe9\0",
        ];
        for bytes in spellings {
            let file = TextFile::decode(Path::new("f"), bytes).unwrap();
            assert_eq!(file.text, "aé");
            assert_eq!(file.encode(&file.text), bytes);
        }
    }

    #[test]
    fn another_encoding_is_named_with_its_line() {
        let error = TextFile::decode(Path::new("f"), b"a\nb\xe9").unwrap_err();
        assert_eq!(error.message, "f:2: the text is not UTF-8 or UTF-16");
    }

    #[test]
    fn what_pasting_left_is_named() {
        for (text, hint) in [("```json", "fence"), ("a = “b”", "curly"), ("a\u{a0}= 1", "no-break")]
        {
            let file = TextFile::decode(Path::new("f"), text.as_bytes()).unwrap();
            assert!(file.mistake(0, "invalid").details[0].contains(hint));
        }
        assert_eq!(pasted("reason = \"it’s fine\""), None);
    }

    #[test]
    fn an_endless_file_is_refused() {
        let error = TextFile::read(Path::new("/dev/zero")).unwrap_err();
        assert_eq!(error.message, "/dev/zero is over 64 MiB");
    }
}
