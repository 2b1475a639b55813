//! Writes `report.sarif`, in SARIF 2.1.0 and within the limits of GitHub code scanning. It also
//! merges the files of several servers into one.

mod log;
mod result;
#[cfg(test)]
mod tests;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use self::log::Log;
use detonate_analysis::Report;
use detonate_evidence::atomic_file;
use detonate_evidence::error::{Context, Result};
use detonate_evidence::{Gap, GapKind};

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
    Log { results: result::all(report), invocations: vec![invocation], category }.write(out)
}

/// Joins the `report.sarif` files of several servers as one run: GitHub takes only 20 in a file.
pub fn merge(files: &[PathBuf], merged: &Path) -> Result<()> {
    merge_with_missed(files, [], merged)
}

/// [`merge`], with a result for each server that has no report. `missed` has its name and the reason.
pub fn merge_with_missed<'a>(
    files: &[PathBuf],
    missed: impl IntoIterator<Item = (&'a str, &'a str)>,
    merged: &Path,
) -> Result<()> {
    let mut log = Log::default();
    for (name, reason) in missed {
        let mut report = Report::default();
        report.server.name = name.to_owned();
        report.capture.gaps.push(Gap::of(GapKind::Failed, reason));
        log.results.extend(result::all(&report));
    }
    for file in files {
        let read = || io::Result::Ok(serde_json::from_slice::<Value>(&fs::read(file)?)?);
        let sarif = read().context(format_args!("cannot read {}", file.display()))?;
        let list = |key: &str| sarif["runs"][0][key].as_array().cloned().unwrap_or_default();
        log.results.extend(list("results"));
        log.invocations.extend(list("invocations"));
    }
    // The first release wrote false for an incomplete run.
    for invocation in log.invocations.iter_mut().filter(|it| it.is_object()) {
        invocation["executionSuccessful"] = true.into();
    }
    atomic_file::replace(merged, |out| log.write(out))
        .context(format_args!("cannot write {}", merged.display()))
}
