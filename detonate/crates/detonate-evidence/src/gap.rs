//! What a run is known to have missed.
//!
//! A *gap* makes a run incomplete, and so rules out a clean verdict. Its kind is stored as a word, so
//! that a gap of a later version still counts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::named;

/// Something that the run could not see.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    /// A stable name, such as `events-lost` or `timeout`.
    pub kind: String,
    /// What was missed, and where.
    pub detail: String,
}

impl Gap {
    /// A gap of the given kind.
    pub fn of(kind: GapKind, detail: impl Into<String>) -> Self {
        Self { kind: kind.name().to_owned(), detail: detail.into() }
    }

    /// A gap whose kind is given as its word.
    #[deprecated(note = "use `Gap::of`")]
    pub fn new(kind: &str, detail: impl Into<String>) -> Self {
        Self { kind: kind.to_owned(), detail: detail.into() }
    }

    /// Its kind, unless that is one of a later version.
    pub fn kind(&self) -> Option<GapKind> {
        GapKind::from_name(&self.kind)
    }
}

/// Why something was missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GapKind {
    /// A scan stopped at a limit on how many choices, resources, prompts or ports it tries, or gave up a tool.
    CallLimit,
    /// A call reached no server, or its sandbox was ended to make room.
    CallUnserved,
    /// An imported log does not follow the server's threads and children.
    ChildrenUnseen,
    /// A call in `events.json` lies outside the times of the imported log.
    ClockMismatch,
    /// A scan exercised too few tools.
    Coverage,
    /// A log has a line that cannot be read, or differs from its recorded length and checksum.
    Damaged,
    /// UDP came faster than the gateway read it.
    DatagramsLost,
    /// Traffic was encoded too deeply, or unpacked to too much, to be searched whole.
    DecodingLimit,
    /// A message nests deeper than `--max-depth`.
    DepthLimit,
    /// The server was ended at `--max-disk`.
    DiskLimit,
    /// The tracer dropped events.
    EventsLost,
    /// A log stopped at `--max-evidence`.
    EvidenceLimit,
    /// An error ended the run.
    Failed,
    /// The gateway could not accept or read traffic.
    GatewayFailed,
    /// A signal ended the run.
    Interrupted,
    /// The server set up an io_uring, whose operations are not syscalls.
    IoUring,
    /// The run has no recorded ending.
    Killed,
    /// Traffic broke the rules of its protocol.
    MalformedTraffic,
    /// A process was killed at `--max-memory`.
    MemoryLimit,
    /// A message, or all the pages of a list, is longer than `--max-message`.
    MessageLimit,
    /// strace cut a message of an imported log.
    MessagesCut,
    /// A log or `run.json` is gone.
    Missing,
    /// The server answered no request.
    NoHandshake,
    /// A scan ran an older release than a client would.
    OlderRelease,
    /// A list has more pages than `--max-pages`.
    PageLimit,
    /// A process or thread was refused at `--max-processes`.
    ProcessLimit,
    /// An HTTP request was turned away, or its connection ended before the answer.
    RequestLost,
    /// A request kept asking for input.
    RoundLimit,
    /// The report was written while the run went on.
    Running,
    /// A folder in memory was full at `--max-scratch`.
    ScratchLimit,
    /// The server ended with an error, or while it owed an answer.
    ServerCrashed,
    /// No trace shows the start of a server, or an install script could not start.
    StartUnseen,
    /// A request, a task or an install script did not end in time.
    Timeout,
    /// The gateway refused a connection or a request at its limit.
    TooManyConnections,
    /// The list of tools was asked for, and never came or was refused.
    ToolsUnlisted,
    /// A trace stops before its sandbox's end.
    TraceCut,
    /// A call was never answered.
    Unanswered,
    /// Traffic could not be read.
    UnreadTraffic,
    /// The path of a successful syscall could not be read.
    UnreadableArgument,
    /// The run was made without the tracer.
    Untraced,
    /// An upload was over `--max-upload`, or stalled.
    UploadLimit,
    /// inotify dropped notices about the canaries.
    WitnessOverflow,
    /// A log could not be written.
    WriteFailed,
    /// A scan was ended at `--budget`.
    Budget,
}

impl GapKind {
    /// Whether what follows it may be unseen too, with no further gap to say so.
    pub fn is_lasting(self) -> bool {
        !matches!(
            self,
            Self::CallUnserved
                | Self::DatagramsLost
                | Self::DecodingLimit
                | Self::DepthLimit
                | Self::MalformedTraffic
                | Self::MessageLimit
                | Self::RequestLost
                | Self::TooManyConnections
                | Self::UnreadTraffic
                | Self::UnreadableArgument
                | Self::UploadLimit
        )
    }
}

named!(GapKind {
    Budget => "budget",
    CallLimit => "call-limit",
    CallUnserved => "call-unserved",
    ChildrenUnseen => "children-unseen",
    ClockMismatch => "clock-mismatch",
    Coverage => "coverage",
    Damaged => "damaged",
    DatagramsLost => "datagrams-lost",
    DecodingLimit => "decoding-limit",
    DepthLimit => "depth-limit",
    DiskLimit => "disk-limit",
    EventsLost => "events-lost",
    EvidenceLimit => "evidence-limit",
    Failed => "failed",
    GatewayFailed => "gateway-failed",
    Interrupted => "interrupted",
    IoUring => "io-uring",
    Killed => "killed",
    MalformedTraffic => "malformed-traffic",
    MemoryLimit => "memory-limit",
    MessageLimit => "message-limit",
    MessagesCut => "messages-cut",
    Missing => "missing",
    NoHandshake => "no-handshake",
    OlderRelease => "older-release",
    PageLimit => "page-limit",
    ProcessLimit => "process-limit",
    RequestLost => "request-lost",
    RoundLimit => "round-limit",
    Running => "running",
    ScratchLimit => "scratch-limit",
    ServerCrashed => "server-crashed",
    StartUnseen => "start-unseen",
    Timeout => "timeout",
    TooManyConnections => "too-many-connections",
    ToolsUnlisted => "tools-unlisted",
    TraceCut => "trace-cut",
    Unanswered => "unanswered",
    UnreadTraffic => "unread-traffic",
    UnreadableArgument => "unreadable-argument",
    Untraced => "untraced",
    UploadLimit => "upload-limit",
    WitnessOverflow => "witness-overflow",
    WriteFailed => "write-failed",
});
