//! Drives the real binary against the real kernel, engine, servers and clients.
//!
//! These tests need root and what `cargo xtask test` installs and starts. They fail without it.

mod container;
mod enforce;
mod gate;
mod gateway;
mod report;
mod sandbox;
mod scan;
mod session;
mod sources;
mod support;
mod tracer;
mod transport;
mod verdict;
