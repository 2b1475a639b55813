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
