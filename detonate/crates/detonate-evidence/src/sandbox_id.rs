//! The number that ties a sandbox's messages, syscalls and traffic together.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One sandbox of a run. The stored formats hold it as a number, in fields called `scope`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct SandboxId(pub u32);

impl From<u32> for SandboxId {
    fn from(number: u32) -> Self {
        Self(number)
    }
}

impl From<SandboxId> for u32 {
    fn from(id: SandboxId) -> Self {
        id.0
    }
}

impl fmt::Display for SandboxId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl SandboxId {
    /// The name of its trace, if that is a file of its own with this `prefix`.
    pub fn trace(self, prefix: &str) -> String {
        format!("{prefix}{self}.strace")
    }

    /// The sandbox whose own trace has this `name`.
    pub fn of_trace(name: &str) -> Option<Self> {
        let prefixes = [crate::CALL_TRACE_PREFIX, crate::SIDE_TRACE_PREFIX];
        let rest = prefixes.into_iter().find_map(|prefix| name.strip_prefix(prefix))?;
        rest.strip_suffix(".strace")?.parse().ok().map(Self)
    }
}
