//! Ends `trace` and `scan`: prints the summary of the report, and turns the verdict and any error
//! into the exit status.

use crate::analysis::Severity;
use crate::error::{Result, Status};
use crate::session::Finished;

/// Hands the summary to `print`, and gives the exit status.
pub(super) fn show(finished: &Finished, fail_on: Severity, print: fn(String)) -> Result<u8> {
    let Finished { report, shown, error, connected, .. } = finished;
    let place = crate::text::visible(&shown.join("report.md").to_string_lossy()).into_owned();
    // A server that never answered may still have done something worth reporting.
    if *connected || report.open_findings().any(|finding| finding.severity >= fail_on) {
        print(format!("{}Report: {place}\n", crate::report::summary(report)));
    }
    let status = if *connected { report.status(fail_on) } else { Status::CouldNotRun };
    match error.clone() {
        Some(error) => {
            let status = if error.status == Status::Usage && status != Status::Findings {
                Status::Usage
            } else {
                status
            };
            Err(error
                .detail(format!("the evidence so far is in {}", shown.display()))
                .status(status))
        }
        None => Ok(status as u8),
    }
}
