//! Runs an MCP server in a sandbox, traces it with eBPF, and reports what each request really did.
//!
//! The command line is the stable interface. `docs/architecture.md` describes how the modules fit.

pub mod analysis;
pub mod cli;
pub mod clients;
pub mod clock;
pub mod console;
mod draft;
pub mod error;
pub mod evidence;
pub mod gate;
pub mod gateway;
pub mod mcp;
pub mod package;
pub mod privileged;
pub mod report;
pub mod sandbox;
pub mod scan;
pub mod session;
pub mod strace;
pub mod text;
pub mod textfile;
pub mod tracer;
