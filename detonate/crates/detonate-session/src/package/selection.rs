//! Says which releases a mirror offers. That is how a lock file, a lock of ours and `--before` all
//! steer npm and pip alike.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use pep440_rs::Version;

use detonate_evidence::error::{Error, Result};

/// A project's parts are published one after another, so a release's date reaches this far past it.
const RELEASE_WINDOW: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// The releases that may be installed.
#[derive(Clone, Debug, Default)]
pub(super) struct Selection {
    /// Only those published before this day, as `YYYY-MM-DD` in UTC.
    pub before: Option<String>,
    /// For a package that is here, only these versions.
    pins: BTreeMap<String, BTreeSet<String>>,
}

/// PyPI takes all spellings of a name that give the same for one.
pub(super) fn normalised(name: &str) -> String {
    let words = name.split(['-', '_', '.']).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_lowercase()
}

impl Selection {
    pub fn new(before: Option<String>) -> Self {
        Self { before, pins: BTreeMap::new() }
    }

    /// The same, with each name of `pins` held to the versions that it has there.
    pub fn pinned<S: AsRef<str>>(&self, pins: impl IntoIterator<Item = (S, S)>) -> Self {
        let mut selection = self.clone();
        for (name, version) in pins {
            let versions = selection.pins.entry(normalised(name.as_ref())).or_default();
            versions.insert(version.as_ref().to_owned());
        }
        selection
    }

    pub fn has_pins(&self) -> bool {
        !self.pins.is_empty()
    }

    /// `published` is in RFC 3339. A release with no date is taken to be old enough.
    pub fn admits(&self, name: &str, version: &str, published: Option<&str>) -> bool {
        let is_same = |pin: &String| {
            pin == version || pin.parse::<Version>().is_ok_and(|it| version.parse() == Ok(it))
        };
        match self.pins.get(&normalised(name)) {
            Some(pins) => pins.iter().any(is_same),
            None => published.zip(self.before.as_deref()).is_none_or(|(time, day)| time < day),
        }
    }
}

/// Fails unless `text` is a day, as `YYYY-MM-DD`.
pub(super) fn check_day(text: &str) -> Result<()> {
    let refusal = Error::usage(format!("--before {text}: that is not a date"));
    let time = humantime::parse_rfc3339(&format!("{text}T00:00:00Z"));
    time.map(drop).map_err(|_| refusal.remedy("a day, such as 2025-06-30"))
}

/// The `--before` that gives the dependencies of a release from `published`, unless those are today's.
pub(super) fn day_after(published: &str) -> Option<String> {
    let seconds = published.get(.."YYYY-MM-DDTHH:MM:SS".len())?;
    let time = humantime::parse_rfc3339_weak(seconds).ok()? + RELEASE_WINDOW + DAY;
    let day = |time| humantime::format_rfc3339(time).to_string()[.."YYYY-MM-DD".len()].to_owned();
    (time < SystemTime::now() + DAY).then(|| day(time)).filter(|it| *it <= day(SystemTime::now()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pin_decides_for_its_package_and_the_date_for_the_rest() {
        let selection = Selection::new(Some("2025-01-02".into())).pinned([("My_Lib", "1.0")]);
        assert!(selection.admits("my-lib", "1.0.0", Some("2026-01-01T00:00:00Z")));
        assert!(!selection.admits("my.lib", "1.1", Some("2020-01-01T00:00:00Z")));
        assert!(selection.admits("other", "1", Some("2025-01-01T23:59:59.9Z")));
        assert!(!selection.admits("other", "2", Some("2025-01-02T00:00:00Z")));
        assert!(selection.admits("other", "3", None));
    }

    #[test]
    fn a_release_date_covers_what_was_published_along_with_it() {
        assert_eq!(day_after("2025-04-25T08:27:27.459457Z").unwrap(), "2025-04-26");
        assert_eq!(day_after("2024-12-31T23:30:00.000Z").unwrap(), "2025-01-02");
        let now = humantime::format_rfc3339(SystemTime::now()).to_string();
        for recent in [&now, "9999-12-31T23:59:59Z", "soon"] {
            assert_eq!(day_after(recent), None, "{recent}");
        }
    }
}
