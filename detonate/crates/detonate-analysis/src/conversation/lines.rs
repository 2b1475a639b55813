//! Finds the messages in each line that crossed, within the run's limits.

use rustc_hash::FxHashMap;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Conversation, Item};
use crate::case::Case;
use crate::{Evidence, Json, Sink};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::jsonrpc::envelope::Envelope;
use detonate_evidence::jsonrpc::{LongLine, depth_of};
use detonate_evidence::{Gap, Limits, Message, Party};

/// A line that crossed between the client and a sandbox.
#[derive(Debug)]
pub(crate) struct Crossing<'a> {
    pub time: Timestamp,
    pub from: Party,
    pub scope: u32,
    pub text: &'a str,
    pub at: Evidence,
}

/// The reader of lines, which feeds a [`Conversation`].
#[derive(Debug)]
pub(crate) struct Lines {
    limits: Limits,
    /// The overlong lines that are passing, by sandbox and whether the server writes them.
    long: FxHashMap<(u32, bool), LongLine>,
    pub conversation: Conversation,
}

impl Lines {
    pub fn new(limits: Limits) -> Self {
        Self { limits, long: FxHashMap::default(), conversation: Conversation::default() }
    }

    /// Takes a line of `messages.jsonl`.
    pub fn record(&mut self, record: &str, at: Evidence, case: &mut Case) {
        let message = serde_json::from_str::<Message<'_>>(record).ok();
        let Some((message, text)) = message.as_ref().and_then(|m| Some((m, m.payload.text()?)))
        else {
            if !record.trim().is_empty() {
                case.ledger
                    .gap(Gap::new("damaged", format!("{at}: this is not the record of a message")));
            }
            return;
        };
        let (time, from, scope) = (message.time, message.from, message.scope.unwrap_or_default());
        let line = Crossing { time, from, scope, text: &text, at };
        // The last line of all is partial too, if it had no newline.
        let is_long = self.long.contains_key(&(scope, from == Party::Server))
            || text.len() as u64 >= self.limits.message_bytes;
        if message.partial && is_long { self.piece(&line, case) } else { self.whole(&line, case) }
    }

    /// Takes a whole line.
    pub fn whole(&mut self, line: &Crossing<'_>, case: &mut Case) {
        let text = line.text.trim_start_matches('\u{feff}').trim();
        let parts: Vec<&RawValue> = match text.bytes().next() {
            Some(b'[') => serde_json::from_str(text).unwrap_or_default(),
            Some(b'{') => serde_json::from_str(text).into_iter().collect(),
            _ => Vec::new(),
        };
        let mut is_junk = !text.is_empty() && line.from == Party::Server;
        for raw in parts.into_iter().filter(|raw| raw.get().starts_with('{')) {
            let Some(envelope) = Envelope::parse(raw.get().as_bytes()).pop() else { continue };
            is_junk = false;
            let json = if depth_of(raw.get().as_bytes()) > self.limits.json_depth {
                let (at, limit) = (&line.at, self.limits.json_depth);
                let detail =
                    format!("{at}: a message nests deeper than {limit}; raise --max-depth");
                case.ledger.gap(Gap::new("depth-limit", detail));
                unread(&line.at)
            } else {
                Json::of_message(raw, &case.masker)
            };
            self.pass(line, envelope, json, case);
        }
        self.conversation.skipped_lines += u64::from(is_junk);
    }

    /// An overlong line is not read, but its outline says which request it is or answers.
    fn piece(&mut self, line: &Crossing<'_>, case: &mut Case) {
        let key = (line.scope, line.from == Party::Server);
        let mut outline = self.long.remove(&key).unwrap_or_else(|| {
            let (at, limit) = (&line.at, self.limits.message_bytes);
            let detail =
                format!("{at}: a message is longer than {limit} bytes; raise --max-message");
            case.ledger.gap(Gap::new("message-limit", detail));
            LongLine::default()
        });
        match outline.read(line.text.as_bytes()) {
            Some(envelopes) => {
                for envelope in envelopes {
                    self.pass(line, envelope, unread(&line.at), case);
                }
            }
            None => _ = self.long.insert(key, outline),
        }
    }

    fn pass(&mut self, line: &Crossing<'_>, envelope: Envelope, json: Json, case: &mut Case) {
        let (time, from, scope, at) = (line.time, line.from, line.scope, line.at.clone());
        self.conversation.take(Item { time, from, scope, envelope, json, at }, case);
    }
}

/// What stands in a report for a message that is past a limit.
fn unread(at: &Evidence) -> Json {
    Json::from(&Value::from(format!("past a limit, and not read: see {at}")))
}
