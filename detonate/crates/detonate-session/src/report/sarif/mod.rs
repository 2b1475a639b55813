//! Writes `report.sarif`, in SARIF 2.1.0 and within the limits of GitHub code scanning. It also
//! merges the files of several servers into one.

mod log;
mod merge;
mod result;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

use serde_json::json;

use self::log::Log;
pub use self::merge::{Merged, merge, merge_with_missed};
use detonate_analysis::Report;

/// Writes the report.
pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let invocation = json!({
        // Code scanning rejects a whole file that says false. The gaps are results instead.
        "executionSuccessful": true,
        "properties": {
            "complete": report.capture.complete,
            "server": result::plain(&report.server.source),
            "verdict": report.verdict,
            "notObserved": report.capture.not_observed,
        },
    });
    // GitHub keeps one analysis for each category, so that of one server must not replace another's.
    let name = report.server.name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let category = Some(format!("detonate/{name}/"));
    let (results, invocations) = (result::all(report), vec![invocation]);
    Log { results, invocations, category, left_out: 0 }.write(out)
}
