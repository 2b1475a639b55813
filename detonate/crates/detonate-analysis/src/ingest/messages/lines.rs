//! Finds the messages in each line that passed between the client and a sandbox.
//!
//! A line may hold one message, a batch, or no JSON at all. One that is past a limit on size or depth is
//! not read and is a gap, but still ends the call that it answers.

use rustc_hash::FxHashMap;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Conversation, Parsed};
use crate::state::AnalysisState;
use crate::{Evidence, Json};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::jsonrpc::envelope::{Envelope, Line};
use detonate_evidence::jsonrpc::{LongLine, depth_of};
use detonate_evidence::{Gap, GapKind, Limits, Message, Party, SandboxId};

/// A line that passed between the client and a sandbox.
#[derive(Debug)]
pub(in crate::ingest) struct RawLine<'a> {
    pub time: Timestamp,
    pub from: Party,
    pub sandbox: SandboxId,
    pub text: &'a str,
    pub at: Evidence,
}

/// The reader of lines, which feeds a [`Conversation`].
#[derive(Debug)]
pub(crate) struct MessageReader {
    limits: Limits,
    /// The overlong lines that are passing, by sandbox and whether the server writes them.
    long: FxHashMap<(SandboxId, bool), LongLine>,
    pub conversation: Conversation,
}

impl MessageReader {
    pub fn new(limits: Limits) -> Self {
        Self { limits, long: FxHashMap::default(), conversation: Conversation::default() }
    }

    /// Takes a line of `messages.jsonl`.
    pub fn record(&mut self, record: &str, at: Evidence, state: &mut AnalysisState) {
        let message = serde_json::from_str::<Message<'_>>(record).ok();
        let Some((message, text)) = message.as_ref().and_then(|m| Some((m, m.payload.text()?)))
        else {
            if !record.trim().is_empty() {
                state.store.gaps.add(Gap::of(
                    GapKind::Damaged,
                    format!("{at}: this is not the record of a message"),
                ));
            }
            return;
        };
        let (time, from) = (message.time, message.from);
        let sandbox = SandboxId(message.scope.unwrap_or_default());
        let line = RawLine { time, from, sandbox, text: &text, at };
        // The last line of all is partial too, if it had no newline.
        let is_long = self.long.contains_key(&(sandbox, from == Party::Server))
            || text.len() as u64 >= self.limits.message_bytes;
        if message.partial && is_long { self.piece(&line, state) } else { self.whole(&line, state) }
    }

    /// Takes a whole line.
    pub(in crate::ingest) fn whole(&mut self, line: &RawLine<'_>, state: &mut AnalysisState) {
        let text = line.text.trim();
        let parts: Vec<&RawValue> = match Line::of(text) {
            Line::Batch(items) => items,
            Line::Single(json) => serde_json::from_str(json).into_iter().collect(),
        };
        let mut is_junk = !text.is_empty() && line.from == Party::Server;
        for raw in parts.into_iter().filter(|raw| raw.get().starts_with('{')) {
            let Some(mut envelope) = Envelope::parse(raw.get().as_bytes()).pop() else { continue };
            // The name must match the one in the masked list.
            envelope.tool = envelope.tool.map(|name| state.masker.mask_distinctive(&name).into());
            is_junk = false;
            let json = if depth_of(raw.get().as_bytes()) > self.limits.json_depth {
                let (at, limit) = (&line.at, self.limits.json_depth);
                let detail =
                    format!("{at}: a message nests deeper than {limit}; raise --max-depth");
                state.store.gaps.add(Gap::of(GapKind::DepthLimit, detail));
                unread(&line.at)
            } else {
                Json::of_message(raw, &state.masker)
            };
            self.pass(line, envelope, json, state);
        }
        self.conversation.skipped_lines += u64::from(is_junk);
    }

    /// An overlong line is not read, but its top level says which request it is or answers.
    fn piece(&mut self, line: &RawLine<'_>, state: &mut AnalysisState) {
        let key = (line.sandbox, line.from == Party::Server);
        let mut long_line = self.long.remove(&key).unwrap_or_else(|| {
            let (at, limit) = (&line.at, self.limits.message_bytes);
            let detail =
                format!("{at}: a message is longer than {limit} bytes; raise --max-message");
            state.store.gaps.add(Gap::of(GapKind::MessageLimit, detail));
            LongLine::default()
        });
        match long_line.read(line.text.as_bytes()) {
            Some(envelopes) => {
                for envelope in envelopes {
                    self.pass(line, envelope, unread(&line.at), state);
                }
            }
            None => _ = self.long.insert(key, long_line),
        }
    }

    fn pass(
        &mut self,
        line: &RawLine<'_>,
        envelope: Envelope,
        json: Json,
        state: &mut AnalysisState,
    ) {
        let (time, from, sandbox, at) = (line.time, line.from, line.sandbox, line.at.clone());
        self.conversation.take(Parsed { time, from, sandbox, envelope, json, at }, state);
    }
}

/// What stands in a report for a message that is past a limit.
fn unread(at: &Evidence) -> Json {
    Json::from(&Value::from(format!("past a limit, and not read: see {at}")))
}
