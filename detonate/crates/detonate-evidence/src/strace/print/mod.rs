//! Writes trace text, exactly as strace 6 does. [`Printer`] writes a whole line. Each argument is
//! printed by its kind, which the table of syscalls gives: [`arg`] has the plain kinds, and the
//! other modules have those for structures.

pub mod arg;
pub(super) mod credentials;
pub(super) mod file;
pub(super) mod message;
pub(super) mod mount;
pub(super) mod process;
mod result;
pub(super) mod signal;
pub(super) mod socket;
pub(super) mod status;
#[cfg(test)]
mod tests;
mod text;
mod time;

use detonate_common::record::MAX_DATA;
pub use text::Text;
pub use time::TimeStyle;

use self::arg::Arguments;
use super::captured::{Call, Item};
use super::note::Note;
use crate::clock::Timestamp;

/// strace pads a short syscall, so that its result starts in this column.
const RESULT_COLUMN: usize = 40;

/// How a line names its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PidStyle {
    /// It does not.
    None,
    /// `4711 `, as in a file.
    Bare,
    /// `[pid  4711] `, as on a terminal.
    Bracketed,
}

/// What strace's flags choose.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    /// `-f`.
    pub pid: PidStyle,
    /// `-t`.
    pub time: TimeStyle,
    /// `-T`.
    pub durations: bool,
    /// `-y`.
    pub paths: bool,
    /// `-s`: the most bytes of a string, and the most elements of an array.
    pub limit: usize,
    /// The same for data on an IP socket.
    pub socket_limit: usize,
}

impl Style {
    /// That of `mcp.strace`. The gateway keeps what is sent to the network, so less is shown here.
    pub const EVIDENCE: Self = Self {
        pid: PidStyle::Bare,
        time: TimeStyle::EpochNanos,
        durations: true,
        paths: true,
        limit: MAX_DATA,
        socket_limit: 256,
    };
}

/// Turns a process ID as a traced thread sees it into the one that the trace's lines carry.
pub type Renumber<'a> = &'a dyn Fn(u32) -> u32;

/// Appends lines to a buffer.
#[derive(Debug)]
pub struct Printer {
    /// How they look.
    pub style: Style,
    /// The lines so far.
    pub text: Text,
    second: time::SecondCache,
}

impl Printer {
    /// A printer with an empty buffer.
    pub fn new(style: Style) -> Self {
        Self { style, text: Text::default(), second: time::SecondCache::default() }
    }

    /// Starts a line, and gives its position.
    fn start(&mut self, thread: u32, time: Timestamp) -> usize {
        let start = self.text.0.len();
        match self.style.pid {
            PidStyle::None => {}
            PidStyle::Bare => self.text.number(thread).put(" ").pad(start + 6),
            PidStyle::Bracketed => _ = self.text.display(format_args!("[pid {thread:5}] ")),
        }
        self.second.print(&mut self.text, self.style.time, time);
        start
    }

    /// `name(arguments) = result`.
    pub fn syscall(&mut self, thread: u32, time: Timestamp, call: &Call, renumber: Renumber) {
        let start = self.start(thread, time);
        match call.syscall.name {
            Some(name) => self.text.put(name),
            None => self.text.display(call.syscall),
        };
        self.text.put("(");
        let mut arguments = Arguments { out: &mut self.text, style: &self.style, call, renumber };
        arguments.print();
        arguments.out.put(") ").pad(start + RESULT_COLUMN);
        arguments.out.put("= ");
        result::print(&mut arguments);
        if self.style.durations && call.result.is_some() {
            self.text.put(" <").seconds(call.duration, self.style.time).put(">");
        }
        self.text.put("\n");
    }

    /// `--- SIGCHLD {…} ---`.
    pub fn signal(&mut self, thread: u32, time: Timestamp, number: u32, info: Item, to: Renumber) {
        self.start(thread, time);
        self.text.put("--- ").signal(number).put(" ").signal_info(number, info, to).put(" ---\n");
    }

    /// `+++ exited with 0 +++`, from a wait status.
    pub fn exit(&mut self, thread: u32, time: Timestamp, status: u32) {
        self.start(thread, time);
        match status & 0x7f {
            0 => self.text.put("+++ exited with ").number(status >> 8 & 0xff),
            signal => self.text.put("+++ killed by ").signal(signal),
        };
        self.text.put(if status & 0x80 == 0 { " +++\n" } else { " (core dumped) +++\n" });
    }

    /// The thread `former` ran `execve`, and took over the ID of its process.
    pub fn superseded(&mut self, process: u32, time: Timestamp, former: u32) {
        self.start(process, time);
        self.text.put("+++ superseded by execve in pid ").number(former).put(" +++\n");
    }

    /// The thread's next syscall uses another ABI than its last.
    pub fn personality(&mut self, thread: u32, time: Timestamp, compat: bool) {
        self.start(thread, time);
        let bits = if compat { 32 } else { 64 };
        self.text.display(format_args!("[ Process PID={thread} runs in {bits} bit mode. ]\n"));
    }

    /// `--- detonate: … ---`.
    pub fn note(&mut self, thread: u32, time: Timestamp, note: &Note) {
        self.start(thread, time);
        self.text.display(note).put("\n");
    }
}

impl Text {
    /// Adds spaces up to the position `end`.
    fn pad(&mut self, end: usize) {
        if self.0.len() < end {
            self.0.resize(end, b' ');
        }
    }
}
