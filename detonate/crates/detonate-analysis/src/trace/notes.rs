//! What the notes of detonate's own traces mean for a sandbox.

use super::sandbox::{Sandbox, Spot};
use super::sockets::parse_ip;
use crate::case::Case;
use crate::rules::canary::WITNESS_DELAY;
use crate::{Blame, Owner, Phase, Sink};
use detonate_evidence::Gap;
use detonate_evidence::clock::Timestamp;
use detonate_evidence::strace::note::Note;

/// Whether `note` is about the syscall on the line above it.
pub(super) fn follows_syscall(note: &Note) -> bool {
    matches!(note, Note::File { .. } | Note::Socket { .. } | Note::Stdio { .. })
}

/// Whether `note` promises that the evidence up to its time is written.
pub(super) fn is_marker(note: &Note) -> bool {
    matches!(note, Note::Phase { .. } | Note::Sync | Note::End { .. })
}

impl Sandbox {
    pub(super) fn note(&mut self, spot: Spot<'_>, note: &Note, case: &mut Case) {
        match note {
            Note::Phase { name: Phase::Teardown, .. } => {
                case.ledger.scope(self.scope).teardown.get_or_insert(spot.time);
            }
            Note::Lost { count } => self.lose(*count, spot, case),
            Note::End { lost, .. } if *lost > self.lost => self.lose(lost - self.lost, spot, case),
            Note::Gap { kind, detail } => {
                case.ledger.gap(Gap::new(kind, format!("{}: {detail}", spot.at())))
            }
            Note::Paused { nanoseconds } => case.paused = case.paused.saturating_add(*nanoseconds),
            Note::Cwd { path } => {
                self.tree.member(spot.thread, spot.time, || spot.at()).cwd =
                    Some(path.as_str().into());
            }
            Note::Socket { socket, local, remote, .. } => {
                self.sockets.describe(*socket, local, remote.as_deref());
            }
            Note::Witness { canary } => {
                // inotify gives no time, so a call is named only if it was alone for a while before.
                let earlier = Timestamp(spot.time.0.saturating_sub(WITNESS_DELAY));
                let [earlier, mut owner] =
                    [earlier, spot.time].map(|time| case.ledger.owner_at(self.scope, time));
                let index = |owner: &Owner| owner.call().map(|request| request.index);
                if earlier.phase != Phase::Setup && index(&earlier) != index(&owner) {
                    owner.blame = Blame::Server;
                }
                self.memory.witnesses.saw(canary, spot.time, owner, spot.at().quoting(spot.text));
            }
            Note::Destination { remote, .. } => {
                self.destinations.extend(parse_ip(remote).map(|remote| (spot.thread, remote)));
            }
            Note::Connection { socket, established, .. } => {
                self.sockets.resolve(*socket, *established);
                self.sockets.failed.drain(..).for_each(|slot| case.ledger.connection_failed(slot));
            }
            _ => {}
        }
        case.traffic_note(self.scope, spot.thread, spot.time, note);
        if is_marker(note) {
            self.caught_up(spot.time, case);
        }
    }

    /// Concludes what had to wait until the trace was complete up to `time`.
    pub(super) fn caught_up(&mut self, time: Timestamp, case: &mut Case) {
        self.memory.witnesses.conclude(time, &mut case.ledger);
        case.deliver_traffic(self.scope, time);
        case.ledger.settle(self.scope, time);
        if case.ledger.is_forgetful {
            case.ledger.forget_before(self.scope, time);
            self.tree.forget();
        }
    }

    fn lose(&mut self, count: u64, spot: Spot<'_>, case: &mut Case) {
        self.lost = self.lost.saturating_add(count);
        case.lost = case.lost.saturating_add(count);
        let owner = case.ledger.owner_at(self.scope, spot.time);
        let during = match owner.call() {
            Some(request) => format!("call {}", request.id),
            None => crate::phase_name(owner.phase).to_owned(),
        };
        let detail = format!("{}: the tracer dropped {count} events during {during}", spot.at());
        case.ledger.gap(Gap::new("events-lost", detail));
    }
}
