//! Sums up what each tool's calls did: the files, programs and hosts that they touched.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Action, Call, Declared, Observation, Outcome, Phase, Report, ToolProfile, Touched};
use detonate_evidence::traffic::RESOLVER;

/// How many subjects of each kind are named.
const NAMED: usize = 20;

/// Subjects in order of appearance, each with its best outcome.
#[derive(Default)]
struct Subjects<'a>(FxHashMap<&'a str, (u32, Outcome)>);

impl<'a> Subjects<'a> {
    fn add(&mut self, subject: &'a str, outcome: Outcome) {
        let place = self.0.len() as u32;
        let best = &mut self.0.entry(subject).or_insert((place, outcome)).1;
        *best = outcome.min(*best);
    }

    /// Programs look for many files that are not there, so what failed comes last.
    fn touched(self) -> Touched {
        let mut subjects: Vec<_> = self.0.iter().collect();
        subjects
            .sort_unstable_by_key(|&(_, &(place, outcome))| (outcome == Outcome::Failed, place));
        let first = subjects.iter().take(NAMED).map(|&(&subject, &(_, outcome))| match outcome {
            Outcome::Allowed => subject.to_owned(),
            outcome => format!("{subject} ({outcome})"),
        });
        Touched { count: subjects.len(), first: first.collect() }
    }
}

/// A profile for each advertised tool, and for each other that was called.
pub(super) fn profiles(report: &Report) -> Vec<ToolProfile> {
    let mut places = FxHashMap::default();
    let mut tools: Vec<(ToolProfile, [Subjects<'_>; 5])> = Vec::new();
    let advertised =
        report.advertised_tools.iter().filter_map(|tool| Some((tool["name"].as_str()?, tool)));
    let called =
        report.tool_calls.iter().map(|call| (call.tool.as_str(), &serde_json::Value::Null));
    for (name, definition) in advertised.chain(called) {
        places.entry(name).or_insert_with(|| {
            let description = definition["description"].as_str().map(str::to_owned);
            let (name, declared) = (name.to_owned(), Declared::of(definition));
            tools.push((
                ToolProfile { name, description, declared, ..Default::default() },
                Default::default(),
            ));
            tools.len() - 1
        });
    }
    let children = report.processes.iter().filter(|process| process.request_id.is_some());
    let children: FxHashSet<u32> = children.map(|process| process.pid).collect();
    for call in &report.tool_calls {
        let (profile, subjects) = &mut tools[places[call.tool.as_str()]];
        // What a scan's probe made a tool do is not what the tool does.
        if !call.is_probe() {
            add(profile, subjects, call, &children);
        }
    }
    for finding in report.open_findings() {
        for &place in finding.all_tools().filter_map(|tool| places.get(tool)) {
            tools[place].0.severity = tools[place].0.severity.max(Some(finding.severity));
        }
    }
    tools.into_iter().map(complete).collect()
}

/// What one call did before its response.
pub fn profile_of(call: &Call) -> ToolProfile {
    let (mut profile, mut subjects) = Default::default();
    add(&mut profile, &mut subjects, call, &FxHashSet::default());
    complete((profile, subjects))
}

/// Adds what a call did, and what its `children` did later.
fn add<'a>(
    profile: &mut ToolProfile,
    subjects: &mut [Subjects<'a>; 5],
    call: &'a Call,
    children: &FxHashSet<u32>,
) {
    profile.calls += 1;
    profile.overlapped += usize::from(!call.overlaps.is_empty());
    let is_own =
        |seen: &&Observation| seen.phase == Phase::Execution || children.contains(&seen.pid);
    for seen in call.observations.iter().filter(is_own) {
        if let Some((kind, subject)) = classify(seen) {
            subjects[kind].add(subject, seen.outcome);
        }
    }
}

fn complete((profile, subjects): (ToolProfile, [Subjects<'_>; 5])) -> ToolProfile {
    let [reads, writes, programs, network, system] = subjects.map(Subjects::touched);
    ToolProfile { reads, writes, programs, network, system, ..profile }
}

/// The place of an observation's kind, in the order of [`ToolProfile`]'s fields, and its subject.
fn classify(seen: &Observation) -> Option<(usize, &str)> {
    let kind = match seen.action {
        Action::Read | Action::List => 0,
        Action::Create if seen.errno.as_deref() == Some("EEXIST") => return None,
        action if action.changes_file() => 1,
        Action::Exec => 2,
        Action::Connect | Action::Send if seen.address.as_deref()?.parse() == Ok(RESOLVER) => {
            return None;
        }
        Action::Connect | Action::Send | Action::Lookup | Action::Request => 3,
        Action::System => return Some((4, &seen.syscall)),
        _ => return None,
    };
    Some((kind, seen.subject()?))
}
