//! `detonate proxy`: connects the MCP client on our stdio to the router.
//!
//! Bytes cross unchanged in both directions, and are copied to the *transcript* as the client sent
//! or saw them. Only `--block-on` and a refusal change a message.

mod block;
mod explain;
mod keeper;
mod live;
mod stdio;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::io::AsyncWriteExt as _;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::timeout;

use self::explain::Explainer;
use self::keeper::Keeper;
pub(super) use self::live::is_notable;
use self::live::{Analysis, Blocker, Live};
use self::stdio::{Input, Output, StdioGuard};
use super::context::RunContext;
use super::message_log::MessageLog;
use super::{Finished, Host, Plan, Session};
use crate::mcp::envelope::Envelope;
use crate::mcp::frame::{Frame, FrameReader};
use crate::mcp::{Delivery, INTERNAL_ERROR, Link, Upstream};
pub use crate::report::keeper::ReportSummary;
use detonate_analysis::Severity;
use detonate_evidence::error::{Error, Result, Status};
use detonate_evidence::{MESSAGES, Party, TRANSCRIPT};

/// How much of the client's input may wait, for a server that is busy or does not read.
const INPUT_WINDOW_BYTES: u32 = 256 << 20;
/// How long the client gets to read the last messages once we are interrupted.
const FINAL_WRITE_TIMEOUT: Duration = Duration::from_millis(200);
/// How long a proxy that cannot start waits for a request to refuse, and the longest that it reads.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);
const REFUSAL_MESSAGE_BYTES: u64 = 1 << 20;

/// Forwards between our stdio and the server until either ends, then writes the report.
///
/// The result of a call with a finding at or above `block_on` is replaced with a tool error.
pub async fn proxy(host: &Host, plan: &Plan, block_on: Option<Severity>) -> Result<Finished> {
    let mut session = host.interruptible(Session::open(host, plan)).await?;
    let (sealed, keeper) = forward(&mut session, plan, block_on).await?;
    if let Some(keeper) = keeper {
        keeper.kill(session.path()).await;
    }
    session.report(sealed).await
}

/// [`proxy`] for a caller that needs no more of the report than its summary. It ends far sooner after a long
/// session, since the analysis that kept the report up to date also finishes it.
pub async fn proxy_with_summary(
    host: &Host,
    plan: &Plan,
    block_on: Option<Severity>,
) -> Result<Finished<ReportSummary>> {
    let mut session = host.interruptible(Session::open(host, plan)).await?;
    let (sealed, keeper) = forward(&mut session, plan, block_on).await?;
    let summary = match keeper {
        Some(keeper) if session.context.is_published() => keeper.finish(session.path()).await,
        // A session in which nothing happened may get no report files at all.
        Some(keeper) => {
            keeper.kill(session.path()).await;
            None
        }
        None => None,
    };
    let Some(summary) = summary else {
        return Ok(session.report(sealed).await?.map(|report| ReportSummary::of(&report)));
    };
    session.context.user_files.remember_own(&summary.made_unasked);
    Ok(sealed.map(|()| summary))
}

/// Forwards until either side ends, and seals the evidence.
async fn forward(
    session: &mut Session,
    plan: &Plan,
    block_on: Option<Severity>,
) -> Result<(Finished<()>, Option<Keeper>)> {
    let host = &session.context.host.clone();
    let context = session.context.clone();
    let transcript = Transcript {
        log: MessageLog::new(context.folder.log(TRANSCRIPT)?).into(),
        context: context.clone(),
    };
    let Link { up, down } = match host.interruptible(session.start(plan)).await {
        Ok(link) => link,
        Err(error) => {
            let outcome = session.stop().await?;
            return Ok((session.seal(outcome, Some(error))?, None));
        }
    };
    let (live, analysis) = Live::start(&context);
    let explainer =
        context.enforcer.clone().map(|enforcer| Explainer::new(enforcer, analysis.clone()));
    let blocker = block_on.map(|threshold| Blocker { analysis: analysis.clone(), threshold });
    let (_restore, input, output) = StdioGuard::take();
    let reader = tokio::spawn(read_client(input, up, transcript.clone()));
    let mut writer =
        tokio::spawn(write_client(output, down, analysis, blocker, explainer, transcript.clone()));
    let all_written = tokio::select! {
        _ = &mut writer => true,
        () = host.interrupted() => false,
    };
    // From here on we may be killed, and the keeper would then write the report.
    if context.is_published() {
        context.report_outdated.notify_one();
    }
    let mut outcome = session.stop().await?;
    if !all_written {
        _ = timeout(FINAL_WRITE_TIMEOUT, &mut writer).await;
    }
    writer.abort();
    reader.abort();
    let keeper = live.stop().await;
    if transcript.log.is_twin_of(&context.messages) {
        // If this fails, both files stay.
        _ = context.folder.share_log(TRANSCRIPT, MESSAGES);
    }
    let error = match outcome.answered {
        true if context.transport.is_hosted() => None,
        true => host.broker_failure().map(|error| error.status(Status::Incomplete)),
        false => outcome.fault.take(),
    };
    Ok((session.seal(outcome, error)?, keeper))
}

/// Answers a client's first request with `error`, since agents show none of a server's stderr.
pub async fn refuse_client(error: &Error) {
    if std::io::IsTerminal::is_terminal(&std::io::stdin()) {
        return;
    }
    let (_restore, input, mut output) = StdioGuard::take();
    let mut reader = FrameReader::new(input, REFUSAL_MESSAGE_BYTES, INPUT_WINDOW_BYTES);
    let remedy = error.remedy.as_ref().map(|remedy| format!("; try: {remedy}")).unwrap_or_default();
    let message = format!("detonate: {}{remedy}", error.message);
    let error = json!({ "code": INTERNAL_ERROR, "message": message });
    let refuse = async {
        while let Ok(Some(frame)) = reader.next().await {
            for (id, method) in
                Envelope::parse(frame.content()).iter().filter_map(Envelope::request)
            {
                let reply =
                    Frame::json(&json!({ "jsonrpc": "2.0", "id": id.value(), "error": error }));
                _ = output.write_all(&reply.bytes).await;
                _ = output.flush().await;
                // A client whose `server/discover` is refused goes on with `initialize`.
                if method != "server/discover" {
                    return;
                }
            }
        }
    };
    _ = timeout(REFUSAL_TIMEOUT, refuse).await;
}

#[derive(Clone)]
struct Transcript {
    context: Arc<RunContext>,
    log: Arc<MessageLog>,
}

impl Transcript {
    fn record(&self, from: Party, frame: &Frame) {
        self.log.append(self.context.clock.now(), from, None, frame);
    }
}

async fn read_client(input: Input, up: UnboundedSender<Upstream>, transcript: Transcript) {
    let mut reader =
        FrameReader::new(input, transcript.context.limits.message_bytes, INPUT_WINDOW_BYTES);
    while let Ok(Some(frame)) = reader.next().await {
        transcript.record(Party::Client, &frame);
        _ = up.send(Upstream::Frame(frame));
    }
}

/// Ends when the router has, or when the client no longer listens.
async fn write_client(
    mut output: Output,
    mut down: UnboundedReceiver<Delivery>,
    mut analysis: Analysis,
    blocker: Option<Blocker>,
    mut explainer: Option<Explainer>,
    transcript: Transcript,
) {
    // A client might take a stray line for a result or a list that has not been checked.
    let drops_strays = blocker.is_some()
        || transcript.context.enforcer.as_ref().is_some_and(|it| it.enforces_lock());
    while let Some(Delivery { mut frame, results, is_stray, .. }) = down.recv().await {
        // Once the client has a result, what the call did is on disk, even if we are killed.
        if !results.is_empty() {
            let RunContext { host, messages, .. } = &*transcript.context;
            if let Some(recorder) = host.recorder() {
                recorder.flush_quickly().await;
            }
            analysis.keep_pace(frame.bytes.len(), messages.length()).await;
            if let Some(explainer) = &mut explainer {
                frame = explainer.explain(&frame, &results).await.unwrap_or(frame);
            }
        }
        let replacements = match &blocker {
            _ if is_stray && drops_strays => Some(block::withhold(&frame)),
            Some(blocker) if !results.is_empty() => block::replace(blocker, &frame, results).await,
            _ => None,
        };
        for frame in replacements.as_deref().unwrap_or(std::slice::from_ref(&frame)) {
            transcript.record(Party::Server, frame);
            if output.write_all(&frame.bytes).await.is_err() || output.flush().await.is_err() {
                return;
            }
        }
    }
}
