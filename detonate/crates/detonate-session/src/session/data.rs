//! Fills the *data folder*: `sandbox-data/` on the host, which the server sees as `/sandbox-data`.
//!
//! A server may have left anything there, and may still be running, so every step goes through a
//! descriptor of the parent folder and follows no link.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Write as _};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use detonate_evidence::error::{Context, Error, Remedy, Result};

const HELLO: &str = "Hello from the detonate sandbox.\n";
/// Beside the data: which version of each source file was copied last.
const STAMPS_FILE: &str = ".data-stamps.json";

/// Creates `target` and copies `source` into it.
///
/// The data persists between runs, so a file is copied again only if it is missing or its source
/// has changed. Without a source, a `hello.txt` is put there. `skip` is the evidence folder, which
/// may lie inside the source.
pub(super) fn fill(target: &Path, source: Option<&Path>, skip: &Path) -> Result<()> {
    let stamps_file = target.with_file_name(STAMPS_FILE);
    let stamps = fs::read(&stamps_file).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let mut copier = Copier {
        stamps: stamps.unwrap_or_default(),
        skip: [skip, target]
            .iter()
            .filter_map(|path| fs::metadata(path).ok())
            .map(|m| identity(&m))
            .collect(),
    };
    let remedy = format!("remove {}, or use another --out", target.display());
    let root = (open_folder(CWD, target.as_os_str(), 0o700))
        .context(format_args!("cannot use {} as the data folder", target.display()))
        .remedy(remedy.clone())?;
    let Some(source) = source else {
        return match create_file(&root, OsStr::new("hello.txt"), 0o644) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            file => file.and_then(|mut file| file.write_all(HELLO.as_bytes())),
        }
        .context("cannot write hello.txt")
        .remedy(remedy);
    };
    if fs::metadata(source)
        .is_ok_and(|source| fs::metadata(target).is_ok_and(|t| identity(&t) == identity(&source)))
    {
        return Ok(());
    }
    copier.copy(source, &root, Path::new(""))?;
    // Without the stamps, the next run merely copies everything again.
    _ = serde_json::to_vec(&copier.stamps).map(|json| fs::write(stamps_file, json));
    Ok(())
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

struct Copier {
    /// For each source file, its inode, length and ctime when it was last copied.
    stamps: BTreeMap<String, String>,
    /// The device and inode of each folder that is not copied.
    skip: Vec<(u64, u64)>,
}

impl Copier {
    fn copy(&mut self, source: &Path, target: &OwnedFd, relative: &Path) -> Result<()> {
        let failed = |path: &Path, cause: io::Error| {
            Error::new(format!("cannot copy {} into the data folder: {cause}", path.display()))
                .remedy("--data with a folder that you can read, and a new --out")
        };
        for entry in fs::read_dir(source).map_err(|cause| failed(source, cause))? {
            let entry = entry.map_err(|cause| failed(source, cause))?;
            let (path, name) = (entry.path(), entry.file_name());
            let metadata = entry.metadata().map_err(|cause| failed(&path, cause))?;
            if !metadata.is_dir() {
                self.copy_entry(&path, &metadata, target, relative.join(&name))
                    .map_err(|cause| failed(&path, cause))?;
            } else if !self.skip.contains(&identity(&metadata)) {
                // Fails, as it should, if a folder is there already.
                _ = rustix::fs::unlinkat(target, &name, AtFlags::empty());
                let folder =
                    open_folder(target, &name, 0o755).map_err(|cause| failed(&path, cause))?;
                self.copy(&path, &folder, &relative.join(&name))?;
            }
        }
        Ok(())
    }

    fn copy_entry(
        &mut self,
        path: &Path,
        metadata: &Metadata,
        target: &OwnedFd,
        relative: PathBuf,
    ) -> io::Result<()> {
        if !metadata.is_file() && !metadata.is_symlink() {
            log::warn!("{} is not copied: it is neither a file nor a link", path.display());
            return Ok(());
        }
        let name = path.file_name().unwrap_or_default();
        let stamp = format!(
            "{} {} {}.{}",
            metadata.ino(),
            metadata.len(),
            metadata.ctime(),
            metadata.ctime_nsec()
        );
        let unchanged = self.stamps.insert(relative.to_string_lossy().into_owned(), stamp.clone())
            == Some(stamp);
        match rustix::fs::statat(target, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(_) if unchanged => return Ok(()),
            Ok(_) => rustix::fs::unlinkat(target, name, AtFlags::empty())?,
            Err(_) => {}
        }
        if metadata.is_symlink() {
            return Ok(rustix::fs::symlinkat(fs::read_link(path)?, target, name)?);
        }
        let mode = metadata.mode() & 0o777 | 0o600;
        io::copy(&mut File::open(path)?, &mut create_file(target, name, mode)?).map(drop)
    }
}

/// Creates the folder if it is missing.
fn open_folder(parent: impl AsFd, name: &OsStr, mode: u32) -> io::Result<OwnedFd> {
    match rustix::fs::mkdirat(&parent, name, Mode::from_raw_mode(mode)) {
        Ok(()) | Err(Errno::EXIST) => open(parent, name, OFlags::DIRECTORY, 0),
        Err(errno) => Err(errno.into()),
    }
}

fn create_file(parent: &OwnedFd, name: &OsStr, mode: u32) -> io::Result<File> {
    open(parent, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode).map(File::from)
}

fn open(parent: impl AsFd, name: &OsStr, flags: OFlags, mode: u32) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(parent, name, flags, Mode::from_raw_mode(mode))?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    struct Fixture(tempfile::TempDir);

    impl Fixture {
        fn new() -> Self {
            let fixture = Self(tempfile::tempdir().unwrap());
            for folder in ["source/sub", "out", "victim"] {
                fs::create_dir_all(fixture.path(folder)).unwrap();
            }
            fixture
        }

        fn path(&self, path: &str) -> PathBuf {
            self.0.path().join(path)
        }

        fn fill(&self) {
            fill(&self.path("out/data"), Some(&self.path("source")), &self.path("out")).unwrap();
        }
    }

    #[test]
    fn the_servers_edit_persists_until_the_source_changes() {
        let fixture = Fixture::new();
        fs::write(fixture.path("source/a"), "first").unwrap();
        fixture.fill();
        fs::write(fixture.path("out/data/a"), "edited").unwrap();
        fixture.fill();
        assert_eq!(fs::read_to_string(fixture.path("out/data/a")).unwrap(), "edited");
        fs::write(fixture.path("source/a"), "the second").unwrap();
        fixture.fill();
        assert_eq!(fs::read_to_string(fixture.path("out/data/a")).unwrap(), "the second");
    }

    #[test]
    fn links_and_pipes_that_a_server_left_are_not_followed() {
        let fixture = Fixture::new();
        fs::create_dir(fixture.path("out/data")).unwrap();
        symlink(fixture.path("victim"), fixture.path("out/data/sub")).unwrap();
        symlink(fixture.path("victim/a"), fixture.path("out/data/a")).unwrap();
        nix::unistd::mkfifo(&fixture.path("out/data/b"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        for file in ["a", "b", "sub/c"] {
            fs::write(fixture.path("source").join(file), file).unwrap();
        }
        fixture.fill();
        assert_eq!(fs::read_dir(fixture.path("victim")).unwrap().count(), 0);
        assert_eq!(fs::read_to_string(fixture.path("out/data/b")).unwrap(), "b");
        assert_eq!(fs::read_to_string(fixture.path("out/data/sub/c")).unwrap(), "sub/c");
    }
}
