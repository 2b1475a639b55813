//! Starts a newly installed server once, to see whether it works with its dependencies.
//!
//! It is traced like any other start, but no client waits for it. So a proxy too can turn to older
//! dependencies before its client has seen a failure.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::context::RunContext;
use super::instance::{self, Event};
use crate::mcp::frame::Frame;
use detonate_evidence::error::Result;

/// A server that is silent for this long has got past its imports, or is beyond the help of others.
const PATIENCE: Duration = Duration::from_secs(20);

/// Fails if the server ends before it has answered a request.
pub(super) async fn start(context: &Arc<RunContext>) -> Result<()> {
    let (sender, mut events) = mpsc::unbounded_channel();
    let mut server = instance::start(context, true, sender);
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
