//! Runs an MCP server in a sandbox, traces it with eBPF, and reports what each request really did.
//!
//! The command line is the stable interface. `docs/architecture.md` describes how the crates and
//! modules fit. The other crates are re-exported here, so a program needs only this one.

pub mod cli;
pub mod clients;
pub mod gate;
pub mod scan;
pub mod textfile;

pub use detonate_analysis as analysis;
pub use detonate_broker::{privileged, sandbox};
pub use detonate_evidence as evidence;
pub use detonate_evidence::{clock, error, strace, text};
pub use detonate_session::{
    console, enforce, gateway, mcp, package, report, runs, session, transport,
};
pub use detonate_tracer as tracer;
