//! Reads and writes the small text files that people edit: policies, locks, lists and client
//! configs.
//!
//! A file is UTF-8 unless its byte order mark (BOM) says UTF-16. The encoding is never guessed, and
//! an edited file is written back in the one that it had.

use std::fs::{self, File, Permissions};
use std::io::{self, Read as _, Write as _};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::error::{Context, Error, Result, Status};
use crate::text::is_hidden;
use detonate_evidence::atomic_file;

pub use crate::evidence::POLICY;
/// The longest file that is read. `~/.claude.json` holds chat history and reaches tens of MiB.
const MAX_BYTES: u64 = 64 << 20;

/// A file's text, and what is needed to write it back in the same encoding.
#[derive(Clone, Debug)]
pub struct TextFile {
    /// Where it is.
    pub path: PathBuf,
    /// The text, without a byte order mark. Line ends are as they were.
    pub text: String,
    encoding: &'static Encoding,
    has_bom: bool,
}

impl TextFile {
    /// Reads `path` as UTF-8, or as UTF-16 if it starts with that byte order mark.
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
        let (text, encoding, is_malformed) = UTF_8.decode(bytes);
        let has_bom = Encoding::for_bom(bytes).is_some();
        let file = Self { path: path.to_owned(), text: text.into_owned(), encoding, has_bom };
        let (offset, cause) = if let Some(offset) = file.text.find('\0') {
            (offset, "the text holds NUL bytes, as UTF-16 without a byte order mark does")
        } else if is_malformed {
            let offset = file.text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
            (offset, "the text is not UTF-8 or UTF-16")
        } else {
            return Ok(file);
        };
        Err(Error::usage(format!("{}:{}: {cause}", path.display(), file.line(offset)))
            .remedy("save the file as UTF-8"))
    }

    /// `text` in this file's encoding, with a byte order mark if the file had one.
    pub fn encode(&self, text: &str) -> Vec<u8> {
        let text = if self.has_bom { &format!("\u{feff}{text}") } else { text };
        // encoding_rs decodes UTF-16, but has no encoder for it.
        if self.encoding == UTF_16LE {
            text.encode_utf16().flat_map(u16::to_le_bytes).collect()
        } else if self.encoding == UTF_16BE {
            text.encode_utf16().flat_map(u16::to_be_bytes).collect()
        } else {
            text.as_bytes().to_vec()
        }
    }

    /// The number of the line that holds the byte at `offset`.
    pub fn line(&self, offset: usize) -> usize {
        let before = &self.text.as_bytes()[..offset.min(self.text.len())];
        memchr::memchr_iter(b'\n', before).count() + 1
    }

    /// A mistake at `offset`. The line is not quoted, since it may hold a secret.
    pub fn mistake(&self, offset: usize, what: impl std::fmt::Display) -> Error {
        let line = self.line(offset);
        let mut error = Error::usage(format!("{}:{line}: {what}", self.path.display()));
        error
            .details
            .extend(self.text.lines().nth(line - 1).and_then(paste_hint).map(String::from));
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
fn paste_hint(line: &str) -> Option<&'static str> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text_and_its_own_bytes_back() {
        let encodings: [&[u8]; 4] =
            [b"a\xc3\xa9", b"\xef\xbb\xbfa\xc3\xa9", b"\xff\xfea\0\xe9\0", b"\xfe\xff\0a\0\xe9"];
        for bytes in encodings {
            let file = TextFile::decode(Path::new("f"), bytes).unwrap();
            assert_eq!(file.text, "aé");
            assert_eq!(file.encode(&file.text), bytes);
        }
    }

    #[test]
    fn another_encoding_is_named_with_its_line() {
        // Latin-1, and UTF-16 with half of a surrogate pair.
        for bytes in [&b"a\nb\xe9"[..], b"\xff\xfe\n\0\0\xd8"] {
            let error = TextFile::decode(Path::new("f"), bytes).unwrap_err();
            assert_eq!(error.message, "f:2: the text is not UTF-8 or UTF-16");
        }
    }

    #[test]
    fn utf_16_without_a_byte_order_mark_is_refused() {
        for bytes in [b"a\0b\0", b"\0a\0b", b"a\0\xe9\0"] {
            let error = TextFile::decode(Path::new("f"), bytes).unwrap_err();
            assert!(error.message.contains("without a byte order mark"), "{error}");
            assert_eq!(error.remedy.unwrap(), "save the file as UTF-8");
        }
    }

    #[test]
    fn what_pasting_left_is_named() {
        for (text, hint) in [("```json", "fence"), ("a = “b”", "curly"), ("a\u{a0}= 1", "no-break")]
        {
            let file = TextFile::decode(Path::new("f"), text.as_bytes()).unwrap();
            assert!(file.mistake(0, "invalid").details[0].contains(hint));
        }
        assert_eq!(paste_hint("reason = \"it’s fine\""), None);
    }

    #[test]
    fn an_endless_file_is_refused() {
        let error = TextFile::read(Path::new("/dev/zero")).unwrap_err();
        assert_eq!(error.message, "/dev/zero is over 64 MiB");
    }
}
