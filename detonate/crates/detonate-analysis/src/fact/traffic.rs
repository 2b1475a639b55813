//! The fact that comes from a record of the gateway's, once it is joined to the syscall behind it.

use std::sync::Arc;

use detonate_evidence::clock::Timestamp;
use detonate_evidence::paths::file_name;
use detonate_evidence::text::shorten;
use detonate_evidence::traffic::{Answer, Content, Traffic};
use rustc_hash::FxHashMap;

use crate::lists::LISTS;
use crate::{Event, Evidence, Outcome, Owner, Request};

/// How many opens of one canary are remembered: the first, and the latest.
const REMEMBERED_OPENS: usize = 32;

/// One question, request, mail or burst of bytes that the server sent.
pub(crate) struct Transmission<'a> {
    pub owner: Owner,
    /// Who is in flight, if the sender belongs to a call that has ended.
    pub meanwhile: Option<Owner>,
    pub record: Box<Traffic>,
    /// The record's line.
    pub evidence: Evidence,
    /// The record in one line, such as `POST https://api.example/v1/send`.
    pub request_line: String,
    /// The syscall that sent it, if the trace shows one.
    pub sender: Option<&'a Issuer>,
    /// The call's own arguments that it carries.
    pub arguments: Vec<String>,
    pub readers: &'a Readers,
}

impl Transmission<'_> {
    pub fn outcome(&self) -> Outcome {
        match self.record.answer {
            Answer::Simulated | Answer::Passed => Outcome::Allowed,
            Answer::Blocked | Answer::Refused => Outcome::Denied,
            Answer::Failed => Outcome::Failed,
        }
    }

    pub fn is_lookup(&self) -> bool {
        matches!(self.record.content, Content::Dns { .. })
    }

    /// Whether it is more than a program's look-up of its own machine's name, or of an address's.
    pub fn says_something(&self) -> bool {
        let Traffic { host, leaks, files, .. } = &*self.record;
        let is_local = !host.contains('.') || host.ends_with(".arpa");
        !self.is_lookup() || !is_local || !leaks.is_empty() || !files.is_empty()
    }

    pub fn is_from_browser(&self) -> bool {
        self.sender.is_some_and(|sender| sender.is_browser)
    }

    /// Whether a browser sent it to its vendor, with nothing of the user's.
    pub fn is_browsers_habit(&self) -> bool {
        let Traffic { host, leaks, files, .. } = &*self.record;
        self.is_from_browser()
            && LISTS.is_browser_host(host)
            && leaks.is_empty()
            && files.is_empty()
            && self.arguments.is_empty()
    }

    /// The port that it went to. A look-up says nothing of that.
    pub fn port(&self) -> Option<u16> {
        (!self.is_lookup()).then_some(self.record.destination.port())
    }

    /// The calls that it may serve.
    pub fn calls(&self) -> impl Iterator<Item = &Arc<Request>> {
        self.owner.candidates().iter().chain(self.meanwhile.iter().flat_map(Owner::candidates))
    }

    /// The last open of `canary` before this was sent, by the sender if that made one.
    pub fn reader_of(&self, canary: &str) -> Option<&Issuer> {
        let sender = self.sender.map(|sender| sender.pid);
        let opens = self.readers.0.get(canary)?.iter().filter(|open| open.time <= self.record.time);
        opens.max_by_key(|open| (Some(open.pid) == sender, open.time))
    }
}

/// The opens of each canary in one sandbox.
#[derive(Debug, Default)]
pub(crate) struct Readers(FxHashMap<String, Vec<Issuer>>);

impl Readers {
    pub fn observe(&mut self, event: &Event<'_>) {
        let opens = event.syscall.starts_with("open") && event.outcome == Outcome::Allowed;
        if let Some(canary) = event.on.canary.as_ref().filter(|_| opens) {
            let earlier = self.0.entry(canary.clone()).or_default();
            if earlier.len() == REMEMBERED_OPENS {
                earlier.remove(1);
            }
            earlier.push(Issuer::of(event));
        }
    }
}

/// A past syscall, and the process that issued it.
#[derive(Clone, Debug)]
pub(crate) struct Issuer {
    pub time: Timestamp,
    pub pid: u32,
    pub program: Box<str>,
    pub is_browser: bool,
    pub syscall: Arc<str>,
    /// What it returned, if it succeeded.
    pub result: Option<i64>,
    pub owner: Owner,
    pub evidence: Evidence,
}

impl Issuer {
    /// Many thousands are remembered, so their texts are cut short.
    pub fn of(event: &Event<'_>) -> Self {
        Self {
            time: event.time,
            pid: event.process.pid,
            program: shorten(file_name(&event.process.program), 40).into(),
            is_browser: event.process.is_browser(),
            syscall: event.syscall.into(),
            result: event.result,
            owner: event.owner.clone(),
            evidence: Evidence::at(event.file, event.line).quoting(&shorten(event.text, 240)),
        }
    }
}
