//! `detonate proxy`: runs as the server in an MCP client's config, with the real one in a sandbox.
//!
//! Stdout belongs to the protocol, and clients hide stderr. So a failure to start is also written
//! to a log, and sent as the answer to the first request.

use super::run_flags::{DEFAULT_OUT, RunFlags};
use crate::analysis::Severity;
use crate::error::Result;
use crate::evidence::Command;
use crate::session::{self, Host};
use crate::{console, evidence};

const EXAMPLES: &str = "\
Examples, as the command of a server in an MCP client's config:
  detonate proxy --mode filesystem
  detonate proxy pypi:mcp-server-time --block-on high
  detonate proxy --env API_KEY --allow-host api.example.com -- npx -y example-mcp

An ordinary user needs one `sudo detonate setup` first. The exit status is the server's.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// Replace the result of a call that has such a finding with an error. This undoes nothing
    #[arg(long, value_name = "SEVERITY")]
    block_on: Option<Severity>,
    #[command(flatten)]
    flags: RunFlags,
}

pub(super) fn run(Args { block_on, flags }: Args) -> Result<u8> {
    let host = Host::new()?;
    console::detach();
    let mut out = flags.out.clone().unwrap_or(DEFAULT_OUT.into());
    host.block_on(async {
        let finished = async {
            let (plan, _) = flags.plan(Command::Proxy, None)?;
            out.clone_from(&plan.out);
            session::proxy(&host, &plan, block_on).await
        };
        let (error, exit) = match finished.await {
            Ok(finished) => {
                if !finished.report.tool_calls.is_empty() {
                    let report = finished.shown.join("report.md");
                    log::info!("{}: see {}", finished.report.verdict, report.display());
                }
                (finished.error, finished.exit)
            }
            Err(error) => (Some(error), None),
        };
        let Some(error) = error else { return Ok(exit.map_or(0, |exit| exit.status())) };
        evidence::log_failure(&out, &error);
        if let Some(exit) = exit {
            console::say(format!("error: {error}\n"));
            return Ok(exit.status());
        } else if !host.is_interrupted() {
            session::refuse_client(&error).await;
        }
        Err(error)
    })
}
