//! The `--keep-…` flags of `proxy` and `clean`, which limit how many runs an evidence folder keeps.

use std::time::Duration;

use super::values::{duration, size};
use crate::runs::Retention;

const KEEP: &str = "Retention (a run with a finding is always kept, and does not count)";

#[derive(Clone, Copy, Debug, clap::Args)]
#[group(id = "keep", multiple = true)]
pub(super) struct KeepFlags {
    /// Keep only this many of the newest runs
    #[arg(long, value_name = "N", help_heading = KEEP)]
    keep_runs: Option<usize>,
    /// Remove the runs that ended longer ago than this, such as 30d
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = KEEP)]
    keep_for: Option<Duration>,
    /// Keep only as many of the newest runs as fit in this, such as 1GiB
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = KEEP)]
    keep_size: Option<u64>,
}

impl KeepFlags {
    pub fn retention(self) -> Retention {
        Retention { runs: self.keep_runs, age: self.keep_for, bytes: self.keep_size }
    }
}
