//! `cargo xtask dist`: builds a statically linked `detonate`, which needs no library on the machine
//! that runs it.

use std::path::PathBuf;

use anyhow::Result;
use xshell::cmd;

use crate::host::{self, JSON_MESSAGES};

#[derive(clap::Args)]
#[group(id = "dist")]
pub struct Args {
    /// The folder for the binary [default: dist/]
    #[arg(long)]
    out: Option<PathBuf>,
    /// The cargo profile
    #[arg(long, default_value = "release")]
    profile: String,
}

pub fn run(args: &Args) -> Result<()> {
    println!("{}", build(args)?.display());
    Ok(())
}

/// Gives the binary's path.
pub fn build(args: &Args) -> Result<PathBuf> {
    let (shell, profile) = (host::shell()?, &args.profile);
    // `cargo rustc` passes the flags to the last crate only, so an ordinary build's dependencies
    // are reused.
    let cargo = cmd!(
        shell,
        "cargo rustc --locked --package detonate --bin detonate --profile {profile}
         {JSON_MESSAGES} -- -C target-feature=+crt-static -C strip=symbols"
    );
    let [binary] = host::build(cargo, ["detonate"])?;
    let folder =
        std::path::absolute(args.out.clone().unwrap_or_else(|| host::root().join("dist")))?;
    let copy = shell.create_dir(folder)?.join("detonate");
    shell.remove_path(&copy)?;
    shell.copy_file(binary, &copy)?;
    Ok(copy)
}
