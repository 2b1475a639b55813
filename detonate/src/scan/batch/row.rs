//! Scans one server of a batch, and reduces its report and its diff from the lock to one row of the
//! summary.

use std::fmt;
use std::ops::Not;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::analysis::{Finding, Profile, Severity};
use crate::error::{Error, Result, Status};
use crate::report::markdown_first_screen;
use crate::scan::{Locks, Scan};
use crate::session::Host;

/// The result in a word or two, the most pressing last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// It is remote, or disabled for Codex, so nothing of it runs on this machine.
    NotScanned,
    /// Nothing at or above `--fail-on`, and nothing missed.
    Clean,
    /// The same for all that a hosted server said. Nothing that it does was seen.
    Untraced,
    /// The evidence has a gap.
    Incomplete,
    /// No handshake succeeded.
    CouldNotRun,
    /// It differs from its lock, or has none.
    Changed,
    /// A finding is at or above `--fail-on`.
    Findings,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NotScanned => "not scanned",
            Self::Clean => "clean",
            Self::Untraced => "untraced",
            Self::Incomplete => "incomplete",
            Self::CouldNotRun => "could not run",
            Self::Changed => "changed",
            Self::Findings => "findings",
        })
    }
}

/// One line of the summary.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    /// The server's name in the batch.
    pub name: String,
    /// The result.
    pub outcome: Outcome,
    /// How many tools worked, and how many there are.
    pub tools: Option<(usize, usize)>,
    /// The findings at or above `--fail-on`.
    pub failing: usize,
    /// The others that no exception accepts.
    pub lesser: usize,
    /// The worst finding, the first gap, or why it did not run.
    pub note: String,
    /// The run's own folder.
    pub evidence: Option<PathBuf>,
    /// What the server does, without the list of its files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<Profile>,
    /// The first screen of its `report.md`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub markdown: Option<String>,
    /// Whether it was not tried, since it would not have run as its client runs it.
    #[serde(default, rename = "refused", skip_serializing_if = "Not::not")]
    pub is_refused: bool,
    /// Whether it is an earlier batch's, since nothing has changed.
    #[serde(default, rename = "unchanged", skip_serializing_if = "Not::not")]
    pub is_unchanged: bool,
    /// Where the user's files name the server, as `FILE:LINE`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declared_at: Option<String>,
}

impl Row {
    /// A server with no report.
    pub fn new(name: &str, outcome: Outcome, note: String) -> Self {
        Self {
            name: name.to_owned(),
            outcome,
            tools: None,
            failing: 0,
            lesser: 0,
            note,
            evidence: None,
            profile: None,
            markdown: None,
            is_refused: false,
            is_unchanged: false,
            declared_at: None,
        }
    }

    /// A server that `error` kept from running.
    pub fn failed(name: &str, error: &Error) -> Self {
        let is_refused = error.status == Status::Incomplete;
        Self { is_refused, ..Self::new(name, Outcome::CouldNotRun, with_remedy(error)) }
    }

    /// A server whose turn has not come.
    pub(super) fn waiting(name: &str) -> Self {
        Self::new(name, Outcome::Incomplete, "not scanned yet".into())
    }

    /// The run's folder below the batch's, `NAME/runs/ID`, which holds wherever that has been moved to.
    pub(super) fn run_folder(&self) -> Option<PathBuf> {
        let parts: Vec<_> = self.evidence.as_ref()?.components().collect();
        match parts[..] {
            [.., Component::Normal(name), Component::Normal(runs), Component::Normal(id)] => {
                Some(Path::new(name).join(runs).join(id))
            }
            _ => None,
        }
    }

    /// The row of a batch whose folder is now `out`.
    pub(super) fn moved_to(self, out: &Path) -> Self {
        Self { evidence: self.run_folder().map(|run| out.join(run)), ..self }
    }

    /// The row, and whether its scan missed nothing. A row with findings does not show that.
    pub(super) async fn of_scan(host: &Host, scan: &Scan, locks: &Locks) -> (Self, bool) {
        let row = Self::scanned(host, scan, locks).await;
        row.unwrap_or_else(|error| (Self::failed(&scan.plan.name, &error), false))
    }

    async fn scanned(host: &Host, scan: &Scan, locks: &Locks) -> Result<(Self, bool)> {
        let finished = scan.run(host).await?;
        let (report, plan) = (&finished.report, &scan.plan);
        let diff = locks.compare(&finished, &plan.out)?;
        let lock_note = locks.write(&finished).err().map(with_details);
        let failing: Vec<_> =
            report.open_findings().filter(|finding| finding.severity >= plan.fail_on).collect();
        let error_note = finished.error.as_ref().map(with_remedy);
        let gap = report.capture.gaps.first().map(|gap| gap.detail.clone());
        let is_complete = finished.connected && error_note.is_none() && gap.is_none();
        let (outcome, note) =
            match (failing.first(), diff.map(|diff| (diff.status(), diff.to_review()))) {
                (Some(worst), _) => (Outcome::Findings, in_brief(worst)),
                _ if !finished.connected => (Outcome::CouldNotRun, error_note.unwrap_or_default()),
                (_, Some((Status::Findings, count))) => {
                    (Outcome::Changed, format!("{count} changes to review in diff.md"))
                }
                _ if locks.is_missing => {
                    (Outcome::Changed, "it has no lock; approve it with --write-lock".to_owned())
                }
                _ if let Some(note) = error_note.or(gap).or(lock_note) => {
                    (Outcome::Incomplete, note)
                }
                (_, Some((Status::Incomplete, _))) => {
                    (Outcome::Incomplete, "see diff.md".to_owned())
                }
                _ => {
                    let worst = report.open_findings().find(|it| it.severity >= Severity::Medium);
                    let is_hosted = report.sandbox.is_hosted();
                    (
                        if is_hosted { Outcome::Untraced } else { Outcome::Clean },
                        worst.map(in_brief).unwrap_or_default(),
                    )
                }
            };
        let (exercised, profile) = (report.profile.coverage, report.profile.clone());
        let row = Self {
            tools: finished.connected.then_some((exercised.worked, exercised.tools)),
            profile: finished.connected.then(|| Profile { files: Vec::new(), ..profile }),
            markdown: finished.connected.then(|| markdown_first_screen(report, "###")),
            failing: failing.len(),
            lesser: report.open_findings().count() - failing.len(),
            evidence: Some(finished.path.clone()),
            ..Self::new(&plan.name, outcome, note)
        };
        Ok((row, is_complete && outcome != Outcome::Incomplete))
    }
}

fn in_brief(finding: &Finding) -> String {
    let tool = finding.tool.as_ref().map(|tool| format!(" in {tool}")).unwrap_or_default();
    format!("{} {}{tool}", finding.severity, finding.rule)
}

fn with_details(error: Error) -> String {
    [vec![with_remedy(&error)], error.details].concat().join(": ")
}

fn with_remedy(error: &Error) -> String {
    let remedy = error.remedy.as_ref().map(|remedy| format!("; try: {remedy}"));
    format!("{}{}", error.message, remedy.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use crate::gate::lock::Lock;

    #[test]
    fn a_note_says_why_a_lock_is_not_written() {
        let lock = Lock { gaps: vec!["events were left out".to_owned()], ..Lock::default() };
        let note = super::with_details(lock.write("a.lock".as_ref()).unwrap_err());
        assert_eq!(note, "a.lock is not written: the run is incomplete: events were left out");
    }
}
