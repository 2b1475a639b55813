//! Unpacks a bundle's ZIP archive, whose maker chose every name, size and link in it.

use std::fs::{self, File};
use std::io::{self, Read as _};
use std::path::Path;

use zip::ZipArchive;

use crate::package::{project, tree};
use detonate_evidence::error::{Error, Result};

/// What each entry counts for besides its content, so that empty ones are limited too.
const ENTRY_BYTES: u64 = 4096;
/// MCP is from this year. An entry that is older only has a fixed date, so that builds are equal.
const FIRST_YEAR: u16 = 2024;
/// `PATH_MAX`.
const MAX_LINK_BYTES: u64 = 4096;

/// Unpacks `file` into the empty folder `to`, up to `max_bytes`. `name` is what errors call it.
/// Gives the date of its newest entry in RFC 3339, if they have any.
pub(super) fn unpack(file: File, name: &str, to: &Path, max_bytes: u64) -> Result<Option<String>> {
    let broken = |cause: io::Error| {
        Error::new(format!("cannot unpack {name}: {cause}"))
            .remedy("a bundle as `mcpb pack` makes it, which is a ZIP archive")
    };
    let mut archive = ZipArchive::new(io::BufReader::new(file)).map_err(|it| broken(it.into()))?;
    let mut left = max_bytes.checked_sub(archive.len() as u64 * ENTRY_BYTES);
    if archive.decompressed_size().is_some_and(|size| Some(size) > left.map(u128::from)) {
        left = None;
    }
    let (mut left, mut links) = (left.ok_or_else(|| tree::too_large(max_bytes))?, Vec::new());
    let mut newest = None;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(|it| broken(it.into()))?;
        newest = newest.max(entry.last_modified().filter(|time| time.year() >= FIRST_YEAR));
        // Some tools on Windows write its separator.
        let written = String::from_utf8_lossy(entry.name_raw()).replace('\\', "/");
        let inside = project::resolve(Path::new(""), &written).ok_or_else(|| {
            Error::new(format!("{name} has the entry {written}, which leads out of its folder"))
                .remedy("do not install it: no honest bundle has such a name")
        })?;
        let path = to.join(inside);
        let mut write = || {
            if written.ends_with('/') || path == to {
                return fs::create_dir_all(&path).map(|()| 0);
            }
            fs::create_dir_all(path.parent().unwrap_or(to))?;
            if entry.is_symlink() {
                let mut target = String::new();
                entry.by_ref().take(MAX_LINK_BYTES).read_to_string(&mut target)?;
                links.push((target, path.clone()));
                return Ok(0);
            }
            // The sizes that an archive declares may be false.
            io::copy(&mut entry.by_ref().take(left.saturating_add(1)), &mut File::create(&path)?)
        };
        let length = write().map_err(|it| broken(io::Error::other(format!("{written}: {it}"))))?;
        left = left.checked_sub(length).ok_or_else(|| tree::too_large(max_bytes))?;
        if entry.unix_mode().is_some_and(|mode| mode & 0o111 != 0) && path.is_file() {
            tree::make_executable(&path)?;
        }
    }
    // Links come last, so that nothing is written through one. Each folder on the way to one is real by now.
    links.iter().try_for_each(|(target, path)| {
        let made = std::os::unix::fs::symlink(target, path);
        made.map_err(|it| {
            broken(io::Error::other(format!("a link has the name of another entry: {it}")))
        })
    })?;
    Ok(newest.map(|it| format!("{}-{:02}-{:02}T23:00:00Z", it.year(), it.month(), it.day())))
}
