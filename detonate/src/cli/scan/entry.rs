//! One server of a list or a config, in the form that both are put in.

use clap::Parser;
use serde_json::Value;

use crate::cli::source_flags::SourceFlags;
use crate::cli::transport_flags::TransportFlags;
use crate::cli::values;
use crate::evidence::Canary;
use crate::package::Expected;
use crate::scan::batch::Row;

/// A server that a file names.
pub(super) struct Entry {
    pub name: String,
    /// `FILE:LINE`.
    pub place: String,
    /// What to scan, or why not.
    pub line: Result<Line, Box<Row>>,
}

/// The words of one line of a list.
#[derive(Debug, Default, Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub(super) struct Line {
    pub server: String,
    #[arg(last = true)]
    pub args: Vec<String>,
    #[arg(long)]
    pub name: Option<String>,
    #[arg(long)]
    pub bin: Option<String>,
    #[arg(long)]
    pub with: Vec<String>,
    #[arg(long)]
    pub env: Vec<String>,
    #[arg(long, value_parser = values::call)]
    pub call: Vec<(String, Value)>,
    #[command(flatten)]
    pub transport: TransportFlags,
    #[command(flatten)]
    pub source: SourceFlags,
    #[arg(skip)]
    pub mounts: Vec<String>,
    #[arg(skip)]
    pub stand_ins: Vec<Canary>,
    #[arg(skip)]
    pub expected: Expected,
}
