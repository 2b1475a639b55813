//! One clock for syscalls and messages.
//!
//! The kernel programs stamp events with `CLOCK_MONOTONIC`. Messages use the same clock, and both
//! become wall time through one offset taken at the start, so a step of the system's time cannot
//! reorder a run.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const NANOS: u64 = 1_000_000_000;
/// A longer time is lowered to this, so that adding it to an `Instant` cannot overflow.
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// Nanoseconds since the Unix epoch. As text and in JSON: `"1798178000.123456789"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub u64);

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:09}", self.0 / NANOS, self.0 % NANOS)
    }
}

/// The text is not seconds with at most nine decimals.
#[derive(Debug, PartialEq, Eq)]
pub struct BadTimestamp;

impl FromStr for Timestamp {
    type Err = BadTimestamp;

    fn from_str(text: &str) -> Result<Self, BadTimestamp> {
        let dot = text.bytes().position(|byte| byte == b'.').ok_or(BadTimestamp)?;
        let (seconds, fraction) = (&text[..dot], &text[dot + 1..]);
        let number = |digits: &str| digits.parse::<u64>().ok().filter(|_| !digits.starts_with('+'));
        let parse = || {
            let scale = 10u64.pow(9usize.checked_sub(fraction.len())? as u32);
            number(seconds)?.checked_mul(NANOS)?.checked_add(number(fraction)? * scale)
        };
        parse().map(Self).ok_or(BadTimestamp)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Cow::<str>::deserialize(deserializer)?;
        text.parse().map_err(|_| serde::de::Error::custom("expected a time in epoch seconds"))
    }
}

impl schemars::JsonSchema for Timestamp {
    fn schema_name() -> Cow<'static, str> {
        "Timestamp".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": "string", "pattern": "^[0-9]+\\.[0-9]{9}$" })
    }
}

/// Converts the kernel's monotonic time to wall time.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    offset: u64,
}

impl Clock {
    /// Fixes the offset between the two clocks.
    pub fn start() -> Self {
        let offset = read(ClockId::CLOCK_REALTIME).wrapping_sub(read(ClockId::CLOCK_MONOTONIC));
        Self { offset }
    }

    /// The present moment.
    pub fn now(self) -> Timestamp {
        self.at(read(ClockId::CLOCK_MONOTONIC))
    }

    /// The wall time of a `CLOCK_MONOTONIC` reading, in nanoseconds.
    pub fn at(self, monotonic: u64) -> Timestamp {
        Timestamp(monotonic.wrapping_add(self.offset))
    }
}

fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock).expect("Linux always has the monotonic and real-time clocks");
    Duration::from(time).as_nanos() as u64
}

/// A time above zero, as a user writes it: `90s`, `2m`, `500ms`, or a number of seconds.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    (seconds.or_else(|| humantime::parse_duration(text).ok()))
        .filter(|duration| !duration.is_zero())
        .map(|duration| duration.min(YEAR))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_the_precisions_that_strace_prints() {
        assert_eq!("12.000034".parse(), Ok(Timestamp(12_000_034_000)));
        assert_eq!("12.000000034".parse::<Timestamp>().unwrap().to_string(), "12.000000034");
        for bad in ["12", "12.", ".5", "1.0000000001", "-1.0", "99999999999999.0"] {
            assert_eq!(bad.parse::<Timestamp>(), Err(BadTimestamp), "{bad}");
        }
    }
}
