//! Starts a newly installed server once, to see whether it works with its dependencies.
//!
//! It is traced like any other start, but no client waits for it. So a proxy too can turn to older
//! dependencies before its client has seen a failure.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::context::RunContext;
use super::files::Tree;
use super::instance::{self, Event};
use crate::mcp::frame::Frame;
use detonate_evidence::error::Result;
use detonate_evidence::paths::DATA;

/// A server that is silent for this long has got past its imports, or is beyond the help of others.
const PATIENCE: Duration = Duration::from_secs(20);

/// The most entries of a data folder that is cleared up after a failed start.
const MAX_ENTRIES: usize = 100_000;

/// Fails if the server ends before it has answered a request. What it has added to `own_data`, a data folder that
/// no other run uses, is then removed: older dependencies may not be able to read what newer ones wrote.
pub(super) async fn start(context: &Arc<RunContext>, own_data: Option<&Path>) -> Result<()> {
    let paths = |data| Tree::open(data, DATA.as_ref()).ok()?.all_paths(MAX_ENTRIES);
    let before = own_data.and_then(paths);
    let outcome = greet(context).await;
    if let (Err(_), Some(data), Some(before)) = (&outcome, own_data, before) {
        // Its processes have ended, so no folder can turn into a symlink. Entries sort after their folder.
        for added in paths(data).unwrap_or_default().iter().rev().filter(|it| !before.contains(*it))
        {
            _ = fs::remove_file(data.join(added)).or_else(|_| fs::remove_dir(data.join(added)));
        }
    }
    outcome
}

async fn greet(context: &Arc<RunContext>) -> Result<()> {
    let (sender, mut events) = mpsc::unbounded_channel();
    let mut server = instance::start(context, &context.surroundings, true, sender);
    let client = json!({ "name": "detonate", "version": env!("CARGO_PKG_VERSION") });
    let params =
        json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
    server.write(Frame::json(
        &json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params }),
    ));
    let is_answer = |frame: &Frame| {
        serde_json::from_slice::<Value>(frame.content()).is_ok_and(|it| it["id"] == 0)
    };
    let answered = timeout(PATIENCE, async {
        loop {
            match events.recv().await {
                Some(Event::Ended(_, ended)) => return Err(ended.fault),
                Some(Event::Output(_, frame)) if is_answer(&frame) => return Ok(()),
                Some(_) => {}
                None => return Ok(()),
            }
        }
    });
    answered.await.unwrap_or(Ok(()))?;
    server.stop();
    while events.recv().await.is_some_and(|event| !matches!(event, Event::Ended(..))) {}
    Ok(())
}
