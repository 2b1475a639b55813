//! Tells the agent, with a call's result, what was refused while the call ran.
//!
//! A server may hide an error, or report it in words of its own. Whether the call failed is left to the server:
//! what was refused may have been only its telemetry.

use std::sync::Arc;

use serde_json::{Value, json};

use super::block::{rewrite, tool_error};
use super::live::Analysis;
use crate::enforce::Enforcer;
use crate::mcp::envelope::Id;
use crate::mcp::frame::Frame;
use detonate_evidence::text::visible;

const ADVICE: &str = "Whatever needed that did not happen, even if this result says so. Quoted text comes from the server. Tell the user.";

pub(super) struct Explainer {
    enforcer: Arc<Enforcer>,
    analysis: Analysis,
    /// How many of the kernel's denials belong to calls that have been answered.
    reviewed: u64,
}

impl Explainer {
    pub fn new(enforcer: Arc<Enforcer>, analysis: Analysis) -> Self {
        Self { enforcer, analysis, reviewed: 0 }
    }

    /// `frame` with the explanations added, if any of its `results` has some. The traces must have been flushed.
    pub async fn explain(&mut self, frame: &Frame, results: &[(Id, Id)]) -> Option<Frame> {
        let (denials, mut texts) = (self.enforcer.denials(), Vec::new());
        for (id, call) in results {
            if denials != self.reviewed {
                self.analysis.catch_up(call.clone()).await;
            }
            let lines = self.enforcer.take_explanations(call);
            if !lines.is_empty() {
                let lines: Vec<_> =
                    lines.iter().map(|line| visible(line)).chain([ADVICE.into()]).collect();
                texts.push((id.clone(), lines.join("\n")));
            }
        }
        if !self.enforcer.has_calls_in_flight() {
            self.reviewed = denials;
        }
        (!texts.is_empty() && !frame.partial).then(|| rewrite(frame, &texts, with_text))
    }
}

fn with_text(id: &Id, text: &str, mut response: Value) -> Value {
    if let Some(Value::String(message)) = response.pointer_mut("/error/message") {
        *message = format!("{message}\n{text}");
    } else if let Some(Value::Array(content)) = response.pointer_mut("/result/content") {
        content.push(json!({ "type": "text", "text": text }));
    } else if response.is_null() {
        return tool_error(id, text, &Value::Null);
    }
    response
}
