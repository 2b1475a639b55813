//! Follows the evidence off the forwarding path: tells each call as it ends, and keeps the report fresh.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::analysis::{Analyzer, Finding, Severity, Update};
use crate::error::{Error, Result};
use crate::mcp::envelope::Id;
use crate::session::context::RunContext;

/// Calls that end within this time are read together.
const BATCH: Duration = Duration::from_millis(50);
/// Reports are at least this far apart, and take at most a tenth of the time.
const PAUSE: Duration = Duration::from_millis(300);
const IDLE_RATIO: u32 = 9;
/// How many calls are remembered for results that are yet to be judged, such as a task's.
const REMEMBERED: usize = 4096;

type Question = (Id, oneshot::Sender<Result<Vec<Finding>>>);

pub(super) struct Live {
    stop: oneshot::Sender<()>,
    follower: JoinHandle<()>,
    reporter: JoinHandle<()>,
    folder: PathBuf,
}

/// Says what `--block-on` holds against a call.
pub(super) struct Judge(UnboundedSender<Question>);

impl Judge {
    /// The findings of `call` that reach the threshold, once all that it did is analysed.
    pub async fn findings(&self, call: Id) -> Result<Vec<Finding>> {
        let (answer, answered) = oneshot::channel();
        _ = self.0.send((call, answer));
        answered.await.unwrap_or_else(|_| Err(Error::new("the run has ended")))
    }
}

impl Live {
    pub fn start(stage: &Arc<RunContext>, block_on: Option<Severity>) -> (Self, Option<Judge>) {
        let ((ask, questions), (stop, stopped)) = (mpsc::unbounded_channel(), oneshot::channel());
        let (side, folder) = (stage.host.background(), stage.folder.path());
        let reporter = side.spawn(rewrite_reports(stage.clone()));
        let follower = Follower { stage: stage.clone(), block_on, charges: VecDeque::new() };
        // Analysis blocks, so it has a thread of its own.
        let follower =
            tokio::task::spawn_blocking(move || side.block_on(follower.run(questions, stopped)));
        (Self { stop, follower, reporter, folder: folder.to_owned() }, block_on.map(|_| Judge(ask)))
    }

    /// Tells the last calls. No report is written after this.
    pub async fn stop(self) {
        self.reporter.abort();
        drop(self.stop);
        _ = tokio::join!(self.follower, self.reporter);
        remove_half_written(&self.folder);
    }
}

struct Follower {
    stage: Arc<RunContext>,
    block_on: Option<Severity>,
    /// The latest requests that were analysed, each with the findings that block it.
    charges: VecDeque<(Id, Vec<Finding>)>,
}

impl Follower {
    async fn run(
        mut self,
        mut questions: UnboundedReceiver<Question>,
        mut stop: oneshot::Receiver<()>,
    ) {
        let mut analyzer = Analyzer::open(self.stage.folder.path());
        analyzer.iter_mut().for_each(Analyzer::forget);
        let stage = self.stage.clone();
        loop {
            let news = async {
                stage.evidence_changed.notified().await;
                sleep(BATCH).await;
            };
            let (question, last) = tokio::select! {
                biased;
                Some(question) = questions.recv() => (Some(question), false),
                _ = &mut stop => (None, true),
                () = news => (None, false),
            };
            stage.host.flush().await;
            match analyzer.as_mut().map(Analyzer::poll) {
                Ok(Ok(updates)) => updates.iter().for_each(|update| self.tell(update)),
                Ok(Err(error)) => {
                    log::warn!("the live view has stopped: {}", error.message);
                    analyzer = Err(error);
                }
                Err(_) => {}
            }
            if let Some((call, answer)) = question {
                let charges = self.charges.iter().rfind(|(id, _)| *id == call);
                let findings = charges.map(|(_, findings)| findings.clone());
                let findings =
                    findings.ok_or_else(|| Error::new("the evidence does not show its end"));
                _ = answer.send(self.blindness(&analyzer).map_or(findings, Err));
            }
            if last {
                return;
            }
        }
    }

    /// Why no call can be vouched for any more.
    fn blindness(&self, analyzer: &Result<Analyzer>) -> Option<Error> {
        let mut stopped = self.stage.folder.stopped_logs().into_iter();
        match (analyzer, stopped.find(|(name, _)| name != crate::evidence::STDERR)) {
            (Err(error), _) => Some(error.clone()),
            (_, Some((_, gap))) => Some(Error::new(gap.detail)),
            (Ok(analyzer), None) => {
                (analyzer.lost() > 0).then(|| Error::new("the tracer has lost events"))
            }
        }
    }

    fn tell(&mut self, update: &Update) {
        crate::console::say(crate::report::call_line(update));
        self.stage.report_outdated.notify_one();
        let Some(threshold) = self.block_on else { return };
        let blocks =
            |finding: &&Finding| finding.severity >= threshold && finding.accepted.is_none();
        let blocking: Vec<Finding> = update.findings.iter().filter(blocks).cloned().collect();
        if let Some(call) = &update.call {
            let ids = update.request_id.iter().filter(|id| **id != call.id).chain([&call.id]);
            self.charges.extend(ids.cloned().filter_map(Id::new).map(|id| (id, blocking.clone())));
        } else {
            // They came after the response, as a task's do.
            for finding in blocking {
                let named = finding.request_id.iter().chain(&finding.candidates);
                for id in named.cloned().filter_map(Id::new) {
                    if let Some((_, findings)) =
                        self.charges.iter_mut().rfind(|(known, _)| *known == id)
                    {
                        findings.push(finding.clone());
                    }
                }
            }
        }
        self.charges.drain(..self.charges.len().saturating_sub(REMEMBERED));
    }
}

/// A report holds every call, so `detonate report` builds it, and the proxy's own memory stays flat.
async fn rewrite_reports(stage: Arc<RunContext>) {
    loop {
        stage.report_outdated.notified().await;
        let started = Instant::now();
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0("detonate").arg("report").arg(stage.folder.path()).kill_on_drop(true);
        match command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
            Ok(mut child) => {
                let pid =
                    child.id().and_then(|id| rustix::process::Pid::from_raw(id.cast_signed()));
                _ = pid.map(|pid| rustix::process::setpriority_process(Some(pid), 5));
                _ = child.wait().await;
            }
            Err(cause) => log::warn!("cannot rewrite the report: {cause}"),
        }
        sleep(PAUSE.max(started.elapsed() * IDLE_RATIO)).await;
    }
}

/// What a `detonate report` that we killed was writing.
fn remove_half_written(folder: &Path) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(b".tmp") {
            _ = std::fs::remove_file(entry.path());
        }
    }
}
