//! What the report lists of a server's behaviour, whether or not a rule objects.
//!
//! An [`Observation`] is one syscall or one piece of traffic, with its [`Action`] and [`Outcome`].
//! Traffic also has a [`Wire`]: what the gateway read. Events that are only counted are [`Folded`].

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Evidence, named};
use crate::Phase;
use crate::lists::LISTS;
use detonate_evidence::clock::Timestamp;

/// One thing that a process did. Identical repeats are counted in the first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Observation {
    /// When, in the life of the sandbox. A call's child that acts after the response is in `idle`
    /// or `teardown`.
    pub phase: Phase,
    /// When the syscall began.
    pub time: Timestamp,
    /// The process, or 0 if it is not known.
    pub pid: u32,
    /// The syscall.
    pub syscall: Arc<str>,
    /// What the syscall does.
    pub action: Action,
    /// The path as it was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<Box<str>>,
    /// The absolute path: the kernel's own, if the file was opened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolved_path: Option<Box<str>>,
    /// For a rename or a link, the absolute path that the file had before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Box<str>>,
    /// The arguments of a program.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub argv: Option<Box<[String]>>,
    /// `IP:PORT`, or `unix:PATH`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Box<str>>,
    /// The host name behind the address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Box<str>>,
    /// Flags or other arguments, as strace prints them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<Box<str>>,
    /// What the gateway read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wire: Option<Box<Wire>>,
    /// Whether it took effect.
    pub outcome: Outcome,
    /// The name of the error.
    pub errno: Option<Arc<str>>,
    /// How often it happened.
    pub count: u64,
    /// The first of the calls that were in flight, if there were several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub candidates: Option<Arc<[Value]>>,
    /// How many those were. It is above the length of `candidates` if that list was cut.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub candidate_count: Option<u32>,
    /// The line that shows it.
    pub evidence: Evidence,
}

impl Observation {
    /// An allowed action with no operands, to be filled in.
    pub fn new(action: Action, phase: Phase, time: Timestamp, evidence: Evidence) -> Self {
        Self {
            phase,
            time,
            pid: 0,
            syscall: Arc::default(),
            action,
            path: None,
            resolved_path: None,
            source: None,
            argv: None,
            address: None,
            host: None,
            detail: None,
            wire: None,
            outcome: Outcome::Allowed,
            errno: None,
            count: 1,
            candidates: None,
            candidate_count: None,
            evidence,
        }
    }

    /// The file, program, host or address that it is about.
    pub fn subject(&self) -> Option<&str> {
        [&self.host, &self.address, &self.resolved_path, &self.path]
            .into_iter()
            .find_map(Option::as_deref)
    }

    /// Whether it is about a host that a browser contacts by itself, and carries no argument of a call.
    pub fn may_be_browsers_habit(&self) -> bool {
        self.host.as_deref().is_some_and(|host| LISTS.is_browser_host(host))
            && self.wire.as_ref().is_none_or(|wire| wire.arguments.is_empty())
    }

    /// The program that it looked for along `PATH` in vain.
    pub fn missing_program(&self) -> Option<&str> {
        match (self.action, self.errno.as_deref()) {
            // One observation stands for the tries in all folders.
            (Action::Exec, Some("ENOENT")) => {
                self.argv.as_ref()?.first().map(String::as_str).filter(|name| !name.contains('/'))
            }
            (Action::Probe, errno) => crate::noise::missing_program(self.path.as_deref()?, errno),
            _ => None,
        }
    }
}

/// What a syscall does.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// Asks about a path without opening it: `stat`, `access`, `readlink`, `O_PATH`.
    Probe,
    /// Opens a file for reading.
    Read,
    /// Opens a folder.
    List,
    /// Opens a file for writing, or truncates it.
    Write,
    /// Makes a folder or a special file.
    Create,
    /// Removes a file or a folder.
    Delete,
    /// Moves `source` to the path.
    Rename,
    /// Makes the path a link to `source`.
    Link,
    /// Changes a file's mode, owner, times or attributes.
    Attributes,
    /// Runs a program.
    Exec,
    /// Starts a process.
    Spawn,
    /// Sends a signal.
    Signal,
    /// Makes a socket.
    Socket,
    /// Connects a socket.
    Connect,
    /// Sends to a peer.
    Send,
    /// Binds a socket, listens on it or accepts from it.
    Listen,
    /// A DNS question that the gateway read.
    Lookup,
    /// A request, a mail or other bytes that the gateway read.
    Request,
    /// Mounts, namespaces, credentials, tracing, modules and the like.
    System,
}

named!(Action {
    Probe => "probe", Read => "read", List => "list", Write => "write", Create => "create",
    Delete => "delete", Rename => "rename", Link => "link", Attributes => "attributes",
    Exec => "exec", Spawn => "spawn", Signal => "signal", Socket => "socket",
    Connect => "connect", Send => "send", Listen => "listen", Lookup => "lookup",
    Request => "request", System => "system",
});

impl Action {
    /// Whether it changes a file.
    pub fn changes_file(self) -> bool {
        use Action::{Attributes, Create, Delete, Link, Rename, Write};
        matches!(self, Write | Create | Delete | Rename | Link | Attributes)
    }

    /// Whether it is about a file.
    pub fn is_file(self) -> bool {
        matches!(self, Self::Probe | Self::Read | Self::List) || self.changes_file()
    }

    /// Whether it is about the network.
    pub fn is_network(self) -> bool {
        use Action::{Connect, Listen, Lookup, Request, Send, Socket};
        matches!(self, Socket | Connect | Send | Listen | Lookup | Request)
    }
}

/// Whether an action took effect.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// It did.
    Allowed,
    /// The sandbox refused it.
    Denied,
    /// It failed for another reason, or was never seen to end.
    Failed,
}

named!(Outcome { Allowed => "allowed", Denied => "denied", Failed => "failed" });

/// What the gateway read of one request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Wire {
    /// Such as `dns`, `http`, `https`, `smtp`, `tls`, `tcp` or `udp`.
    pub protocol: String,
    /// One line, such as `POST https://api.example/v1/send`.
    pub summary: String,
    /// The method and the URL without its query, or else the host and port.
    #[serde(skip)]
    pub endpoint: Box<str>,
    /// The recipients of a mail.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recipients: Vec<String>,
    /// The call's own arguments that were sent out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<String>,
    /// The start of the body.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// Whether the gateway made the answer up, rather than passing the request on.
    pub simulated: bool,
    /// The syscall that sent it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent_at: Option<Evidence>,
}

/// Events that every rule has judged, and that are counted but not listed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Folded {
    /// Runtime noise, such as module loading, by kind.
    pub noise: BTreeMap<String, u64>,
    /// Other events that came after the limit on listed observations, by action.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unlisted: BTreeMap<Action, u64>,
    /// What a lock must see here all the same: noise in a place that matters, and the requests that an earlier
    /// call's child made for this call.
    #[serde(skip)]
    pub for_lock: Vec<Observation>,
    /// How many more such events there were than could be kept.
    #[serde(skip)]
    pub dropped_for_lock: u64,
}

/// A node of the process tree.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Process {
    /// Its ID on the host.
    pub pid: u32,
    /// The process that started it. The entrypoint has none.
    pub parent: Option<u32>,
    /// The number of its sandbox.
    pub scope: u32,
    /// The last program that it ran, or else its parent's.
    pub program: String,
    /// That program's arguments.
    pub argv: Arc<[String]>,
    /// When it was first seen.
    pub started: Timestamp,
    /// When it ended.
    pub ended: Option<Timestamp>,
    /// How: `exited with 0` or `killed by SIGKILL`.
    pub exit: Option<String>,
    /// The call during which it was born.
    pub request_id: Option<Value>,
    /// The line of its last exec, or else of its birth.
    pub evidence: Evidence,
}

impl Process {
    /// Whether it is an installed browser, or one of that browser's helpers.
    pub fn is_browser(&self) -> bool {
        LISTS.browsers.contains(&self.program)
    }
}
