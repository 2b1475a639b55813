//! Reads strace's text: ours, and what `strace -f -ttt` writes with or without `-y`, `-yy` and
//! `-T`.
//!
//! Parsing borrows from the line and leaves arguments as text, for [`args`] to take apart on
//! demand.

pub mod args;
mod join;
#[cfg(test)]
mod tests;

pub use join::{Joined, Joiner};

use super::note::Note;
use crate::clock::Timestamp;

/// One line of a trace.
#[derive(Clone, Debug, PartialEq)]
pub struct Line<'a> {
    /// The thread. On stderr, strace leaves it out while there is only one.
    pub pid: Option<u32>,
    /// When the syscall began, or the event happened.
    pub time: Timestamp,
    /// The rest.
    pub body: Body<'a>,
}

/// What a line says.
#[derive(Clone, Debug, PartialEq)]
pub enum Body<'a> {
    /// A whole syscall.
    Syscall(Syscall<'a>),
    /// The start of one, without `<unfinished ...>`.
    Unfinished(&'a str),
    /// The end of one.
    Resumed {
        /// The syscall.
        name: &'a str,
        /// What follows `resumed>`.
        rest: &'a str,
    },
    /// A signal, without the dashes.
    Signal(&'a str),
    /// The end of a thread: `exited with 0`, `killed by SIGKILL`.
    Exit(&'a str),
    /// Another thread, by its ID, ran `execve` and now has this line's.
    Superseded(u32),
    /// One of detonate's notes.
    Note(Note),
    /// A remark of strace's, such as a change of personality.
    Remark,
}

/// A syscall and its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Syscall<'a> {
    /// Its name.
    pub name: &'a str,
    /// The text between the parentheses.
    pub args: &'a str,
    /// The text after `= `, without the duration.
    pub result: &'a str,
    /// The nanoseconds that it took.
    pub duration: Option<u64>,
}

impl<'a> Syscall<'a> {
    /// Reads `name(args) = result <duration>`.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (name, rest) = split_name(text)?;
        let end = args::find_top_level(rest, b')')?;
        let mut result = rest[end + 1..].trim_start_matches(' ').strip_prefix("= ")?;
        let mut duration = None;
        if let Some((before, seconds)) = result.strip_suffix('>').and_then(|r| r.rsplit_once('<'))
            && let (Some(before), Ok(Timestamp(nanos))) =
                (before.strip_suffix(' '), seconds.parse())
        {
            (result, duration) = (before, Some(nanos));
        }
        let call = Self { name, args: &rest[..end], result, duration };
        (call.value().is_some() || call.is_error() || result.starts_with('?')).then_some(call)
    }

    /// The argument at `index`, from 0.
    pub fn arg(&self, index: usize) -> Option<&'a str> {
        args::split(self.args).nth(index)
    }

    /// What it returned, if it succeeded.
    #[inline]
    pub fn value(&self) -> Option<i64> {
        let end = self.result.bytes().position(|byte| matches!(byte, b' ' | b'<'));
        let number = &self.result[..end.unwrap_or(self.result.len())];
        match number.strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16).ok().map(u64::cast_signed),
            None if number.starts_with('0') => {
                u64::from_str_radix(number, 8).ok().map(u64::cast_signed)
            }
            None if self.is_error() => None,
            None => number.parse().ok(),
        }
    }

    fn is_error(&self) -> bool {
        self.errno().is_some() || self.result.starts_with("-1 (errno ")
    }

    /// The name of its error or restart code.
    #[inline]
    pub fn errno(&self) -> Option<&'a str> {
        let rest = self.result.strip_prefix("-1 ").or_else(|| self.result.strip_prefix("? "))?;
        let name = &rest[..rest.bytes().position(|byte| byte == b' ').unwrap_or(rest.len())];
        (name.starts_with('E') && name.bytes().all(is_name)).then_some(name)
    }
}

/// Reads one line, without its newline. `None` means that strace would not have written it.
pub fn line(text: &str) -> Option<Line<'_>> {
    let (pid, time, rest) = prefix(text)?;
    Some(Line { pid, time, body: body(rest)? })
}

/// Splits off `PID TIME `, `[pid PID] TIME ` or `TIME `.
fn prefix(text: &str) -> Option<(Option<u32>, Timestamp, &str)> {
    let (pid, rest) = match text.strip_prefix("[pid ") {
        Some(rest) => rest.trim_start_matches(' ').split_once("] ")?,
        None => {
            let (first, rest) = word(text)?;
            let is_time = first.bytes().find(|byte| !byte.is_ascii_digit()) == Some(b'.');
            if is_time { ("", text) } else { (first, rest) }
        }
    };
    // `-Y` adds the command's name, as in `4711<node>`.
    let pid = if pid.is_empty() { None } else { Some(pid.split('<').next()?.parse().ok()?) };
    let (time, mut rest) = word(rest)?;
    // `-n` and `-i` add the syscall's number and the instruction pointer.
    while rest.starts_with('[') && !rest.starts_with("[ Process") {
        rest = rest.split_once("] ")?.1;
    }
    Some((pid, time.parse().ok()?, rest))
}

fn word(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_ascii_start();
    let end = text.bytes().position(|byte| byte == b' ')?;
    Some((&text[..end], text[end..].trim_ascii_start()))
}

fn body(text: &str) -> Option<Body<'_>> {
    let between = |start, end| text.strip_prefix(start)?.strip_suffix(end);
    match text.bytes().next()? {
        b'-' if text.starts_with(Note::PREFIX) => Note::parse(text).map(Body::Note),
        b'-' => between("--- ", " ---").map(Body::Signal),
        b'+' => match between("+++ superseded by execve in pid ", " +++") {
            Some(thread) => thread.parse().ok().map(Body::Superseded),
            None => between("+++ ", " +++").map(Body::Exit),
        },
        b'<' => {
            let (name, rest) = text.strip_prefix("<... ")?.split_once(" resumed>")?;
            Some(Body::Resumed { name, rest })
        }
        b'[' => Some(Body::Remark),
        // The name of the file that a whole syscall returned can end in ` ...>` too.
        _ => Syscall::parse(text).map(Body::Syscall).or_else(|| {
            let (start, _) = text.strip_suffix(" ...>")?.rsplit_once(" <")?;
            split_name(start).map(|_| Body::Unfinished(start))
        }),
    }
}

fn split_name(text: &str) -> Option<(&str, &str)> {
    let end = text.bytes().position(|byte| !is_name(byte)).filter(|&end| end > 0)?;
    Some((&text[..end], text[end..].strip_prefix('(')?))
}

fn is_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'?')
}
