//! `detonate diff`: prints what changed in a server's behaviour. Each side is an evidence folder,
//! or a *lock*: a file that records approved behaviour.

use std::path::PathBuf;

use crate::error::Result;
use crate::gate::diff::Diff;
use crate::gate::lock::Lock;

const EXAMPLES: &str = "\
Examples:
  detonate diff approved.lock trace-output/notes     A run against what was approved
  detonate diff v1.lock v2.lock --format markdown    Two locks, for a pull request

Exit status: 0 nothing new, 1 new behaviour or a changed definition, 3 a side is incomplete.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// What was approved: an evidence folder or a lock file
    old: PathBuf,
    /// What to check: an evidence folder or a lock file
    new: PathBuf,
    /// How to print the changes
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Format {
    /// For a terminal
    #[default]
    Text,
    /// For a job's page or a pull request
    Markdown,
    /// Every change, for a program
    Json,
}

pub(super) fn run(args: Args) -> Result<u8> {
    crate::privileged::drop_to_caller()?;
    let diff = Diff::between(&Lock::open(&args.old)?, &Lock::open(&args.new)?);
    let text = match args.format {
        Format::Text => diff.to_string(),
        Format::Markdown => diff.markdown(),
        Format::Json => diff.json(),
    };
    crate::console::try_print(text)?;
    Ok(diff.status() as u8)
}
