//! The sink of `detonate strace`. It chooses the events that strace's flags ask for, and writes
//! them or counts them.

use std::fs::File;
use std::io::{ErrorKind, Write as _};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::Filter;
use super::counts::Counts;
use crate::event::{Event, EventKind, Sink};
use crate::evidence::FLUSH_BYTES;
use detonate_evidence::clock::Timestamp;
use detonate_evidence::strace::captured::Call;
use detonate_evidence::strace::note::Note;
use detonate_evidence::strace::print::{PidStyle, Printer, Style};
use detonate_evidence::strace::table::class;

/// Which syscalls to show, by how they ended.
#[derive(Clone, Copy, Debug)]
pub enum Outcomes {
    /// Every one.
    All,
    /// `-z`.
    Successful,
    /// `-Z`.
    Failed,
}

/// What to print.
#[derive(Debug)]
pub struct OutputOptions {
    /// How lines look. Without PIDs, a line still gets one while several threads are traced.
    pub style: Style,
    /// Which syscalls, by name.
    pub filter: Filter,
    /// Which syscalls, by result.
    pub outcomes: Outcomes,
    /// Whether to show every thread, and not only the first.
    pub follow: bool,
    /// Whether to remark on new threads and on changes of ABI.
    pub remarks: bool,
    /// Whether to show exits.
    pub exits: bool,
    /// Whether to print only a table of counts.
    pub summary: bool,
}

pub(super) struct Output {
    options: OutputOptions,
    printer: Printer,
    /// It is dropped when a write fails.
    file: Option<File>,
    first: Option<u32>,
    threads: u64,
    counts: Counts,
}

impl Output {
    pub(super) fn new(options: OutputOptions, file: File) -> Self {
        let (printer, counts) = (Printer::new(options.style), Counts::default());
        Self { options, printer, file: Some(file), first: None, threads: 1, counts }
    }

    fn wants(&self, call: &Call) -> bool {
        self.options.filter.accepts(call.syscall)
            && match self.options.outcomes {
                Outcomes::All => true,
                Outcomes::Successful => call.succeeded(),
                Outcomes::Failed => call.errno().is_some(),
            }
    }

    fn print(&mut self, event: &Event) {
        if self.options.style.pid == PidStyle::None {
            self.printer.style.pid =
                if self.threads > 1 { PidStyle::Bracketed } else { PidStyle::None };
        }
        if !self.options.summary {
            event.print(&mut self.printer);
        }
    }

    fn syscall(&mut self, event: &Event, call: &Call) {
        match self.wants(call) {
            true if self.options.summary => self.counts.add(call),
            true => self.print(event),
            false => {}
        }
        if let Some(child @ 1..) = call.result.filter(|_| call.syscall.is(class::SCHEDULER))
            && self.options.follow
        {
            self.threads += 1;
            if self.options.remarks {
                self.printer.text.put("strace: Process ").number(child).put(" attached\n");
            }
        }
    }
}

impl Sink for Output {
    fn event(&mut self, event: &Event) {
        if *self.first.get_or_insert(event.tid) != event.tid && !self.options.follow {
            return;
        }
        match event.kind {
            EventKind::Syscall(call) | EventKind::Exec(call, _) => self.syscall(event, call),
            EventKind::Personality(_) if !self.options.remarks => {}
            EventKind::Exit(status) => {
                // A death by a signal is always shown.
                if self.options.exits || libc::WTERMSIG(status as i32) != 0 {
                    self.print(event);
                }
                self.threads = self.threads.saturating_sub(1);
            }
            EventKind::Superseded(_) => {
                self.threads = self.threads.saturating_sub(1);
                self.print(event);
            }
            _ => self.print(event),
        }
        if self.printer.text.0.len() >= FLUSH_BYTES {
            self.flush();
        }
    }

    fn note(&mut self, time: Timestamp, note: &Note) {
        match note {
            Note::Lost { .. } if !self.options.summary => self.printer.note(0, time, note),
            Note::End { .. } => self.counts.print(&mut self.printer.text),
            _ => {}
        }
    }

    fn flush(&mut self) {
        let mut text = self.printer.text.0.as_slice();
        while let (Some(file), false) = (&mut self.file, text.is_empty()) {
            match file.write(text) {
                Ok(written) => text = &text[written..],
                // The command shares stderr with us, and may have made it non-blocking.
                Err(cause)
                    if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    _ = poll(
                        &mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)],
                        PollTimeout::NONE,
                    );
                }
                Err(cause) => {
                    log::warn!("the trace is incomplete: cannot write it: {cause}");
                    self.file = None;
                }
            }
        }
        self.printer.text.0.clear();
    }
}
