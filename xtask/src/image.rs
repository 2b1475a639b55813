//! `cargo xtask image`: builds an image of detonate itself, with the Docker engine that `docker` reaches.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{dist, host};

#[derive(clap::Args)]
pub struct Args {
    /// The image's name
    #[arg(long, default_value = "detonate:latest")]
    tag: String,
    /// A Debian image with Node, in place of the usual one
    #[arg(long)]
    base: Option<String>,
    /// Further Debian packages, with spaces between them [default: libfaketime]
    #[arg(long)]
    packages: Option<String>,
    #[command(flatten)]
    dist: dist::Args,
}

pub fn run(args: &Args) -> Result<()> {
    let binary = dist::build(&args.dist)?;
    build(&host::shell()?, &binary, &args.tag, args.base.as_deref(), args.packages.as_deref())
}

/// Builds the image `tag` around `binary`.
pub fn build(
    shell: &Shell,
    binary: &Path,
    tag: &str,
    base: Option<&str>,
    packages: Option<&str>,
) -> Result<()> {
    let base = base.map(|base| format!("--build-arg=BASE={base}"));
    cmd!(shell, "docker build --quiet --tag detonate-tools {base...} docker").run()?;
    let context = shell.create_temp_dir()?;
    let (context, packages) =
        (context.path(), packages.map(|list| format!("--build-arg=PACKAGES={list}")));
    shell.copy_file(binary, context.join("detonate"))?;
    shell.copy_file("docker/detonate.Dockerfile", context.join("Dockerfile"))?;
    Ok(cmd!(shell, "docker build --quiet --tag {tag} {packages...} {context}").run()?)
}
