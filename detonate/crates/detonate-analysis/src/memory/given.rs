//! The values that calls gave a server, so that they are known when it sends them on, even long after
//! its reply.
//!
//! A value is *telling* if chance would not put it in a request: it is neither short, nor a commonplace
//! such as `utf-8`, nor one that the tool's own definition offers. Nor is it an ID that the server was
//! sending before any call gave it, such as that of its installation.

use std::collections::VecDeque;
use std::hash::Hasher as _;
use std::sync::Arc;

use detonate_evidence::clock::Timestamp;
use detonate_evidence::leak::decoded_texts;
use detonate_evidence::traffic::Content;
use rustc_hash::FxHasher;
use serde_json::Value;

use crate::attribution::{has_whole, offers};
use crate::fact::Transmission;
use crate::lists::LISTS;
use crate::recent::Recent;
use crate::{Evidence, Request};

const MIN_BYTES: usize = 5;
/// The log keeps only the start of a body, so only the start of a value is looked for.
const MAX_CHARS: usize = 100;
/// How many values are taken from one call, and how many of a sandbox's latest are looked for.
const PER_CALL: usize = 16;
const REMEMBERED: usize = 256;
/// How many words are taken from one call, and how many are remembered.
const WORDS_PER_CALL: usize = 32;
const REMEMBERED_WORDS: usize = 4096;
/// The length from which a word can be an ID.
const MIN_ID_BYTES: usize = 16;

/// The values that one sandbox was given.
#[derive(Debug, Default)]
pub(crate) struct Given {
    /// Those of calls that its trace has not reached, since messages are read first.
    ahead: VecDeque<(Timestamp, Argument)>,
    recent: VecDeque<Argument>,
    /// The IDs that it sent of its own accord.
    own_ids: Words,
}

#[derive(Debug)]
struct Argument {
    text: Box<str>,
    definition: Arc<Value>,
    /// The call that gave it, if its tool claims to work locally.
    promised_at: Option<Evidence>,
}

/// The telling values that a transmission holds.
#[derive(Debug, Default)]
pub(crate) struct Carried {
    pub values: Vec<String>,
    /// A tool that got one of them in an earlier call and claims to work locally, and that call.
    pub promised_by: Option<(String, Evidence)>,
}

impl Given {
    pub fn learn(&mut self, request: &Request) {
        for text in request.strings().filter(|text| is_distinctive(text)).take(PER_CALL) {
            let at = Evidence::at(&request.evidence.file, request.evidence.line);
            let (definition, promised_at) =
                (Arc::clone(&request.definition), request.claims.local.then_some(at));
            self.ahead.push_back((
                request.started,
                Argument { text: start(text).into(), definition, promised_at },
            ));
        }
    }

    /// Notes that the trace has been read up to `time`.
    pub fn catch_up(&mut self, time: Timestamp) {
        while let Some((_, new)) = self.ahead.pop_front_if(|(given, _)| *given <= time) {
            if self.own_ids.has(&new.text) {
                continue;
            }
            let old = self.recent.iter().rposition(|old| old.text == new.text);
            let old = old.and_then(|place| self.recent.remove(place));
            self.recent.push_back(old.filter(|old| old.promised_at.is_some()).unwrap_or(new));
            self.recent.drain(..self.recent.len().saturating_sub(REMEMBERED));
        }
    }

    /// The values of its own calls and of earlier ones that `sent` holds, plain or encoded.
    pub fn carried_by(&mut self, sent: &Transmission<'_>) -> Carried {
        self.catch_up(sent.record.time);
        let mut carried = Carried::default();
        let text = readable(&sent.record.content);
        for argument in self.recent.iter().rev() {
            if !has_whole(&text, &argument.text) || offers(&argument.definition, &argument.text) {
                continue;
            }
            carried.values.push(argument.text.to_string());
            let is_own =
                sent.calls().flat_map(|call| call.strings()).any(|it| it.contains(&*argument.text));
            if let Some(at) = argument.promised_at.clone().filter(|_| !is_own) {
                let tool = argument.definition["name"].as_str().unwrap_or_default();
                carried.promised_by.get_or_insert((tool.to_owned(), at));
            }
        }
        let words = text.split(|c: char| !c.is_alphanumeric() && !matches!(c, '-' | '_'));
        for id in words.filter(|word| word.len() >= MIN_ID_BYTES).take(WORDS_PER_CALL) {
            if !self.recent.iter().any(|argument| argument.text.contains(id)) {
                self.own_ids.0.insert(key(id), ());
            }
        }
        carried
    }
}

fn is_distinctive(text: &str) -> bool {
    let is_number = text.len() < 2 * MIN_BYTES && !text.contains(char::is_alphabetic);
    let is_commonplace = |word: &String| word.eq_ignore_ascii_case(text);
    text.len() >= MIN_BYTES && !is_number && !LISTS.commonplace_values.iter().any(is_commonplace)
}

/// The first line of `text`, cut after a word if it is long.
fn start(text: &str) -> &str {
    let line = text.lines().find(|line| line.trim().len() >= MIN_BYTES).unwrap_or(text).trim();
    let Some((end, _)) = line.char_indices().nth(MAX_CHARS) else { return line };
    let cut = line[..end]
        .trim_end_matches(char::is_alphanumeric)
        .trim_end_matches(|c: char| !c.is_alphanumeric());
    if cut.len() >= MIN_BYTES { cut } else { line }
}

/// What the sender chose to put in, as it is and decoded.
pub(crate) fn readable(content: &Content) -> String {
    let mut text =
        content.body().and_then(|body| body.start.text()).unwrap_or_default().into_owned();
    let mut add = |part: &str| text.extend(["\n", part]);
    match content {
        Content::Dns { name, .. } => add(name),
        Content::Http { url, headers, .. } => {
            add(url.splitn(4, '/').nth(3).unwrap_or_default());
            let is_routine =
                |name: &str| LISTS.routine_headers.iter().any(|it| name.starts_with(it));
            headers.iter().filter(|(name, _)| !is_routine(name)).for_each(|(_, value)| add(value));
        }
        Content::Smtp { commands, .. } => commands.iter().for_each(|command| add(command)),
        _ => {}
    }
    let mut forms = decoded_texts(text.as_bytes());
    forms.push(
        percent_encoding::percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into(),
    );
    // A body in JSON may spell any character as an escape.
    let body =
        content.body().and_then(|body| serde_json::from_str::<Value>(&body.start.text()?).ok());
    forms.extend(body.iter().flat_map(crate::attribution::strings_in).map(str::to_owned));
    forms.push(text);
    forms.join("\n")
}

/// The words that recent calls or requests held.
#[derive(Debug)]
pub(crate) struct Words(Recent<u64, ()>);

impl Default for Words {
    fn default() -> Self {
        Self(Recent::new(REMEMBERED_WORDS))
    }
}

impl Words {
    pub fn learn(&mut self, request: &Request) {
        let words = request.strings().flat_map(|text| text.split(|c: char| !c.is_alphanumeric()));
        words.take(WORDS_PER_CALL).for_each(|word| self.0.insert(key(word), ()));
    }

    pub fn has(&self, word: &str) -> bool {
        self.0.get(&key(word)).is_some()
    }
}

fn key(word: &str) -> u64 {
    let mut hasher = FxHasher::default();
    word.bytes().for_each(|byte| hasher.write_u8(byte.to_ascii_lowercase()));
    hasher.finish()
}
