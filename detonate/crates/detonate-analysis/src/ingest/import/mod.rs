//! Reads a log that strace wrote, which has no markers and no `messages.jsonl`.
//!
//! It takes two passes. The *prescan* recovers the messages from the server's reads and writes, so that
//! a call runs from the read of its request to the write of its response. Where the log does not show
//! those, the times in an `events.json` beside it stand in. The second pass is that of any trace.

mod events;
mod prescan;

use std::collections::VecDeque;
use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};

use self::prescan::Prescan;
use super::messages::{MessageReader, RawLine};
use super::trace::Trace;
use crate::lists::LISTS;
use crate::state::AnalysisState;
use crate::{Attribution, Evidence};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::error::{Error, Result};
use detonate_evidence::jsonrpc::envelope::Id;
use detonate_evidence::{Canary, Gap, GapKind, Party, Run, SandboxId, ServerRecord};

/// The number that the one server of an imported log gets.
const SANDBOX: SandboxId = SandboxId(0);

/// A message on its way in or out.
#[derive(Debug)]
struct ImportedMessage {
    time: Timestamp,
    from: Party,
    /// The ID, if it is a request of the client's or a response to one.
    id: Option<Id>,
    /// `None` if `-s` cut it.
    text: Option<String>,
    at: Evidence,
    /// Whether `time` is that of a syscall.
    is_traced: bool,
}

/// What is known of a log before its syscalls are judged.
#[derive(Debug)]
pub(crate) struct Import {
    /// The log's file name.
    name: String,
    prescan: Prescan,
    /// The messages in `events.json`.
    recorded: Option<Vec<ImportedMessage>>,
}

impl Import {
    pub fn read(folder: &Path, name: &str) -> Result<Self> {
        let prescan = Prescan::of(folder, name)?;
        if prescan.lines == 0 {
            let path = folder.join(name);
            return Err(Error::usage(format!(
                "{}:1: this is not a log of strace -ttt",
                path.display()
            ))
            .detail("no line has the form `PID SECONDS.FRACTION syscall(…) = result`")
            .remedy("strace -f -ttt -y -s 65536 -o mcp.strace COMMAND"));
        }
        Ok(Self { name: name.to_owned(), prescan, recorded: events::read(folder)? })
    }

    /// What stands in for `run.json`.
    pub fn run(&self) -> Run {
        let name = &self.name;
        let canary = |path: &String| Canary { name: path.clone(), ..Canary::default() };
        let server = ServerRecord {
            name: name.to_owned(),
            source: format!("strace:{name}"),
            command: self.prescan.command.clone(),
            args: self.prescan.command.iter().skip(1).cloned().collect(),
            ..ServerRecord::default()
        };
        let (command, started) = ("import".to_owned(), self.prescan.first_time.unwrap_or_default());
        Run {
            command,
            started,
            server,
            canaries: LISTS.imported_canaries.iter().map(canary).collect(),
            ..Run::default()
        }
    }

    pub fn ended(&self) -> Option<Timestamp> {
        self.prescan.last_time
    }

    /// Reads the messages, and then the syscalls.
    pub fn feed(
        self,
        folder: &Path,
        reader: &mut MessageReader,
        state: &mut AnalysisState,
    ) -> Result<()> {
        let first_pid = self.prescan.first_pid().unwrap_or_default();
        let trace = Trace::import(folder, &self.name, SANDBOX, first_pid)?;
        self.feed_messages(reader, state);
        trace.map_or(Ok(()), |trace| trace.finish(state).map(drop))
    }

    fn feed_messages(self, reader: &mut MessageReader, state: &mut AnalysisState) {
        if self.prescan.misses_children() {
            let detail = "the server started threads or processes that the log does not follow; use strace -f";
            state.store.gaps.add(Gap::of(GapKind::ChildrenUnseen, detail));
        }
        let (first, last) = (self.prescan.first_time, self.prescan.last_time);
        let mut messages = self.prescan.messages;
        match self.recorded {
            Some(recorded) => merge(&mut messages, recorded),
            None => {
                state.store.gaps.extend(messages.iter().find(|p| p.text.is_none()).map(|cut| {
                    let detail = format!(
                        "{}: strace cut a message; use -s 65536, or add events.json",
                        cut.at
                    );
                    Gap::of(GapKind::MessagesCut, detail)
                }))
            }
        }
        messages.sort_by_key(|message| message.time);
        let mut untraced = FxHashSet::default();
        for ImportedMessage { time, from, id, text, at, is_traced } in messages {
            untraced.extend(id.filter(|_| !is_traced));
            if let Some(text) = &text {
                reader.whole(&RawLine { time, from, sandbox: SANDBOX, text, at }, state);
            }
        }
        reader.conversation.release(state);
        for call in state.store.calls.values_mut().map(|entry| &mut entry.call) {
            if Id::new(call.id.clone()).is_some_and(|id| untraced.contains(&id)) {
                call.attribution = Attribution::Timestamp;
            }
            if Some(call.started) > last || call.finished.is_some_and(|end| Some(end) < first) {
                let detail = format!(
                    "{}: call {} lies outside the times of the log",
                    call.evidence, call.id
                );
                state.store.gaps.add(Gap::of(GapKind::ClockMismatch, detail));
            }
        }
    }
}

/// Gives each traced message its recorded text, and adds the recorded ones that the log does not show.
fn merge(traced: &mut Vec<ImportedMessage>, recorded: Vec<ImportedMessage>) {
    let key =
        |message: &ImportedMessage| Some((message.from == Party::Server, message.id.clone()?));
    let mut places: FxHashMap<_, VecDeque<usize>> = FxHashMap::default();
    for (place, key) in
        traced.iter().enumerate().filter_map(|(place, message)| Some((place, key(message)?)))
    {
        places.entry(key).or_default().push_back(place);
    }
    let mut asked = Timestamp::default();
    for mut message in recorded {
        match key(&message).and_then(|key| places.get_mut(&key)?.pop_front()) {
            Some(place) => {
                message.time = traced[place].time;
                traced[place].text = traced[place].text.take().or(message.text);
                asked = message.time;
            }
            None => {
                // The two clocks may differ a little, and no response comes before its request.
                asked = if message.from == Party::Server {
                    message.time.max(asked)
                } else {
                    message.time
                };
                message.time = asked;
                traced.push(message);
            }
        }
    }
}
