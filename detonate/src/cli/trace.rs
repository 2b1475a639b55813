//! `detonate trace`: starts a server, lists its tools, and makes the calls that `--call` names.
//!
//! The handshake, the tools and the results go to stdout as one JSON document. The summary of the
//! report goes to stderr.

use serde_json::{Value, json};

use super::run_flags::{DEFAULT_OUT, RunFlags, needs_the_sinkhole};
use super::values;
use crate::error::{Error, Result};
use crate::evidence::secrets::{Mask as _, Masker};
use crate::evidence::{Command, Condition, GapKind, Network, Shape};
use crate::mcp::{Client, Failure};
use crate::session::{self, Host, Mode};
use crate::text::likely;

const EXAMPLES: &str = r#"Examples:
  sudo detonate trace
  sudo detonate trace --mode adversarial_network
  sudo detonate trace pypi:mcp-server-time --call 'get_current_time={"timezone": "UTC"}'
  sudo detonate trace dir:my-server --call list_notes -- node index.js"#;

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// Call a tool, with a JSON object as its arguments. Calls are made in order
    #[arg(long, value_name = "TOOL[=JSON]", value_parser = values::call)]
    call: Vec<(String, Value)>,
    /// Start from a scan's sample files and decoy folders, to reproduce one of its findings
    #[arg(long)]
    decoys: bool,
    /// Offer the server roots, sampling and elicitation, with made-up answers
    #[arg(long)]
    client_features: bool,
    /// Change the server's surroundings as one of a scan's extra passes does
    #[arg(long)]
    condition: Option<Condition>,
    /// The form of the answers that the gateway makes up
    #[arg(long, value_name = "SHAPE", default_value = "empty")]
    answers: Shape,
    #[command(flatten)]
    flags: RunFlags,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let Args { mut call, decoys, client_features, condition, answers, mut flags } = args;
    let host = Host::new()?;
    if !flags.names_a_server() {
        flags.mode = Some(Mode::Filesystem);
        flags.out.get_or_insert(DEFAULT_OUT.into());
    }
    if let Some((tool, arguments)) = flags.mode.filter(|_| call.is_empty()).map(Mode::call) {
        call.push((tool.to_owned(), arguments));
    }
    let (mut plan, _) = flags.plan(Command::Trace, None)?;
    (plan.fresh_data, plan.samples, plan.decoys) = (decoys, decoys, decoys);
    (plan.calls, plan.client_features) = (Some(call.len()), client_features);
    (plan.condition, plan.shape) = (condition, answers);
    if plan.network != Network::Sinkhole && condition.is_some_and(|it| !it.moves_clock()) {
        return Err(needs_the_sinkhole("this --condition"));
    }

    let mut document = json!({ "handshake": null, "tools": [], "results": [] });
    let mut masker = Masker::default();
    let finished =
        host.block_on(session::drive(&host, &plan, async |run, client, handshake| {
            masker.clone_from(run.masker());
            document["handshake"] = handshake.0;
            list_and_call(client, &call, &mut document).await
        }))?;
    let mut printed = Ok(());
    if finished.connected {
        document.mask(&masker);
        let text = serde_json::to_string_pretty(&document).unwrap_or_default();
        printed = crate::console::try_print(crate::text::inert_json(&text) + "\n");
    }
    let status = super::summary::show(&finished, plan.fail_on, crate::console::say)?;
    printed.map(|()| status)
}

/// Fills in `document` as it goes, so that an interrupted run still prints what it has. Every call
/// is made, and the first that got no answer is the error.
async fn list_and_call(
    client: &mut Client,
    calls: &[(String, Value)],
    document: &mut Value,
) -> Result<()> {
    let listed = client.list_tools().await;
    let tools = listed.unwrap_or_else(|failure| {
        client.record_gap(GapKind::ToolsUnlisted, format!("tools/list failed: {failure}"));
        Vec::new()
    });
    let names: Vec<String> =
        tools.iter().filter_map(|tool| Some(tool["name"].as_str()?.into())).collect();
    document["tools"] = tools.into();
    let mut first_error = None;
    for (tool, arguments) in calls {
        if !names.contains(tool) {
            let nearest = likely(tool, names.iter().map(String::as_str));
            let hint = nearest.map(|name| format!("; the nearest is `{name}`")).unwrap_or_default();
            log::warn!("the server lists no tool `{tool}`{hint}");
        }
        let (result, error) = make_call(client, tool, arguments).await;
        if let Value::Array(results) = &mut document["results"] {
            results.push(result);
        }
        first_error = first_error.or(error);
    }
    first_error.map_or(Ok(()), Err)
}

/// The call's entry in `results`, and the error if the server gave no answer.
async fn make_call(client: &mut Client, tool: &str, arguments: &Value) -> (Value, Option<Error>) {
    let mut entry = json!({ "id": client.last_id() + 1, "tool": tool, "arguments": arguments });
    let failure = match client.call(tool, arguments).await {
        Ok(result) => {
            entry["result"] = result;
            return (entry, None);
        }
        Err(Failure::Refused(error)) => {
            entry["error"] = error;
            return (entry, None);
        }
        Err(failure) => failure,
    };
    entry["error"] = json!({ "message": failure.to_string() });
    let message = format!("the call of `{tool}` failed: {failure}");
    let error = match failure {
        Failure::Gone(error) => Error { message, ..error },
        Failure::Timeout(_) => Error::new(message).remedy("a longer --timeout"),
        _ => Error::new(message).remedy("a higher --max-message or --max-depth"),
    };
    (entry, Some(error))
}
