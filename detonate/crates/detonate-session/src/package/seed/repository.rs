//! Seeds a small git repository that tracks the samples: `main` has two commits, `feature` points at
//! the first, and `notes.md` has an unstaged change.
//!
//! Its `.git` folder is unpacked from `samples/repository.tar`. It is an archive because git and cargo
//! both leave a nested `.git` out, and git is not run because the host may have none, and the user's
//! own settings and hooks must not shape the result.
//!
//! To commit a new or changed sample to it, from the `samples` folder:
//!
//! ```sh
//! work=$(mktemp -d) && cp -r files/. "$work" && mkdir "$work/.git"
//! tar -xf repository.tar -C "$work/.git"
//! git -C "$work" add NAME && git -C "$work" commit --amend --no-edit
//! tar -cf repository.tar -C "$work/.git" objects HEAD config index refs
//! ```

use std::io::{self, Read as _};

use super::folder::Folder;
use super::samples;

/// The file with an unstaged change.
pub const CHANGED: &str = "notes.md";
const GIT_FOLDER: &[u8] = include_bytes!("../../../samples/repository.tar");

/// Writes the samples, and a repository that tracks them unless the folder is one already.
pub(super) fn write(folder: &Folder) -> io::Result<()> {
    samples::write(folder)?;
    let Some(git) = folder.folder(".git")?.filter(Folder::is_new) else { return Ok(()) };
    for entry in tar::Archive::new(GIT_FOLDER).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() {
            let mut content = Vec::new();
            entry.read_to_end(&mut content)?;
            git.file(&entry.path()?.to_string_lossy(), &content)?;
        }
    }
    Ok(())
}
