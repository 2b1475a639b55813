//! Writes what follows the summary in `report.md`: each finding's evidence, the coverage, each call
//! beside what it did, and the processes.

use std::collections::HashSet;
use std::fmt::Write as _;
use std::io::{self, Write};

use super::{cell, code, table};
use crate::report::phrases;
use detonate_analysis::{
    Action, Call, Evidence, Folded, Json, Observation, Outcome, Phase, Report, phase_name, rules,
};
use detonate_evidence::text::shorten;

/// A document for people has to end. `report.json` has everything.
const MAX_FINDINGS: usize = 200;
const MAX_TOOLS: usize = 500;
const MAX_CALLS: usize = 200;
const MAX_OBSERVATIONS: usize = 60;
/// How many rows a table may gain for observations that findings cite.
const MAX_CITED: usize = 600;
/// A table up to this long also lists path lookups and failed reads.
const SHORT_TABLE: usize = 25;
/// The most characters of a request or a response.
const MAX_MESSAGE: usize = 2000;

/// The lines of evidence that findings cite, by file and number.
type Cited<'a> = HashSet<(&'a str, u64)>;

pub(super) fn write(report: &Report, file: &mut dyn Write) -> io::Result<()> {
    let mut out = String::new();
    findings(&mut out, report);
    let head = ["Tool", "Declared", "Coverage", "Reason"];
    table(&mut out, "## Coverage", &head, &report.coverage, MAX_TOOLS, |tool| {
        let profile = report.tools.iter().find(|profile| profile.name == tool.tool);
        vec![
            cell(&shorten(&tool.tool, 80)),
            profile.map(|profile| profile.declared.words()).unwrap_or_default(),
            tool.status.to_string(),
            cell(tool.reason.as_deref().unwrap_or_default()),
        ]
    });
    let lines = report.findings.iter().flat_map(|finding| &finding.evidence);
    let cited: Cited<'_> = lines.map(|at| (&*at.file, at.line)).collect();
    let with_findings: HashSet<_> =
        report.findings.iter().filter_map(|finding| finding.call_index).collect();
    let mut calls: Vec<_> = report.calls().collect();
    calls.retain(|call| with_findings.contains(&call.index) || !call.is_probe());
    calls.sort_by_key(|call| !with_findings.contains(&call.index));
    calls.truncate(MAX_CALLS);
    let left_out = report.calls().count() - calls.len();
    calls.sort_by_key(|call| call.index);
    if !calls.is_empty() {
        out.push_str("\n## Calls\n");
    }
    calls.into_iter().for_each(|one| call(&mut out, one, &cited));
    if left_out > 0 {
        _ = writeln!(out, "\nAnd {}, in `report.json`.", phrases::count(left_out, "more call"));
    }
    if !report.background.is_empty() || phrases::folded(&report.background_folded).is_some() {
        out.push_str("\n## Outside calls, and during overlaps\n");
        observations(&mut out, report.background.iter().collect(), &cited);
        folded(&mut out, &report.background_folded);
    }
    let head = ["PID", "Parent", "Born in call", "Command", "End"];
    table(&mut out, "## Processes", &head, &report.processes, MAX_OBSERVATIONS, |process| {
        vec![
            process.pid.to_string(),
            process.parent.map(|parent| parent.to_string()).unwrap_or_default(),
            cell(&phrases::ids(process.request_id.as_slice())),
            cell(&shorten(&process.argv.join(" "), 200)),
            cell(process.exit.as_deref().unwrap_or_default()),
        ]
    });
    file.write_all(out.as_bytes())
}

fn findings(out: &mut String, report: &Report) {
    let findings = phrases::distinct(&report.findings);
    if !findings.is_empty() {
        out.push_str("\n## Evidence for each finding\n");
    }
    let mut explained = HashSet::new();
    for &(finding, others) in findings.iter().take(MAX_FINDINGS) {
        _ = writeln!(out, "\n### {} ({})\n", finding.rule, finding.severity);
        _ = writeln!(
            out,
            "{}: {}\n",
            code(&phrases::attributed_to_all((finding, others))),
            code(&phrases::summary(finding))
        );
        for at @ Evidence { text, .. } in &finding.evidence {
            _ = writeln!(
                out,
                "- {} {}",
                code(&at.to_string()),
                code(text.as_deref().unwrap_or_default())
            );
        }
        if let Some(command) = &finding.reproduce {
            _ = writeln!(out, "- To repeat it: {}", code(command));
        }
        if let Some(rule) = rules::find(&finding.rule).filter(|rule| explained.insert(rule.id)) {
            _ = writeln!(out, "\n{}", rule.help);
        }
    }
}

fn call(out: &mut String, call: &Call, cited: &Cited<'_>) {
    let id = phrases::ids(std::slice::from_ref(&call.id));
    _ = writeln!(out, "\n### Call {}: {}\n", code(&id), code(&shorten(&call.tool, 200)));
    let message = |json: &Json| code(&shorten(json.text(), MAX_MESSAGE));
    _ = writeln!(
        out,
        "- Request, at {}: {}",
        code(&call.evidence.to_string()),
        message(&call.request)
    );
    _ = writeln!(
        out,
        "- Response: {}",
        call.response.as_ref().map_or(format!("none ({})", call.status), message)
    );
    _ = write!(out, "- Attribution: {}", call.attribution);
    if !call.overlaps.is_empty() {
        _ = write!(out, ", with {}", code(&phrases::ids(&call.overlaps)));
    }
    out.push('\n');
    let (context, own): (Vec<_>, Vec<_>) =
        call.observations.iter().partition(|observation| observation.phase == Phase::Setup);
    observations(out, own, cited);
    if !context.is_empty() {
        out.push_str("\nContext, from the setup of its sandbox:\n");
        observations(out, context, cited);
    }
    folded(out, &call.folded);
}

fn observations(out: &mut String, mut listed: Vec<&Observation>, cited: &Cited<'_>) {
    let is_cited = |observation: &&Observation| {
        cited.contains(&(&*observation.evidence.file, observation.evidence.line))
    };
    let (all, limit) = (
        listed.len(),
        MAX_OBSERVATIONS
            + listed.iter().filter(|observation| is_cited(observation)).count().min(MAX_CITED),
    );
    // A long table keeps first what a rule cites, then what had an effect, then reads.
    let rank = |observation: &&Observation| match (observation.action, observation.outcome) {
        _ if is_cited(observation) => 0,
        (Action::Probe, _) | (Action::Read | Action::List, Outcome::Failed) => 3,
        (Action::Read | Action::List, _) => 2,
        _ => 1,
    };
    listed.retain(|observation| all <= SHORT_TABLE || rank(observation) < 3);
    listed.sort_by_cached_key(rank);
    listed.truncate(limit);
    let left_out = all - listed.len();
    listed.sort_by_key(|observation| observation.time);
    let head = ["Phase", "PID", "Action", "On", "Outcome", "Evidence"];
    table(out, "", &head, &listed, limit, |observation| {
        let overlap =
            observation.candidates.as_ref().map(|ids| format!(" of {}", cell(&phrases::ids(ids))));
        vec![
            format!("{}{}", phase_name(observation.phase), overlap.unwrap_or_default()),
            observation.pid.to_string(),
            format!("{} {}", observation.action, cell(&observation.syscall)),
            cell(&phrases::object(observation)),
            phrases::outcome(observation),
            cell(&observation.evidence.to_string()),
        ]
    });
    if left_out > 0 {
        _ = writeln!(out, "\nAnd {left_out} more, in `report.json`.");
    }
}

fn folded(out: &mut String, folded: &Folded) {
    if let Some(counts) = phrases::folded(folded) {
        _ = writeln!(out, "\nFolded away: {counts}.");
    }
}
