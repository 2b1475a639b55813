//! `detonate merge`: makes one result from the folders of a scan's shards.

use std::path::PathBuf;

use crate::error::Result;
use crate::scan::batch::merge::merge;
use crate::scan::batch::where_to_read;
use crate::text::log_line;

const EXAMPLES: &str = "\
Examples:
  detonate merge shard-1 shard-2 --out catalogue     The --out folders of `scan --shard`
  detonate merge results --out catalogue             All shards in or below one folder

Exit status: 0 clean, 1 findings, 3 a server or a shard is incomplete, 4 no server could run.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The folder of a shard, or one that holds such folders
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,
    /// The folder for the summary, the index page, the SARIF file and each server's reports
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub(super) fn run(args: Args) -> Result<u8> {
    crate::privileged::drop_to_caller()?;
    let summary = merge(&args.folders, &args.out)?;
    let mut text =
        if summary.table.0.is_empty() { String::new() } else { summary.table.to_string() };
    text.extend(summary.problem_lines().map(|line| format!("Incomplete: {}\n", log_line(&line))));
    crate::console::print(text + &where_to_read(&args.out));
    Ok(summary.status() as u8)
}
