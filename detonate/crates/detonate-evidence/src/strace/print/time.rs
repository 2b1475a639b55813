//! Prints times in strace's forms: the time at the start of a line, a syscall's duration, and the
//! date in a comment after a `timespec`.

use super::Text;
use crate::clock::Timestamp;

const NANOS: u64 = 1_000_000_000;

/// How a line tells its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeStyle {
    /// It does not.
    None,
    /// `-t`: `12:00:59`.
    Clock,
    /// `-tt`: `12:00:59.123456`.
    ClockMicros,
    /// `-ttt`: `1798178000.123456`.
    EpochMicros,
    /// `1798178000.123456789`. Durations have nine decimals too.
    EpochNanos,
}

/// The text of the last second printed, which most lines share.
#[derive(Debug, Default)]
pub(super) struct SecondCache {
    number: Option<u64>,
    text: Text,
}

impl SecondCache {
    pub(super) fn print(&mut self, out: &mut Text, style: TimeStyle, Timestamp(time): Timestamp) {
        if style == TimeStyle::None {
            return;
        }
        let second = time / NANOS;
        if self.number.replace(second) != Some(second) {
            self.text.0.clear();
            match (style, local(second as i64)) {
                (TimeStyle::Clock | TimeStyle::ClockMicros, Some(at)) => self.text.clock(&at),
                _ => self.text.number(second),
            };
        }
        out.0.extend_from_slice(&self.text.0);
        if style != TimeStyle::Clock {
            out.fraction(time, style);
        }
        out.put(" ");
    }
}

fn local(seconds: i64) -> Option<libc::tm> {
    let mut parts = std::mem::MaybeUninit::uninit();
    // SAFETY: both pointers are valid, and the result is null or points to the filled `parts`.
    unsafe { libc::localtime_r(&seconds, parts.as_mut_ptr()).as_ref().copied() }
}

impl Text {
    pub(super) fn seconds(&mut self, nanos: u64, style: TimeStyle) -> &mut Self {
        self.number(nanos / NANOS).fraction(nanos, style)
    }

    fn fraction(&mut self, nanos: u64, style: TimeStyle) -> &mut Self {
        let nanos = (nanos % NANOS) as u32;
        match style {
            TimeStyle::EpochNanos => self.put(".").digits::<9>(nanos),
            _ => self.put(".").digits::<6>(nanos / 1000),
        }
    }

    fn clock(&mut self, at: &libc::tm) -> &mut Self {
        self.display(format_args!("{:02}:{:02}:{:02}", at.tm_hour, at.tm_min, at.tm_sec))
    }

    /// ` /* 2026-01-31T12:00:59.500000+0100 */`, with a `fraction` of `width` digits.
    pub(super) fn date(&mut self, seconds: i64, fraction: u64, width: usize) -> &mut Self {
        let valid = (seconds, fraction) != (0, 0) && fraction < 10u64.pow(width as u32);
        let Some(at) = local(seconds).filter(|_| valid) else { return self };
        let (year, month) = (i64::from(at.tm_year) + 1900, at.tm_mon + 1);
        self.display(format_args!(" /* {year}-{month:02}-{:02}T", at.tm_mday)).clock(&at);
        if fraction != 0 {
            self.display(format_args!(".{fraction:0width$}"));
        }
        let minutes = at.tm_gmtoff / 60;
        self.display(format_args!("{:+05} */", minutes / 60 * 100 + minutes % 60))
    }
}
