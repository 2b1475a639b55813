//! All of detonate that runs as root, and the handles through which the rest asks for it.
//!
//! The *broker* is a process that builds sandboxes and loads the kernel programs for its *caller*,
//! an unprivileged detonate. This crate depends neither on the analysis nor on the gateway, so none
//! of their parsers can run in that process.

mod netlink;
pub mod privileged;
pub mod redirect;
pub mod sandbox;
mod scoped_thread;
pub mod tracer;
