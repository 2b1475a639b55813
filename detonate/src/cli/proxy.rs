//! `detonate proxy`: runs as the server in an MCP client's config, with the real one in a sandbox.
//!
//! Stdout belongs to the protocol, and clients hide stderr. So a failure to start is also written
//! to a log, and sent as the answer to the first request.

use std::path::Path;

use super::enforce_flags::EnforceFlags;
use super::keep_flags::KeepFlags;
use super::run_flags::{DEFAULT_OUT, RunFlags};
use crate::analysis::Severity;
use crate::clients::state_folder;
use crate::error::{Result, Status};
use crate::evidence::Command;
use crate::package::folder_name;
use crate::session::{self, Host};
use crate::{console, evidence};

const EXAMPLES: &str = "\
Examples, as the command of a server in an MCP client's config:
  detonate proxy --mode filesystem
  detonate proxy pypi:mcp-server-time --block-on high
  detonate proxy --secret API_KEY@api.example.com -- npx -y example-mcp
  detonate proxy --enforce locks/example.lock -- npx -y example-mcp

An ordinary user needs one `sudo detonate setup` first. The exit status is the server's.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// Replace the result of a call that has such a finding with an error. This undoes nothing
    #[arg(long, value_name = "SEVERITY")]
    block_on: Option<Severity>,
    /// Keep the evidence in $XDG_STATE_HOME/detonate/NAME, or ~/.local/state/detonate/NAME
    #[arg(long, value_name = "NAME", conflicts_with = "out")]
    state: Option<String>,
    /// What `wrap --remote` records of a hosted server's entry, for `unwrap`
    #[arg(long, hide = true)]
    replaces: Option<String>,
    #[command(flatten)]
    enforce: EnforceFlags,
    #[command(flatten)]
    flags: RunFlags,
    #[command(flatten)]
    keep: KeepFlags,
}

pub(super) fn run(Args { block_on, state, enforce, mut flags, keep, .. }: Args) -> Result<u8> {
    let host = Host::new()?;
    console::detach();
    if let Some(name) = state {
        flags.out = Some(state_folder()?.join(folder_name(&name)));
    }
    let mut out = flags.out.clone().unwrap_or(DEFAULT_OUT.into());
    host.block_on(async {
        let finished = async {
            let (mut plan, _) = flags.plan(Command::Proxy, None)?;
            out.clone_from(&plan.out);
            enforce.apply(&mut plan)?;
            // At the start too, since an agent may kill us before the end.
            let folder = plan.out.clone();
            let first = std::thread::spawn(move || remove_old_runs(keep, &folder));
            let finished = session::proxy_with_summary(&host, &plan, block_on).await;
            _ = first.join();
            remove_old_runs(keep, &plan.out);
            finished
        };
        let (error, exit, connected) = match finished.await {
            Ok(finished) => {
                if finished.report.calls > 0 {
                    let report = finished.shown.join("report.md");
                    log::info!("{}: see {}", finished.report.verdict, report.display());
                }
                (finished.error, finished.exit, finished.connected)
            }
            Err(error) => (Some(error), None, false),
        };
        // A server whose end was not seen has no status to pass on.
        let unknown = if connected { Status::Incomplete } else { Status::Clean };
        let Some(error) = error else {
            return Ok(exit.map_or(unknown as u8, |exit| exit.status()));
        };
        evidence::log_failure(&out, &error);
        if let Some(exit) = exit.filter(|_| !connected) {
            console::say(format!("error: {error}\n"));
            return Ok(exit.status());
        } else if !host.is_interrupted() && !connected {
            session::refuse_client(&error).await;
        }
        Err(error)
    })
}

fn remove_old_runs(keep: KeepFlags, out: &Path) {
    if let Err(error) = keep.retention().apply(out) {
        log::warn!("{}", error.message);
    }
}
