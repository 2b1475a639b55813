//! Runs an MCP server in a sandbox, traces it with eBPF, and reports what each request really did.
//!
//! The command line is the stable interface. `docs/architecture.md` describes how the crates and
//! modules fit. The other crates are re-exported here, so a program needs only this one.

pub mod cli;
pub mod clients;
pub mod console;
pub mod gate;
pub mod gateway;
pub mod mcp;
pub mod package;
pub mod report;
pub mod scan;
pub mod session;
pub mod textfile;

pub use detonate_analysis as analysis;
pub use detonate_broker::{privileged, sandbox, tracer};
pub use detonate_evidence as evidence;
pub use detonate_evidence::{clock, error, strace, text};
