//! The many runs that gather in one evidence folder, as the sessions of a proxy in daily use do.
//!
//! The folder shows only its latest run. A [`Summary`] of each tells of the others, and a [`Retention`]
//! removes those that are not worth keeping.

mod compress;
mod retention;
mod show;
mod summary;

pub(crate) use self::compress::compress;
pub use self::retention::{Removed, Retention};
pub use self::show::{Overview, Table};
pub use self::summary::{Cause, Summary};
