//! The phrases that the terminal and `report.md` share. All of them are plain, untrusted text.

use crate::analysis::{
    Action, CoverageStatus, Finding, Folded, Observation, Outcome, Report, ToolProfile, Touched,
    Verdict, phase_name,
};
use crate::text::shorten;

/// The longest path or command in a summary.
const SUBJECT: usize = 80;

/// `1 call`, `2 calls`.
pub(super) fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// What follows the verdict.
pub(super) fn headline(report: &Report) -> String {
    let severities: Vec<_> = report.open_findings().map(|finding| finding.severity).collect();
    let mut parts: Vec<_> = severities
        .chunk_by(|a, b| a == b)
        .map(|same| format!("{} {}", same.len(), same[0]))
        .collect();
    match report.findings.len() - severities.len() {
        0 => {}
        accepted => parts.push(format!("{accepted} accepted")),
    }
    let findings = if parts.is_empty() { "no findings".to_owned() } else { parts.join(", ") };
    let gaps = match (report.verdict, report.capture.gaps.len()) {
        (_, 0) => String::new(),
        (Verdict::Findings, gaps) => format!("; also incomplete, with {}", count(gaps, "gap")),
        (_, gaps) => format!("; {} in the evidence", count(gaps, "gap")),
    };
    let running = if report.run.state == "running" { "; the run goes on" } else { "" };
    format!("{findings} in {}{gaps}{running}", count(report.calls().count(), "call"))
}

/// What ran, and how.
pub(super) fn setting(report: &Report) -> String {
    let (sandbox, events) = (&report.sandbox, count(report.capture.events, "event"));
    if report.run.command == "import" {
        return format!("{}, imported from strace, {events}", report.server.name);
    }
    let (isolation, network) =
        (crate::text::word(&sandbox.isolation), crate::text::word(&sandbox.network));
    let (source, kind) = (&report.server.source, &sandbox.kind);
    format!("{source}, {kind} sandbox, {isolation} isolation, network {network}, {events}")
}

/// Who a finding is charged to.
pub(super) fn culprit(finding: &Finding) -> String {
    let phase = phase_name(finding.phase);
    match (&finding.request_id, &finding.tool) {
        (Some(id), tool) => {
            let late = if phase == "execution" { "" } else { ", after its response" };
            let tool = tool
                .as_deref()
                .map(|tool| format!("{}, ", shorten(tool, SUBJECT)))
                .unwrap_or_default();
            format!("{tool}call {}{late}", shorten(&id.to_string(), 40))
        }
        (None, _) if finding.candidates.is_empty() => format!("the server, in {phase}"),
        (None, _) => format!("one of the overlapping calls {}", ids(&finding.candidates)),
    }
}

/// The first few of some request IDs.
pub(super) fn ids(ids: &[serde_json::Value]) -> String {
    let first: Vec<_> =
        ids.iter().take(6).map(|id| shorten(&id.to_string(), 40).into_owned()).collect();
    format!("{}{}", first.join(", "), if ids.len() > first.len() { ", …" } else { "" })
}

/// A finding's sentence, with how often it happened.
pub(super) fn summary(finding: &Finding) -> String {
    let repeats =
        if finding.count > 1 { format!(" ({} times)", finding.count) } else { String::new() };
    let accepted = finding.accepted.as_ref().map(|reason| format!("; accepted: {reason}"));
    format!("{}{repeats}{}", shorten(&finding.summary, 500), accepted.unwrap_or_default())
}

/// The findings, with those left out that repeat an earlier one in another call of the same tool.
/// Each comes with the number of such calls.
pub(super) fn distinct(findings: &[Finding]) -> Vec<(&Finding, usize)> {
    let mut places = std::collections::HashMap::new();
    let mut distinct: Vec<(&Finding, usize)> = Vec::new();
    for finding in findings {
        let Finding { rule, severity, tool, subject, accepted, phase, request_id, .. } = finding;
        let key = (rule, severity, tool, subject, accepted, phase, request_id.is_some());
        match *places.entry(key).or_insert(distinct.len()) {
            place if place < distinct.len() => distinct[place].1 += 1,
            _ => distinct.push((finding, 0)),
        }
    }
    distinct
}

/// [`culprit`], and how many other calls did the same.
pub(super) fn culprits((finding, others): (&Finding, usize)) -> String {
    let more = if others > 0 { format!(" and {others} more") } else { String::new() };
    culprit(finding) + &more
}

/// The tools that were called or have a finding, worst first.
pub(super) fn notable_tools(report: &Report) -> Vec<&ToolProfile> {
    let mut tools: Vec<_> =
        report.tools.iter().filter(|tool| tool.calls > 0 || tool.severity.is_some()).collect();
    tools.sort_by_key(|tool| std::cmp::Reverse(tool.severity));
    tools
}

/// What follows the number of a tool's calls if none of them really worked.
pub(super) fn shortfall(report: &Report, tool: &ToolProfile) -> String {
    let coverage = report.coverage.iter().find(|coverage| coverage.tool == tool.name);
    match coverage.map(|coverage| coverage.status) {
        Some(status @ (CoverageStatus::Simulated | CoverageStatus::Failed)) => {
            format!(", {status}")
        }
        _ => String::new(),
    }
}

/// What a tool's calls did, as a verb and up to `most` of its objects for each kind.
pub(super) fn deeds(tool: &ToolProfile, most: usize) -> Vec<(&'static str, String)> {
    let ToolProfile { reads, writes, programs, network, system, .. } = tool;
    let list = |touched: &Touched| {
        let named: Vec<_> =
            touched.first.iter().take(most).map(|subject| middle(subject)).collect();
        match touched.count - named.len() {
            0 => named.join(", "),
            more => format!("{} and {more} more", named.join(", ")),
        }
    };
    let kinds = [
        ("read", reads),
        ("changed", writes),
        ("ran", programs),
        ("contacted", network),
        ("called", system),
    ];
    let mut deeds: Vec<_> = kinds
        .into_iter()
        .filter(|(_, touched)| touched.count > 0)
        .map(|(verb, touched)| (verb, list(touched)))
        .collect();
    if tool.overlapped > 0 {
        deeds.push((
            "overlapped",
            format!(
                "others in {}, whose actions are not all shown here",
                count(tool.overlapped, "call")
            ),
        ));
    } else if deeds.is_empty() && tool.calls > 0 {
        deeds.push(("touched", "no file, program or host".to_owned()));
    }
    deeds
}

/// Cuts the middle out of a long subject, whose end says most.
fn middle(subject: &str) -> String {
    let length = subject.chars().count();
    if length <= SUBJECT {
        return subject.to_owned();
    }
    let end: String = subject.chars().skip(length - SUBJECT * 2 / 3).collect();
    format!("{}{end}", shorten(subject, SUBJECT / 3))
}

/// What an observation acts on.
pub(super) fn object(seen: &Observation) -> String {
    let text = match (&seen.wire, &seen.argv, &seen.source, seen.subject()) {
        (Some(wire), ..) => wire.summary.clone(),
        (_, Some(argv), _, program) => {
            format!("{}: {}", program.unwrap_or_default(), argv.join(" "))
        }
        (_, _, Some(source), Some(path)) if seen.action == Action::Link => {
            format!("{path} -> {source}")
        }
        (_, _, Some(source), Some(path)) => format!("{source} -> {path}"),
        (.., Some(subject)) => match seen.path.as_deref().filter(|path| *path != subject) {
            Some(asked) => format!("{subject} (as {asked})"),
            None => subject.to_owned(),
        },
        (.., None) => seen.detail.as_deref().unwrap_or_default().to_owned(),
    };
    shorten(&text, 300).into_owned()
}

/// How an observation came out.
pub(super) fn outcome(seen: &Observation) -> String {
    let errno = seen.errno.as_deref().filter(|_| seen.outcome != Outcome::Allowed);
    let repeats = if seen.count > 1 { format!(", {} times", seen.count) } else { String::new() };
    format!(
        "{}{}{repeats}",
        seen.outcome,
        errno.map(|errno| format!(" ({errno})")).unwrap_or_default()
    )
}

/// The events that are counted but not listed, if there are any.
pub(super) fn folded(folded: &Folded) -> Option<String> {
    let noise = folded.noise.iter().map(|(kind, count)| format!("{kind} {count}"));
    let unlisted = folded
        .unlisted
        .iter()
        .map(|(action, count)| format!("{action} past the limit on listing {count}"));
    Some(noise.chain(unlisted).collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
}
