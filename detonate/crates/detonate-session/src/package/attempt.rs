//! What may differ between two tries at installing one server, and the memory of which one worked.
//!
//! The first *attempt* has today's dependencies, and believes each source's static metadata. Another
//! follows if a build learns more, or if the server does not start.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Job;
use super::cache::CacheEntry;
use super::pypi::{self, Lessons};
use super::selection::day_after;
use detonate_evidence::error::Result;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attempt {
    /// The day after the server's release, if its dependencies are to be from before that.
    pub(super) before: Option<String>,
    pub(super) lessons: Lessons,
}

/// The attempt that a server is, and those that could follow it.
#[derive(Debug)]
pub(crate) struct Attempts {
    entry: CacheEntry,
    pub(super) current: Attempt,
    remembered: Option<Attempt>,
    /// The day after its release, if older dependencies may be tried.
    pub(super) release: Option<String>,
    /// The tree in which its builds run, if they do.
    pub(super) built_in: Option<PathBuf>,
}

impl Attempts {
    /// Those of the server `name`, which is made from `inputs`.
    ///
    /// A scan starts from the first, so that it sees each time what a client would get.
    pub(super) fn open(
        job: &Job,
        name: &str,
        inputs: &[&str],
        published: Option<&str>,
    ) -> Result<Self> {
        let entry = CacheEntry::open(name, &[&["attempt"], inputs].concat())?;
        let remembered = entry.read::<Attempt>();
        let current = job.attempt.cloned().or(remembered.clone().filter(|_| !job.asks_registry()));
        let is_locked = job.request.approved.as_ref().is_some_and(|it| !it.warn_only);
        let release =
            published.filter(|_| !is_locked && job.request.before.is_none()).and_then(day_after);
        Ok(Self {
            entry,
            current: current.unwrap_or_default(),
            remembered,
            release,
            built_in: None,
        })
    }

    /// The next, if the builds that have just run learned something.
    pub fn with_lessons(&self) -> Option<Attempt> {
        let mut next = self.current.clone();
        next.lessons.extend(pypi::lessons(self.built_in.as_ref()?));
        (next != self.current).then_some(next)
    }

    /// The one to make if the server fails, unless it is known to start as it is.
    pub fn of_release_date(&self) -> Option<Attempt> {
        let is_proven = self.remembered.as_ref().is_some_and(|it| it.before.is_none());
        let before =
            self.release.clone().filter(|_| !is_proven && self.current.before.is_none())?;
        Some(Attempt { before: Some(before), ..self.current.clone() })
    }

    /// Has later runs begin with this attempt.
    pub fn remember(&self) -> Result<()> {
        let is_worth_keeping = self.release.is_some() || self.current != Attempt::default();
        match is_worth_keeping && self.remembered.as_ref() != Some(&self.current) {
            true => self.entry.write(&self.current),
            false => Ok(()),
        }
    }
}
