//! Checks the reports on the published bugs: each is to be found in its vulnerable version, and not in the
//! fixed one.

use std::path::Path;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;
use xshell::Shell;

use super::{high_findings, items, print_with_target, read_report};

/// How many of the advisories must be found.
const MIN_ADVISORIES: usize = 4;

#[derive(Deserialize)]
pub struct Bug {
    id: String,
    /// The lines of the two versions, in a list for `detonate scan --list`.
    pub vulnerable: String,
    pub fixed: Option<String>,
    tool: String,
    rule: String,
    /// Part of the finding's summary, which tells this bug from others in the same tool.
    summary: String,
}

impl Bug {
    /// Whether `finding` is this bug.
    pub fn is(&self, finding: &Value) -> bool {
        let summary = finding["summary"].as_str().unwrap_or_default();
        finding["tool"] == self.tool
            && finding["rule"] == self.rule
            && summary.contains(&self.summary)
    }

    /// Prints whether it was found and whether its fix is quiet, and gives both.
    fn check(&self, shell: &Shell, out: &Path) -> Result<(bool, bool)> {
        let vulnerable = read_report(shell, out, &self.vulnerable)?;
        let is_found = high_findings(&vulnerable).any(|finding| self.is(finding));
        let fixed = self.fixed.as_ref().map(|line| read_report(shell, out, line)).transpose()?;
        let is_quiet = fixed.map(|fixed| {
            // A tool that was never exercised would be quiet too.
            let ran = |tool: &Value| tool["status"] == "worked" || tool["status"] == "simulated";
            items(&fixed["coverage"]).any(|tool| tool["tool"] == self.tool && ran(tool))
                && high_findings(&fixed).all(|finding| finding["tool"] != self.tool)
        });
        let once_fixed = match is_quiet {
            Some(true) => "; quiet once fixed",
            Some(false) => "; NOT quiet once fixed",
            None => "",
        };
        let found = if is_found { "found" } else { "NOT found" };
        println!("{:32}{found} in {}{once_fixed}", self.id, self.tool);
        Ok((is_found, is_quiet != Some(false)))
    }
}

/// Prints each of `bugs` and of the `advisories`, and returns whether their targets are met.
pub fn check(shell: &Shell, out: &Path, bugs: &[Bug], advisories: &[Bug]) -> Result<bool> {
    let mut met = true;
    let groups =
        [("Bugs found", bugs, bugs.len()), ("Advisories found", advisories, MIN_ADVISORIES)];
    for (what, group, least) in groups.into_iter().filter(|(_, group, _)| !group.is_empty()) {
        let results = group.iter().map(|bug| bug.check(shell, out)).collect::<Result<Vec<_>>>()?;
        let found = results.iter().filter(|(is_found, _)| *is_found).count();
        let is_met = found >= least && results.iter().all(|(_, is_quiet)| *is_quiet);
        let target = format!("{least}; fixes quiet");
        met &= print_with_target(what, format!("{found} of {}", group.len()), &target, is_met);
    }
    Ok(met)
}
