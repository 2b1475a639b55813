//! HTTP Archive (HAR 1.2) files: the gateway answers from one, and records one.

mod record;
mod replay;

pub(super) use self::record::{Exchange, Recorder};
pub use self::replay::Replay;

/// The headers that describe a body as it was on the wire, or the connection. An archive holds it decoded.
const FRAMING: [&str; 6] = [
    "content-length",
    "content-encoding",
    "transfer-encoding",
    "connection",
    "keep-alive",
    "alt-svc",
];

fn is_framing(name: &str) -> bool {
    name.starts_with(':') || FRAMING.iter().any(|it| it.eq_ignore_ascii_case(name))
}
