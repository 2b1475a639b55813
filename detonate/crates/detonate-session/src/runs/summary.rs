//! One run in a few lines. It is kept beside the evidence, since a folder may hold thousands of runs, and
//! is made again whenever the evidence or detonate has changed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::stamp;
use detonate_analysis::{Report, RunInfo, Severity, Verdict};
use detonate_evidence::error::{Result, Status};
use detonate_evidence::{DATA, DERIVED, GapKind, RunState, atomic_file};

const FILE: &str = ".summary.json";

/// What came of one run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    /// The run's own folder.
    pub folder: PathBuf,
    /// Which run it is.
    pub run: RunInfo,
    /// The server's name.
    pub server: String,
    /// The result in one word.
    pub verdict: Verdict,
    /// How many calls it had.
    pub calls: usize,
    /// The findings that no exception accepts, most severe first.
    pub findings: Vec<Cause>,
    /// The first of its gaps, or why its evidence cannot be read.
    pub gap: Option<String>,
    /// Whether its evidence is as it was written. If not, it may have had a finding.
    pub is_intact: bool,
    /// The hosts that the server talked to.
    pub hosts: BTreeSet<String>,
}

/// A finding, without its evidence.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cause {
    /// How much it matters.
    pub severity: Severity,
    /// The rule's ID.
    pub rule: String,
    /// The tool, if it is one's doing.
    pub tool: Option<String>,
    /// The path, host or program that it is about.
    pub subject: Option<String>,
    /// What happened, in one sentence.
    pub summary: String,
}

impl Summary {
    /// The summary of the run in `folder`.
    pub fn read(folder: &Path) -> Self {
        let stamp = evidence_stamp(folder);
        let kept = std::fs::read(folder.join(FILE)).unwrap_or_default();
        if let Ok((kept_stamp, summary)) = serde_json::from_slice::<(String, Self)>(&kept)
            && kept_stamp == stamp
        {
            return Self { folder: folder.to_owned(), ..summary };
        }
        let summary = Self::of(folder, detonate_analysis::analyze(folder));
        // A live run may be killed with no change to its files.
        if summary.is_intact && !summary.is_live() {
            // Without the file, the next reader merely takes longer.
            _ = atomic_file::replace(&folder.join(FILE), |out| {
                Ok(serde_json::to_writer(out, &(stamp, &summary))?)
            });
        }
        summary
    }

    /// The summary of `report`, which is on the run in `folder`.
    pub fn of(folder: &Path, report: Result<Report>) -> Self {
        let report = match report {
            Ok(report) => report,
            Err(error) => {
                let id = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
                let (run, gap) = (RunInfo { id, ..RunInfo::default() }, Some(error.message));
                return Self { folder: folder.to_owned(), run, gap, ..Self::default() };
            }
        };
        let findings = report.open_findings().cloned().map(|finding| Cause {
            severity: finding.severity,
            rule: finding.rule,
            tool: finding.tool,
            subject: finding.subject,
            summary: finding.summary,
        });
        Self {
            folder: folder.to_owned(),
            server: report.server.name.clone(),
            verdict: report.verdict,
            calls: report.calls().count(),
            findings: findings.collect(),
            gap: report.capture.gaps.first().map(|gap| gap.detail.clone()),
            is_intact: !report
                .capture
                .gaps
                .iter()
                .any(|gap| matches!(gap.kind(), Some(GapKind::Missing | GapKind::Damaged))),
            hosts: report.profile.hosts.iter().map(|host| host.host.clone()).collect(),
            run: report.run,
        }
    }

    /// Whether the run goes on.
    pub fn is_live(&self) -> bool {
        self.run.state() == Some(RunState::Running)
    }

    /// The exit status, as [`Report::status`] gives it.
    pub fn status(&self, fail_on: Severity) -> Status {
        match &self.gap {
            _ if self.findings.iter().any(|finding| finding.severity >= fail_on) => {
                Status::Findings
            }
            Some(_) => Status::Incomplete,
            None => Status::Clean,
        }
    }
}

fn evidence_stamp(folder: &Path) -> String {
    let Ok(folder) = folder.canonicalize() else { return String::new() };
    let is_other = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        path != folder && (name.starts_with('.') || name == DATA || DERIVED.contains(&&*name))
    };
    stamp::of_tree(&folder, is_other) + &stamp::of_build()
}
