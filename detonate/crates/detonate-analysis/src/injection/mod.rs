//! What the rules about injection and a scan's probes both need to know of a server: the folders
//! that it is meant to stay in, and what each tool says that it is for.

pub mod confinement;
pub mod purpose;

use crate::Finding;
#[expect(deprecated, reason = "released paths stay")]
pub use crate::deprecated::Injection;
use crate::rules::{self, Basis};

/// Whether `finding` is of a rule about what an argument made the server do.
pub fn is_about_an_argument(finding: &Finding) -> bool {
    rules::entry(&finding.rule).is_some_and(|entry| entry.basis == Basis::Argument)
}
