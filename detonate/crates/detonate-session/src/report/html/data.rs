//! The JSON that is embedded in `report.html`. It is the report cut to a size that a browser can
//! hold, with each observation as a short array, which the page calls an *event*. `data.js`
//! declares the same shapes.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};

use serde::{Serialize, Serializer};

use crate::report::json::LazyList;
use crate::report::phrases;
use crate::report::profile::{self, Answer};
use detonate_analysis::normalise::Normaliser;
use detonate_analysis::{
    Attribution, Call, CallStatus, Capture, Coverage, Evidence, Finding, Folded, HostProfile,
    Observation, Process, Report, RunInfo, ToolProfile, Verdict, Wire, rules,
};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::text::shorten;
use detonate_evidence::{SandboxRecord, ServerRecord};

/// The most events, calls and processes that a page holds. It says so when there were more.
const MAX_ROWS: usize = 200_000;
const MAX_FINDINGS: usize = 5000;
/// The most characters of one message or definition.
const MAX_TEXT: usize = 16_000;
/// The characters that all calls' arguments share, and all their responses too.
const TEXT_BUDGET: usize = 4 << 20;
/// What each call keeps of that, however many there are.
const MIN_TEXT: usize = 100;
const MAX_SUBJECT: usize = 1000;

#[derive(Serialize)]
struct Page<'a, Calls, Events> {
    verdict: Verdict,
    run: &'a RunInfo,
    server: &'a ServerRecord,
    sandbox: &'a SandboxRecord,
    capture: &'a Capture,
    /// How many tools were exercised, in words.
    exercised: String,
    answers: Vec<Answer>,
    hosts: &'a [HostProfile],
    credentials: Vec<&'a str>,
    findings: &'a [Finding],
    /// Each finding's subject without what varies, such as a port, by which the page groups them.
    subjects: Vec<String>,
    /// Each rule's title and help.
    rules: BTreeMap<&'static str, [&'static str; 2]>,
    tools: &'a [ToolProfile],
    coverage: &'a [Coverage],
    /// Each tool's name and its definition as JSON.
    definitions: Vec<(&'a str, String)>,
    calls: Calls,
    events: Events,
    processes: Vec<ProcessRow<'a>>,
    folded: &'a Folded,
    /// How many of each were left out.
    omitted: BTreeMap<&'static str, usize>,
}

pub(super) fn page(report: &Report) -> impl Serialize {
    let origin = report.run.started;
    let findings = &report.findings[..report.findings.len().min(MAX_FINDINGS)];
    let all_calls = report.calls().count();
    let text_per_call = (TEXT_BUDGET / all_calls.max(1)).clamp(MIN_TEXT, MAX_TEXT);
    let calls = move || {
        report.calls().take(MAX_ROWS).map(move |call| CallRow::of(call, origin, text_per_call))
    };
    let processes = report.processes.iter().take(MAX_ROWS);
    let processes: Vec<_> = processes.map(|process| ProcessRow::of(process, origin)).collect();
    let events = move || events(report, findings);
    let normaliser = LazyCell::new(|| Normaliser::new(report, &[]));
    let subject =
        |finding: &Finding| normaliser.subject(finding.subject.as_deref().unwrap_or_default());
    let definitions = report.advertised_tools.iter().map(|tool| {
        let name = tool["name"].as_str().unwrap_or_default();
        (name, shorten(&tool.to_string(), MAX_TEXT).into_owned())
    });
    Page {
        verdict: report.verdict,
        run: &report.run,
        server: &report.server,
        sandbox: &report.sandbox,
        capture: &report.capture,
        exercised: phrases::coverage(report),
        answers: profile::answers(report),
        hosts: &report.profile.hosts,
        credentials: report.profile.credentials.iter().map(|it| it.name.as_str()).collect(),
        subjects: findings.iter().map(subject).collect(),
        rules: rules::all().map(|rule| (rule.id, [rule.title, rule.help])).collect(),
        tools: &report.tools,
        coverage: &report.coverage,
        definitions: definitions.collect(),
        folded: &report.background_folded,
        omitted: BTreeMap::from([
            ("findings", report.findings.len() - findings.len()),
            ("calls", all_calls.saturating_sub(MAX_ROWS)),
            ("events", report.observations().count() - events().count()),
            ("processes", report.processes.len() - processes.len()),
        ]),
        findings,
        calls: LazyList(calls),
        events: LazyList(events),
        processes,
    }
}

/// The first events, and every later one that a finding cites.
fn events<'a>(report: &'a Report, findings: &'a [Finding]) -> impl Iterator<Item = EventRow<'a>> {
    let cited = findings.iter().flat_map(|finding| &finding.evidence);
    let cited: HashSet<_> = cited.map(|line| (&line.file, line.line)).collect();
    let origin = report.run.started;
    let lists = report.calls().map(|call| (Some(call.index), &call.observations));
    let lists = [(None, &report.background)].into_iter().chain(lists);
    let rows =
        lists.flat_map(|(call, list)| list.iter().map(move |observation| (call, observation)));
    (rows.enumerate())
        .filter(move |(index, (_, observation))| {
            *index < MAX_ROWS
                || cited.contains(&(&observation.evidence.file, observation.evidence.line))
        })
        .map(move |(_, (call, observation))| EventRow {
            call,
            time: micros_since(origin, observation.time),
            observation,
        })
}

/// Microseconds, which a JavaScript number holds exactly.
fn micros_since(origin: Timestamp, time: Timestamp) -> i64 {
    (time.0 / 1000) as i64 - (origin.0 / 1000) as i64
}

#[derive(Serialize)]
struct CallRow<'a> {
    index: usize,
    /// As JSON, since JavaScript would round a long number.
    id: String,
    method: &'a str,
    tool: Cow<'a, str>,
    arguments: Cow<'a, str>,
    response: Option<Cow<'a, str>>,
    status: CallStatus,
    attribution: Attribution,
    start: i64,
    end: Option<i64>,
    evidence: &'a Evidence,
    folded: &'a Folded,
}

impl<'a> CallRow<'a> {
    fn of(call: &'a Call, origin: Timestamp, text: usize) -> Self {
        Self {
            index: call.index,
            id: call.id.to_string(),
            method: &call.method,
            tool: shorten(&call.tool, MAX_SUBJECT),
            arguments: shorten(call.arguments.text(), text),
            response: call.response.as_ref().map(|response| shorten(response.text(), text)),
            status: call.status,
            attribution: call.attribution,
            start: micros_since(origin, call.started),
            end: call.finished.map(|time| micros_since(origin, time)),
            evidence: &call.evidence,
            folded: &call.folded,
        }
    }
}

#[derive(Serialize)]
struct ProcessRow<'a> {
    #[serde(flatten)]
    process: &'a Process,
    start: i64,
    end: Option<i64>,
}

impl<'a> ProcessRow<'a> {
    fn of(process: &'a Process, origin: Timestamp) -> Self {
        let end = process.ended.map(|time| micros_since(origin, time));
        Self { process, start: micros_since(origin, process.started), end }
    }
}

struct EventRow<'a> {
    call: Option<usize>,
    time: i64,
    observation: &'a Observation,
}

/// What only some events have.
#[derive(Serialize)]
struct Extra<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    asked: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    argv: Option<&'a [String]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wire: Option<&'a Wire>,
    #[serde(skip_serializing_if = "Option::is_none")]
    candidates: Option<&'a [serde_json::Value]>,
}

impl Serialize for EventRow<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { call, time, observation } = self;
        let subject = observation.subject().unwrap_or_default();
        let asked = observation.path.as_deref().or(observation.address.as_deref());
        let extra = Extra {
            asked: asked.filter(|asked| *asked != subject).map(|it| shorten(it, MAX_SUBJECT)),
            source: observation.source.as_deref(),
            argv: observation.argv.as_deref(),
            detail: observation.detail.as_deref(),
            wire: observation.wire.as_deref(),
            candidates: observation.candidates.as_deref(),
        };
        let Observation { phase, pid, syscall, action, outcome, errno, count, evidence, .. } =
            observation;
        let (subject, file, line) = (shorten(subject, MAX_SUBJECT), &evidence.file, evidence.line);
        (call, time, phase, pid, syscall, action, subject, outcome, errno, count, file, line, extra)
            .serialize(serializer)
    }
}
