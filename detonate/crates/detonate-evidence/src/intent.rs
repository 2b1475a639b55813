//! Why a scan made each call: `intents.jsonl`.
//!
//! A *probe* is a call with a hostile argument that aims at a decoy. It shows how a tool treats such
//! an argument, and not what the tool ordinarily does. Intents stay out of the messages, where the
//! server could read them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Shape;

/// Why a scan made a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Intent {
    /// Who chose its arguments.
    pub origin: Origin,
    /// Whether the scan had made the same call before.
    pub pass: Pass,
    /// The form of the answers that the gateway made up meanwhile.
    #[serde(default, skip_serializing_if = "Shape::is_usual")]
    pub shape: Shape,
}

impl Intent {
    /// A call that is made for the first time.
    pub fn first(origin: Origin) -> Self {
        Self { origin, pass: Pass::First, shape: Shape::Empty }
    }
}

/// Who chose a call's arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// The user, with `--call` or in the policy file.
    User,
    /// The scan, to make the tool work.
    Generated,
    /// The scan, to reach a decoy.
    Probe,
}

/// Whether a call is made for the first time, and if not, why it is made again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Pass {
    /// It is new.
    First,
    /// It brings a new server into the state that a later confirmation needs.
    Replay,
    /// It follows a pause, to show whether a finding is the call's doing or a timer's.
    Confirm,
    /// It adds to the number of the tool's calls, in case the server counts them.
    Count,
}

/// One line of `intents.jsonl`. It is written before the request is sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IntentRecord {
    /// The ID of the call's first request. A scan uses no ID twice.
    pub request_id: Value,
    /// Why the call was made.
    #[serde(flatten)]
    pub intent: Intent,
}

impl IntentRecord {
    /// How many request IDs each client of a scan has. Those of its side servers begin at the multiples of this.
    pub const IDS_PER_CLIENT: u64 = 10_000_000;
}
