//! Reads, copies and measures a package's files, and resets their modes. A package or its scripts
//! chose what is there, so no symlink is followed out of the tree and no special file is read.

use std::fs::{self, File, Permissions};
use std::io::{self, Read as _};
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _, symlink};
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use walkdir::WalkDir;

use detonate_evidence::error::{Context, Error, Result};

/// The most that is read of one file. The largest lock files are a quarter of it.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// The most of a `#!` line that the kernel reads: `BINPRM_BUF_SIZE`.
const MAX_SHEBANG: u64 = 256;

fn open(root: &Path, path: &Path) -> Option<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let (root, path) = (File::open(root).ok()?, Path::new(".").join(path));
    rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::BENEATH)
        .ok()
        .map(File::from)
}

fn read_start(root: &Path, path: &Path, limit: u64) -> Option<String> {
    let file = open(root, path).filter(|file| file.metadata().is_ok_and(|it| it.is_file()))?;
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes).ok()?;
    Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// The text of the file at `path` in `root`, without its byte order mark.
pub(super) fn read(root: &Path, path: impl AsRef<Path>) -> Option<String> {
    read_start(root, path.as_ref(), MAX_FILE_BYTES)
}

/// The first line of that file, which tells how to run it.
pub(super) fn first_line(root: &Path, path: impl AsRef<Path>) -> Option<String> {
    let start = read_start(root, path.as_ref(), MAX_SHEBANG)?;
    Some(start.lines().next().unwrap_or_default().to_owned())
}

pub(super) fn is_file(root: &Path, path: impl AsRef<Path>) -> bool {
    first_line(root, path).is_some()
}

/// Whether `path` in `root` is a folder, and no link leads there.
pub(super) fn is_folder(root: &Path, path: impl AsRef<Path>) -> bool {
    let is_real = |it: &Path| root.join(it).symlink_metadata().is_ok_and(|it| it.is_dir());
    open(root, path.as_ref()).is_some() && path.as_ref().ancestors().all(is_real)
}

/// The names in that folder, in order.
pub(super) fn list(root: &Path, path: impl AsRef<Path>) -> Vec<String> {
    let entries = is_folder(root, &path).then(|| fs::read_dir(root.join(path)).ok()).flatten();
    let entries = entries.into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|it| it.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// Puts a new file at `path`, in place of any file or link. The folders on the way must be ours, or
/// have passed [`is_folder`].
pub(super) fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    _ = fs::remove_file(path);
    let write = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        io::Write::write_all(&mut File::create_new(path)?, content.as_ref())
    };
    write().context(format_args!("cannot write {}", path.display()))
}

/// `path` must be a regular file.
pub(super) fn make_executable(path: &Path) -> Result<()> {
    let changed = fs::set_permissions(path, Permissions::from_mode(0o755));
    changed.context(format_args!("cannot write {}", path.display()))
}

/// Makes a folder of ours.
pub(super) fn create(path: &Path) -> Result<()> {
    fs::create_dir_all(path).context(format_args!("cannot create {}", path.display()))
}

pub(super) fn too_large(max_bytes: u64) -> Error {
    Error::new(format!("the package unpacks to more than {}", bytesize::ByteSize(max_bytes)))
        .remedy("a higher --max-disk, if you expect it to be so large")
}

/// Copies the folders, files and symlinks of `from` into the existing folder `to`.
pub(super) fn copy(from: &Path, to: &Path, is_skipped: impl Fn(&Path) -> bool) -> Result<()> {
    let copy = || -> io::Result<()> {
        let entries = WalkDir::new(from).min_depth(1).into_iter();
        for entry in entries.filter_entry(|entry| !is_skipped(entry.path())) {
            let entry = entry?;
            let target = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
            if entry.file_type().is_dir() {
                fs::create_dir(target)?;
            } else if entry.file_type().is_symlink() {
                symlink(fs::read_link(entry.path())?, target)?;
            } else if entry.file_type().is_file() {
                fs::copy(entry.path(), target)?;
            }
        }
        Ok(())
    };
    copy().context(format_args!("cannot copy {}", from.display()))
}

/// Makes everything readable whatever the umask was, with no set-uid or set-gid bit, and removes
/// FIFOs and sockets.
pub(crate) fn normalise(root: &Path) -> Result<()> {
    let normalise = || -> io::Result<()> {
        let mut pending = vec![root.to_owned()];
        while let Some(path) = pending.pop() {
            let metadata = path.symlink_metadata()?;
            let is_executable = metadata.is_dir() || metadata.mode() & 0o111 != 0;
            let mode = if is_executable { 0o755 } else { 0o644 };
            if metadata.is_symlink() {
                continue;
            } else if !metadata.is_dir() && !metadata.is_file() {
                fs::remove_file(&path)?;
            } else if metadata.mode() & 0o7777 != mode {
                fs::set_permissions(&path, Permissions::from_mode(mode))?;
            }
            // Only now, since a script may have left the folder unreadable.
            for entry in
                metadata.is_dir().then(|| fs::read_dir(&path)).transpose()?.into_iter().flatten()
            {
                pending.push(entry?.path());
            }
        }
        Ok(())
    };
    normalise().context(format_args!("cannot set the permissions of {}", root.display()))
}

/// The length of all files below `root`. A sparse file counts in full, as a copy of it would.
pub(crate) fn size(root: &Path) -> u64 {
    size_without(root, |_| false)
}

/// The same, but for the paths that `is_skipped`.
pub(super) fn size_without(root: &Path, is_skipped: impl Fn(&Path) -> bool) -> u64 {
    let entries = WalkDir::new(root).into_iter().filter_entry(|entry| !is_skipped(entry.path()));
    let files = entries.flatten().filter_map(|entry| entry.metadata().ok());
    files.fold(0, |sum, file| sum.saturating_add(file.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn set_uid_bits_go_and_links_are_not_followed() {
        let [from, to, outside] = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let secret = outside.path().join("secret");
        for (file, mode) in [(&from.path().join("tool"), 0o6700), (&secret, 0o600)] {
            fs::write(file, "x").unwrap();
            fs::set_permissions(file, Permissions::from_mode(mode)).unwrap();
        }
        symlink(&secret, from.path().join("link")).unwrap();
        nix::unistd::mkfifo(&from.path().join("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();

        copy(from.path(), to.path(), |_| false).unwrap();
        normalise(to.path()).unwrap();

        let mode = |path: &Path| fs::metadata(path).unwrap().mode() & 0o7777;
        assert_eq!((mode(&to.path().join("tool")), mode(&secret)), (0o755, 0o600));
        assert!(to.path().join("link").is_symlink() && !to.path().join("fifo").exists());
        assert_eq!(read(from.path(), "tool").as_deref(), Some("x"));
        for outside in [Path::new("link"), Path::new("fifo"), &secret] {
            assert_eq!(read(from.path(), outside), None);
        }
    }
}
