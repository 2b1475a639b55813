//! The broker, which is the part of detonate that needs root, and the handles through which the rest
//! asks for its work.
//!
//! The *broker* is a process that builds sandboxes and loads the kernel programs for its *caller*,
//! an unprivileged detonate. This crate depends neither on the analysis nor on the gateway, so none
//! of their parsers can run in that process.

mod netlink;
pub mod privileged;
pub mod redirect;
pub mod sandbox;
