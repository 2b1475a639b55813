//! What detonate records, and the few basics that all its crates share.
//!
//! A *run* is one `trace`, `proxy` or `scan` of one server. Its *evidence* is a [`Folder`] of
//! append-only logs: messages, syscalls as strace's text, and network traffic. A [`Gap`] is something
//! that the run is known to have missed. A *canary* is a synthetic secret that was planted for the
//! server to find.

pub mod atomic_file;
pub mod clock;
mod condition;
pub mod error;
mod folder;
mod gap;
mod intent;
pub mod internal_decoy;
pub mod jsonrpc;
pub mod leak;
mod log;
mod message;
mod mount;
mod named;
pub mod paths;
mod refusal;
mod run;
mod sandbox_id;
pub mod secrets;
pub mod strace;
pub mod text;
pub mod traffic;
mod transport;
mod user_file;

pub use self::log::{Budget, Log};
pub use condition::{Condition, Shape};
pub use folder::{DERIVED, Folder, LATEST, log_failure};
pub use gap::{Gap, GapKind};
pub use intent::{Intent, IntentRecord, Origin, Pass};
pub use message::{Message, Party, Payload};
pub use mount::MountRecord;
pub use refusal::{Enforcement, Refusal, RefusalKind};
pub use run::*;
pub use sandbox_id::SandboxId;
pub use transport::Transport;
pub use user_file::{FileKind, UserFile};

/// What ran, and how the run ended: a [`Run`].
pub const RUN: &str = "run.json";
/// Every [`Message`] between detonate and the server.
pub const MESSAGES: &str = "messages.jsonl";
/// Every [`Message`] between a proxy's client and detonate.
pub const TRANSCRIPT: &str = "codex-transcript.jsonl";
/// The syscalls of the long-lived server.
pub const TRACE: &str = "mcp.strace";
/// How the name of the trace begins of a sandbox that served one call: `call-N.strace`.
pub const CALL_TRACE_PREFIX: &str = "call-";
/// The same for a scan's server that ran beside the long-lived one: `side-N.strace`.
pub const SIDE_TRACE_PREFIX: &str = "side-";
/// The syscalls of a package's install scripts and source builds.
pub const INSTALL_TRACE: &str = "install.strace";
/// One [`CallScope`] for each sandbox that served one call.
pub const CALL_SCOPES: &str = "call-scopes.jsonl";
/// One [`IntentRecord`] for each call that a scan made.
pub const INTENTS: &str = "intents.jsonl";
/// One [`UserFile`] for each file that was there before the server ran.
pub const USER_FILES: &str = "user-files.jsonl";
/// One [`Refusal`] for each different thing that the proxy itself refused.
pub const REFUSALS: &str = "refusals.jsonl";
/// What the gateway saw.
pub const NETWORK: &str = "network.jsonl";
/// The server's diagnostics.
pub const STDERR: &str = "server.stderr.log";
/// One entry for each request, derived from the messages.
pub const EVENTS: &str = "events.json";
/// Follows the name of a log that has been compressed with gzip.
pub const COMPRESSED: &str = ".gz";
/// The server's data, beside the runs.
pub const DATA: &str = "sandbox-data";
/// The policy file in the working directory, from which a run takes its settings and exceptions.
pub const POLICY: &str = "detonate.toml";
