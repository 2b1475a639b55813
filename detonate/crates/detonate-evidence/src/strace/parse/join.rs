//! Makes whole lines of what real strace split.
//!
//! With `-f`, a syscall that another thread interrupts is written as an unfinished and a resumed
//! half. On stderr, strace's own remarks and the program's diagnostics land inside lines too.

use std::fmt::Write as _;

use rustc_hash::FxHashMap;

use super::{Body, line, prefix};
use crate::clock::Timestamp;

/// What a line came to.
#[derive(Debug, PartialEq, Eq)]
pub enum Joined {
    /// It is to be read as it stands.
    Whole,
    /// It completes a line that began earlier.
    Completed {
        /// The number of the line where the syscall began.
        number: u64,
        /// The text, as if it had never been split.
        text: String,
    },
    /// It says nothing yet.
    Nothing,
}

#[derive(Debug)]
struct Half {
    number: u64,
    pid: Option<u32>,
    time: Timestamp,
    start: String,
}

impl Half {
    fn complete(&self, pid: Option<u32>, rest: &str) -> String {
        let pid = pid.map(|pid| format!("{pid} ")).unwrap_or_default();
        format!("{pid}{} {}{rest}", self.time, self.start)
    }
}

/// Joins the lines of one log, in order.
#[derive(Debug, Default)]
pub struct Joiner {
    halves: FxHashMap<Option<u32>, Half>,
    /// The start of a line that a remark of strace's cut.
    interrupted: Option<(u64, String)>,
    /// Whether the program's own output cut a `write(2, …`.
    in_stderr: bool,
}

impl Joiner {
    /// Takes the line with this number.
    pub fn push(&mut self, number: u64, text: &str) -> Joined {
        if let Some(at) = remark_start(text) {
            if at > 0 {
                self.interrupted = Some((number, text[..at].to_owned()));
            }
            return Joined::Nothing;
        }
        let Some((number, start)) = self.interrupted.take() else {
            return self.push_uncut(number, text);
        };
        let text = start + text;
        match self.push_uncut(number, &text) {
            Joined::Whole => Joined::Completed { number, text },
            other => other,
        }
    }

    fn push_uncut(&mut self, number: u64, text: &str) -> Joined {
        // Nearly every line is a whole syscall, which its reader is about to parse anyway.
        let is_half = text.ends_with(" ...>") || text.contains(" <... ") || text.ends_with("+++");
        if !is_half {
            return Joined::Whole;
        }
        let Some(parsed) = line(text) else { return Joined::Whole };
        let (pid, time) = (parsed.pid, parsed.time);
        match parsed.body {
            Body::Unfinished(start) => {
                self.halves.insert(pid, Half { number, pid, time, start: start.to_owned() });
                Joined::Nothing
            }
            Body::Resumed { name, rest } => {
                // Attaching to a process in mid-syscall gives an end with no start.
                let Some(half) = self.take(pid, name) else { return Joined::Nothing };
                let mut text = half.complete(pid.or(half.pid), rest);
                if !rest.ends_with('>') {
                    _ = write!(text, " <{}>", Timestamp(time.0.saturating_sub(half.time.0)));
                }
                Joined::Completed { number: half.number, text }
            }
            Body::Superseded(thread) => {
                if let Some(half) = self.halves.remove(&Some(thread)) {
                    self.halves.insert(pid, half);
                }
                Joined::Whole
            }
            _ => Joined::Whole,
        }
    }

    /// On stderr the PID comes and goes with the number of threads, so one half may lack it.
    fn take(&mut self, pid: Option<u32>, name: &str) -> Option<Half> {
        let is_same_syscall = |half: &Half| half.start.split('(').next() == Some(name);
        let key =
            [pid, None].into_iter().find(|key| self.halves.get(key).is_some_and(is_same_syscall));
        let key = key.or_else(|| {
            let halves =
                self.halves.iter().filter(|(_, half)| pid.is_none() && is_same_syscall(half));
            halves.max_by_key(|(_, half)| half.number).map(|(key, _)| *key)
        })?;
        self.halves.remove(&key)
    }

    /// Whether a line that cannot be parsed is the program's stderr, mixed into the log.
    pub fn is_stderr(&mut self, text: &str) -> bool {
        let writes_stderr = |call: &str| {
            let args = call.strip_prefix("write(2").or_else(|| call.strip_prefix("writev(2"));
            args.is_some_and(|args| args.starts_with([',', '<']))
        };
        // A log that went to a file with `-o` has bare PIDs, and nothing else is mixed into it.
        let cut_write = |(pid, _, call): (Option<u32>, _, _)| {
            (pid.is_none() || text.starts_with('[')) && writes_stderr(call)
        };
        let was_inside = self.in_stderr || prefix(text).is_some_and(cut_write);
        let ends =
            text.rsplit_once(')').is_some_and(|(_, rest)| rest.trim_start().starts_with("= "));
        self.in_stderr = was_inside && !ends && !text.ends_with(" ...>");
        was_inside || self.halves.values().any(|half| writes_stderr(&half.start))
    }

    /// The thread and text of the latest `clone` that has not returned: its child can run first.
    pub fn cloning(&self) -> Option<(Option<u32>, Timestamp, &str)> {
        let clones =
            |half: &&Half| ["clone", "vfork", "fork"].iter().any(|n| half.start.starts_with(n));
        let half = self.halves.values().filter(clones).max_by_key(|half| half.number)?;
        Some((half.pid, half.time, &half.start))
    }

    /// The syscalls that never returned, as whole lines with their numbers.
    pub fn finish(&mut self) -> Vec<(u64, String)> {
        let unended = |(_, half): (_, Half)| (half.number, half.complete(half.pid, ") = ?"));
        let mut lines: Vec<_> = self.halves.drain().map(unended).collect();
        lines.sort_unstable();
        lines
    }
}

/// Where a remark such as `strace: Process 12 attached` starts, if the line ends in one.
fn remark_start(text: &str) -> Option<usize> {
    if text.starts_with("strace: ") {
        return Some(0);
    }
    let rest = text.strip_suffix(" attached").or_else(|| text.strip_suffix(" detached"))?;
    let rest =
        rest.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix("strace: Process ")?;
    // strace names itself as it was started, which may be with its folder.
    let folder =
        rest.len() - rest.trim_end_matches(|c: char| c.is_ascii_lowercase() || c == '/').len();
    Some(rest[rest.len() - folder..].find('/').map_or(rest.len(), |at| rest.len() - folder + at))
}
