//! What the caller and the broker say to each other.
//!
//! The caller sends a [`Hello`], and then any number of [`Request`]s without waiting. The broker
//! sends [`BrokerMessage`]s. Both sides are the same build, so the format may change freely, but
//! for the two messages by which different builds find that out: `Hello` and `Refused`.

use serde::{Deserialize, Serialize};

use crate::sandbox::docker::EngineSettings;
use crate::sandbox::wire_spec::WireSpec;
use crate::sandbox::{Account, Choice, Exit};
use detonate_evidence::SandboxId;
use detonate_evidence::error::{Error, Result};
use detonate_tracer::TracerOptions;

/// The caller's first message, which comes with a descriptor of its executable. The JSON names of
/// its fields never change.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Hello {
    /// The caller's version. Only an older broker reads it: that one expects its own version and
    /// file size here, and so refuses the caller.
    #[serde(rename = "build")]
    pub(super) version: String,
    /// A [`BrokerConfig`], which is parsed only once the builds are known to match.
    #[serde(rename = "terms")]
    pub(super) config: serde_json::Value,
}

/// Whom the broker serves, and with what. Under a grant, it takes only `pid` and `verbose` from its
/// caller.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct BrokerConfig {
    pub(super) caller: Account,
    /// The caller's process.
    pub(super) pid: u32,
    pub(super) engine: EngineSettings,
    /// Whether the caller may name an image.
    pub(super) images: bool,
    /// Whether the caller has only the grant of `setup`, and is not root.
    pub(super) granted: bool,
    pub(super) verbose: bool,
}

/// Pairs a reply with its request.
pub(super) type RequestId = u64;

/// Names one sandbox on this connection. Unlike a [`SandboxId`], it is never used twice.
pub(super) type HandleId = u64;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) id: RequestId,
    pub(super) operation: Operation,
}

/// What a request asks for, and what its reply holds.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Operation {
    /// Gives nothing. That it is answered shows that the broker serves this caller.
    Ping,
    /// From now on, a limit whose controller cannot be had is left to the cgroups above. It has no reply.
    InheritLimits,
    /// Gives a `Prepared`.
    Prepare { choice: Choice, image: Option<String>, skip_build: bool },
    /// Gives a `HandleInfo`, with the tracer's descriptors.
    LoadTracer(TracerOptions),
    /// Comes with the mounts' descriptors, and gives a `SandboxInfo` with the sandbox's.
    Create { handle: HandleId, sandbox: SandboxId, spec: Box<WireSpec> },
    /// Acts on a sandbox, once all that was asked of it earlier is done.
    Control { handle: HandleId, action: Action },
    /// Destroys a sandbox that nothing more will be asked of. It has no reply.
    Forget { handle: HandleId },
    /// Gives a `Removed`.
    Clean,
}

/// What can be done to a sandbox.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Action {
    /// Starts its entrypoint.
    Release,
    /// Has no reply.
    Signal(i32),
    /// Gives a `Vec<Reached>`.
    LimitsReached,
    /// Gives a `Vec<SocketAddr>`.
    Listeners,
    /// Gives nothing, with a TCP socket's descriptor.
    Socket {
        is_ipv6: bool,
    },
    Destroy,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum BrokerMessage {
    /// Why it does not serve this caller. It exits after this.
    Refused(Error),
    /// The result of a request.
    Reply { id: RequestId, result: Result<serde_json::Value> },
    /// A sandbox's entrypoint has ended.
    Exited { handle: HandleId, exit: Exit },
    /// So have all of its processes.
    Drained { handle: HandleId },
    /// A line for the caller's log, with the name of its level.
    Log { level: String, text: String },
}
