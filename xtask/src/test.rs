//! `cargo xtask test`: installs the programs that the tests need, starts the private Docker engine,
//! and runs the tests of every crate. They are built as the user, and run as root.

use anyhow::Result;
use xshell::cmd;

use crate::{engine, host};

/// The programs that the tests run. Node comes with the engine's base image.
const PACKAGES: &[&str] = &[
    "chromium",
    "curl",
    "default-jdk-headless",
    "fonts-dejavu-core",
    "gcc",
    "git",
    "iproute2",
    "jq",
    "libc6-dev",
    "libfaketime",
    "man-db",
    "openssl",
    "podman",
    "postgresql",
    "procps",
    "python3",
    "python3-pip",
    "python3-venv",
    "runc",
    "strace",
    "sudo",
    "zsh",
];

#[derive(clap::Args)]
pub struct Args {
    /// For the test runner, such as part of a test's name
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    filter: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    host::apt_install(PACKAGES)?;
    let shell = host::shell()?;
    for (name, value) in engine::ensure()? {
        shell.set_var(name, value);
    }
    let (filter, runner) = (&args.filter, as_root()?);
    let test =
        cmd!(shell, "cargo test --locked --workspace --no-fail-fast {runner...} -- {filter...}");
    let outcome = test.run();
    // The tests' scratch files are root's, and would otherwise stop `cargo clean`.
    if !host::is_root() {
        let (root, scratch) =
            (host::root(), shell.var("CARGO_TARGET_DIR").unwrap_or("target".into()));
        _ = cmd!(shell, "sudo chown -Rh --reference {root} {scratch}/tmp")
            .quiet()
            .ignore_stderr()
            .run();
    }
    Ok(outcome?)
}

/// Cargo's options to build as the user and run as root. The tests keep their caches in root's
/// home.
fn as_root() -> Result<Vec<String>> {
    if host::is_root() {
        return Ok(Vec::new());
    }
    let home = std::env::home_dir().unwrap_or_default();
    let rustup = std::env::var("RUSTUP_HOME").unwrap_or(home.join(".rustup").display().to_string());
    let (path, rustup) =
        (format!("PATH={}", std::env::var("PATH")?), format!("RUSTUP_HOME={rustup}"));
    let runner =
        ["sudo", "--preserve-env", "--set-home", "env", "-u", "CARGO_HOME", &path, &rustup];
    Ok(vec!["--config".to_owned(), format!("target.'cfg(all())'.runner={runner:?}")])
}
