//! What the analysis learns of a run as its facts go by: the answers to the three questions that the
//! rules ask of an action.
//!
//! - *Whose data?* [`Files`] tells the user's files from the server's own, and [`Given`] holds the values
//!   of recent calls.
//! - *Where to?* [`Destinations`] tells a named host and the server's own from any other, and
//!   [`Contacts`] sums up what each received.
//! - *Who asked?* [`asked`] reads that from a call's arguments.
//!
//! Each part bounds its own size.

pub(crate) mod asked;
mod clock;
mod contacts;
mod destinations;
mod files;
mod given;
mod guards;
mod placement;
mod replacement;

pub(crate) use self::clock::Unmoved;
pub(crate) use self::contacts::{Contacted, Contacts, peer};
pub(crate) use self::destinations::Destinations;
pub(crate) use self::files::{Files, Whose, is_gits};
pub(crate) use self::given::{Carried, Given, Words, readable};
pub(crate) use self::guards::{Bound, Guards};
pub(crate) use self::placement::{Placement, is_service, signs_for};

pub use self::replacement::Replacement;
