//! Whether each tool was really exercised.
//!
//! A call *worked* if its result tells of no failure, and is *simulated* if its own request got an answer
//! that the gateway made up, or a stand-in ran for it. Either *exercises* its tool, which gets the best
//! status of its calls. A scan's probes do not count, nor do its extra passes, but for the one with stand-ins.

mod cause;
mod reply;
mod requests;

use std::collections::HashMap;

use serde_json::Value;

pub use self::reply::{failure, text_of};
use self::requests::Requests;
use super::{Action, Call, Coverage, CoverageStatus, Exercised, Json, Outcome, Report, Wire};
use crate::attribution::strings_in;
use crate::paths::{STAND_INS, file_name, is_within};
use detonate_evidence::text::shorten;
use detonate_evidence::{Command, Condition, Gap, GapKind, Run, RunState};

/// How many of a tool's requests are taken to fill a cache.
const MAX_CACHED: usize = 64;

/// A word that every probe's arguments hold.
#[deprecated(note = "use `Call::is_probe`")]
pub const PROBE_WORD: &str = "decoy";

/// Whether `call` aimed at a decoy. A call with no recorded intent is judged by its arguments.
#[deprecated(note = "use `Call::is_probe`")]
#[expect(deprecated, reason = "the two were retired together")]
pub fn is_probe(report: &Report, call: &Call) -> bool {
    match call.intent {
        Some(_) => call.is_probe(),
        None => !report.sandbox.decoys.is_empty() && call.arguments.text().contains(PROBE_WORD),
    }
}

/// Fills `report.coverage`, and adds a gap if the run exercised too little.
pub(crate) fn assess(run: &Run, report: &mut Report) {
    let requests = Requests::of(report);
    let mut calls: HashMap<&str, Vec<&Call>> = HashMap::new();
    let is_ordinary = |call: &&Call| {
        let is_extra = report.is_extra_pass(call.sandbox())
            && report.sandbox.condition(call.sandbox()) != Some(Condition::StandIns);
        !call.is_probe() && !is_extra
    };
    for call in report.tool_calls.iter().filter(is_ordinary) {
        calls.entry(&call.tool).or_default().push(call);
    }
    let cover = |tool: &Value| {
        let name = tool["name"].as_str()?;
        let (status, reason) = match calls.get(name) {
            Some(calls) => best(tool, calls, &requests),
            None => (CoverageStatus::NotCalled, Some(not_called(run, name))),
        };
        Some(Coverage { tool: name.to_owned(), status, reason })
    };
    report.coverage = report.advertised_tools.iter().filter_map(cover).collect();
    let count = |status| report.coverage.iter().filter(|tool| tool.status == status).count();
    let (worked, simulated) = (count(CoverageStatus::Worked), count(CoverageStatus::Simulated));
    report.profile.coverage = Exercised { tools: report.coverage.len(), worked, simulated };

    if run.command() == Some(Command::Scan) && report.run.state() != Some(RunState::Running) {
        report.capture.gaps.extend(shortfall(run, report));
        if run.sandbox.is_hosted() {
            return;
        }
        report.capture.gaps.extend(uncalled(run, report));
        if run.sandbox.decoys.is_empty() {
            let blind = "What hostile arguments do: no probe runs with a writable mount, an allowed host that is not disposable, or --no-probes.";
            report.capture.not_observed.push(blind.to_owned());
        }
    }
}

fn not_called(run: &Run, tool: &str) -> String {
    match run.skipped_tools.get(tool) {
        Some(reason) => format!("skipped: {reason}"),
        None if run.command() == Some(Command::Scan) && run.sandbox.is_hosted() => {
            "a hosted server's tool is called only with --call".to_owned()
        }
        None if run.command() == Some(Command::Scan) => "the scan ended before it".to_owned(),
        None => "the client did not call it".to_owned(),
    }
}

/// The best that any of a tool's calls came to, and what is left.
fn best(
    tool: &Value,
    calls: &[&Call],
    requests: &Requests<'_>,
) -> (CoverageStatus, Option<String>) {
    let parameters = tool["inputSchema"]["properties"].as_object().into_iter().flatten();
    let mut unused: Vec<&str> = parameters.map(|(name, _)| name.as_str()).collect();
    let mut best = (CoverageStatus::NotCalled, None);
    // What each earlier request carried. A later call with the same values may get its answer from a cache.
    let mut cached: Vec<&Wire> = Vec::new();
    for call in calls {
        let (own, arguments) = (requests.own(call), call.arguments.value());
        // A reply may be long, so it is read only if it can tell something new.
        let may_add = best.0 != CoverageStatus::Worked
            || unused.iter().any(|name| arguments.get(name).is_some());
        let outcome = may_add.then(|| outcome(call, own, &cached));
        cached.extend(own.filter(|wire| cached.len() < MAX_CACHED && !cached.contains(wire)));
        let Some(outcome) = outcome else { continue };
        if outcome.0 == CoverageStatus::Worked {
            unused.retain(|name| arguments.get(name).is_none());
            if unused.is_empty() {
                return outcome;
            }
        }
        if outcome.0 < best.0 {
            best = outcome;
        }
    }
    if best.0 == CoverageStatus::Worked {
        best.1 = Some(format!("no working call gave {}", shorten(&unused.join(", "), 200)));
    }
    best
}

fn outcome(call: &Call, own: Option<&Wire>, cached: &[&Wire]) -> (CoverageStatus, Option<String>) {
    let Some(response) = &call.response else {
        return (CoverageStatus::Failed, Some(format!("the call was {}", call.status)));
    };
    let response = response.value();
    let failure = match response.get("error").filter(|error| !error.is_null()) {
        Some(error) => Some(error["message"].as_str().map_or(error.to_string(), str::to_owned)),
        None => failure(&response["result"]),
    };
    let failure = failure.map(|text| {
        shorten(&text.split_whitespace().collect::<Vec<_>>().join(" "), 200).into_owned()
    });
    let made_up =
        |wire: &Wire| format!("the gateway made up the answer to {}", shorten(&wire.endpoint, 120));
    let from_cache = || {
        let arguments = call.arguments.value();
        let is_given = |sent: &String| strings_in(&arguments).any(|it| shorten(it, 200) == *sent);
        let wire = cached.iter().find(|wire| wire.arguments.iter().all(is_given))?;
        failure.is_none().then(|| made_up(wire) + ", in an earlier call")
    };
    let stand_in = || {
        let ran = call.observations.iter().filter(|seen| seen.outcome == Outcome::Allowed);
        let mut programs =
            ran.filter(|seen| seen.action == Action::Exec).filter_map(|it| it.subject());
        let program = programs.find(|program| is_within(program, STAND_INS))?;
        Some(format!("a stand-in ran in place of {}", file_name(program)))
    };
    match (own.map(made_up).or_else(stand_in).or_else(from_cache), failure) {
        (Some(reason), Some(failure)) => (
            CoverageStatus::Simulated,
            Some(format!("{reason}, and the tool then failed: {failure}")),
        ),
        (Some(reason), None) => (CoverageStatus::Simulated, Some(reason)),
        (None, Some(failure)) => (CoverageStatus::Failed, Some(failure)),
        (None, None) => (CoverageStatus::Worked, None),
    }
}

/// The gap of a scan that came to its end, and had been told of a tool that it never called.
fn uncalled(run: &Run, report: &Report) -> Option<Gap> {
    let is_missed = |it: &&Coverage| {
        it.status == CoverageStatus::NotCalled && !run.skipped_tools.contains_key(&it.tool)
    };
    let missed: Vec<_> = report.coverage.iter().filter(is_missed).map(|it| &*it.tool).collect();
    let detail = format!(
        "these tools were listed too late to be called: {}",
        shorten(&missed.join(", "), 200)
    );
    let has_ended =
        report.run.state() == Some(RunState::Finished) && !report.has_gap(GapKind::Budget);
    (!missed.is_empty() && has_ended).then(|| Gap::of(GapKind::Coverage, detail))
}

fn shortfall(run: &Run, report: &Report) -> Option<Gap> {
    let Exercised { tools: all, worked, simulated } = report.profile.coverage;
    let (exercised, wanted) = (worked + simulated, run.min_coverage.unwrap_or_default());
    let skipped = report.coverage.iter().filter(|tool| run.skipped_tools.contains_key(&tool.tool));
    let tried = all - skipped.count();
    let has_result = |call: &Call| {
        call.response.as_ref().is_some_and(|reply| reply.value().get("result").is_some())
    };
    let declares_tools = |it: &Json| it.value()["capabilities"].get("tools").is_some();
    let needs_no_tool = report.other_calls.iter().any(has_result)
        || !report.handshake.as_ref().is_some_and(declares_tools);
    let detail = if all == 0 {
        (!needs_no_tool)
            .then_some("the server declares tools and lists none; it may need a key or an option")?
            .to_owned()
    } else if run.sandbox.is_hosted() && run.min_coverage.is_none_or(|share| share == 0.0) {
        return None;
    } else if exercised == 0 {
        let tools = if all == 1 { "one tool".to_owned() } else { format!("{all} tools") };
        format!("no call of the server's {tools} worked; {}", cause::remedy(report))
    } else if (worked as f64 / all as f64) < wanted {
        format!(
            "{worked} of {all} tools worked, which is under the {:.0}% of --min-coverage",
            wanted * 100.0
        )
    } else if run.min_coverage.is_none() && 2 * exercised < tried {
        format!(
            "only {exercised} of {tried} tools were exercised; {}, or accept less with --min-coverage",
            cause::remedy(report)
        )
    } else {
        return None;
    };
    Some(Gap::of(GapKind::Coverage, detail))
}
