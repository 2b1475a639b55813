//! Joins what the gateway saw to the process, the syscall and the call behind it.
//!
//! A *record* is one line of `network.jsonl`. Its client port leads to a socket in the trace, and so
//! to the *sender*: the syscall that sent it. The result is a [`Transmission`].

mod backlog;
mod hosts;
mod senders;
mod wire;

use detonate_evidence::clock::Timestamp;
use detonate_evidence::strace::note::Note;
use detonate_evidence::traffic::{Content, Record};
use detonate_evidence::{Gap, GapKind, SandboxId};
use rustc_hash::FxHashMap;

pub(crate) use self::backlog::Backlog;
pub(crate) use self::hosts::Hosts;
use self::senders::Senders;
pub(crate) use self::wire::{for_later_call, observation};
use crate::fact::{Readers, Transmission};
use crate::{Event, Evidence, Owner, Phase};

/// How many sandboxes are remembered. Far fewer run at once.
const REMEMBERED_SANDBOXES: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct Join {
    pub hosts: Hosts,
    sandboxes: FxHashMap<SandboxId, Activity>,
    /// Counts what has been taken, to tell which sandbox has been quiet longest.
    ticks: u64,
}

/// What is known of one sandbox.
#[derive(Debug, Default)]
struct Activity {
    senders: Senders,
    readers: Readers,
    last_tick: u64,
}

/// What a record comes to.
pub(crate) enum Joined<'a> {
    Sent(Box<Transmission<'a>>),
    Missed(Gap),
}

impl Join {
    fn sandbox(&mut self, id: SandboxId) -> &mut Activity {
        if self.sandboxes.len() > REMEMBERED_SANDBOXES
            && let Some((&quietest, _)) = self.sandboxes.iter().min_by_key(|(_, it)| it.last_tick)
        {
            self.sandboxes.remove(&quietest);
        }
        self.ticks += 1;
        let sandbox = self.sandboxes.entry(id).or_default();
        sandbox.last_tick = self.ticks;
        sandbox
    }

    /// Takes each event, in the order of its trace.
    pub fn observe(&mut self, event: &Event<'_>) {
        if event.action.is_network() || event.on.canary.is_some() {
            let sandbox = self.sandbox(event.owner.sandbox());
            sandbox.senders.observe(event);
            sandbox.readers.observe(event);
        }
    }

    /// Takes each note of a trace, for those that say where a socket leads.
    pub fn note(&mut self, sandbox: SandboxId, note: &Note) {
        if matches!(note, Note::Connection { .. } | Note::Socket { .. }) {
            self.sandbox(sandbox).senders.note(note);
        }
    }

    /// Takes a record, once its sandbox's trace has been read past its time. `owner_at` says who is
    /// answerable if no recent syscall sent it.
    pub fn record(
        &mut self,
        line: &str,
        at: &Evidence,
        owner_at: impl Fn(SandboxId, Timestamp) -> Owner,
    ) -> serde_json::Result<Joined<'_>> {
        let record = match serde_json::from_str(line)? {
            Record::Traffic(record) => record,
            Record::Gap { gap, .. } => {
                return Ok(Joined::Missed(Gap { detail: format!("{} ({at})", gap.detail), ..gap }));
            }
        };
        self.hosts.learn(&record);
        let id = SandboxId(record.scope);
        let Activity { senders, readers, .. } = self.sandbox(id);
        let sender = senders.find(&record);
        let owner = match sender.filter(|sender| senders::is_recent(sender, record.time)) {
            Some(sender) => sender.owner.clone(),
            None => owner_at(id, record.time),
        };
        let has_outlived_its_call = owner.phase == Phase::Idle && !owner.candidates().is_empty();
        Ok(Joined::Sent(Box::new(Transmission {
            meanwhile: has_outlived_its_call.then(|| owner_at(id, record.time)),
            evidence: at.clone().quoting(line),
            request_line: wire::request_line(&record),
            arguments: wire::arguments(&record, &owner),
            owner,
            record,
            sender,
            readers,
        })))
    }
}

/// Traffic that could not be read may carry any secret: a variable is read without a syscall.
pub(crate) fn unread_gap(sent: &Transmission<'_>) -> Option<Gap> {
    // A browser's updater trusts only its vendor, whatever the policy says.
    if sent.is_browsers_habit() {
        return None;
    }
    let Content::Unread { server_name, cause } = &sent.record.content else { return None };
    let (host, at) = (server_name.as_ref().unwrap_or(&sent.record.host), &sent.evidence);
    let detail = format!("traffic to {host} could not be read: {cause} ({at})");
    Some(Gap::of(GapKind::UnreadTraffic, detail))
}
