//! Tells whether files are still what they were when something was made from them.
//!
//! A *stamp* is a hash of what `stat` says of each file. It is cheap, and changes with every write, but
//! also when a file is only copied. A *digest* is a hash of the files themselves. Neither follows a link
//! below its root.

use std::fs::{self, File, Metadata};
use std::io::{self, BufRead as _, BufReader};
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;
use std::sync::LazyLock;

use data_encoding::HEXLOWER;
use sha2::{Digest as _, Sha256};
use walkdir::WalkDir;

const EXECUTABLE: &str = "/proc/self/exe";

/// The stamp of `root` and of all below it, but for the paths that `is_skipped`. What cannot be read
/// counts by its error.
pub fn of_tree(root: &Path, is_skipped: impl Fn(&Path) -> bool) -> String {
    let mut hash = Sha256::new();
    let entries = WalkDir::new(root).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(|entry| !is_skipped(entry.path())) {
        let described = entry.map_err(io::Error::from).and_then(|entry| {
            hash.update(entry.path().as_os_str().as_bytes());
            entry.path().symlink_metadata().map(|status| describe(&status))
        });
        hash.update(described.unwrap_or_else(|cause| cause.to_string()));
    }
    HEXLOWER.encode(&hash.finalize())
}

/// The stamp of detonate's own executable. Another build may judge otherwise.
pub fn of_build() -> String {
    fs::metadata(EXECUTABLE).map(|status| describe(&status)).unwrap_or_default()
}

/// A folder's own times are left out, since a skipped file changes them.
fn describe(status: &Metadata) -> String {
    if status.is_dir() {
        return format!("\0{}\0", status.mode());
    }
    let (changed, nanoseconds) = (status.ctime(), status.ctime_nsec());
    format!("\0{} {} {} {changed}.{nanoseconds}\0", status.mode(), status.ino(), status.len())
}

/// The digest of the names, kinds and content of all below `root`.
pub(crate) fn digest(root: &Path) -> io::Result<String> {
    let mut hash = Sha256::new();
    for entry in WalkDir::new(root).sort_by_file_name() {
        let entry = entry?;
        let (status, path) = (entry.path().symlink_metadata()?, entry.path());
        hash.update(path.strip_prefix(root).unwrap_or(path).as_os_str().as_bytes());
        let length = if status.is_dir() { 0 } else { status.len() };
        hash.update(format!("\0{} {length}\0", status.mode()));
        if status.is_symlink() {
            hash.update(fs::read_link(path)?.as_os_str().as_bytes());
        } else if status.is_file() {
            add_content(&mut hash, path)?;
        }
    }
    Ok(HEXLOWER.encode(&hash.finalize()))
}

/// A digest of `root` and of all below it, but for the paths that `is_skipped`, which any copy shares.
/// Of a mode it has only whether the owner may execute the file, since a volume's group changes the rest.
/// What cannot be read counts by its error. There is none if the files hold over `most_bytes`.
pub fn portable_digest(
    root: &Path,
    is_skipped: impl Fn(&Path) -> bool,
    most_bytes: u64,
) -> Option<String> {
    let entries = || {
        let entries = WalkDir::new(root).sort_by_file_name().into_iter();
        entries.filter_entry(|entry| entry.depth() == 0 || !is_skipped(entry.path()))
    };
    let mut sizes =
        entries().filter_map(|entry| Some(entry.ok()?.path().symlink_metadata().ok()?.len()));
    sizes.try_fold(most_bytes, u64::checked_sub)?;
    let mut hash = Sha256::new();
    for entry in entries() {
        let added = entry.map_err(io::Error::from).and_then(|entry| {
            let (status, path) = (entry.path().symlink_metadata()?, entry.path());
            hash.update(path.strip_prefix(root).unwrap_or(path).as_os_str().as_bytes());
            hash.update(format!("\0{}\0", status.mode() & libc::S_IFMT));
            if status.is_symlink() {
                hash.update(fs::read_link(path)?.as_os_str().as_bytes());
            } else if status.is_file() {
                hash.update(format!("{} {}\0", status.mode() & libc::S_IXUSR, status.len()));
                add_content(&mut hash, path)?;
            }
            Ok(())
        });
        hash.update(format!("\0{:?}\0", added.map_err(|cause| cause.kind())));
    }
    Some(HEXLOWER.encode(&hash.finalize()))
}

/// The digest of a file's content.
pub fn file_digest(path: &Path) -> io::Result<String> {
    let mut hash = Sha256::new();
    add_content(&mut hash, path).map(|()| HEXLOWER.encode(&hash.finalize()))
}

/// The digest of detonate's own executable.
pub fn build_digest() -> Option<&'static str> {
    static DIGEST: LazyLock<Option<String>> =
        LazyLock::new(|| file_digest(Path::new(EXECUTABLE)).ok());
    DIGEST.as_deref()
}

fn add_content(hash: &mut Sha256, path: &Path) -> io::Result<()> {
    let mut file = BufReader::with_capacity(64 << 10, File::open(path)?);
    while let bytes @ [_, ..] = file.fill_buf()? {
        let count = bytes.len();
        hash.update(bytes);
        file.consume(count);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt as _;

    use super::*;

    fn digest_of(content: &str, mode: u32, most_bytes: u64) -> Option<String> {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("file");
        fs::write(&file, content).unwrap();
        fs::set_permissions(file, Permissions::from_mode(mode)).unwrap();
        portable_digest(folder.path(), |_| false, most_bytes)
    }

    #[test]
    fn a_copy_has_the_same_portable_digest_and_a_change_has_not() {
        let first = digest_of("a", 0o600, u64::MAX).unwrap();
        assert_eq!(digest_of("a", 0o664, u64::MAX).unwrap(), first);
        assert_ne!(digest_of("b", 0o600, u64::MAX).unwrap(), first);
        assert_ne!(digest_of("a", 0o700, u64::MAX).unwrap(), first);
        assert_eq!(digest_of("ab", 0o600, 1), None);
    }
}
