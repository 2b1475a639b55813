//! Approving a server once, and hearing only of what changed: the policy file, the lock and the diff.

pub mod diff;
pub mod lock;
pub mod policy;

pub use crate::textfile;
