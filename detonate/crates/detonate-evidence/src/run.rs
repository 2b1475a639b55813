//! The formats of two files. `run.json` says what ran, in which sandbox and with which canaries. It
//! is written at the start of a run, and replaced at its end to add the outcome.
//! `call-scopes.jsonl` has a line for each sandbox that was made to serve one call.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::clock::Timestamp;
use crate::{Condition, Enforcement, Gap, MountRecord, SandboxId, Transport, named};

/// The format that this version writes.
pub const FORMAT: &str = "detonate-run/1";

/// What ran, under which limits, and how it ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    /// [`FORMAT`].
    pub format: String,
    /// The name of the run's folder.
    pub id: String,
    /// The version of detonate.
    pub version: String,
    /// `trace`, `proxy` or `scan`.
    pub command: String,
    /// When the run began.
    pub started: Timestamp,
    /// The server.
    pub server: ServerRecord,
    /// Its sandbox.
    pub sandbox: SandboxRecord,
    /// The planted secrets.
    pub canaries: Vec<Canary>,
    /// The user's own secrets, in a form that lets a report mask them.
    #[serde(default)]
    pub secrets: Vec<SecretPrint>,
    /// The names of those secrets that the gateway looked for. It cannot tell a short one from chance.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub followed_secrets: Vec<String>,
    /// The limits on evidence.
    pub limits: Limits,
    /// The reviewed exceptions that the policy file holds for this server.
    #[serde(default)]
    pub exceptions: Vec<Exception>,
    /// The share of tools, from 0 to 1, that must have worked. Only `scan` sets it.
    #[serde(default)]
    pub min_coverage: Option<f64>,
    /// Tools that were left out on purpose, each with the reason.
    #[serde(default)]
    pub skipped_tools: BTreeMap<String, String>,
    /// What a scan's extra passes left untried, or a proxy's server could not see, in sentences for a report.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub untried: Vec<String>,
    /// What a live run has missed so far. At the end, these move to `ending`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
    /// Absent while the run goes on, and after a crash. A live run holds an exclusive `flock` on
    /// `messages.jsonl`, which tells the two apart.
    pub ending: Option<Ending>,
}

impl Run {
    /// The command that made the run. An imported log has none, and a later version may have others.
    pub fn command(&self) -> Option<Command> {
        Command::from_name(&self.command)
    }
}

/// The command that made a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// `detonate trace`.
    Trace,
    /// `detonate proxy`.
    Proxy,
    /// `detonate scan`.
    Scan,
}

named!(Command { Trace => "trace", Proxy => "proxy", Scan => "scan" });

/// How far a run has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    /// It goes on.
    Running,
    /// It did all that it set out to do.
    Finished,
    /// A signal ended it early.
    Interrupted,
    /// An error ended it.
    Failed,
    /// It stopped without recording an ending.
    Killed,
    /// It is a log that strace wrote.
    Imported,
}

named!(RunState {
    Running => "running", Finished => "finished", Interrupted => "interrupted",
    Failed => "failed", Killed => "killed", Imported => "imported",
});

/// Exactly what ran.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ServerRecord {
    /// A short name, also the key in the policy file.
    pub name: String,
    /// As the user named it: `npm:NAME@VERSION`, `dir:PATH`, `mode:filesystem`.
    pub source: String,
    /// Exactly what was fetched, as a source: with its version, commit or hash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned: Option<String>,
    /// How its setup differs from the plainest one: another interpreter, older dependencies,
    /// made-up settings.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The command inside the sandbox.
    pub command: Vec<String>,
    /// The arguments that configure the server, which end `command`.
    pub args: Vec<String>,
    /// The variables that the user set. A secret's value is masked.
    pub env: BTreeMap<String, String>,
    /// The resolved packages.
    pub packages: Vec<Package>,
    /// The home page that its package names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub homepage: Option<String>,
    /// The install scripts and source builds of those packages, whether or not this run ran them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub install_scripts: Vec<String>,
    /// The `detonate trace` command that starts the same server in the same way, without any
    /// `--call`.
    pub replay: Vec<String>,
    /// Where the user's files name it, as `FILE:LINE`. SARIF alerts point there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declared_at: Option<String>,
}

impl ServerRecord {
    /// The source of its code. For a manifest, that is the package which it names.
    pub fn origin(&self) -> &str {
        self.pinned
            .as_ref()
            .filter(|_| self.source.starts_with("manifest:"))
            .unwrap_or(&self.source)
    }
}

/// One resolved package.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Package {
    /// Its name in the registry.
    pub name: String,
    /// Its version.
    pub version: String,
    /// The hash of its archive.
    pub hash: Option<String>,
}

/// The sandbox that was used.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SandboxRecord {
    /// `docker` or `native`, or `hosted` for a server that runs elsewhere.
    pub kind: String,
    /// The ID of the container image.
    pub image: Option<String>,
    /// The host's kernel release.
    pub kernel: String,
    /// The transport, unless it was stdio.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transport: Option<Transport>,
    /// The URL at which the server first listened in its sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// How calls were kept apart.
    pub isolation: Isolation,
    /// What answered the server's connections.
    pub network: Network,
    /// The hosts that were passed through.
    pub allowed_hosts: Vec<String>,
    /// Those of them that probes may damage.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disposable_hosts: Vec<String>,
    /// The user's mounts, as `HOST:GUEST:ro` or `HOST:GUEST:rw`.
    pub mounts: Vec<String>,
    /// The decoy folders, by their paths in the sandbox.
    pub decoys: Vec<String>,
    /// The missing programs that were given stand-ins.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stand_ins: Vec<String>,
    /// The condition of each sandbox that had one, by its number.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub conditions: BTreeMap<u32, Condition>,
    /// The lock that was enforced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enforcement: Option<Enforcement>,
    /// The limits on resources.
    pub limits: Value,
    /// The cgroup controllers that could not be had, so that the limits around detonate stood in for these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inherited_limits: Vec<String>,
}

impl SandboxRecord {
    /// The `kind` of a run with no sandbox.
    pub const HOSTED: &str = "hosted";

    /// Whether the server ran elsewhere, so that only its messages were seen.
    pub fn is_hosted(&self) -> bool {
        self.kind == Self::HOSTED
    }

    /// What was unusual about `sandbox`.
    pub fn condition(&self, sandbox: SandboxId) -> Option<Condition> {
        self.conditions.get(&sandbox.0).copied()
    }

    /// The user's mounts.
    pub fn mounts(&self) -> impl Iterator<Item = MountRecord<'_>> {
        self.mounts.iter().filter_map(|text| MountRecord::parse(text))
    }
}

/// How calls are kept apart.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    /// One server, and nothing is held back
    Shared,
    /// One server, with one call in flight
    #[default]
    Serial,
    /// A new sandbox for each call
    Fresh,
}

/// What answers the server's connections.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Network {
    /// Nothing: only the sandbox's own loopback exists
    #[default]
    None,
    /// The gateway, which records every request and makes up an answer
    Sinkhole,
    /// The gateway, which records every request and answers with an error
    Refuse,
}

impl Network {
    /// Whether the gateway runs.
    pub fn has_gateway(self) -> bool {
        self != Self::None
    }
}

/// A synthetic secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Canary {
    /// The file's path in the sandbox, or the variable's name.
    pub name: String,
    /// Whether it is a file or a variable.
    pub kind: CanaryKind,
    /// The secret part: what to look for in traffic and replies.
    pub value: String,
    /// The domains of the service that such a credential is for.
    #[serde(default)]
    pub services: Vec<String>,
    /// Whether it stands in for a secret that the user configured.
    #[serde(default)]
    pub grant: bool,
    /// Whether honest libraries load this file unasked, so that only where its value goes counts.
    #[serde(default)]
    pub ambient: bool,
    /// Whether the gateway holds the secret that it stands in for, and puts that in its place.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
}

/// Where a canary is planted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CanaryKind {
    /// In a file.
    #[default]
    File,
    /// In the environment.
    Env,
}

/// Recognises a secret without holding it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretPrint {
    /// The variable's name.
    pub name: String,
    /// The secret's length in bytes.
    pub length: usize,
    /// A short rolling hash, which finds candidates quickly.
    pub rolling: u32,
    /// Random hex, hashed before the secret.
    pub salt: String,
    /// The SHA-256 that confirms a candidate, in hex.
    pub sha256: String,
    /// Whether it is a short word or number, which a text may hold by chance.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ordinary: bool,
}

/// A reviewed exception: findings that match stay visible, as accepted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exception {
    /// The rule.
    pub rule: String,
    /// The tool, or any.
    pub tool: Option<String>,
    /// A glob on the finding's subject (a path, a host or a program), or any.
    pub subject: Option<String>,
    /// Why it is acceptable.
    pub reason: String,
    /// The last day on which a run may take it from the policy, as `YYYY-MM-DD` in UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<String>,
}

/// The limits on evidence. Reaching one is a [`Gap`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// The longest message that is parsed, in bytes.
    pub message_bytes: u64,
    /// The deepest JSON that is parsed.
    pub json_depth: usize,
    /// The most pages of one list that are asked for.
    pub pages: usize,
    /// The most evidence that a run writes, in bytes.
    pub evidence_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { message_bytes: 64 << 20, json_depth: 128, pages: 100, evidence_bytes: 2 << 30 }
    }
}

/// How a run ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ending {
    /// When.
    pub time: Timestamp,
    /// `finished`, `interrupted` or `failed`.
    pub reason: String,
    /// The error, if it failed.
    pub error: Option<String>,
    /// What was missed, beyond the gaps that the logs themselves hold.
    pub gaps: Vec<Gap>,
    /// The final state of each log, which shows later damage.
    pub files: BTreeMap<String, Seal>,
}

/// The length and checksum of a finished log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    /// Its length.
    pub bytes: u64,
    /// The CRC-32 of its bytes, as gzip computes it.
    pub crc32: u32,
}

/// One line of `call-scopes.jsonl`, written when the sandbox has ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CallScope {
    /// The ID of the `tools/call` that it served, or null for a spare that served none.
    pub request_id: Value,
    /// The tool.
    pub tool: Option<String>,
    /// The sandbox's number in this run.
    pub scope: u32,
    /// The container's ID, or the native sandbox's name.
    pub container: String,
    /// The cgroup's path.
    pub cgroup: String,
    /// The cgroup's ID.
    pub cgroup_id: u64,
    /// Every process that was seen in it.
    pub processes: Vec<u32>,
    /// Its trace: `call-SCOPE.strace`.
    pub trace_file: String,
}

impl CallScope {
    /// The sandbox that it describes.
    pub fn sandbox(&self) -> SandboxId {
        self.scope.into()
    }
}
