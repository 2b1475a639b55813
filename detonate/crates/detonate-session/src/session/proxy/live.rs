//! The live view: follows a proxy's evidence as it is written, off the path that messages take.
//!
//! One [`Analyzer`] serves both the lines on stderr and `--block-on`, and it is the same code that
//! builds the report. So all three give a finding the same severity.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::keeper::Keeper;
use crate::mcp::envelope::Id;
use crate::report::keeper::Notice;
use crate::session::context::RunContext;
use detonate_analysis::{Analyzer, Finding, Severity};
use detonate_evidence::Gap;
use detonate_evidence::error::{Error, Result};

/// Calls that end within this time are read together.
const BATCH: Duration = Duration::from_millis(50);
/// How far the analysis may fall behind the message log before long results wait for it. What is left when the
/// session ends delays the exit.
const BACKLOG_BYTES: u64 = 1 << 20;
/// The shortest result that waits, and the longest wait for each of its bytes.
const LONG_RESULT_BYTES: usize = 16 << 10;
const WAIT_PER_BYTE: Duration = Duration::from_nanos(250);

/// Asks for the findings of a call.
type Question = (Id, oneshot::Sender<Result<Evidence>>);

/// What counts against a call.
struct Evidence {
    findings: Vec<Finding>,
    gap: Option<Gap>,
}

pub(super) struct Live {
    /// Dropping it is the signal.
    stop: watch::Sender<()>,
    follower: JoinHandle<()>,
    keeper: JoinHandle<Option<Keeper>>,
}

/// A way to ask the live analysis about a call.
#[derive(Clone)]
pub(super) struct Analysis {
    questions: UnboundedSender<Question>,
    /// How much of the message log the live view and the keeper have each read.
    analysed: [watch::Receiver<u64>; 2],
}

impl Analysis {
    async fn ask(&self, call: Id) -> Result<Evidence> {
        let (answer, answered) = oneshot::channel();
        _ = self.questions.send((call, answer));
        answered.await.map_err(|_| Error::new("the run has ended"))?
    }

    /// Waits until all that `call` did has been analysed.
    pub async fn catch_up(&self, call: Id) {
        _ = self.ask(call).await;
    }

    /// Slows a flood of long results to the pace of the analysis. One of `bytes` is about to go to the client, and
    /// the message log is `logged` long.
    pub async fn keep_pace(&mut self, bytes: usize, logged: u64) {
        if bytes < LONG_RESULT_BYTES {
            return;
        }
        let due = logged.saturating_sub(BACKLOG_BYTES + bytes as u64);
        let caught_up = async {
            for analysed in &mut self.analysed {
                _ = analysed.wait_for(|&length| length >= due).await;
            }
        };
        _ = timeout(WAIT_PER_BYTE * bytes.try_into().unwrap_or(u32::MAX), caught_up).await;
    }
}

/// Says what `--block-on` holds against a call.
pub(super) struct Blocker {
    pub analysis: Analysis,
    pub threshold: Severity,
}

impl Blocker {
    /// The findings of `call` that reach the threshold, once all that it did is analysed. If there is
    /// none, a gap that could hide one is an error.
    pub async fn findings(&self, call: Id) -> Result<Vec<Finding>> {
        let Evidence { mut findings, gap } = self.analysis.ask(call).await?;
        findings.retain(|finding| finding.severity >= self.threshold && finding.accepted.is_none());
        gap.filter(|_| findings.is_empty()).map_or(Ok(findings), |gap| Err(Error::new(gap.detail)))
    }
}

impl Live {
    pub fn start(context: &Arc<RunContext>) -> (Self, Analysis) {
        let ((questions, asked), stop) = (mpsc::unbounded_channel(), watch::Sender::new(()));
        let [(view, by_view), (keeper, by_keeper)] = [0, u64::MAX].map(watch::channel);
        let runtime = context.host.background();
        let keeper = runtime.spawn(inform_keeper(context.clone(), keeper, stop.subscribe()));
        let following = follow(context.clone(), asked, view, stop.subscribe());
        // Analysis blocks, so it has a thread of its own.
        let follower = tokio::task::spawn_blocking(move || runtime.block_on(following));
        (Self { stop, follower, keeper }, Analysis { questions, analysed: [by_view, by_keeper] })
    }

    /// Tells the last calls. Gives the keeper of the report, if there has been anything to report.
    pub async fn stop(self) -> Option<Keeper> {
        drop(self.stop);
        tokio::join!(self.follower, self.keeper).1.ok().flatten()
    }
}

/// Starts the keeper when the report is first outdated, and from then on tells it of new evidence.
async fn inform_keeper(
    context: Arc<RunContext>,
    analysed: watch::Sender<u64>,
    mut stop: watch::Receiver<()>,
) -> Option<Keeper> {
    tokio::select! {
        () = context.report_outdated.notified() => {}
        _ = stop.changed() => return None,
    }
    let keeper = Keeper::start(context.folder.path(), analysed);
    let mut keeper =
        keeper.inspect_err(|cause| log::warn!("cannot rewrite the report: {cause}")).ok()?;
    let mut is_outdated = true;
    loop {
        let notice = Notice { logged: context.messages.length(), is_outdated };
        let informed = async {
            keeper.notify(&notice).await;
            tokio::select! {
                () = context.report_outdated.notified() => true,
                () = context.analysis_due.notified() => false,
            }
        };
        is_outdated = tokio::select! {
            is_outdated = informed => is_outdated,
            _ = stop.changed() => return Some(keeper),
        };
    }
}

/// Reads the evidence whenever it has grown or there is a question, and a last time at `stop`.
async fn follow(
    context: Arc<RunContext>,
    mut questions: UnboundedReceiver<Question>,
    analysed: watch::Sender<u64>,
    mut stop: watch::Receiver<()>,
) {
    let mut analyzer = Analyzer::open(context.folder.path());
    analyzer.iter_mut().for_each(Analyzer::forget);
    loop {
        let is_behind = context.messages.length() > *analysed.borrow() + BACKLOG_BYTES / 4;
        let grown = async {
            if !is_behind {
                context.evidence_changed.notified().await;
                sleep(BATCH).await;
            }
        };
        let (question, is_last) = tokio::select! {
            biased;
            Some(question) = questions.recv() => (Some(question), false),
            _ = stop.changed() => (None, true),
            () = grown => (None, false),
        };
        let logged = context.messages.length();
        context.host.flush().await;
        if question.is_none() {
            context.analysis_due.notify_one();
        }
        match analyzer.as_mut().map(Analyzer::poll) {
            Ok(Ok(updates)) => {
                for update in &updates {
                    crate::console::say(crate::report::call_line(update));
                    if let Some((enforcer, call)) =
                        context.enforcer.as_ref().zip(update.call.as_ref())
                    {
                        enforcer.review(call, update.request_id.clone().and_then(Id::new));
                    }
                    context.report_outdated.notify_one();
                    if update.findings.iter().any(is_notable) {
                        context.publish_once();
                    }
                }
            }
            Ok(Err(error)) => {
                log::warn!("the live view has stopped: {}", error.message);
                analyzer = Err(error);
            }
            Err(_) => {}
        }
        analysed.send_replace(logged);
        if let Some((call, answer)) = question {
            _ = answer.send(evidence_of(&call, &analyzer, &context));
        }
        if is_last {
            return;
        }
    }
}

/// Whether a session is worth showing for this finding, even if it has had no call.
pub(in crate::session) fn is_notable(finding: &Finding) -> bool {
    finding.severity >= Severity::Medium && finding.accepted.is_none()
}

/// What is known of a call, or why nothing can be.
fn evidence_of(call: &Id, analyzer: &Result<Analyzer>, context: &RunContext) -> Result<Evidence> {
    let analyzer = analyzer.as_ref().map_err(Error::clone)?;
    let mut stopped = context.folder.stopped_logs().into_iter();
    if let Some((_, gap)) = stopped.find(|(name, _)| name != detonate_evidence::STDERR) {
        return Err(Error::new(gap.detail));
    }
    let findings = analyzer.findings_of(call);
    let findings = findings.ok_or_else(|| Error::new("the evidence does not show its end"))?;
    Ok(Evidence { findings, gap: analyzer.gap_of(call) })
}
