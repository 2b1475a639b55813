//! Adds files to a folder that a server may have written to before. It works through descriptors
//! with `O_NOFOLLOW` and `O_EXCL`, so a symlink that the server left cannot redirect a write to the
//! host.

use std::fs::File;
use std::io::{self, Write as _};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags, mkdirat, open, openat, symlinkat};
use rustix::io::Errno;

const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// An open folder. Nothing in it is ever replaced, and no symlink is followed.
pub(super) struct Folder {
    descriptor: OwnedFd,
    is_new: bool,
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { descriptor: open(path, DIRECTORY, Mode::empty())?, is_new: false })
    }

    /// Whether it was made when it was opened.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// The folder at `path`, made if need be. `None` if something else is in the way.
    pub fn folder(&self, path: &str) -> io::Result<Option<Self>> {
        let mut folder = Self { descriptor: self.descriptor.try_clone()?, is_new: false };
        for name in path.split('/').filter(|name| !name.is_empty()) {
            let made = mkdirat(&folder.descriptor, name, Mode::from(0o755));
            let is_new = unless_blocked(made)?.is_some();
            match unless_blocked(openat(&folder.descriptor, name, DIRECTORY, Mode::empty()))? {
                Some(descriptor) => folder = Self { descriptor, is_new },
                None => return Ok(None),
            }
        }
        Ok(Some(folder))
    }

    /// Adds a file, with the folders above it.
    pub fn file(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        let Some(parent) = self.folder(parent)? else { return Ok(()) };
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = unless_blocked(openat(&parent.descriptor, name, flags, Mode::from(0o644)))?;
        file.map_or(Ok(()), |file| File::from(file).write_all(bytes))
    }

    /// Adds a symlink.
    pub fn link(&self, name: &str, target: &str) -> io::Result<()> {
        unless_blocked(symlinkat(target, &self.descriptor, name)).map(drop)
    }
}

/// `None` if something of the server's is in the way: a file, a symlink or a folder that it closed.
fn unless_blocked<T>(result: Result<T, Errno>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Errno::EXIST | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}
