//! The *keeper*: the process that keeps a proxy's report up to date, and finishes it even if the proxy is killed.
//!
//! It reads each line of the evidence once, and extends its analysis. A report holds every call, so this process
//! grows with the session, and the proxy's own memory stays flat. They speak in lines of JSON on its stdio.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Write as _};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::draft::Draft;
use super::{REPORT_JSON, as_stored, write_some};
use detonate_analysis::{Analyzer, Report, Verdict};
use detonate_evidence::TRANSCRIPT;
use detonate_evidence::error::Result;

/// Reports are at least this far apart, and the pause is at least so many times as long as the last one took.
const REPORT_PAUSE: (Duration, u32) = (Duration::from_millis(300), 9);
/// The same for the draft.
const DRAFT_PAUSE: (Duration, u32) = (Duration::from_millis(50), 4);
/// How often a killed proxy is checked for having let go of its files.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// From the proxy: the evidence has grown. The end of its input tells the keeper that the run is over.
#[derive(Serialize, Deserialize)]
pub(crate) struct Notice {
    /// The length of the message log.
    pub logged: u64,
    /// Whether the report files should be written again.
    pub is_outdated: bool,
}

/// To the proxy.
#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    /// The message log has been analysed up to this length.
    Analysed(u64),
    /// The last report is written.
    Ended(ReportSummary),
}

/// What a proxy needs to know of its report.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReportSummary {
    /// The verdict.
    pub verdict: Verdict,
    /// How many tool calls it holds.
    pub calls: usize,
    pub(crate) made_unasked: Vec<String>,
}

impl ReportSummary {
    pub(crate) fn of(report: &Report) -> Self {
        let (calls, made_unasked) = (report.tool_calls.len(), report.profile.made_unasked.clone());
        Self { verdict: report.verdict, calls, made_unasked }
    }
}

/// Keeps the report of the run in `folder`, until stdin has closed and the run has ended.
pub fn keep(folder: &Path) -> Result<()> {
    let ((sender, notices), is_over) = (mpsc::channel(), Arc::new(AtomicBool::new(false)));
    let cancel = Arc::clone(&is_over);
    std::thread::spawn(move || {
        let all = serde_json::Deserializer::from_reader(io::stdin()).into_iter::<Notice>();
        all.map_while(Result::ok).for_each(|notice| _ = sender.send(notice));
        cancel.store(true, Ordering::Relaxed);
    });
    // A file is freed only with its last descriptor. The proxy may drop this one at its end, and need not wait.
    let _transcript = File::open(folder.join(TRANSCRIPT));
    let mut keeper = Keeper { folder, analyzer: Analyzer::open(folder)?, draft: None };
    let (mut reports, mut drafts) = (Schedule::new(REPORT_PAUSE), Schedule::new(DRAFT_PAUSE));
    while !is_over.load(Ordering::Relaxed) {
        match notices.recv_timeout(reports.wait().min(drafts.wait())) {
            Ok(first) => {
                let all: Vec<Notice> = [first].into_iter().chain(notices.try_iter()).collect();
                let has_calls = !keeper.analyzer.poll()?.is_empty();
                all.last().iter().for_each(|last| reply(&Reply::Analysed(last.logged)));
                reports.is_wanted |= has_calls || all.iter().any(|notice| notice.is_outdated);
                drafts.is_wanted |= has_calls;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        reports.run_if_due(|| keeper.write_reports(&is_over));
        if !is_over.load(Ordering::Relaxed) {
            drafts.run_if_due(|| keeper.extend_draft());
        }
    }
    keeper.finish()
}

struct Keeper<'a> {
    folder: &'a Path,
    analyzer: Analyzer,
    draft: Option<Draft>,
}

impl Keeper<'_> {
    /// A failure leaves the earlier files, and the next try or the last report may do better.
    fn write_reports(&mut self, is_cancelled: &AtomicBool) {
        let Ok(report) = self.analyzer.report() else { return };
        if self.draft.is_none() && Draft::is_worthwhile(&report) {
            self.draft = Draft::new(self.folder).ok();
        }
        _ = write_some(self.folder, &as_stored(Cow::Owned(report)), |_| true, is_cancelled);
    }

    fn extend_draft(&mut self) {
        let Self { analyzer, draft, .. } = self;
        draft.take_if(|draft| analyzer.report().is_ok_and(|report| draft.update(&report).is_err()));
        draft.iter().for_each(Draft::write_back);
    }

    fn finish(mut self) -> Result<()> {
        self.analyzer.poll()?;
        // A process that is killed closes its files one by one.
        while self.analyzer.is_running() {
            std::thread::sleep(POLL_INTERVAL);
            self.analyzer.poll()?;
        }
        let (report, path, never) =
            (self.analyzer.report()?, self.folder.join(REPORT_JSON), AtomicBool::new(false));
        // It is freed after the reply, as the transcript is.
        let _earlier = File::open(&path);
        std::thread::scope(|threads| {
            let others = threads
                .spawn(|| write_some(self.folder, &report, |name| name != REPORT_JSON, &never));
            let publish = |mut draft: Draft| {
                draft.update(&report).and_then(|()| draft.publish(&path)).is_ok()
            };
            if !self.draft.take().is_some_and(publish) {
                write_some(self.folder, &report, |name| name == REPORT_JSON, &never)?;
            }
            others.join().expect("no format panics")
        })?;
        reply(&Reply::Ended(ReportSummary::of(&report)));
        // The process ends here, and that frees a large analysis much faster.
        std::mem::forget((report, self.analyzer));
        Ok(())
    }
}

/// A proxy that was killed reads no reply.
fn reply(reply: &Reply) {
    _ = writeln!(io::stdout(), "{}", serde_json::json!(reply));
}

/// Keeps work that is wanted again and again to a small share of the time.
struct Schedule {
    is_wanted: bool,
    earliest: Instant,
    pause: (Duration, u32),
}

impl Schedule {
    fn new(pause: (Duration, u32)) -> Self {
        Self { is_wanted: false, earliest: Instant::now(), pause }
    }

    fn wait(&self) -> Duration {
        if self.is_wanted {
            self.earliest.saturating_duration_since(Instant::now())
        } else {
            Duration::MAX
        }
    }

    fn run_if_due(&mut self, work: impl FnOnce()) {
        if self.wait().is_zero() {
            let (started, (least, ratio)) = (Instant::now(), self.pause);
            work();
            (self.is_wanted, self.earliest) =
                (false, Instant::now() + least.max(started.elapsed() * ratio));
        }
    }
}
