//! Takes a trace's lines in order, and hands each to its sandbox.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::notes;
use super::sandbox::{Sandbox, Spot};
use crate::case::Case;
use crate::ledger::Purpose;
use crate::{Evidence, Sink};
use detonate_evidence::Gap;
use detonate_evidence::clock::Timestamp;
use detonate_evidence::strace::note::Note;
use detonate_evidence::strace::parse::{self, Body, Joined, Joiner, Line, Syscall};

/// How far a trace must be past a gateway record to show its send, where no marker says so.
const SEND_MARGIN: u64 = 2_000_000_000;

/// A syscall that waits for the notes below its line.
#[derive(Debug, Default)]
struct Held {
    /// Empty if there is none.
    text: String,
    /// The name, the arguments and the result, within `text`.
    parts: [Range<usize>; 3],
    line: u64,
    thread: u32,
    time: Timestamp,
    notes: Vec<Note>,
}

#[derive(Debug)]
pub(super) struct Reader {
    file: Arc<str>,
    purpose: Purpose,
    default_scope: u32,
    /// Whether detonate wrote it. In any other log, a note can only be the server's own output.
    is_ours: bool,
    joiner: Joiner,
    held: Held,
    pub sandbox: Option<Sandbox>,
    /// The thread of a line with no PID.
    pub unnamed: u32,
}

impl Reader {
    pub fn new(file: Arc<str>, purpose: Purpose, default_scope: u32) -> Self {
        let (joiner, held) = Default::default();
        Self {
            file,
            purpose,
            default_scope,
            is_ours: false,
            joiner,
            held,
            sandbox: None,
            unnamed: 0,
        }
    }

    pub fn is_done(&self) -> bool {
        self.purpose == Purpose::OneCall && self.is_ours && self.sandbox.is_none()
    }

    pub fn line(&mut self, number: u64, text: &str, case: &mut Case) {
        match if self.is_ours { Joined::Whole } else { self.joiner.push(number, text) } {
            Joined::Whole => self.whole(number, text, case),
            Joined::Completed { number, text } => self.whole(number, &text, case),
            Joined::Nothing => {}
        }
    }

    fn whole(&mut self, number: u64, raw: &str, case: &mut Case) {
        // A secret that is all digits could stand for a time, so the masked line may not parse.
        let masked = case.masker.mask(raw);
        let parsed = parse::line(&masked).map(|line| (line, &*masked));
        let retry = || parse::line(raw).map(|line| (line, raw));
        let Some((line, text)) = parsed.or_else(|| matches!(masked, Cow::Owned(_)).then(retry)?)
        else {
            if !raw.trim().is_empty() && (self.is_ours || !self.joiner.is_stderr(raw)) {
                self.gap("damaged", number, "this is not a line of a trace", case);
            }
            return;
        };
        let Line { pid, time, body } = line;
        match body {
            Body::Note(note) if notes::follows_syscall(&note) && self.holds(pid) => {
                return self.held.notes.push(note);
            }
            Body::Note(Note::Start { scope }) if self.is_ours || number == 1 => {
                self.release(case);
                self.is_ours = true;
                return self.begin(
                    if case.is_import { self.default_scope } else { scope },
                    number,
                    case,
                );
            }
            Body::Note(_) if !self.is_ours => return,
            _ => self.release(case),
        }
        if self.sandbox.is_none() {
            if self.is_ours {
                // A marker that was sent as the sandbox ended says nothing new.
                if !matches!(&body, Body::Note(note) if notes::is_marker(note)) {
                    self.gap("damaged", number, "this line is outside any sandbox", case);
                }
                return;
            }
            self.begin(self.default_scope, number, case);
        }
        let thread = self.thread(pid, number, case);
        let Some(sandbox) = &mut self.sandbox else { return };
        let spot = Spot { file: &self.file, line: number, text, thread, time };
        case.events +=
            u64::from(matches!(body, Body::Syscall(_) | Body::Signal(_) | Body::Exit(_)));
        match body {
            Body::Syscall(call) => self.held.hold(spot, call),
            Body::Exit(how) => sandbox.tree.exit(thread, time, how),
            Body::Superseded(other) => sandbox.tree.exit(other, time, ""),
            Body::Note(note) => {
                sandbox.note(spot, &note, case);
                if matches!(note, Note::End { .. }) {
                    self.end(case);
                }
            }
            Body::Unfinished(_) | Body::Resumed { .. } => {
                self.gap("damaged", number, "this is half of a syscall", case);
            }
            Body::Signal(_) | Body::Remark => {}
        }
    }

    fn holds(&self, pid: Option<u32>) -> bool {
        self.is_ours && !self.held.text.is_empty() && pid == Some(self.held.thread)
    }

    /// The thread of a line. In strace's logs, a child can run before its parent's `clone` returns.
    fn thread(&mut self, pid: Option<u32>, line: u64, case: &Case) -> u32 {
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
            sandbox.early_birth(Spot { file: &self.file, line, text, thread, time }, pid, case);
        }
        pid
    }

    fn release(&mut self, case: &mut Case) {
        let Held { text, parts, line, thread, time, notes } = &mut self.held;
        if let Some(sandbox) = self.sandbox.as_mut().filter(|_| !text.is_empty()) {
            let [name, args, result] = parts.clone().map(|part| &text[part]);
            let spot = Spot { file: &self.file, line: *line, text, thread: *thread, time: *time };
            for note in &*notes {
                case.traffic_note(sandbox.scope, *thread, *time, note);
            }
            sandbox.syscall(spot, Syscall { name, args, result, duration: None }, notes, case);
            case.deliver_traffic(sandbox.scope, Timestamp(time.0.saturating_sub(SEND_MARGIN)));
        }
        text.clear();
        notes.clear();
    }

    fn begin(&mut self, scope: u32, number: u64, case: &mut Case) {
        if self.sandbox.is_some() {
            self.gap("trace-cut", number, "a sandbox starts before the last one's end", case);
            self.end(case);
        }
        if self.is_ours && case.is_import {
            self.gap(
                "missing",
                number,
                "detonate wrote this trace, but its run.json is missing",
                case,
            );
        }
        case.ledger.trace_begins(scope, self.purpose);
        self.sandbox = Some(Sandbox::new(scope));
    }

    fn end(&mut self, case: &mut Case) {
        let Some(mut sandbox) = self.sandbox.take() else { return };
        sandbox.caught_up(Timestamp(u64::MAX), case);
        case.ledger.scope(sandbox.scope).has_ended = true;
        case.processes.extend(sandbox.tree.list());
    }

    /// Concludes a file whose last line has this number.
    pub fn finish(&mut self, last: u64, is_cut: bool, case: &mut Case) {
        for (number, text) in self.joiner.finish() {
            // The thread of such a half has been killed, and must not come back to life.
            let is_known =
                |pid| self.sandbox.as_ref().is_some_and(|sandbox| sandbox.tree.knows(pid));
            if parse::line(&text).is_some_and(|line| is_known(line.pid.unwrap_or(self.unnamed))) {
                self.whole(number, &text, case);
            }
        }
        self.release(case);
        let is_open = |sandbox: &Sandbox| self.is_ours || !sandbox.tree.has_root_ended();
        if is_cut || self.sandbox.as_ref().is_some_and(is_open) {
            self.gap("trace-cut", last, "the trace stops here, before the server's end", case);
        }
        self.end(case);
    }

    fn gap(&self, kind: &str, line: u64, what: &str, case: &mut Case) {
        case.ledger.gap(Gap::new(kind, format!("{}: {what}", Evidence::at(&self.file, line))));
    }
}

impl Held {
    fn hold(&mut self, spot: Spot<'_>, call: Syscall<'_>) {
        let range = |part: &str| {
            let start = part.as_ptr().addr() - spot.text.as_ptr().addr();
            start..start + part.len()
        };
        self.text.push_str(spot.text);
        self.parts = [call.name, call.args, call.result].map(range);
        (self.line, self.thread, self.time) = (spot.line, spot.thread, spot.time);
    }
}
