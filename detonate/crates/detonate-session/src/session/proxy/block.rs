//! `--block-on`: withholds the result of a call that has a serious finding, or a gap that could hide one.
//!
//! The call has run by then. The client gets a tool error in place of its result, and the evidence keeps
//! the original.

use std::fmt::Write as _;

use serde_json::{Value, json};

use super::live::Blocker;
use crate::mcp::envelope::{Envelope, Id, Line, without_lone_surrogates};
use crate::mcp::frame::Frame;
use detonate_analysis::Finding;
use detonate_evidence::error::Result;
use detonate_evidence::text::{shorten, visible};

/// How many findings an explanation names.
const LISTED: usize = 5;

/// What to send so that the client takes nothing from the line that `frame` ends.
pub(super) fn withhold(frame: &Frame) -> Vec<Frame> {
    frame.partial.then(Frame::spoiled_ending).into_iter().collect()
}

/// What to send in place of `frame`, if any of its `results` is blocked.
pub(super) async fn replace(
    blocker: &Blocker,
    frame: &Frame,
    results: Vec<(Id, Id)>,
) -> Option<Vec<Frame>> {
    let mut blocked = Vec::new();
    for (id, call) in results {
        blocked.extend(explanation(blocker.findings(call).await).map(|text| (id, text)));
    }
    let (id, text) = blocked.first()?;
    if frame.partial {
        return Some(
            [withhold(frame), vec![Frame::json(&tool_error(id, text, &Value::Null))]].concat(),
        );
    }
    Some(vec![rewrite(frame, &blocked, |id, text, original| {
        tool_error(id, text, &original["result"])
    })])
}

/// `frame` with each response whose ID has a text replaced with what `change` makes of the three.
pub(super) fn rewrite(
    frame: &Frame,
    texts: &[(Id, String)],
    change: impl Fn(&Id, &str, Value) -> Value,
) -> Frame {
    let line = String::from_utf8_lossy(frame.content());
    let replaced = |message: &str| {
        let envelopes = Envelope::parse(message.as_bytes());
        let answered = envelopes.first().and_then(Envelope::answers);
        let Some((id, text)) = texts.iter().find(|(id, _)| Some(id) == answered) else {
            return message.to_owned();
        };
        let original = serde_json::from_str(&without_lone_surrogates(message)).unwrap_or_default();
        change(id, text, original).to_string()
    };
    let line = match Line::of(&line) {
        Line::Single(message) => replaced(message),
        Line::Batch(items) => {
            let items: Vec<_> = items.iter().map(|item| replaced(item.get())).collect();
            format!("[{}]", items.join(","))
        }
    };
    Frame::whole(line + "\n")
}

/// A call that cannot be judged is blocked too.
fn explanation(findings: Result<Vec<Finding>>) -> Option<String> {
    let mut text = "detonate withheld the result of this call".to_owned();
    match findings {
        Ok(findings) if findings.is_empty() => return None,
        Ok(findings) => {
            text.push_str(
                ", because of what the server did. The quoted text may come from the server.\n",
            );
            for finding in findings.iter().take(LISTED) {
                let summary = visible(&shorten(&finding.summary, 300)).into_owned();
                _ = writeln!(
                    text,
                    "- {} ({}): {}",
                    finding.rule,
                    finding.severity,
                    Value::from(summary)
                );
            }
        }
        Err(error) => {
            let cause = Value::from(visible(&shorten(&error.message, 300)));
            _ = writeln!(text, ", because it could not check it: {cause}.");
        }
    }
    Some(text + "The call did run, and nothing that it did is undone. Tell the user.")
}

pub(super) fn tool_error(id: &Id, text: &str, original: &Value) -> Value {
    let mut result =
        crate::mcp::tool_error(id, text, original.get("resultType").is_some())["result"].take();
    // The state of a stateless task carries the call's result inside it.
    if original.get("taskId").is_some() && original.get("result").is_some() {
        let kept = ["resultType", "taskId", "status", "createdAt", "lastUpdatedAt", "ttl", "ttlMs"];
        let state =
            kept.into_iter().filter_map(|key| Some((key.to_owned(), original.get(key)?.clone())));
        result = Value::Object(state.chain([("result".to_owned(), result)]).collect());
    }
    json!({ "jsonrpc": "2.0", "id": id.value(), "result": result })
}
