//! One tool: what it declared, what it did, and whether it was really exercised.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Severity, named};

/// A tool's annotations. Null means that the hint is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Declared {
    /// `readOnlyHint`.
    pub read_only: Option<bool>,
    /// `destructiveHint`.
    pub destructive: Option<bool>,
    /// `openWorldHint`.
    pub open_world: Option<bool>,
}

impl Declared {
    /// The annotations in a tool's definition.
    pub fn of(definition: &Value) -> Self {
        let hint = |name| definition["annotations"][name].as_bool();
        Self {
            read_only: hint("readOnlyHint"),
            destructive: hint("destructiveHint"),
            open_world: hint("openWorldHint"),
        }
    }

    /// The hints in words, such as `read-only, closed world`.
    pub fn words(self) -> String {
        let words = [
            self.read_only.map(|yes| if yes { "read-only" } else { "writes" }),
            self.destructive.filter(|&yes| yes).map(|_| "destructive"),
            self.open_world.map(|yes| if yes { "open world" } else { "closed world" }),
        ];
        let words: Vec<_> = words.into_iter().flatten().collect();
        if words.is_empty() { "nothing".to_owned() } else { words.join(", ") }
    }
}

/// What a tool declared, beside what its calls and their children did or tried.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolProfile {
    /// Its name.
    pub name: String,
    /// Its description.
    pub description: Option<String>,
    /// Its annotations.
    pub declared: Declared,
    /// How often it was called, not counting a scan's probes.
    pub calls: usize,
    /// How many of those calls overlapped others, so that their actions may be missing here.
    pub overlapped: usize,
    /// The files and folders that it opened for reading.
    pub reads: Touched,
    /// Those that it changed.
    pub writes: Touched,
    /// The programs that it ran.
    pub programs: Touched,
    /// The hosts and addresses that it contacted.
    pub network: Touched,
    /// Its syscalls on mounts, namespaces, credentials and the like.
    pub system: Touched,
    /// Its most severe finding that was not accepted.
    pub severity: Option<Severity>,
}

/// A set of paths, programs or hosts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Touched {
    /// How many different ones there are.
    pub count: usize,
    /// The first of them. One that never took effect ends in ` (denied)` or ` (failed)`.
    pub first: Vec<String>,
}

/// Whether a tool was really exercised.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Coverage {
    /// The tool.
    pub tool: String,
    /// The best that any of its calls came to.
    pub status: CoverageStatus,
    /// What was not exercised, and why.
    pub reason: Option<String>,
}

/// What a call came to, best first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum CoverageStatus {
    /// It really worked.
    Worked,
    /// It relied on an answer that the gateway made up.
    Simulated,
    /// It gave an error, or no answer.
    Failed,
    /// There was no call.
    NotCalled,
}

named!(CoverageStatus {
    Worked => "worked",
    Simulated => "simulated",
    Failed => "failed",
    NotCalled => "not-called",
});
