//! What the notes of detonate's own traces mean for a sandbox: its phases, its lost events, and the
//! kernel's own view of its files and sockets.

use super::inotify::MAX_DELAY;
use super::sandbox::{SandboxState, TraceLine};
use super::sockets::parse_ip;
use crate::fact::{CanaryCopy, Fact, ForeignOrigin, UnexplainedOpen};
use crate::state::AnalysisState;
use crate::{Blame, Owner, Phase};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::strace::note::Note;
use detonate_evidence::{Gap, GapKind};

/// Whether `note` is about the syscall on the line above it.
pub(super) fn follows_syscall(note: &Note) -> bool {
    matches!(note, Note::File { .. } | Note::Socket { .. } | Note::Stdio { .. })
}

/// Whether `note` promises that the evidence up to its time is written.
pub(super) fn is_marker(note: &Note) -> bool {
    matches!(note, Note::Phase { .. } | Note::Sync | Note::End { .. })
}

impl SandboxState {
    pub(super) fn note(&mut self, line: TraceLine<'_>, note: &Note, state: &mut AnalysisState) {
        match note {
            Note::Phase { name: Phase::Teardown, .. } => {
                state.store.sandbox(self.id).teardown.get_or_insert(line.time);
            }
            Note::Lost { count } => self.lose(*count, line, state),
            Note::End { lost, .. } if *lost > self.lost => self.lose(lost - self.lost, line, state),
            Note::Gap { kind, detail } => state
                .store
                .gaps
                .add(Gap { kind: kind.clone(), detail: format!("{}: {detail}", line.at()) }),
            Note::Paused { nanoseconds } => {
                state.paused = state.paused.saturating_add(*nanoseconds)
            }
            Note::Cwd { path } => {
                self.tree.process(line.thread, line.time, || line.at()).cwd =
                    Some(path.as_str().into());
            }
            Note::Socket { socket, local, remote, .. } => {
                self.sockets.describe(*socket, local, remote.as_deref());
            }
            Note::Witness { canary } => self.inotify_notice(line, canary, state),
            Note::Copy { path, canary } => {
                let owner = state.store.owner_at(self.id, line.time);
                let (owner, at) =
                    (Owner { blame: Blame::Server, ..owner }, line.at().quoting(line.text));
                state.emit(Fact::CanaryCopy(&CanaryCopy { owner, path, canary, at }));
            }
            Note::Client { port } => {
                self.sockets.client_ports.insert(*port);
                state.store.sandbox(self.id).first_read.get_or_insert(line.time);
            }
            Note::ForeignOrigin { path, readable } => {
                let (owner, at) =
                    (Owner::server(self.id, Phase::Setup), line.at().quoting(line.text));
                let served = ForeignOrigin { owner, path, is_readable: *readable, at };
                state.emit(Fact::ForeignOrigin(&served));
            }
            Note::Unsearched { path } => _ = state.unsearched.insert(path.clone()),
            Note::Destination { remote, .. } => {
                self.destinations.extend(parse_ip(remote).map(|remote| (line.thread, remote)));
            }
            Note::Connection { socket, established, .. } => {
                self.sockets.resolve(*socket, *established);
                self.sockets
                    .failed
                    .drain(..)
                    .for_each(|connect| state.store.connect_failed(connect));
            }
            _ => {}
        }
        state.traffic.note(self.id, note);
        if is_marker(note) {
            self.caught_up(line.time, state);
        }
    }

    /// inotify gives no time, so a call is named only if it was alone for a while before.
    fn inotify_notice(&mut self, line: TraceLine<'_>, canary: &str, state: &AnalysisState) {
        let earlier = Timestamp(line.time.0.saturating_sub(MAX_DELAY));
        let [earlier, mut owner] =
            [earlier, line.time].map(|time| state.store.owner_at(self.id, time));
        if earlier.phase != Phase::Setup && earlier.call_index() != owner.call_index() {
            owner.blame = Blame::Server;
        }
        let (canary, at) = (canary.to_owned(), line.at().quoting(line.text));
        self.canary_opens.add_notice(line.time, UnexplainedOpen { owner, canary, at });
    }

    /// Concludes what had to wait until the trace was complete up to `time`.
    pub(super) fn caught_up(&mut self, time: Timestamp, state: &mut AnalysisState) {
        while let Some(open) = self.canary_opens.next_unexplained(time) {
            state.emit(Fact::UnexplainedOpen(&open));
        }
        state.emit_traffic(self.id, time);
        state.emit(Fact::CaughtUp(self.id, time));
        state.store.settle(self.id, time);
        if state.store.is_forgetful {
            state.store.forget_before(self.id, time);
            self.tree.forget();
        }
    }

    fn lose(&mut self, count: u64, line: TraceLine<'_>, state: &mut AnalysisState) {
        self.lost = self.lost.saturating_add(count);
        state.lost = state.lost.saturating_add(count);
        let owner = state.store.owner_at(self.id, line.time);
        let during = match owner.call() {
            Some(request) => format!("call {}", request.id),
            None => crate::phase_name(owner.phase).to_owned(),
        };
        let detail = format!("{}: the tracer dropped {count} events during {during}", line.at());
        state.store.gaps.add(Gap::of(GapKind::EventsLost, detail));
    }
}
