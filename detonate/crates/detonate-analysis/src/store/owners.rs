//! Answers, from the messages alone, who was answerable at a given time.

use std::sync::Arc;

use detonate_evidence::SandboxId;
use detonate_evidence::clock::Timestamp;

use super::{Role, Store};
use crate::{Attribution, Blame, Overlap, Owner, Phase};

impl Store {
    /// Puts a call in flight, and notes which others it overlaps.
    pub fn put_in_flight(&mut self, index: usize, time: Timestamp) {
        let Some(request) = self.calls.get(&index).map(|entry| Arc::clone(&entry.request)) else {
            return;
        };
        let timeline = &mut self.sandbox(request.sandbox()).timeline;
        let others: Vec<_> =
            timeline.oldest().filter(|other| other.index != index).cloned().collect();
        timeline.begin(&request, time);
        for (one, other) in others.iter().flat_map(|other| [(&request, other), (other, &request)]) {
            if let Some(entry) = self.calls.get_mut(&one.index)
                && entry.call.overlaps.len() < Overlap::LISTED
            {
                entry.call.attribution = Attribution::Overlap;
                entry.call.overlaps.push(other.id.clone());
            }
        }
    }

    /// Who was answerable for what the server did in a sandbox at `time`.
    pub fn owner_at(&self, id: SandboxId, time: Timestamp) -> Owner {
        let Some(sandbox) = self.sandboxes.get(&id) else { return Owner::server(id, Phase::Setup) };
        let passed = |moment: Option<Timestamp>| moment.is_some_and(|moment| moment <= time);
        // A client may send a call at once. The server is still starting until it reads or answers.
        let is_up = passed(sandbox.first_read) || passed(sandbox.timeline.first_answer);
        let phase = match sandbox.role {
            Role::Install => Phase::Install,
            _ if passed(sandbox.teardown) => Phase::Teardown,
            _ if !is_up || !sandbox.timeline.has_begun(time) => Phase::Setup,
            role => match sandbox.timeline.at(time) {
                Blame::Server if role == Role::OneCall => Phase::Teardown,
                Blame::Server => Phase::Idle,
                blame => return Owner { scope: id.into(), phase: Phase::Execution, blame },
            },
        };
        Owner::server(id, phase)
    }

    /// Who is answerable for a message of the server's: the call that it belongs to, or else the server.
    pub fn author(&self, id: SandboxId, time: Timestamp, call: Option<usize>) -> Owner {
        let has_begun = self.sandboxes.get(&id).is_some_and(|it| it.timeline.has_begun(time));
        match call.and_then(|index| self.calls.get(&index)) {
            Some(entry) => Owner::of(&entry.request),
            None => Owner::server(id, if has_begun { Phase::Idle } else { Phase::Setup }),
        }
    }
}
