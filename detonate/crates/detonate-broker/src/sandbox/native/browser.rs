//! Makes the host's Chromium usable in the native sandbox.

use std::path::{Path, PathBuf};

/// Debian's script that starts it.
const CHROMIUM: &str = "/usr/bin/chromium";
/// Where Playwright, Puppeteer and Selenium look for Chrome.
const CHROME: &str = "/opt/google/chrome/chrome";

/// Each symlink that leads a server to it, and its target.
pub(in crate::sandbox) fn browser_links() -> Option<(PathBuf, PathBuf)> {
    Path::new(CHROMIUM).exists().then(|| (CHROME.into(), CHROMIUM.into()))
}
