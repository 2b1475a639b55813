//! Walks a folder that a server may have written to, and may still be writing to.
//!
//! Every path is opened below one descriptor, with no symlink followed, so nothing that the server
//! left can lead to a file of the host's.

use std::collections::hash_map::{self, HashMap};
use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read as _};
use std::os::fd::{AsRawFd as _, OwnedFd};
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::{PermissionsExt as _, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, Stat};

/// A folder, or a single file, that the sandbox has at `guest`.
#[derive(Debug)]
pub(in crate::session) struct Tree {
    pub guest: PathBuf,
    root: OwnedFd,
}

/// One file or folder of a [`Tree`].
pub(super) struct Entry {
    /// Empty for the root.
    pub relative: PathBuf,
    pub status: Stat,
    /// Whether it is a folder of which some entries are left out.
    pub is_cut: bool,
}

impl Entry {
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.status.st_mode)
    }
}

impl Tree {
    pub fn new(guest: PathBuf, root: OwnedFd) -> Self {
        Self { guest, root }
    }

    pub fn open(host: &Path, guest: &Path) -> io::Result<Self> {
        let root = rustix::fs::open(host, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self::new(guest.to_owned(), root))
    }

    /// The path of `entry` in the sandbox.
    pub(super) fn path(&self, entry: &Entry) -> String {
        let path: PathBuf = self.guest.components().chain(entry.relative.components()).collect();
        path.to_string_lossy().into_owned()
    }

    /// The root and up to `limit` entries on its file system, the shallowest first.
    pub(super) fn walk(&self, limit: usize) -> Vec<Entry> {
        let Ok(status) = rustix::fs::fstat(&self.root) else { return Vec::new() };
        let mut entries = vec![Entry { relative: PathBuf::new(), status, is_cut: false }];
        let mut waiting = VecDeque::from([0]);
        while let Some(place) = waiting.pop_front() {
            let known = entries.len();
            let folder = &entries[place];
            if folder.kind() != FileType::Directory {
                continue;
            }
            let (relative, is_here) =
                (folder.relative.clone(), folder.status.st_dev == status.st_dev);
            let is_whole = is_here
                && known <= limit
                && self.list(&relative, limit, &mut entries).unwrap_or(false);
            entries[place].is_cut = !is_whole;
            entries[known..].sort_unstable_by(|a, b| a.relative.cmp(&b.relative));
            waiting.extend(known..entries.len());
        }
        entries
    }

    /// The relative path of each entry, unless there are more than `limit`.
    pub fn all_paths(&self, limit: usize) -> Option<BTreeSet<PathBuf>> {
        self.walk(limit).into_iter().map(|it| (!it.is_cut).then_some(it.relative)).collect()
    }

    /// Adds the entries of one folder, and says whether all had room.
    fn list(&self, folder: &Path, limit: usize, entries: &mut Vec<Entry>) -> io::Result<bool> {
        let mut listing =
            Dir::new(self.open_below(&Path::new(".").join(folder), OFlags::DIRECTORY)?)?;
        while let Some(found) = listing.read().transpose()? {
            let name = OsStr::from_bytes(found.file_name().to_bytes());
            if entries.len() > limit {
                return Ok(false);
            } else if name != "."
                && name != ".."
                && let Ok(status) =
                    rustix::fs::statat(listing.fd()?, name, AtFlags::SYMLINK_NOFOLLOW)
            {
                entries.push(Entry { relative: folder.join(name), status, is_cut: false });
            }
        }
        Ok(true)
    }

    /// Up to `limit` bytes from the start of a regular file.
    pub(super) fn read(&self, entry: &Entry, limit: u64) -> io::Result<Vec<u8>> {
        let file = match entry.relative.as_os_str().is_empty() {
            true => File::open(format!("/proc/self/fd/{}", self.root.as_raw_fd()))?,
            false => self.open_below(&entry.relative, OFlags::NONBLOCK)?.into(),
        };
        let mut bytes = Vec::new();
        file.take(limit).read_to_end(&mut bytes).map(|_| bytes)
    }

    /// The text of a symlink.
    pub(super) fn target(&self, entry: &Entry) -> Option<String> {
        let link = self.open_below(&entry.relative, OFlags::PATH | OFlags::NOFOLLOW).ok()?;
        Some(rustix::fs::readlinkat(link, "", Vec::new()).ok()?.to_string_lossy().into_owned())
    }

    /// Copies it into the empty folder `target`, unless it has more than so many entries or bytes. Files keep
    /// their permissions, times and links. Sockets and pipes are left out.
    pub fn copy_to(&self, target: &Path, max_entries: usize, max_bytes: u64) -> io::Result<()> {
        let entries = self.walk(max_entries);
        let size = |entry: &Entry| entry.status.st_size.cast_unsigned();
        let bytes = entries.iter().map(size).fold(0, u64::saturating_add);
        if bytes > max_bytes || entries.iter().any(|entry| entry.is_cut) {
            return Err(io::Error::other("the data folder is too large to copy"));
        }
        let mut by_inode = HashMap::new();
        for entry in entries.iter().skip(1) {
            let path = target.join(&entry.relative);
            match (entry.kind(), by_inode.entry(entry.status.st_ino)) {
                (FileType::Directory, _) => fs::create_dir(path)?,
                (FileType::Symlink, _) => symlink(self.target(entry).unwrap_or_default(), path)?,
                (FileType::RegularFile, hash_map::Entry::Occupied(twin)) => {
                    fs::hard_link(twin.get(), path)?
                }
                (FileType::RegularFile, hash_map::Entry::Vacant(first)) => {
                    let mut file = File::create_new(first.insert(path))?;
                    io::Write::write_all(&mut file, &self.read(entry, size(entry))?)?;
                    file.set_permissions(Permissions::from_mode(entry.status.st_mode & 0o777))?;
                    let seconds = entry.status.st_mtime.try_into().unwrap_or_default();
                    let modified = Duration::new(seconds, entry.status.st_mtime_nsec as u32);
                    file.set_modified(UNIX_EPOCH.checked_add(modified).unwrap_or(UNIX_EPOCH))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn open_below(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let confined = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        Ok(rustix::fs::openat2(&self.root, path, flags | OFlags::CLOEXEC, Mode::empty(), confined)?)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt as _;

    use super::*;

    #[test]
    fn a_copy_keeps_links_as_links_and_drops_set_uid() {
        let [folder, copy, unused] = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let (from, to) = (folder.path(), copy.path());
        fs::create_dir(from.join("a")).unwrap();
        fs::write(from.join("a/run"), "text").unwrap();
        fs::set_permissions(from.join("a/run"), Permissions::from_mode(0o4750)).unwrap();
        fs::hard_link(from.join("a/run"), from.join("twin")).unwrap();
        symlink("/etc/passwd", from.join("link")).unwrap();
        let tree = Tree::open(from, Path::new("/data")).unwrap();

        tree.copy_to(to, 100, 1 << 20).unwrap();
        let [old, new] = [from, to].map(|root| root.join("a/run").metadata().unwrap());
        assert_eq!((new.mode() & 0o7777, new.nlink(), new.len()), (0o750, 2, 4));
        assert_eq!(new.modified().unwrap(), old.modified().unwrap());
        assert_eq!(fs::read_link(to.join("link")).unwrap(), Path::new("/etc/passwd"));
        assert!(tree.copy_to(unused.path(), 2, 1 << 20).is_err());
        assert!(tree.copy_to(unused.path(), 100, 3).is_err());
    }

    #[test]
    fn a_walk_follows_no_link_and_says_where_it_was_cut() {
        let [folder, outside] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        fs::write(outside.path().join("private"), "").unwrap();
        fs::create_dir(folder.path().join("a")).unwrap();
        ["a/1", "a/2"].iter().for_each(|name| fs::write(folder.path().join(name), name).unwrap());
        std::os::unix::fs::symlink(outside.path(), folder.path().join("link")).unwrap();
        let tree = Tree::open(folder.path(), Path::new("/data")).unwrap();

        let all = tree.walk(100);
        let paths: Vec<_> = all.iter().map(|entry| tree.path(entry)).collect();
        assert_eq!(paths, ["/data", "/data/a", "/data/link", "/data/a/1", "/data/a/2"]);
        assert_eq!(tree.target(&all[2]).as_deref(), outside.path().to_str());
        assert_eq!(tree.read(&all[3], 2).unwrap(), b"a/");
        assert!(tree.read(&all[2], 2).is_err() && all.iter().all(|entry| !entry.is_cut));
        let cut: Vec<_> = tree.walk(3).iter().map(|entry| entry.is_cut).collect();
        assert_eq!(cut, [false, true, false, false]);
    }
}
