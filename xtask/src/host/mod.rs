//! What every task needs from the developer's machine: the checkout, a cache folder, cargo, root
//! and Debian's packages.

mod apt;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

pub use self::apt::{apt_install, apt_install_backport, apt_unpack};

/// The flag that makes cargo list what it built on stdout, and still show its diagnostics.
pub const JSON_MESSAGES: &str = "--message-format=json-render-diagnostics";

/// The root of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// A shell at the root of the checkout.
pub fn shell() -> Result<Shell> {
    let shell = Shell::new()?;
    shell.change_dir(root());
    Ok(shell)
}

/// A folder for downloads and tools, shared by every checkout of this user.
pub fn cache(name: &str) -> Result<PathBuf> {
    let home = std::env::home_dir().context("HOME is not set")?;
    let folder = home.join(".cache/detonate-dev").join(name);
    std::fs::create_dir_all(&folder)
        .with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(folder)
}

/// Runs `cargo`, which must have [`JSON_MESSAGES`], and returns the paths of the executables
/// `names`.
pub fn build<const N: usize>(cargo: Cmd, names: [&str; N]) -> Result<[PathBuf; N]> {
    let messages = cargo.read()?;
    let messages: Vec<Value> = messages.lines().flat_map(serde_json::from_str).collect();
    let mut paths = names.map(PathBuf::from);
    for (name, path) in names.iter().zip(&mut paths) {
        let mut named = messages.iter().filter(|message| message["target"]["name"] == *name);
        let built = named.find_map(|message| message["executable"].as_str());
        *path = built.with_context(|| format!("cargo did not build {name}"))?.into();
    }
    Ok(paths)
}

/// For [`build`]: the end-to-end tests and their `detonate`. Any other selection of packages would give the
/// dependencies other features, and build most of them again.
pub fn cargo_for_tests(shell: &Shell) -> Cmd<'_> {
    cmd!(shell, "cargo test --locked --workspace --test e2e --no-run {JSON_MESSAGES}")
}

/// For [`build`]: a release of `detonate`.
pub fn cargo_for_release(shell: &Shell) -> Cmd<'_> {
    cmd!(shell, "cargo build --quiet --locked --release {JSON_MESSAGES}")
}

/// Whether this process is root.
pub fn is_root() -> bool {
    // SAFETY: geteuid takes no argument and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

/// What to put before a command that needs root.
pub fn sudo() -> Option<&'static str> {
    (!is_root()).then_some("sudo")
}
