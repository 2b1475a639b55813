//! Builds the first release, which some targets are measured against.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::cmd;

use crate::host;

const FIRST_RELEASE: &str = "47d71aa";

/// Its binary. It is built from this repository's history, once.
pub fn build() -> Result<PathBuf> {
    let (shell, folder) = (host::shell()?, host::cache(&format!("release-{FIRST_RELEASE}"))?);
    let binary = folder.join("target/release/detonate");
    if !binary.exists() {
        shell.create_dir(&folder)?;
        let source = cmd!(shell, "git archive {FIRST_RELEASE}").output();
        let source =
            source.context("no history: run `git fetch --unshallow`, or pass --baseline")?;
        cmd!(shell, "tar -x -C {folder}").stdin(source.stdout).quiet().run()?;
        shell.change_dir(&folder);
        cmd!(shell, "cargo build --quiet --locked --release --target-dir target").run()?;
    }
    Ok(binary)
}
