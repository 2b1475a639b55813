//! What `report.json` holds. The published JSON Schema is derived from these types.
//!
//! A [`Report`] leads with its [`Verdict`], the server's [`Profile`] and the findings. The rest is what
//! those rest on: each call with its observations, and the *background*, which belongs to no one call.

mod call;
mod finding;
mod json;
mod mask;
mod observation;
mod profile;
mod tool;

use std::collections::{BTreeSet, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use call::{Attribution, Call, CallStatus, Exchange, Round};
pub use finding::{Evidence, Finding, Severity};
pub use json::Json;
pub use observation::{Action, Folded, Observation, Outcome, Process, Wire};
pub use profile::{
    CredentialProfile, Data, Exercised, FileOwner, FileProfile, HostProfile, Involvement,
    ListenerProfile, Profile, ProgramProfile, Relation,
};
pub use tool::{Coverage, CoverageStatus, Declared, ToolProfile, Touched};

use detonate_evidence::clock::Timestamp;
use detonate_evidence::error::Status;
use detonate_evidence::{
    Command, Condition, Gap, RunState, SandboxId, SandboxRecord, ServerRecord, named,
};

/// The format that this version writes.
pub const SCHEMA: &str = "detonate-report/1";

/// What an MCP server did in one run, and where that disagrees with its interface.
///
/// Every string that came from the server is untrusted text.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// The format of this file.
    #[schemars(extend("const" = SCHEMA))]
    pub schema: String,
    /// The result in one word.
    pub verdict: Verdict,
    /// Which run this is.
    pub run: RunInfo,
    /// Exactly what ran.
    pub server: ServerRecord,
    /// Under which limits.
    pub sandbox: SandboxRecord,
    /// How much was seen.
    pub capture: Capture,
    /// What the server as a whole does.
    #[serde(default)]
    pub profile: Profile,
    /// The findings, most severe first, with one for each cause.
    pub findings: Vec<Finding>,
    /// The result of `initialize` or `server/discover`.
    pub handshake: Option<Json>,
    /// The tools as the server sent them, each in its latest form.
    pub advertised_tools: Vec<Value>,
    /// The prompts, in the same way.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub advertised_prompts: Vec<Value>,
    /// The resources.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub advertised_resources: Vec<Value>,
    /// The resource templates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub advertised_templates: Vec<Value>,
    /// Whether each tool was really exercised.
    pub coverage: Vec<Coverage>,
    /// What each tool declared, beside what its calls did.
    pub tools: Vec<ToolProfile>,
    /// Every `tools/call`, in the order of the requests.
    pub tool_calls: Vec<Call>,
    /// Every `resources/read` and `prompts/get`.
    pub other_calls: Vec<Call>,
    /// The observations that belong to no single call, in order of time.
    pub background: Vec<Observation>,
    /// The events outside calls that are counted but not listed.
    pub background_folded: Folded,
    /// The process tree, in order of birth.
    pub processes: Vec<Process>,
    /// The content of `events.json`. It is absent when that file is the evidence.
    #[serde(skip)]
    pub exchanges: Option<Vec<Exchange>>,
}

/// The result in one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// A finding that was not accepted is high or critical.
    Findings,
    /// None is, but the evidence has a gap.
    #[default]
    Incomplete,
    /// None is, and nothing was missed.
    Clean,
    /// None is, and no message was missed. But the server is hosted, so nothing that it does was seen.
    Untraced,
}

/// Which run a report describes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct RunInfo {
    /// The name of the run's folder.
    pub id: String,
    /// `trace`, `proxy`, `scan`, or `import` for a log that strace wrote.
    pub command: String,
    /// The version of detonate that recorded it.
    pub version: String,
    /// When it began.
    pub started: Timestamp,
    /// When it ended.
    pub ended: Option<Timestamp>,
    /// `running`, `finished`, `interrupted`, `failed`, `killed` or `imported`.
    pub state: String,
    /// The error, if it failed.
    pub error: Option<String>,
}

impl RunInfo {
    /// The command that made the run. An imported log has none, and a later version may have others.
    pub fn command(&self) -> Option<Command> {
        Command::from_name(&self.command)
    }

    /// How far the run has come, unless that is a state of a later version.
    pub fn state(&self) -> Option<RunState> {
        RunState::from_name(&self.state)
    }
}

/// How much was seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Capture {
    /// Whether there is no gap.
    pub complete: bool,
    /// The syscalls, signals and exits that were read.
    pub events: u64,
    /// The events that the tracer had to drop.
    pub lost: u64,
    /// What was missed.
    pub gaps: Vec<Gap>,
    /// What a run of this kind cannot observe, even with no gap.
    pub not_observed: Vec<String>,
    /// How long the sandbox was frozen so that no event would be lost.
    pub paused_seconds: f64,
    /// The lines of the server's output that were not JSON-RPC, and were skipped.
    pub skipped_lines: u64,
}

impl Report {
    pub(crate) fn has_gap(&self, kind: detonate_evidence::GapKind) -> bool {
        self.capture.gaps.iter().any(|gap| gap.kind() == Some(kind))
    }

    /// The findings that no exception accepts.
    pub fn open_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.accepted.is_none())
    }

    /// Adds a gap, which rules out a clean verdict.
    pub fn add_gap(&mut self, gap: Gap) {
        self.capture.gaps.push(gap);
        self.capture.complete = false;
        if self.verdict != Verdict::Findings {
            self.verdict = Verdict::Incomplete;
        }
    }

    /// The exit status: findings at or above `fail_on` outrank a gap.
    pub fn status(&self, fail_on: Severity) -> Status {
        if self.open_findings().any(|finding| finding.severity >= fail_on) {
            Status::Findings
        } else if self.capture.complete {
            Status::Clean
        } else {
            Status::Incomplete
        }
    }

    /// The tool calls, then the other calls.
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.tool_calls.iter().chain(&self.other_calls)
    }

    /// The call with this `index`.
    pub fn call(&self, index: usize) -> Option<&Call> {
        [&self.tool_calls, &self.other_calls].into_iter().find_map(|calls| {
            calls.binary_search_by_key(&index, |call| call.index).ok().map(|place| &calls[place])
        })
    }

    /// Whether a scan made `sandbox` to see the server under an unusual condition.
    pub fn is_extra_pass(&self, sandbox: SandboxId) -> bool {
        self.run.command() == Some(Command::Scan) && self.sandbox.condition(sandbox).is_some()
    }

    /// The condition of each process that ran under one, by PID.
    pub fn conditions_by_process(&self) -> HashMap<u32, Condition> {
        let condition = |it: &Process| Some((it.pid, self.sandbox.condition(it.scope.into())?));
        self.processes.iter().filter_map(condition).collect()
    }

    /// The processes of installed browsers.
    pub fn browser_pids(&self) -> BTreeSet<u32> {
        self.processes.iter().filter(|it| it.is_browser()).map(|it| it.pid).collect()
    }

    /// Every observation, in calls and outside them.
    pub fn observations(&self) -> impl Iterator<Item = &Observation> {
        self.calls().flat_map(|call| &call.observations).chain(&self.background)
    }

    /// Every observation, to annotate.
    pub fn observations_mut(&mut self) -> impl Iterator<Item = &mut Observation> {
        let calls = self.tool_calls.iter_mut().chain(&mut self.other_calls);
        calls.flat_map(|call| &mut call.observations).chain(&mut self.background)
    }
}

named!(Verdict {
    Findings => "findings", Incomplete => "incomplete", Untraced => "untraced", Clean => "clean",
});

/// The word that `report.json` uses for a phase.
pub fn phase_name(phase: super::Phase) -> &'static str {
    use super::Phase;
    match phase {
        Phase::Install => "install",
        Phase::Setup => "setup",
        Phase::Execution => "execution",
        Phase::Idle => "idle",
        Phase::Teardown => "teardown",
    }
}
