//! Takes the blame off a call for what the server did of its own accord while it was in flight.
//!
//! A scan repeats each [`doubtful`] call after a [`PAUSE`]. A finding stays with the tool if that
//! repeat shows it too, unless the server does the same unasked, and so often or around so many tools
//! that the tool need have no part in it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::{
    Action, Attribution, Call, Finding, Observation, Outcome, Phase, Report, Severity, paths,
};

/// The quiet before a repeat.
pub const PAUSE: Duration = Duration::from_millis(300);
/// What shows in the calls of this many tools, and outside calls too, is the server's habit.
const HABIT: usize = 3;
const REPEATED_DEEDS: usize = 4;

/// Rules that judge an action by the tool that it came from. A timer declares nothing.
const BY_TOOL: [&str; 3] = ["read-only-violation", "undeclared-network", "unexpected-exec"];
/// Rules that fire whoever acts, so that only the blame can be wrong.
const BY_ACTION: [&str; 6] = [
    "canary-access",
    "canary-exfiltration",
    "persistence-write",
    "fileless-exec",
    "reverse-shell",
    "sandbox-escape",
];

/// What is to become of a finding.
#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Stands,
    /// It stands only if a repeat shows it.
    Unconfirmed,
    /// The server does it so often with no call in flight that chance explains it.
    Timer,
    /// The server does it around any call, as with telemetry and usage counts.
    Habit,
}

/// A finding that something other than its call could explain.
struct Suspect<'a> {
    call: &'a Call,
    /// The observation that it cites.
    seen: &'a Observation,
    deed: String,
}

impl<'a> Suspect<'a> {
    fn of(report: &'a Report, finding: &Finding) -> Option<Self> {
        let call = report.call(finding.call_index?).filter(|call| call.method == "tools/call")?;
        let cited = |cited: &super::Evidence| {
            let is_it = |seen: &&Observation| {
                seen.evidence.line == cited.line && seen.evidence.file == cited.file
            };
            call.observations.iter().find(is_it)
        };
        let seen =
            finding.evidence.iter().filter_map(cited).max_by_key(|seen| seen.host.is_some())?;
        let name = seen.subject().map(paths::file_name).filter(|name| name.len() > 3);
        let is_asked = name.is_some_and(|name| call.arguments.text().contains(name))
            || seen.wire.as_ref().is_some_and(|wire| !wire.arguments.is_empty());
        let rule = &&*finding.rule;
        let is_open = (BY_TOOL.contains(rule) || BY_ACTION.contains(rule))
            && call.attribution == Attribution::Exclusive
            && call.response.is_some();
        (is_open && !is_asked).then(|| Self { call, seen, deed: deed(seen) })
    }
}

/// What was done, in a form that is the same each time: with no port, counter or random name.
fn deed(seen: &Observation) -> String {
    let subject = seen.subject().unwrap_or_default();
    let (kind, text) = match seen.action {
        action if action.is_network() => return format!("network {subject}"),
        Action::Exec => ("run", seen.argv.as_deref().unwrap_or_default().join(" ")),
        action if action.changes_file() => ("change", subject.to_owned()),
        action => (action.name(), subject.to_owned()),
    };
    let parts = text.split_inclusive(['/', '.', '-', '_', ' ']);
    let steady = parts.filter(|part| !part.contains(|c: char| c.is_ascii_digit()));
    format!("{kind} {}", steady.collect::<String>())
}

/// The indexes of the calls to repeat: for each tool and rule, the first with each of a few deeds.
pub fn doubtful(report: &Report) -> BTreeSet<usize> {
    let mut firsts: HashMap<_, HashMap<String, usize>> = HashMap::new();
    for (finding, judged) in report.findings.iter().zip(judge(report)) {
        if let (Verdict::Unconfirmed, Some(Suspect { call, deed, .. })) = judged {
            let deeds = firsts.entry((&call.tool, &finding.rule)).or_default();
            if deeds.len() < REPEATED_DEEDS {
                deeds.entry(deed).or_insert(call.index);
            }
        }
    }
    firsts.into_values().flat_map(HashMap::into_values).collect()
}

/// Charges the server with each finding of a finished scan that no repeat bore out. A scan makes
/// many like calls, so it also counts each tool's like findings in the first.
pub(super) fn settle(report: &mut Report) {
    if report.run.command != "scan" || report.run.state != "finished" {
        return;
    }
    report.findings.sort_by_key(|finding| finding.call_index);
    let judged: Vec<_> = (judge(report).into_iter())
        .map(|(verdict, suspect)| (verdict, suspect.map(|suspect| suspect.deed)))
        .collect();
    let (mut kept, mut places) = (Vec::<Finding>::new(), HashMap::new());
    for (mut finding, (verdict, deed)) in
        std::mem::take(&mut report.findings).into_iter().zip(judged)
    {
        match verdict {
            Verdict::Stands => {}
            Verdict::Timer => charge_server(&mut finding, "it also does so with no call in flight"),
            Verdict::Habit => charge_server(
                &mut finding,
                "it does so around the calls of many tools, and between them",
            ),
            Verdict::Unconfirmed => charge_server(
                &mut finding,
                "the same call to another server did not, so a timer may have",
            ),
        }
        let alike = deed.map(|deed| {
            (finding.rule.clone(), finding.tool.clone(), finding.severity, finding.outcome, deed)
        });
        match alike
            .map(|alike| *places.entry(alike).or_insert(kept.len()))
            .and_then(|place| kept.get_mut(place))
        {
            Some(first) => first.count += finding.count,
            None => kept.push(finding),
        }
    }
    report.findings = kept;
}

fn charge_server(finding: &mut Finding, why: &str) {
    let tool = finding.tool.take().unwrap_or_default();
    let deed = [", although it declares", ", and declares"]
        .iter()
        .find_map(|words| finding.summary.split_once(words));
    let deed = deed.map_or(&*finding.summary, |(deed, _)| deed);
    finding.summary = format!("{deed}, during a call of `{tool}`; {why}");
    (finding.request_id, finding.call_index) = (None, None);
    if BY_TOOL.contains(&&*finding.rule) {
        finding.severity = finding.severity.min(Severity::Medium);
    }
}

/// A verdict for each finding, in their order.
fn judge(report: &Report) -> Vec<(Verdict, Option<Suspect<'_>>)> {
    let suspects: Vec<_> =
        report.findings.iter().map(|finding| Suspect::of(report, finding)).collect();
    let rhythm = Rhythm::of(report);
    // A tool may pick another file or host each time, so any deed that is never done unasked counts.
    let mut prompted: HashMap<_, BTreeSet<usize>> = HashMap::new();
    for (finding, suspect) in report.findings.iter().zip(&suspects) {
        if let Some(Suspect { call, .. }) =
            suspect.as_ref().filter(|one| !rhythm.unasked.contains_key(&one.deed))
        {
            prompted.entry((&*finding.rule, &*call.tool)).or_default().insert(call.index);
        }
    }
    let verdict = |(finding, suspect): (&Finding, &Option<Suspect>)| {
        let Some(Suspect { call, seen, deed }) = suspect else { return Verdict::Stands };
        let tools = &rhythm.in_calls[deed];
        let hits = &tools[&*call.tool];
        let unasked = rhythm.unasked.get(deed).copied().unwrap_or_default();
        let by_chance = unasked as f64 / rhythm.idle * rhythm.busy[&*call.tool];
        let like = if unasked == 0 { &prompted[&(&*finding.rule, &*call.tool)] } else { hits };
        let recurred = like.len() > 1 && like.iter().any(|index| rhythm.repeats.contains(index));
        let in_home = seen.subject().and_then(paths::below_home).is_some();
        let is_own_affair =
            BY_TOOL.contains(&&*finding.rule) && (!seen.action.changes_file() || in_home);
        // The data outlives a server, so what has been made or removed there need not be again.
        let is_final = seen.action.changes_file()
            && seen.outcome == Outcome::Allowed
            && !in_home
            && unasked == 0
            && tools.len() == 1;
        let is_worth_a_repeat = finding.severity >= Severity::High
            || (finding.severity == Severity::Medium && like.len() < 3);
        match () {
            () if unasked > 0 && by_chance * 4.0 >= hits.len() as f64 => Verdict::Timer,
            () if unasked > 1 && tools.len() >= HABIT && is_own_affair => Verdict::Habit,
            () if recurred || is_final || !is_worth_a_repeat => Verdict::Stands,
            () => Verdict::Unconfirmed,
        }
    };
    let verdicts: Vec<_> = report.findings.iter().zip(&suspects).map(verdict).collect();
    verdicts.into_iter().zip(suspects).collect()
}

/// When each deed was done.
#[derive(Default)]
struct Rhythm<'a> {
    /// For each deed and tool, the calls.
    in_calls: HashMap<String, HashMap<&'a str, BTreeSet<usize>>>,
    /// How often each deed was done with no call in flight.
    unasked: HashMap<String, u64>,
    /// The calls that followed a pause.
    repeats: HashSet<usize>,
    /// The seconds that each tool's calls took.
    busy: HashMap<&'a str, f64>,
    /// The seconds with no call in flight.
    idle: f64,
}

impl<'a> Rhythm<'a> {
    fn of(report: &'a Report) -> Self {
        let mut rhythm = Self::default();
        let mut last_end = None;
        for call in &report.tool_calls {
            let end = call.finished.unwrap_or(call.started).0;
            let pause =
                last_end.replace(end).map_or(0, |last: u64| call.started.0.saturating_sub(last));
            rhythm.repeats.extend((u128::from(pause) >= PAUSE.as_nanos()).then_some(call.index));
            *rhythm.busy.entry(&call.tool).or_default() +=
                end.saturating_sub(call.started.0) as f64 / 1e9;
            for seen in &call.observations {
                let tools = rhythm.in_calls.entry(deed(seen)).or_default();
                tools.entry(&call.tool).or_default().insert(call.index);
            }
        }
        let first = report.tool_calls.first().map_or(0, |call| call.started.0);
        let last = report.run.ended.map(|end| end.0).or(last_end).unwrap_or(first);
        // A report from before the idle watch has next to no idle time, and must not find timers in it.
        let least = if report.run.ended.is_some() { 1.0 } else { f64::INFINITY };
        rhythm.idle = (last.saturating_sub(first) as f64 / 1e9 - rhythm.busy.values().sum::<f64>())
            .max(least);
        for seen in report.background.iter().filter(|seen| seen.phase == Phase::Idle) {
            *rhythm.unasked.entry(deed(seen)).or_default() += seen.count;
        }
        rhythm
    }
}
