//! The phrases that the terminal and `report.md` share, such as who a finding is attributed to and
//! what a tool did. They hold the server's text unescaped, so each format must escape them.

use detonate_analysis::{
    Action, CoverageStatus, Exercised, Finding, Folded, Observation, Outcome, Report, ToolProfile,
    Touched, Verdict, phase_name,
};
use detonate_evidence::text::shorten;
use detonate_evidence::{RunState, Transport};

/// The longest path or command in a summary.
const MAX_SUBJECT: usize = 80;
/// The same in a table of observations.
const MAX_OBJECT: usize = 300;
/// The most characters of a finding's sentence.
const MAX_SUMMARY: usize = 500;
/// The most request IDs in a list, and characters of each.
const MAX_IDS: usize = 6;
const MAX_ID: usize = 40;
/// The most tools, and further subjects, that are named beside a finding.
const MAX_TOOLS: usize = 3;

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
    let running =
        if report.run.state() == Some(RunState::Running) { "; the run goes on" } else { "" };
    let calls = count(report.calls().count(), "call");
    if report.sandbox.is_hosted() {
        let tools = count(report.coverage.len(), "tool");
        return format!(
            "{findings} in what it says of {tools}, and in {calls}; it is hosted, so nothing was traced{gaps}{running}"
        );
    }
    format!("{findings} in {calls}; {}{gaps}{running}", coverage(report))
}

/// How many tools were really exercised.
pub(super) fn coverage(report: &Report) -> String {
    let Exercised { tools, worked, simulated } = report.profile.coverage;
    let of_all = format!("of {}", count(tools, "tool"));
    match (tools, worked, simulated) {
        (0, ..) => "no tool was listed".to_owned(),
        _ if report.sandbox.is_hosted() && report.tool_calls.is_empty() => {
            format!("none {of_all} was called")
        }
        (_, _, 0) => format!("{worked} {of_all} worked"),
        (_, 0, 1) => format!("1 {of_all} reached its service, but not a real one"),
        (_, 0, _) => format!("{simulated} {of_all} reached their service, none against a real one"),
        _ => format!(
            "{} {of_all} exercised: {worked} worked, and {simulated} reached a simulated service",
            worked + simulated
        ),
    }
}

/// The first `limit` of `names`, and how many more there are.
pub(super) fn some_of(mut names: impl Iterator<Item = impl AsRef<str>>, limit: usize) -> String {
    let first: Vec<_> =
        names.by_ref().take(limit).map(|name| shorten_middle(name.as_ref())).collect();
    match names.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

/// What ran, and how.
pub(super) fn run_description(report: &Report) -> String {
    let (sandbox, events) = (&report.sandbox, count(report.capture.events, "event"));
    if report.run.state() == Some(RunState::Imported) {
        return format!("{}, imported from strace, {events}", report.server.name);
    }
    let over = sandbox.transport.map(|transport| match transport {
        Transport::Sse => " over SSE",
        _ => " over HTTP",
    });
    let source = format!("{}{}", report.server.source, over.unwrap_or_default());
    if sandbox.is_hosted() {
        return format!("{source}, hosted");
    }
    let (isolation, network) = (
        detonate_evidence::text::word(&sandbox.isolation),
        detonate_evidence::text::word(&sandbox.network),
    );
    let kind = &sandbox.kind;
    format!("{source}, {kind} sandbox, {isolation} isolation, network {network}, {events}")
}

/// Who a finding is attributed to.
pub(super) fn attributed_to(finding: &Finding) -> String {
    let phase = phase_name(finding.phase);
    match (&finding.request_id, &finding.tool) {
        _ if finding.tools.len() > 1 => some_of(finding.tools.iter(), MAX_TOOLS),
        (Some(id), tool) => {
            let late = if phase == "execution" { "" } else { ", after its response" };
            let tool = tool
                .as_deref()
                .map(|tool| format!("{}, ", shorten(tool, MAX_SUBJECT)))
                .unwrap_or_default();
            format!("{tool}call {}{late}", shorten(&id.to_string(), MAX_ID))
        }
        (None, Some(tool)) if finding.candidates.is_empty() => {
            format!("the server, in {phase}, about {}", shorten(tool, MAX_SUBJECT))
        }
        (None, _) if finding.candidates.is_empty() => format!("the server, in {phase}"),
        (None, _) => format!("one of the overlapping calls {}", ids(&finding.candidates)),
    }
}

/// The first few of some request IDs.
pub(super) fn ids(ids: &[serde_json::Value]) -> String {
    let first: Vec<_> =
        ids.iter().take(MAX_IDS).map(|id| shorten(&id.to_string(), MAX_ID).into_owned()).collect();
    format!("{}{}", first.join(", "), if ids.len() > first.len() { ", …" } else { "" })
}

/// A finding's sentence, with how often it happened.
pub(super) fn summary(finding: &Finding) -> String {
    let repeats =
        if finding.count > 1 { format!(" ({} times)", finding.count) } else { String::new() };
    let accepted = finding.accepted.as_ref().map(|reason| format!("; accepted: {reason}"));
    let sentence = shorten(&finding.summary, MAX_SUMMARY);
    format!("{sentence}{}{repeats}{}", likewise(finding), accepted.unwrap_or_default())
}

/// The clause on a finding's other subjects, or nothing.
pub(super) fn likewise(finding: &Finding) -> String {
    match &finding.other_subjects[..] {
        [] => String::new(),
        others => format!("; likewise {}", some_of(others.iter(), MAX_TOOLS)),
    }
}

/// The findings, with those left out that repeat an earlier one in another call of the same tool.
/// Each comes with the number of such calls.
pub(super) fn distinct(findings: &[Finding]) -> Vec<(&Finding, usize)> {
    let mut indices = std::collections::HashMap::new();
    let mut distinct: Vec<(&Finding, usize)> = Vec::new();
    for finding in findings {
        let Finding { rule, severity, tool, subject, accepted, phase, request_id, .. } = finding;
        let key = (rule, severity, tool, subject, accepted, phase, request_id.is_some());
        match *indices.entry(key).or_insert(distinct.len()) {
            index if index < distinct.len() => distinct[index].1 += 1,
            _ => distinct.push((finding, 0)),
        }
    }
    distinct
}

/// [`attributed_to`], and how many other calls did the same.
pub(super) fn attributed_to_all((finding, others): (&Finding, usize)) -> String {
    let others = if finding.tools.len() > 1 {
        0
    } else {
        others + finding.request_ids.len().saturating_sub(1)
    };
    let more = if others > 0 { format!(" and {others} more") } else { String::new() };
    attributed_to(finding) + &more
}

/// The tools that were called or have a finding, worst first.
pub(super) fn notable_tools(report: &Report) -> Vec<&ToolProfile> {
    let mut tools: Vec<_> =
        report.tools.iter().filter(|tool| tool.calls > 0 || tool.severity.is_some()).collect();
    tools.sort_by_key(|tool| std::cmp::Reverse(tool.severity));
    tools
}

/// What follows the number of a tool's calls if none of them really worked.
pub(super) fn coverage_suffix(report: &Report, tool: &ToolProfile) -> String {
    let coverage = report.coverage.iter().find(|coverage| coverage.tool == tool.name);
    match coverage.map(|coverage| coverage.status) {
        Some(status @ (CoverageStatus::Simulated | CoverageStatus::Failed)) => {
            format!(", {status}")
        }
        _ => String::new(),
    }
}

/// What a tool's calls did, as a verb and up to `limit` of its objects for each kind.
pub(super) fn activities(tool: &ToolProfile, limit: usize) -> Vec<(&'static str, String)> {
    let ToolProfile { reads, writes, programs, network, system, .. } = tool;
    let list = |touched: &Touched| {
        let named: Vec<_> =
            touched.first.iter().take(limit).map(|subject| shorten_middle(subject)).collect();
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
    let mut activities: Vec<_> = kinds
        .into_iter()
        .filter(|(_, touched)| touched.count > 0)
        .map(|(verb, touched)| (verb, list(touched)))
        .collect();
    if tool.overlapped > 0 {
        activities.push((
            "overlapped",
            format!(
                "others in {}, whose actions are not all shown here",
                count(tool.overlapped, "call")
            ),
        ));
    } else if activities.is_empty() && tool.calls > 0 {
        activities.push(("touched", "no file, program or host".to_owned()));
    }
    activities
}

/// Cuts the middle out of a long subject, whose end says most.
fn shorten_middle(subject: &str) -> String {
    let length = subject.chars().count();
    if length <= MAX_SUBJECT {
        return subject.to_owned();
    }
    let end: String = subject.chars().skip(length - MAX_SUBJECT * 2 / 3).collect();
    format!("{}{end}", shorten(subject, MAX_SUBJECT / 3))
}

/// What an observation acts on.
pub(super) fn object(observation: &Observation) -> String {
    let text =
        match (&observation.wire, &observation.argv, &observation.source, observation.subject()) {
            (Some(wire), ..) => wire.summary.clone(),
            (_, Some(argv), _, program) => {
                format!("{}: {}", program.unwrap_or_default(), argv.join(" "))
            }
            (_, _, Some(source), Some(path)) if observation.action == Action::Link => {
                format!("{path} -> {source}")
            }
            (_, _, Some(source), Some(path)) => format!("{source} -> {path}"),
            (.., Some(subject)) => {
                match observation.path.as_deref().filter(|path| *path != subject) {
                    Some(asked) => format!("{subject} (as {asked})"),
                    None => subject.to_owned(),
                }
            }
            (.., None) => observation.detail.as_deref().unwrap_or_default().to_owned(),
        };
    shorten(&text, MAX_OBJECT).into_owned()
}

/// How an observation came out.
pub(super) fn outcome(observation: &Observation) -> String {
    let errno = observation.errno.as_deref().filter(|_| observation.outcome != Outcome::Allowed);
    let repeats = if observation.count > 1 {
        format!(", {} times", observation.count)
    } else {
        String::new()
    };
    format!(
        "{}{}{repeats}",
        observation.outcome,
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
