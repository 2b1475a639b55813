//! Just enough of JSON-RPC to tell which request a line makes or answers.
//!
//! The proxy routes by this and the analysis attributes by it, so the two cannot read a line
//! differently.

pub mod envelope;
mod long_line;

pub use long_line::{LongLine, depth_of};
