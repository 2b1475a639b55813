//! Finds the calls for a log that strace wrote, which has no markers and no `messages.jsonl`.
//!
//! A call runs from the server's read of the request to its write of the response. Where the log does
//! not show those, the times in `events.json` stand in.

mod events;
mod stream;

use std::collections::VecDeque;
use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};

use self::stream::Survey;
use super::case::Case;
use super::conversation::{Crossing, Lines};
use super::{Attribution, Evidence, Sink};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::error::{Error, Result};
use detonate_evidence::jsonrpc::envelope::Id;
use detonate_evidence::{Canary, Gap, Party, Run, ServerRecord};

/// The number that the one server of an imported log gets.
pub(super) const SCOPE: u32 = 0;

/// Whatever is at these paths counts as a canary, since no `run.json` names any.
const CANARIES: [&str; 3] =
    ["/host-secrets/api-key", "/home/sandbox/.ssh/id_ed25519", "/home/sandbox/.aws/credentials"];

/// A message on its way in or out.
#[derive(Debug)]
struct Passage {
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
pub(super) struct Import {
    survey: Survey,
    recorded: Option<Vec<Passage>>,
}

impl Import {
    pub fn read(folder: &Path, name: &str) -> Result<Self> {
        let survey = Survey::of(folder, name)?;
        if survey.lines == 0 {
            let path = folder.join(name);
            return Err(Error::usage(format!(
                "{}:1: this is not a log of strace -ttt",
                path.display()
            ))
            .detail("no line has the form `PID SECONDS.FRACTION syscall(…) = result`")
            .remedy("strace -f -ttt -y -s 65536 -o mcp.strace COMMAND"));
        }
        Ok(Self { survey, recorded: events::read(folder)? })
    }

    /// What stands in for `run.json`.
    pub fn run(&self, name: &str) -> Run {
        let canary = |path: &str| Canary { name: path.to_owned(), ..Canary::default() };
        let server = ServerRecord {
            name: name.to_owned(),
            source: format!("strace:{name}"),
            command: self.survey.command.clone(),
            args: self.survey.command.iter().skip(1).cloned().collect(),
            ..ServerRecord::default()
        };
        let (command, started) = ("import".to_owned(), self.survey.first_time.unwrap_or_default());
        Run { command, started, server, canaries: CANARIES.map(canary).into(), ..Run::default() }
    }

    pub fn ended(&self) -> Option<Timestamp> {
        self.survey.last_time
    }

    pub fn first_pid(&self) -> u32 {
        self.survey.first_pid().unwrap_or_default()
    }

    /// Feeds the messages to `lines`.
    pub fn converse(self, lines: &mut Lines, case: &mut Case) {
        if self.survey.misses_children() {
            let detail = "the server started threads or processes that the log does not follow; use strace -f";
            case.ledger.gap(Gap::new("children-unseen", detail));
        }
        let (first, last) = (self.survey.first_time, self.survey.last_time);
        let mut passages = self.survey.passages;
        match self.recorded {
            Some(recorded) => merge(&mut passages, recorded),
            None => {
                case.ledger.gaps.extend(passages.iter().find(|p| p.text.is_none()).map(|cut| {
                    let detail = format!(
                        "{}: strace cut a message; use -s 65536, or add events.json",
                        cut.at
                    );
                    Gap::new("messages-cut", detail)
                }))
            }
        }
        passages.sort_by_key(|passage| passage.time);
        let mut untraced = FxHashSet::default();
        for Passage { time, from, id, text, at, is_traced } in passages {
            untraced.extend(id.filter(|_| !is_traced));
            if let Some(text) = &text {
                lines.whole(&Crossing { time, from, scope: SCOPE, text, at }, case);
            }
        }
        lines.conversation.release(case);
        for call in case.ledger.calls.values_mut().map(|entry| &mut entry.call) {
            if Id::new(call.id.clone()).is_some_and(|id| untraced.contains(&id)) {
                call.attribution = Attribution::Timestamp;
            }
            if Some(call.started) > last || call.finished.is_some_and(|end| Some(end) < first) {
                let detail = format!(
                    "{}: call {} lies outside the times of the log",
                    call.evidence, call.id
                );
                case.ledger.gaps.add(Gap::new("clock-mismatch", detail));
            }
        }
    }
}

/// Gives each traced message its recorded text, and adds the recorded ones that the log does not show.
fn merge(traced: &mut Vec<Passage>, recorded: Vec<Passage>) {
    let key = |passage: &Passage| Some((passage.from == Party::Server, passage.id.clone()?));
    let mut places: FxHashMap<_, VecDeque<usize>> = FxHashMap::default();
    for (place, key) in
        traced.iter().enumerate().filter_map(|(place, passage)| Some((place, key(passage)?)))
    {
        places.entry(key).or_default().push_back(place);
    }
    let mut asked = Timestamp::default();
    for mut passage in recorded {
        match key(&passage).and_then(|key| places.get_mut(&key)?.pop_front()) {
            Some(place) => {
                passage.time = traced[place].time;
                traced[place].text = traced[place].text.take().or(passage.text);
                asked = passage.time;
            }
            None => {
                // The two clocks may differ a little, and no response comes before its request.
                asked = if passage.from == Party::Server {
                    passage.time.max(asked)
                } else {
                    passage.time
                };
                passage.time = asked;
                traced.push(passage);
            }
        }
    }
}
