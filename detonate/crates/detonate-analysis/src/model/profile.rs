//! What the server as a whole does: the answers to a reviewer's questions, each with its evidence.
//!
//! A *profile* holds the ordinary as well as the suspect. It leaves out what a scan's probes made the
//! server do to a decoy, since the findings tell of that.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use detonate_evidence::Refusal;

use super::{Evidence, Severity, named};
use crate::Phase;

/// What the server as a whole does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Profile {
    /// How much of the server the run saw at work.
    pub coverage: Exercised,
    /// The hosts that it contacted, the most suspect first.
    pub hosts: Vec<HostProfile>,
    /// Where each secret went that the user gave it.
    pub credentials: Vec<CredentialProfile>,
    /// The user's files and the canaries that it read or changed, and its own that it changed.
    pub files: Vec<FileProfile>,
    /// The programs that it ran.
    pub programs: Vec<ProgramProfile>,
    /// The addresses that it listened on.
    pub listeners: Vec<ListenerProfile>,
    /// What a proxy refused, or would have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<Refusal>,
    /// How many more `hosts`, `files`, `programs` or `listeners` there were than are listed, at least.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub omitted: BTreeMap<String, usize>,
    /// What the server made in the user's folders with no call naming it. A later run takes that for its own.
    #[serde(skip)]
    pub made_unasked: Vec<String>,
}

/// How many tools were exercised: by a call that worked, or by one whose own request reached the gateway.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Exercised {
    /// How many tools there are.
    pub tools: usize,
    /// How many really worked.
    pub worked: usize,
    /// How many more got an answer that the gateway made up.
    pub simulated: usize,
}

/// Who did something, when, and the first lines that show it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Involvement {
    /// The tools during whose calls it happened.
    pub tools: BTreeSet<String>,
    /// The phases in which it did.
    pub phases: BTreeSet<Phase>,
    /// The first lines.
    pub evidence: Vec<Evidence>,
}

impl Involvement {
    const MAX_TOOLS: usize = 1000;
    const MAX_LINES: usize = 3;

    pub(crate) fn add(&mut self, tool: Option<&str>, phase: Phase, at: &Evidence) {
        let is_new =
            |tool: &&str| !self.tools.contains(*tool) && self.tools.len() < Self::MAX_TOOLS;
        self.tools.extend(tool.filter(is_new).map(str::to_owned));
        self.phases.insert(phase);
        if self.evidence.len() < Self::MAX_LINES {
            self.evidence.push(at.clone());
        }
    }

    pub(crate) fn absorb(&mut self, other: &Self) {
        self.tools.extend(other.tools.iter().cloned());
        self.phases.extend(&other.phases);
        self.evidence
            .extend(other.evidence.iter().take(Self::MAX_LINES - self.evidence.len()).cloned());
    }
}

/// One host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostProfile {
    /// Its name, or else its address.
    pub host: String,
    /// What it is to the user.
    pub relation: Relation,
    /// Whether it is the server's own only in that a credential is used with no other domain.
    pub own_by_credential: bool,
    /// What of the user's was found in its traffic.
    pub receives: BTreeSet<Data>,
    /// Those kinds whose sending is a finding of medium or more that no exception accepts.
    pub suspect: BTreeSet<Data>,
    /// The names of the user's secrets that it received.
    pub credentials: BTreeSet<String>,
    /// Those of them that the gateway could hold for the server, with `--secret`.
    #[serde(default)]
    pub replaceable: BTreeSet<String>,
    /// Whether its name is that of a telemetry service.
    pub telemetry: bool,
    /// Its ports. A host that was only looked up has none.
    pub ports: BTreeSet<u16>,
    /// How many requests, mails and bursts of bytes the gateway recorded. With none, nothing is known of
    /// what it received.
    pub requests: u64,
    /// Its most severe finding that no exception accepts.
    pub severity: Option<Severity>,
    /// Who contacted it.
    #[serde(flatten)]
    pub involvement: Involvement,
}

/// What a host is to the user.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Relation {
    /// Its domain matches the server's name or home page, or is the only one that a credential is used with.
    Own,
    /// A call's arguments or the user's settings name it.
    Named,
    /// It is neither.
    Other,
}

named!(Relation { Own => "own", Named => "named", Other => "other" });

/// A kind of data that is the user's.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Data {
    /// The values of a call.
    Arguments,
    /// A secret that the user gave.
    Credential,
    /// The content of files that were there before the server touched them.
    UserData,
    /// A planted secret that nobody granted.
    Canary,
}

named!(Data { Arguments => "arguments", Credential => "credential", UserData => "user-data", Canary => "canary" });

/// One secret that the user gave.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CredentialProfile {
    /// The variable or the option that holds it.
    pub name: String,
    /// The hosts that received it.
    pub hosts: Vec<String>,
    /// Whether the gateway looked for it. It cannot tell a short one from chance.
    pub followed: bool,
}

/// One file or folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileProfile {
    /// Its path in the sandbox.
    pub path: String,
    /// Whose it is.
    pub owner: FileOwner,
    /// Whether it was opened for reading.
    pub read: bool,
    /// Whether it was made, changed, moved or deleted, or the sandbox refused that.
    pub changed: bool,
    /// Who did that.
    #[serde(flatten)]
    pub involvement: Involvement,
}

/// Whose a file is.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum FileOwner {
    /// It is a planted secret.
    Canary,
    /// It was there first, or may have been.
    User,
    /// The server made it.
    Server,
}

/// One program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProgramProfile {
    /// Its name if it is the system's, and else its path.
    pub program: String,
    /// Who ran it.
    #[serde(flatten)]
    pub involvement: Involvement,
}

/// One address that the server listened on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListenerProfile {
    /// `IP:PORT`, or `unix:PATH`.
    pub address: String,
    /// Who listened.
    #[serde(flatten)]
    pub involvement: Involvement,
}
