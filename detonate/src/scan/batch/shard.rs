//! Shares out a list among processes or machines.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// `I/N`: every Nth entry, from the Ith.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Shard {
    pub(super) index: usize,
    pub(super) count: usize,
}

impl Shard {
    /// Whether the entry at `position`, counted from 0, is in it.
    pub fn holds(self, position: usize) -> bool {
        position % self.count + 1 == self.index
    }

    /// The positions that it holds in a list of `length` entries.
    pub(super) fn positions(self, length: usize) -> impl ExactSizeIterator<Item = usize> {
        (self.index - 1..length).step_by(self.count)
    }

    pub(super) fn is_valid(self) -> bool {
        (1..=self.count).contains(&self.index)
    }
}

impl Default for Shard {
    fn default() -> Self {
        Self { index: 1, count: 1 }
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('/').and_then(|(index, count)| {
            Some(Self { index: index.trim().parse().ok()?, count: count.trim().parse().ok()? })
        });
        let shard = parts.filter(|shard| shard.is_valid());
        shard.ok_or("give I/N with I from 1 to N, such as 2/4")
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}
