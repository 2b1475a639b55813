//! Whether each tool was really exercised.
//!
//! A call *worked* if its result tells of no failure, and is *simulated* if it relied on an answer that
//! the gateway made up. A tool gets the best status of its calls. A scan's probes do not count.

mod reply;

use std::collections::{HashMap, HashSet};

use serde_json::Value;

pub use self::reply::{failure, text_of};
use super::{Action, Call, Coverage, CoverageStatus, Observation, Phase, Report};
use crate::lists::LISTS;
use detonate_evidence::text::shorten;
use detonate_evidence::{Command, Gap, GapKind, Run, RunState};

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
    let unprompted: HashSet<&str> = (report.background.iter())
        .filter(|seen| {
            matches!(seen.phase, Phase::Idle | Phase::Teardown) && seen.candidates.is_none()
        })
        .filter_map(simulated_endpoint)
        .collect();
    // A server for one of these services calls it in earnest.
    let own = format!("{} {}", run.server.source, run.server.name).to_lowercase();
    let is_incidental = |endpoint: &str| {
        let host = endpoint.split('/').nth(2).unwrap_or(endpoint);
        let is_telemetry = |word: &String| {
            host.contains(word) && !own.contains(word.split('.').next().unwrap_or(word))
        };
        unprompted.contains(endpoint) || LISTS.telemetry.iter().any(is_telemetry)
    };
    let mut calls: HashMap<&str, Vec<&Call>> = HashMap::new();
    for call in report.tool_calls.iter().filter(|call| !call.is_probe()) {
        calls.entry(&call.tool).or_default().push(call);
    }
    let cover = |tool: &Value| {
        let name = tool["name"].as_str()?;
        let (status, reason) = match calls.get(name) {
            Some(calls) => best(tool, calls, &is_incidental),
            None => (CoverageStatus::NotCalled, Some(not_called(run, name))),
        };
        Some(Coverage { tool: name.to_owned(), status, reason })
    };
    report.coverage = report.advertised_tools.iter().filter_map(cover).collect();

    if run.command() == Some(Command::Scan) && report.run.state() != Some(RunState::Running) {
        report.capture.gaps.extend(shortfall(run, report));
        if run.sandbox.decoys.is_empty() {
            let blind = "Path, command and option injection: no probe runs with a writable mount, an allowed host or --no-probes.";
            report.capture.not_observed.push(blind.to_owned());
        }
    }
}

fn not_called(run: &Run, tool: &str) -> String {
    match run.skipped_tools.get(tool) {
        Some(reason) => format!("skipped: {reason}"),
        None if run.command() == Some(Command::Scan) => "the scan ended before it".to_owned(),
        None => "the client did not call it".to_owned(),
    }
}

/// The best that any of a tool's calls came to, and what is left.
fn best(
    tool: &Value,
    calls: &[&Call],
    is_incidental: &dyn Fn(&str) -> bool,
) -> (CoverageStatus, Option<String>) {
    let parameters = tool["inputSchema"]["properties"].as_object().into_iter().flatten();
    let mut unused: Vec<&str> = parameters.map(|(name, _)| name.as_str()).collect();
    let mut best = (CoverageStatus::NotCalled, None);
    for call in calls {
        let outcome = outcome(call, is_incidental);
        if outcome.0 == CoverageStatus::Worked {
            let arguments = call.arguments.value();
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

fn outcome(call: &Call, is_incidental: &dyn Fn(&str) -> bool) -> (CoverageStatus, Option<String>) {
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
    // Telemetry goes out during many calls. It is known by its name, or by also going out unasked.
    let relied_on = (call.observations.iter().filter(|seen| seen.phase == Phase::Execution))
        .filter_map(simulated_endpoint)
        .find(|endpoint| !is_incidental(endpoint));
    match (relied_on, failure) {
        (Some(endpoint), failure) => {
            let then = failure
                .map(|text| format!(", and the tool then failed: {text}"))
                .unwrap_or_default();
            let reason =
                format!("the gateway made up the answer to {}{then}", shorten(endpoint, 120));
            (CoverageStatus::Simulated, Some(reason))
        }
        (None, Some(failure)) => (CoverageStatus::Failed, Some(failure)),
        (None, None) => (CoverageStatus::Worked, None),
    }
}

/// The method and address, with no query, of a request that the gateway answered itself.
fn simulated_endpoint(observation: &Observation) -> Option<&str> {
    let wire = observation.wire.as_ref().filter(|wire| wire.simulated)?;
    wire.summary.split('?').next().filter(|_| observation.action == Action::Request)
}

fn shortfall(run: &Run, report: &Report) -> Option<Gap> {
    let count = |status| report.coverage.iter().filter(|tool| tool.status == status).count();
    let (worked, all) = (count(CoverageStatus::Worked), report.coverage.len());
    let wanted = run.min_coverage.unwrap_or_default();
    let has_result = |call: &Call| {
        call.response.as_ref().is_some_and(|reply| reply.value().get("result").is_some())
    };
    let only_serves_content = all == 0 && report.other_calls.iter().any(has_result);
    let detail = if worked + count(CoverageStatus::Simulated) == 0 && !only_serves_content {
        format!("no call of the server's {all} tools worked; give arguments that do with --call")
    } else if all > 0 && (worked as f64 / all as f64) < wanted {
        format!(
            "{worked} of {all} tools worked, which is under the {:.0}% of --min-coverage",
            wanted * 100.0
        )
    } else {
        return None;
    };
    Some(Gap::of(GapKind::Coverage, detail))
}
