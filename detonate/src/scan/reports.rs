//! Reports on a scan while it goes on, which decide its further calls. One analysis serves all its servers, and
//! reads each line once.

use tokio::sync::Mutex;

use crate::analysis::{Analyzer, Report};
use crate::error::{Context, Result};
use crate::session::Session;

pub struct Reports<'a> {
    session: &'a Session,
    /// Absent before the first report, and while one is being made.
    analyzer: Mutex<Option<Analyzer>>,
}

impl<'a> Reports<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, analyzer: Mutex::default() }
    }

    /// The report on the run so far.
    pub async fn current(&self) -> Result<Report> {
        self.read_on(Analyzer::report_for_replay).await
    }

    /// Reads the evidence so far, so that the next report comes sooner.
    pub async fn catch_up(&self) -> Result<()> {
        self.read_on(|_| ()).await
    }

    async fn read_on<T: Send + 'static>(&self, then: fn(&Analyzer) -> T) -> Result<T> {
        let mut kept = self.analyzer.lock().await;
        self.session.flush().await;
        let mut analyzer = kept.take().map_or_else(|| Analyzer::open(self.session.path()), Ok)?;
        let reading = tokio::task::spawn_blocking(move || {
            analyzer.poll().map(|_| (then(&analyzer), analyzer))
        });
        let (result, analyzer) = reading.await.context("cannot read the evidence")??;
        *kept = Some(analyzer);
        Ok(result)
    }
}
