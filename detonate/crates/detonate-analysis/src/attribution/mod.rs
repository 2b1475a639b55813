//! Decides who is answerable for each fact.
//!
//! A call is *in flight* from its request to its response. What the server does meanwhile is that
//! call's doing, or the doing of an [`Overlap`] if several are in flight. A process that starts
//! during a call stays tied to that call for life.

mod owner;
mod timeline;

pub use self::owner::strings_in;
pub use self::owner::{Blame, Overlap, Owner, Request};
pub(crate) use self::owner::{has_whole, offers};
pub(crate) use self::timeline::Timeline;
