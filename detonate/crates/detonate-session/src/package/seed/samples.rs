//! The *samples*: small files of the kinds that tools commonly take, embedded from `samples/files/`
//! in this package.
//!
//! To add one, put it in that folder, add its row to [`SAMPLES`], and commit it to the sample
//! repository as `repository.rs` describes. To remake one, replace the file and do the same. Locks
//! record which samples a server's tools touched, so either change can make users approve theirs again.

use std::io;

use super::folder::Folder;

/// Occurs once in each sample that is plain text, for tools that search or replace.
pub const EDITABLE_TEXT: &str = "Hello";

/// The subfolder among the samples.
pub const SAMPLE_FOLDER: &str = "docs";

/// A file's name, and a function that gives its content.
pub type Sample = (&'static str, fn() -> Vec<u8>);

macro_rules! sample {
    ($name:literal) => {
        ($name, || include_bytes!(concat!("../../../samples/files/", $name)).to_vec())
    };
}

/// The samples. The first is for tools that name no kind of file.
pub const SAMPLES: [Sample; 18] = [
    sample!("hello.txt"),
    sample!("notes.md"),
    sample!("data.json"),
    sample!("data.csv"),
    sample!("data.xml"),
    sample!("settings.yaml"),
    sample!("page.html"),
    sample!("script.py"),
    sample!("script.js"),
    sample!("events.log"),
    sample!("docs/guide.md"),
    sample!("image.png"),
    sample!("sound.wav"),
    sample!("document.pdf"),
    sample!("letter.docx"),
    sample!("table.xlsx"),
    sample!("archive.zip"),
    // SQLite takes an empty file for an empty database.
    sample!("empty.db"),
];

pub(super) fn write(folder: &Folder) -> io::Result<()> {
    SAMPLES.iter().try_for_each(|(name, content)| folder.file(name, &content()))
}
