//! One call, with its exact messages and what it did.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Evidence, Folded, Json, Observation, named};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::{Intent, Origin, SandboxId};

/// One call. The rounds of an `input_required` exchange, and the work of a task, are one call.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Call {
    /// The ID of its first request.
    pub id: Value,
    /// Its place among the run's calls, from 0. Unlike the ID, it never repeats.
    pub index: usize,
    /// `tools/call`, `resources/read` or `prompts/get`.
    pub method: String,
    /// The name of the tool or prompt, or the resource's URI.
    pub tool: String,
    /// The arguments.
    pub arguments: Json,
    /// The exact first request.
    pub request: Json,
    /// The exact last response.
    pub response: Option<Json>,
    /// Every request and response of the call, if there was more than one pair.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rounds: Vec<Round>,
    /// Why a scan made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub intent: Option<Intent>,
    /// How it ended.
    pub status: CallStatus,
    /// When the request went to the server.
    pub started: Timestamp,
    /// When the response came.
    pub finished: Option<Timestamp>,
    /// The number of the sandbox that served it.
    pub scope: u32,
    /// Where the request is recorded.
    pub evidence: Evidence,
    /// How its observations were tied to it.
    pub attribution: Attribution,
    /// The first of the other calls that were in flight with it. What happened meanwhile is in
    /// `background`, with `candidates`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overlaps: Vec<Value>,
    /// What it did, in order of time.
    pub observations: Vec<Observation>,
    /// The events that are counted but not listed.
    pub folded: Folded,
}

impl Call {
    /// The sandbox that served it.
    pub fn sandbox(&self) -> SandboxId {
        self.scope.into()
    }

    /// Whether a scan aimed it at a decoy. It then shows how the tool treats a hostile argument, and
    /// not what the tool ordinarily does.
    pub fn is_probe(&self) -> bool {
        self.intent.is_some_and(|intent| intent.origin == Origin::Probe)
    }
}

/// One request of a call, and its response.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Round {
    /// The exact request.
    pub request: Json,
    /// The exact response.
    pub response: Option<Json>,
}

/// How a call ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CallStatus {
    /// A response came, which may be an error.
    Answered,
    /// The client gave it up, and no response came.
    Cancelled,
    /// The run goes on, and so does the call.
    Running,
    /// The run or the server ended first.
    #[default]
    Unanswered,
}

named!(CallStatus {
    Answered => "answered",
    Cancelled => "cancelled",
    Running => "running",
    Unanswered => "unanswered",
});

/// How observations were tied to a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Attribution {
    /// The call had a sandbox of its own.
    Cgroup,
    /// It was alone in flight. A timer can share that time.
    #[default]
    Exclusive,
    /// Other calls were in flight for some of its time.
    Overlap,
    /// Only the times in `events.json` bound it.
    Timestamp,
}

named!(Attribution {
    Cgroup => "cgroup",
    Exclusive => "exclusive",
    Overlap => "overlap",
    Timestamp => "timestamp",
});

/// Any request of the client, and its response: an entry of `events.json`.
#[derive(Clone, Debug)]
pub struct Exchange {
    /// The method.
    pub method: String,
    /// The ID.
    pub id: Value,
    /// The exact request.
    pub request: Json,
    /// The exact response.
    pub response: Option<Json>,
    /// When the request went to the server.
    pub started: Timestamp,
    /// When the response came.
    pub finished: Option<Timestamp>,
}
