//! The Model Context Protocol on stdio: framing, just enough parsing to route, and a driver.

mod client;
pub mod frame;
mod handshake;
mod link;
mod outline;

pub use client::{Client, Failure, Reply};
pub use detonate_evidence::jsonrpc::envelope;
pub use handshake::{Handshake, STATELESS_REVISION, discover_request};
pub use link::{Delivery, Link, Progress, Upstream};
pub use outline::Outline;
