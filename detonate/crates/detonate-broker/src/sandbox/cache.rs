//! Where the calling user's caches live: fetched packages, and what is known of the host's
//! interpreters. The broker never reads them.

use std::path::PathBuf;

use detonate_evidence::error::{Error, Result};

/// Every name that detonate makes in [`cache_dir`]. `detonate clean` removes these and no others.
pub const CACHE_ENTRIES: [&str; 2] = ["packages", "interpreters.json"];

/// `$DETONATE_CACHE_DIR`, or else `~/.cache/detonate`. The folder may not exist yet.
///
/// `XDG_CACHE_HOME` is ignored because agents and sudo both drop it, so one user would end up
/// with two caches.
pub fn cache_dir() -> Result<PathBuf> {
    if let Some(folder) = std::env::var_os("DETONATE_CACHE_DIR").filter(|value| !value.is_empty()) {
        return Ok(std::path::absolute(&folder).unwrap_or_else(|_| folder.into()));
    }
    let home = std::env::home_dir().filter(|home| home.is_absolute()).ok_or_else(|| {
        Error::new("cannot find your home folder").remedy("set HOME or DETONATE_CACHE_DIR")
    })?;
    Ok(home.join(".cache/detonate"))
}
