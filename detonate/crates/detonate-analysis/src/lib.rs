//! Turns an evidence folder into a [`Report`].
//!
//! ```text
//! evidence ─► ingest ─► facts ─► rules ─► detections ─► store ─► findings ─┬─► report
//!               ▲                                                          └─► live view
//!           attribution
//! ```
//!
//! A *fact* is one thing that the evidence shows: a syscall, a message of the server's, a piece of
//! traffic. Its [`Owner`] is the call that is answerable for it, or else the server. A *rule* reads
//! facts and gives *detections*, which are typed. The store merges repeats, and a [`Finding`] is such
//! a merged detection in its final form, with its sentence. An [`Observation`] is a fact as a report
//! lists it, whether or not a rule objects. The [`Profile`] sums up what the server ordinarily does, so
//! that findings can be the exceptions.

mod analyzer;
mod attribution;
mod claims;
pub mod coverage;
pub mod definition;
mod deprecated;
mod fact;
mod finding;
mod ingest;
pub mod injection;
mod lists;
mod memory;
mod model;
mod noise;
pub mod normalise;
mod recent;
pub mod recurrence;
pub mod refusals;
pub mod rules;
pub mod schema;
mod state;
mod store;
mod summary;
#[cfg(test)]
mod tests;

pub use analyzer::{Analyzer, analyze, analyze_with_exceptions};
pub use attribution::{Blame, Overlap, Owner, Request, strings_in};
pub use claims::Claims;
#[expect(deprecated, reason = "released paths stay")]
pub use deprecated::{Draft, Sink, traffic};
pub use detonate_evidence::paths;
pub use detonate_evidence::strace::note::Phase;
pub use fact::{Address, Event, Operands};
pub use ingest::Source;
pub use memory::Replacement;
pub use model::*;
pub use store::Update;
pub use summary::profile_of;
