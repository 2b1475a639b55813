//! Turns an evidence folder into a [`Report`]: attribute each event, then judge it.

mod analyzer;
mod case;
mod conclusion;
mod conversation;
pub mod coverage;
mod event;
mod import;
pub mod injection;
mod ledger;
mod model;
mod network;
pub mod normalise;
mod owner;
mod profile;
mod recent;
pub mod recurrence;
mod reproduce;
pub mod rules;
mod sink;
mod source;
mod tail;
#[cfg(test)]
mod tests;
mod trace;
mod traces;
pub mod traffic;

pub use analyzer::{Analyzer, Update, analyze};
pub use event::{Address, Event, Operands};
pub use model::*;
pub use owner::{Blame, Overlap, Owner, Request};
pub use profile::profile_of;
pub use sink::{Draft, Sink};
pub use source::Source;

pub use detonate_evidence::paths;
pub use detonate_evidence::strace::note::Phase;
