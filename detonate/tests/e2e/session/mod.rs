//! Tests of `detonate trace` and `detonate proxy`. Each runs the real binary against a real or a
//! scripted server, and checks its output and its evidence.

mod blocking;
mod codex;
mod default_trace;
mod failures;
mod filesystem;
mod flags;
mod forwarding;
mod hostile;
mod live;
mod revisions;
mod routing;
mod runs;
pub mod sdks;
mod secrets;

use serde_json::Value;

use crate::support::each;

/// The kinds of a report's gaps.
pub fn gaps(report: &Value) -> Vec<&str> {
    each(&report["capture"]["gaps"], "kind")
}

/// Whether `call` was seen to use `path`.
pub fn touches(call: &Value, path: &str) -> bool {
    each(&call["observations"], "path").contains(&path)
}

/// The text of a call's result.
pub fn text(reply: &Value) -> &str {
    reply["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {reply}"))
}
