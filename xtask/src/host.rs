//! The developer's machine: where things are, and installing what is missing.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

/// Makes cargo say what it built, and still show its diagnostics.
pub const MESSAGES: &str = "--message-format=json-render-diagnostics";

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

/// Runs `cargo`, which has [`MESSAGES`], and gives the paths of the executables called `names`.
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

/// Whether this process is root.
pub fn is_root() -> bool {
    // SAFETY: geteuid takes no argument and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

/// What to put before a command that needs root.
pub fn sudo() -> Option<&'static str> {
    (!is_root()).then_some("sudo")
}

/// Installs those Debian packages that are missing, saying which. Writes only to stderr.
pub fn apt_install(packages: &[&str]) -> Result<()> {
    let shell = shell()?;
    let installed = |package: &str| {
        let query =
            cmd!(shell, "dpkg-query --show --showformat").args(["${db:Status-Status}", package]);
        query.quiet().ignore_stderr().read().is_ok_and(|status| status == "installed")
    };
    let missing: Vec<&str> =
        packages.iter().copied().filter(|package| !installed(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("installing {}", missing.join(", "));
    let sudo = sudo();
    let apt = ["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=600"];
    cmd!(shell, "env {sudo...} env {apt...} update").quiet().ignore_stdout().run()?;
    cmd!(shell, "env {sudo...} env {apt...} install -y --no-install-recommends {missing...}")
        .quiet()
        .ignore_stdout()
        .run()
        .with_context(
            || "cannot install the packages; on a system other than Debian, install them by hand",
        )
}
