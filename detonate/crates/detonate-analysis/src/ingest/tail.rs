//! Reads the whole lines of a file that may still grow, as `tail -f` does, and keeps a checksum of all
//! that it has read.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read, Seek as _};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use detonate_evidence::error::{Context, Result};
use detonate_evidence::{COMPRESSED, Seal};
use encoding_rs::UTF_8;
use flate2::read::GzDecoder;

const CHUNK: usize = 128 << 10;
/// The default limit on a run's evidence. detonate compresses far shorter logs only.
const MAX_UNPACKED: u64 = 2 << 30;

/// A position in a log.
#[derive(Debug)]
pub(crate) struct Tail {
    /// The file's name in the evidence folder.
    pub name: Arc<str>,
    file: File,
    buffer: Vec<u8>,
    /// `buffer[start..filled]` is not consumed yet, and `buffer[start..searched]` has no newline.
    start: usize,
    searched: usize,
    filled: usize,
    /// The most bytes of one line that are held. The start of a longer one is dropped.
    longest: usize,
    number: u64,
    read: u64,
    crc: flate2::Crc,
    is_foreign: bool,
}

/// A line, without its ending.
pub(crate) struct Line<'a> {
    /// Its number, from 1.
    pub number: u64,
    /// Where it ends in the file, newline included.
    pub end: u64,
    /// How many bytes of the file it takes.
    pub length: usize,
    /// Its text, with invalid UTF-8 replaced.
    pub text: Cow<'a, str>,
}

/// Opens a regular file, or gives `None` if there is nothing at `path`. A FIFO does not block it.
pub(super) fn open_regular(path: &Path) -> Result<Option<File>> {
    let open = || {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a file")) }
    };
    match open() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).context(format_args!("cannot read {}", path.display())),
    }
}

/// Opens the log `name`. One that has been compressed is unpacked to a temporary file.
pub(super) fn open_log(folder: &Path, name: &str) -> Result<Option<File>> {
    if let Some(file) = open_regular(&folder.join(name))? {
        return Ok(Some(file));
    }
    let path = folder.join(format!("{name}{COMPRESSED}"));
    let unpack = |packed: File| {
        let mut file = tempfile::tempfile()?;
        // What a damaged file lacks shows when its checksum is compared.
        _ = io::copy(&mut GzDecoder::new(packed).take(MAX_UNPACKED), &mut file);
        file.rewind().map(|()| file)
    };
    open_regular(&path)?
        .map(unpack)
        .transpose()
        .context(format_args!("cannot unpack {}", path.display()))
}

impl Tail {
    /// Starts at the top of `folder/name`, if that exists.
    pub fn open(folder: &Path, name: &str, longest: usize) -> Result<Option<Self>> {
        Ok(open_log(folder, name)?.map(|file| Self {
            name: name.into(),
            file,
            buffer: Vec::new(),
            start: 0,
            searched: 0,
            filled: 0,
            longest,
            number: 0,
            read: 0,
            crc: flate2::Crc::new(),
            is_foreign: false,
        }))
    }

    /// For a file that detonate did not write, to which an editor may have added a byte order mark.
    pub fn foreign(self) -> Self {
        Self { is_foreign: true, ..self }
    }

    /// The next whole line, if it has been written.
    pub fn next(&mut self) -> Result<Option<Line<'_>>> {
        self.next_or_rest(false)
    }

    /// The next line. If the file `is_over`, its last line needs no newline.
    pub fn next_or_rest(&mut self, is_over: bool) -> Result<Option<Line<'_>>> {
        loop {
            if let Some(at) = memchr::memchr(b'\n', &self.buffer[self.searched..self.filled]) {
                return Ok(Some(self.take(self.searched + at + 1)));
            }
            self.searched = self.filled;
            if !self.fill().context(format_args!("cannot read {}", self.name))? {
                return Ok(if is_over { self.unended() } else { None });
            }
        }
    }

    /// After [`Self::next`] has given `None`: what follows the last newline.
    pub fn unended(&mut self) -> Option<Line<'_>> {
        (self.start < self.filled).then(|| self.take(self.filled))
    }

    /// The number of the last line.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The length and checksum of all that was read.
    pub fn seal(&self) -> Seal {
        Seal { bytes: self.read, crc32: self.crc.sum() }
    }

    /// The file.
    pub fn file(&self) -> &File {
        &self.file
    }

    fn take(&mut self, end: usize) -> Line<'_> {
        let start = self.start;
        (self.start, self.searched) = (end, end);
        self.number += 1;
        let mut bytes = &self.buffer[start..end];
        bytes = bytes.strip_suffix(b"\n").unwrap_or(bytes);
        bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
        let (text, _) = match self.is_foreign && self.number == 1 {
            true => UTF_8.decode_with_bom_removal(bytes),
            false => UTF_8.decode_without_bom_handling(bytes),
        };
        let unconsumed = (self.filled - end) as u64;
        Line { number: self.number, end: self.read - unconsumed, length: end - start, text }
    }

    fn fill(&mut self) -> io::Result<bool> {
        if self.filled - self.start > self.longest {
            // A NUL stands for what is dropped, so that the line reads as damaged.
            self.buffer[self.start] = 0;
            self.filled = self.start + 1;
        }
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.filled, 0);
            self.filled -= self.start;
            self.start = 0;
        }
        self.searched = self.filled;
        if self.filled == 0 && self.buffer.len() > 16 * CHUNK {
            self.buffer = Vec::new();
        }
        if self.buffer.len() < self.filled + CHUNK {
            self.buffer.resize(self.filled + CHUNK, 0);
        }
        let count = self.file.read(&mut self.buffer[self.filled..self.filled + CHUNK])?;
        self.crc.update(&self.buffer[self.filled..self.filled + count]);
        self.filled += count;
        self.read += count as u64;
        Ok(count > 0)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn lines(tail: &mut Tail) -> Vec<String> {
        std::iter::from_fn(|| tail.next().unwrap().map(|line| line.text.into_owned())).collect()
    }

    #[test]
    fn half_a_line_waits_for_its_end() {
        let folder = tempfile::tempdir().unwrap();
        let mut file = File::create(folder.path().join("log")).unwrap();
        let mut tail = Tail::open(folder.path(), "log", 100).unwrap().unwrap().foreign();
        file.write_all("\u{feff}one\r\ntw".as_bytes()).unwrap();
        assert_eq!(lines(&mut tail), ["one"]);
        file.write_all(b"o\nthr").unwrap();
        assert_eq!(lines(&mut tail), ["two"]);
        assert_eq!(tail.unended().map(|line| (line.number, line.end)), Some((3, 15)));
    }

    #[test]
    fn an_endless_line_is_not_held() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("log"), "x".repeat(40 * CHUNK) + "\nnext\n").unwrap();
        let mut tail = Tail::open(folder.path(), "log", 100).unwrap().unwrap();
        assert_eq!(lines(&mut tail), ["\0", "next"]);
        assert!(tail.buffer.len() < 3 * CHUNK);
    }
}
