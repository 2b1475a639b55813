//! What a tracer could miss, each case done by a program and looked for in the trace.
//!
//! These tests need only root, cgroup v2 and the test program, so they run in a minimal virtual
//! machine too.

mod files;
mod harness;
mod network;
mod processes;
mod recording;
mod strace;
