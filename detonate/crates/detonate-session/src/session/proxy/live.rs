//! The live view: follows a proxy's evidence as it is written, off the path that messages take.
//!
//! One [`Analyzer`] serves both the lines on stderr and `--block-on`, and it is the same code that
//! builds the report. So all three give a finding the same severity.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::refresh::{remove_half_written, rewrite_reports};
use crate::mcp::envelope::Id;
use crate::session::context::RunContext;
use detonate_analysis::{Analyzer, Finding, Severity};
use detonate_evidence::Gap;
use detonate_evidence::error::{Error, Result};

/// Calls that end within this time are read together.
const BATCH: Duration = Duration::from_millis(50);

/// Asks for the findings of a call.
type Question = (Id, oneshot::Sender<Result<Evidence>>);

/// What counts against a call.
struct Evidence {
    findings: Vec<Finding>,
    gap: Option<Gap>,
}

pub(super) struct Live {
    stop: oneshot::Sender<()>,
    follower: JoinHandle<()>,
    reporter: JoinHandle<()>,
    folder: PathBuf,
}

/// A way to ask the live analysis about a call.
#[derive(Clone)]
pub(super) struct Analysis(UnboundedSender<Question>);

impl Analysis {
    async fn ask(&self, call: Id) -> Result<Evidence> {
        let (answer, answered) = oneshot::channel();
        _ = self.0.send((call, answer));
        answered.await.map_err(|_| Error::new("the run has ended"))?
    }

    /// Waits until all that `call` did has been analysed.
    pub async fn catch_up(&self, call: Id) {
        _ = self.ask(call).await;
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
        let ((questions, asked), (stop, stopped)) = (mpsc::unbounded_channel(), oneshot::channel());
        let (runtime, folder) = (context.host.background(), context.folder.path().to_owned());
        let reporter = runtime.spawn(rewrite_reports(context.clone()));
        let following = follow(context.clone(), asked, stopped);
        // Analysis blocks, so it has a thread of its own.
        let follower = tokio::task::spawn_blocking(move || runtime.block_on(following));
        (Self { stop, follower, reporter, folder }, Analysis(questions))
    }

    /// Tells the last calls. No report is written after this.
    pub async fn stop(self) {
        self.reporter.abort();
        drop(self.stop);
        _ = tokio::join!(self.follower, self.reporter);
        remove_half_written(&self.folder);
    }
}

/// Reads the evidence whenever it has grown or there is a question, and a last time at `stop`.
async fn follow(
    context: Arc<RunContext>,
    mut questions: UnboundedReceiver<Question>,
    mut stop: oneshot::Receiver<()>,
) {
    let mut analyzer = Analyzer::open(context.folder.path());
    analyzer.iter_mut().for_each(Analyzer::forget);
    loop {
        let grown = async {
            context.evidence_changed.notified().await;
            sleep(BATCH).await;
        };
        let (question, is_last) = tokio::select! {
            biased;
            Some(question) = questions.recv() => (Some(question), false),
            _ = &mut stop => (None, true),
            () = grown => (None, false),
        };
        context.host.flush().await;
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
