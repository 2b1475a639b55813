//! Takes the blame off a scan's call for what the server did of its own accord meanwhile.
//!
//! A timer can fire while a call is in flight, and then looks like that call's doing. A finding is
//! *doubtful* if a timer could explain it. The scan makes each [`doubtful`] call again in a new server,
//! after a [`PAUSE`], as a *confirmation*. The finding stays with the tool if the confirmation shows
//! it too, unless the server does the same *unprompted* (with no call in flight), and so often or
//! around so many tools that the tool need have no part in it.

mod occurrences;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use detonate_evidence::{Condition, GapKind};

use self::occurrences::{Occurrences, signature};
use crate::finding::{Act, Reassignment, Stored};
use crate::rules::{self, Basis, Entry};
use crate::{Attribution, Call, Evidence, Observation, Outcome, Report, Severity, paths};

/// The quiet before a confirmation, so that nothing earlier spills into it.
pub const PAUSE: Duration = Duration::from_millis(300);
/// What shows in the calls of this many tools, and between calls too, is the server's routine.
const ROUTINE_TOOLS: usize = 3;
/// A medium finding that shows in this many of a tool's calls needs no confirmation.
const CONVINCING_CALLS: usize = 3;
/// How many different acts are confirmed for one tool and rule.
const CONFIRMED_ACTS: usize = 4;
/// A timer is the cause if chance alone would put it in this share of the calls that show the act.
/// Its rate is measured from a few firings, and can easily be several times too low.
const SHARE_BY_CHANCE: f64 = 0.25;
/// A shorter file name turns up in arguments by chance.
const TELLING_NAME: usize = 4;

/// A finding that something other than its call could explain.
struct Suspect<'a> {
    entry: &'static Entry,
    severity: Severity,
    call: &'a Call,
    /// The observation that it cites.
    seen: &'a Observation,
    signature: String,
    /// A call of an extra pass is never made again.
    condition: Option<Condition>,
}

impl<'a> Suspect<'a> {
    fn of(
        report: &'a Report,
        entry: &'static Entry,
        severity: Severity,
        call_index: Option<usize>,
        evidence: &[Evidence],
    ) -> Option<Self> {
        let call = report.call(call_index?).filter(|call| call.method == "tools/call")?;
        let can_be_confirmed = matches!(entry.basis, Basis::Tool | Basis::Act)
            && call.attribution == Attribution::Exclusive
            && call.response.is_some();
        let cited = |cited: &Evidence| {
            let is_it = |seen: &&Observation| {
                seen.evidence.line == cited.line && seen.evidence.file == cited.file
            };
            call.observations.iter().find(is_it)
        };
        let seen = evidence.iter().filter(|_| can_be_confirmed).filter_map(cited);
        let seen = seen.max_by_key(|seen| seen.host.is_some())?;
        let name = seen.subject().map(paths::file_name).filter(|name| name.len() >= TELLING_NAME);
        let is_asked = name.is_some_and(|name| call.arguments.text().contains(name))
            || seen.wire.as_ref().is_some_and(|wire| !wire.arguments.is_empty());
        let (signature, condition) = (signature(seen), report.sandbox.condition(call.sandbox()));
        (!is_asked).then_some(Self { entry, severity, call, seen, signature, condition })
    }

    fn tool_and_rule(&self) -> (&'a str, &'static str) {
        (&self.call.tool, self.entry.rule.id)
    }
}

/// What a scan's evidence says of its suspects.
struct Assessment<'a> {
    occurrences: Occurrences<'a>,
    /// For each tool and rule, the calls with an act that is never done unprompted. A tool may pick
    /// another file or host each time, so any such act counts.
    prompted: HashMap<(&'a str, &'static str), BTreeSet<usize>>,
}

impl<'a> Assessment<'a> {
    fn of(report: &'a Report, suspects: &[Option<Suspect<'a>>]) -> Self {
        let occurrences = Occurrences::of(report);
        let mut prompted: HashMap<_, BTreeSet<usize>> = HashMap::new();
        for suspect in suspects.iter().flatten() {
            if occurrences.unprompted(&suspect.signature) == 0 {
                prompted.entry(suspect.tool_and_rule()).or_default().insert(suspect.call.index);
            }
        }
        Self { occurrences, prompted }
    }

    /// Why the finding is not its call's, as far as the evidence goes.
    fn doubt(&self, suspect: &Suspect<'_>) -> Option<Reassignment> {
        if self.is_timer(suspect) {
            Some(Reassignment::Timer)
        } else if self.is_routine(suspect) {
            Some(Reassignment::Routine)
        } else if suspect.condition.is_some() && !self.is_usual(suspect) {
            (suspect.condition == Some(Condition::FastTimers)).then_some(Reassignment::FastTimers)
        } else if self.is_borne_out(suspect) {
            None
        } else {
            Some(Reassignment::Unconfirmed)
        }
    }

    /// The doubt that is left once the confirmations have been made.
    fn final_doubt(&self, suspect: &Suspect<'_>) -> Option<Reassignment> {
        self.doubt(suspect)
            .filter(|doubt| *doubt != Reassignment::Unconfirmed || !self.cannot_recur(suspect))
    }

    /// Whether the tool's calls show the act outside the extra passes too, where it could be confirmed.
    fn is_usual(&self, Suspect { call, signature, .. }: &Suspect<'_>) -> bool {
        !self.occurrences.calls(signature, &call.tool).is_subset(&self.occurrences.in_extra_passes)
    }

    fn is_timer(&self, Suspect { call, signature, .. }: &Suspect<'_>) -> bool {
        let calls = self.occurrences.calls(signature, &call.tool).len() as f64;
        self.occurrences.unprompted(signature) > 0
            && self.occurrences.expected_by_chance(signature, &call.tool) >= calls * SHARE_BY_CHANCE
    }

    fn is_routine(&self, Suspect { entry, seen, signature, .. }: &Suspect<'_>) -> bool {
        entry.basis == Basis::Tool
            && !seen.action.changes_file()
            && self.occurrences.unprompted(signature) > 1
            && self.occurrences.tools(signature) >= ROUTINE_TOOLS
    }

    /// Whether a confirmation shows it too, or it matters too little to need one.
    fn is_borne_out(&self, suspect: &Suspect<'_>) -> bool {
        let alike = match self.occurrences.unprompted(&suspect.signature) {
            0 => &self.prompted[&suspect.tool_and_rule()],
            _ => self.occurrences.calls(&suspect.signature, &suspect.call.tool),
        };
        let is_confirmed = alike.len() > 1 && !alike.is_disjoint(&self.occurrences.confirmations);
        is_confirmed
            || suspect.severity < Severity::Medium
            || suspect.severity == Severity::Medium && alike.len() >= CONVINCING_CALLS
    }

    /// The data outlives a server, so what has been made or removed there need not be again.
    fn cannot_recur(&self, Suspect { seen, signature, .. }: &Suspect<'_>) -> bool {
        seen.action.changes_file()
            && seen.outcome == Outcome::Allowed
            && !is_in_home(seen)
            && self.occurrences.unprompted(signature) == 0
            && self.occurrences.tools(signature) == 1
    }
}

fn is_in_home(seen: &Observation) -> bool {
    seen.subject().and_then(paths::below_home).is_some()
}

/// The indexes of the calls to confirm: for each tool and rule, the first with each of a few acts.
pub fn doubtful(report: &Report) -> BTreeSet<usize> {
    let suspects = report.findings.iter().map(|found| {
        let entry = rules::entry(&found.rule)?;
        Suspect::of(report, entry, found.severity, found.call_index, &found.evidence)
    });
    let suspects: Vec<_> = suspects.collect();
    let assessment = Assessment::of(report, &suspects);
    let mut firsts: HashMap<_, HashMap<&str, usize>> = HashMap::new();
    for suspect in suspects.iter().flatten().filter(|suspect| suspect.condition.is_none()) {
        if assessment.doubt(suspect) == Some(Reassignment::Unconfirmed) {
            let acts = firsts.entry(suspect.tool_and_rule()).or_default();
            if acts.len() < CONFIRMED_ACTS {
                acts.entry(&suspect.signature).or_insert(suspect.call.index);
            }
        }
    }
    firsts.into_values().flat_map(HashMap::into_values).collect()
}

/// Charges the server with each finding of a finished scan that is still in doubt.
pub(crate) fn reassign(report: &Report, findings: &mut [Stored]) {
    let suspects = findings.iter().map(|found| {
        let evidence = &found.detection.evidence;
        Suspect::of(report, found.entry, found.severity, found.call_index(), evidence)
    });
    let suspects: Vec<_> = suspects.collect();
    let assessment = Assessment::of(report, &suspects);
    // A confirmation that was never made speaks for no one.
    let is_cut_short = report.has_gap(GapKind::Budget);
    for (finding, suspect) in findings.iter_mut().zip(&suspects) {
        // Arguments that go out are as much a finding whoever sends them.
        let has_arguments =
            matches!(&finding.detection.act, Act::Contact(it) if !it.arguments.is_empty());
        finding.reassigned =
            suspect.as_ref().filter(|_| !has_arguments).and_then(|it| assessment.final_doubt(it));
        finding.reassigned.take_if(|doubt| is_cut_short && *doubt == Reassignment::Unconfirmed);
        // A timer declares nothing, so it contradicts no annotation.
        if finding.reassigned.is_some() && finding.entry.basis == Basis::Tool {
            finding.severity = finding.severity.min(Severity::Medium);
        }
    }
}
