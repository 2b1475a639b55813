//! Copies and measures a package's files, and resets their modes. A package or its scripts chose
//! what is there, so no symlink is followed and no special file is opened.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _, symlink};
use std::path::Path;

use walkdir::WalkDir;

use detonate_evidence::error::{Context, Result};

/// Copies the folders, files and symlinks of `from` into the existing folder `to`.
pub(super) fn copy(from: &Path, to: &Path) -> Result<()> {
    let copy = || -> io::Result<()> {
        for entry in WalkDir::new(from).min_depth(1) {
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
    let files = WalkDir::new(root).into_iter().flatten().filter_map(|entry| entry.metadata().ok());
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

        copy(from.path(), to.path()).unwrap();
        normalise(to.path()).unwrap();

        let mode = |path: &Path| fs::metadata(path).unwrap().mode() & 0o7777;
        assert_eq!((mode(&to.path().join("tool")), mode(&secret)), (0o755, 0o600));
        assert!(to.path().join("link").is_symlink() && !to.path().join("fifo").exists());
    }
}
