//! Replaces a file in one step, so that a reader or a crash never meets half of it. The content
//! goes to a temporary file in the same folder, which is then renamed.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Read, Write as _};
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;

use tempfile::NamedTempFile;

/// Has `write` fill a temporary file, which then takes the place of `path`. A link there is
/// replaced, not followed. Only the owner can read the file, unless `write` changes its mode.
pub fn replace(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    // The temporary file's random name would only confuse in an error.
    let temporary = NamedTempFile::new_in(path.parent().unwrap_or(path))
        .map_err(|cause| io::Error::from(cause.kind()))?;
    let mut out = BufWriter::new(temporary.as_file());
    write(&mut out)?;
    out.into_inner()?;
    temporary.persist(path)?;
    Ok(())
}

/// Replaces `path` with `content`, which gets `mode` only once it is whole.
pub fn copy(mut content: impl Read, path: &Path, mode: u32) -> io::Result<()> {
    replace(path, |out| {
        io::copy(&mut content, out)?;
        out.flush()?;
        out.get_ref().set_permissions(Permissions::from_mode(mode))
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn neither_a_failure_nor_a_link_changes_an_earlier_file() {
        let folder = tempfile::tempdir().unwrap();
        let [earlier, link] = ["earlier", "link"].map(|name| folder.path().join(name));
        fs::write(&earlier, "old").unwrap();
        std::os::unix::fs::symlink(&earlier, &link).unwrap();
        replace(&earlier, |out| out.write_all(b"half").and(Err(io::ErrorKind::StorageFull.into())))
            .unwrap_err();
        replace(&link, |out| out.write_all(b"new")).unwrap();
        assert_eq!([earlier, link].map(|path| fs::read_to_string(path).unwrap()), ["old", "new"]);
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }
}
