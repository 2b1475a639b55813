//! What the caller and the broker say to each other.

use serde::{Deserialize, Serialize};

use crate::sandbox::docker::Settings;
use crate::sandbox::order::Order;
use crate::sandbox::{Account, Choice, Exit};
use crate::tracer::TracerOptions;
use detonate_evidence::error::Result;

/// The caller's first message.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Hello {
    /// [`build`]. It comes first and never changes, so that any two versions can tell they differ.
    pub(super) build: String,
    /// The JSON of [`Terms`].
    pub(super) terms: serde_json::Value,
}

/// Whom the broker serves, and with what. It believes this only from root.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Terms {
    pub(super) caller: Account,
    pub(super) pid: u32,
    pub(super) engine: Settings,
    /// Whether the caller may name an image.
    pub(super) images: bool,
    /// Whether the caller has only the grant of `setup`, and is not root.
    pub(super) granted: bool,
    pub(super) verbose: bool,
}

/// Tells one build from another, since the two sides share the layout of the probe's records.
pub(super) fn build() -> String {
    let size = std::fs::metadata("/proc/self/exe").map_or(0, |binary| binary.len());
    format!("{}+{size}", env!("CARGO_PKG_VERSION"))
}

/// A request. The reply, if it has one, bears the same `id`.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) id: u64,
    pub(super) ask: Ask,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Ask {
    /// Gives nothing, to a caller that the broker serves.
    Ping,
    /// Gives a `Prepared`.
    Prepare { choice: Choice, image: Option<String>, skip_build: bool },
    /// Gives a `HandleInfo`, with the probe's descriptors.
    LoadProbe(TracerOptions),
    /// Comes with the mounts' descriptors, and gives a `Description` with the sandbox's.
    Create { sandbox: u64, scope: u32, order: Box<Order> },
    /// Acts on a sandbox, once all that was asked of it earlier is done.
    Control { sandbox: u64, action: Action },
    /// Destroys a sandbox that nothing more will be asked of. It has no reply.
    Forget { sandbox: u64 },
    /// Gives a `Swept`.
    Clean,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Action {
    Release,
    /// Has no reply.
    Signal(i32),
    /// Gives a `Vec<Reached>`.
    Inspect,
    Destroy,
}

/// What the broker says.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Notice {
    /// Why it serves this caller nothing.
    Refused(detonate_evidence::error::Error),
    Reply {
        id: u64,
        result: Result<serde_json::Value>,
    },
    /// A sandbox's entrypoint has ended.
    Exited {
        sandbox: u64,
        exit: Exit,
    },
    /// So have all of its processes.
    Drained {
        sandbox: u64,
    },
    /// A line for the caller's log, with the name of its level.
    Log {
        level: String,
        text: String,
    },
}
