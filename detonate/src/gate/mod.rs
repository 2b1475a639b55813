//! Approving a server once, and hearing only of what changed.
//!
//! The *policy* is a user's settings and accepted findings, a *lock* is a server's approved behaviour,
//! and a *diff* is what a later run does beyond that.

pub mod diff;
pub mod lock;
pub mod policy;

pub use crate::textfile;
