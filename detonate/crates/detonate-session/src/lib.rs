//! Runs one server from its source to its report, with no privilege of its own.
//!
//! A *session* is one run in progress. It fetches the server's [`package`], has the broker build its
//! sandboxes, routes [`mcp`] messages between them and a client, answers their traffic in the
//! [`gateway`], and ends by writing the [`report`].

pub mod console;
pub mod enforce;
pub mod gateway;
pub mod mcp;
pub mod package;
pub mod report;
pub mod runs;
pub mod session;
pub mod stamp;
pub mod transport;
