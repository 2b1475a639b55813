//! Takes a trace's lines in order, and hands each to its sandbox.
//!
//! In detonate's own traces, notes that follow a syscall say more about it, so each syscall is *held*
//! until the next line. In a log of strace's, the two halves of an interrupted syscall are joined.

use std::sync::Arc;

use super::notes;
use super::read_ahead::Parts;
use super::sandbox::{SandboxState, TraceLine};
use super::secrets::without_secrets;
use crate::Evidence;
use crate::fact::Fact;
use crate::state::AnalysisState;
use crate::store::Role;
use detonate_evidence::clock::Timestamp;
use detonate_evidence::strace::note::Note;
use detonate_evidence::strace::parse::{self, Body, Joined, Joiner, Line};
use detonate_evidence::{Gap, GapKind, SandboxId};

/// How far a trace must be past a gateway record to show its send, where no marker says so.
const SEND_MARGIN: u64 = 2_000_000_000;

/// A syscall that waits for the notes below its line.
#[derive(Debug, Default)]
struct Held {
    text: String,
    /// Absent if no syscall waits.
    parts: Option<Parts>,
    line: u64,
    thread: u32,
    notes: Vec<Note>,
}

#[derive(Debug)]
pub(super) struct Reader {
    file: Arc<str>,
    role: Role,
    /// The sandbox of a log that does not name one.
    default_sandbox: SandboxId,
    /// Whether detonate wrote it. In any other log, a note can only be the server's own output.
    is_ours: bool,
    joiner: Joiner,
    held: Held,
    pub sandbox: Option<SandboxState>,
    /// The thread of a line with no PID.
    pub unnamed: u32,
}

impl Reader {
    pub fn new(file: Arc<str>, role: Role, default_sandbox: SandboxId) -> Self {
        let (joiner, held) = Default::default();
        Self {
            file,
            role,
            default_sandbox,
            is_ours: false,
            joiner,
            held,
            sandbox: None,
            unnamed: 0,
        }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.role, Role::OneCall | Role::Side) && self.is_ours && self.sandbox.is_none()
    }

    /// Takes a line, with its `parts` if it is known to be a syscall with no secret.
    pub fn line(
        &mut self,
        number: u64,
        text: &str,
        parts: Option<&Parts>,
        state: &mut AnalysisState,
    ) {
        match if self.is_ours { Joined::Whole } else { self.joiner.push(number, text) } {
            Joined::Whole if let Some(parts) = parts.filter(|_| self.sandbox.is_some()) => {
                self.release(state);
                let thread = self.thread(parts.pid, number, state);
                state.events += 1;
                self.held.hold(number, text, thread, parts.clone());
            }
            Joined::Whole => self.whole(number, text, state),
            Joined::Completed { number, text } => self.whole(number, &text, state),
            Joined::Nothing => {}
        }
    }

    fn whole(&mut self, number: u64, raw: &str, state: &mut AnalysisState) {
        let text = &*without_secrets(raw, &state.masker);
        let Some(line) = parse::line(text) else {
            if !raw.trim().is_empty() && (self.is_ours || !self.joiner.is_stderr(raw)) {
                self.gap(GapKind::Damaged, number, "this is not a line of a trace", state);
            }
            return;
        };
        let Line { pid, time, body } = line;
        match body {
            Body::Note(note) if notes::follows_syscall(&note) && self.holds(pid) => {
                return self.held.notes.push(note);
            }
            Body::Note(Note::Start { scope }) if self.is_ours || number == 1 => {
                self.release(state);
                self.is_ours = true;
                return self.begin(
                    if state.is_import { self.default_sandbox } else { SandboxId(scope) },
                    number,
                    state,
                );
            }
            Body::Note(_) if !self.is_ours => return,
            _ => self.release(state),
        }
        if self.sandbox.is_none() {
            if self.is_ours {
                // A marker that was sent as the sandbox ended says nothing new.
                if !matches!(&body, Body::Note(note) if notes::is_marker(note)) {
                    self.gap(GapKind::Damaged, number, "this line is outside any sandbox", state);
                }
                return;
            }
            self.begin(self.default_sandbox, number, state);
        }
        let thread = self.thread(pid, number, state);
        let Some(sandbox) = &mut self.sandbox else { return };
        let line = TraceLine { file: &self.file, number, text, thread, time };
        state.events +=
            u64::from(matches!(body, Body::Syscall(_) | Body::Signal(_) | Body::Exit(_)));
        match body {
            Body::Syscall(call) => {
                self.held.hold(number, text, thread, Parts::of(text, pid, time, call))
            }
            Body::Exit(how) => sandbox.tree.exit(thread, time, how),
            Body::Superseded(other) => sandbox.tree.exit(other, time, ""),
            Body::Note(note) => {
                sandbox.note(line, &note, state);
                if matches!(note, Note::End { .. }) {
                    self.end(state);
                }
            }
            Body::Unfinished(_) | Body::Resumed { .. } => {
                self.gap(GapKind::Damaged, number, "this is half of a syscall", state);
            }
            Body::Signal(_) | Body::Remark => {}
        }
    }

    fn holds(&self, pid: Option<u32>) -> bool {
        self.is_ours && self.held.parts.is_some() && pid == Some(self.held.thread)
    }

    /// The thread of a line. In strace's logs, a child can run before its parent's `clone` returns.
    fn thread(&mut self, pid: Option<u32>, line: u64, state: &AnalysisState) -> u32 {
        let Some(sandbox) = self.sandbox.as_mut().filter(|_| !self.is_ours) else {
            return pid.unwrap_or_default();
        };
        let Some(pid) = pid else {
            self.unnamed = sandbox.tree.sole_thread().unwrap_or(self.unnamed);
            return self.unnamed;
        };
        if !sandbox.tree.knows(pid)
            && let Some((parent, time, text)) = self.joiner.cloning()
        {
            let thread = parent.unwrap_or(self.unnamed);
            sandbox.early_birth(
                TraceLine { file: &self.file, number: line, text, thread, time },
                pid,
                state,
            );
        }
        pid
    }

    fn release(&mut self, state: &mut AnalysisState) {
        let Held { text, parts, line, thread, notes } = &mut self.held;
        if let (Some(sandbox), Some(parts)) = (&mut self.sandbox, &*parts) {
            let time = parts.time;
            let place = TraceLine { file: &self.file, number: *line, text, thread: *thread, time };
            for note in &*notes {
                state.traffic.note(sandbox.id, note);
            }
            sandbox.syscall(place, parts, notes, state);
            state.emit_traffic(sandbox.id, Timestamp(time.0.saturating_sub(SEND_MARGIN)));
        }
        *parts = None;
        notes.clear();
    }

    fn begin(&mut self, sandbox: SandboxId, number: u64, state: &mut AnalysisState) {
        if self.sandbox.is_some() {
            self.gap(
                GapKind::TraceCut,
                number,
                "a sandbox starts before the last one's end",
                state,
            );
            self.end(state);
        }
        if self.is_ours && state.is_import {
            self.gap(
                GapKind::Missing,
                number,
                "detonate wrote this trace, but its run.json is missing",
                state,
            );
        }
        state.store.trace_begins(sandbox, self.role);
        self.sandbox = Some(SandboxState::new(sandbox));
    }

    fn end(&mut self, state: &mut AnalysisState) {
        let Some(mut sandbox) = self.sandbox.take() else { return };
        sandbox.caught_up(Timestamp(u64::MAX), state);
        state.emit(Fact::SandboxEnded(sandbox.id));
        state.store.sandbox(sandbox.id).has_ended = true;
        state.processes.extend(sandbox.tree.list());
    }

    /// Concludes a file whose last line has this number.
    pub fn finish(&mut self, last: u64, is_cut: bool, state: &mut AnalysisState) {
        for (number, text) in self.joiner.finish() {
            // The thread of such a half has been killed, and must not come back to life.
            let is_known =
                |pid| self.sandbox.as_ref().is_some_and(|sandbox| sandbox.tree.knows(pid));
            if parse::line(&text).is_some_and(|line| is_known(line.pid.unwrap_or(self.unnamed))) {
                self.whole(number, &text, state);
            }
        }
        self.release(state);
        let is_open = |sandbox: &SandboxState| self.is_ours || !sandbox.tree.has_root_ended();
        if is_cut || self.sandbox.as_ref().is_some_and(is_open) {
            self.gap(
                GapKind::TraceCut,
                last,
                "the trace stops here, before the server's end",
                state,
            );
        }
        self.end(state);
    }

    fn gap(&self, kind: GapKind, line: u64, what: &str, state: &mut AnalysisState) {
        state.store.gaps.add(Gap::of(kind, format!("{}: {what}", Evidence::at(&self.file, line))));
    }
}

impl Held {
    fn hold(&mut self, line: u64, text: &str, thread: u32, parts: Parts) {
        text.clone_into(&mut self.text);
        (self.line, self.thread, self.parts) = (line, thread, Some(parts));
    }
}
