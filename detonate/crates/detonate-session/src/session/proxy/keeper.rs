//! Starts the [keeper](crate::report::keeper) of a proxy's report, and speaks to it.

use std::path::Path;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::report::keeper::{Notice, Reply, ReportSummary};

/// How much less of the processor it gets than the server.
const NICENESS: i32 = 5;

pub(super) struct Keeper {
    child: Child,
    /// Ends with its last reply.
    replies: JoinHandle<Option<ReportSummary>>,
}

impl Keeper {
    /// It tells `analysed` how much of the message log it has read, and `u64::MAX` once it is gone.
    ///
    /// An agent kills our process group 2 s after its SIGTERM, so the keeper is outside that group.
    pub fn start(folder: &Path, analysed: watch::Sender<u64>) -> std::io::Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("detonate").arg("report").arg(folder).arg("--keep").process_group(0);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let pid = child.id().and_then(|id| rustix::process::Pid::from_raw(id.cast_signed()));
        _ = pid.map(|pid| rustix::process::setpriority_process(Some(pid), NICENESS));
        let mut lines = BufReader::new(child.stdout.take().expect("its output is piped")).lines();
        analysed.send_replace(0);
        let replies = tokio::spawn(async move {
            let summary = loop {
                match lines
                    .next_line()
                    .await
                    .ok()
                    .flatten()
                    .and_then(|it| serde_json::from_str(&it).ok())
                {
                    Some(Reply::Analysed(length)) => _ = analysed.send_replace(length),
                    Some(Reply::Ended(summary)) => break Some(summary),
                    None => break None,
                }
            };
            analysed.send_replace(u64::MAX);
            summary
        });
        Ok(Self { child, replies })
    }

    pub async fn notify(&mut self, notice: &Notice) {
        if let Some(input) = &mut self.child.stdin {
            _ = input.write_all(format!("{}\n", serde_json::json!(notice)).as_bytes()).await;
        }
    }

    /// Has it write the last report on the sealed evidence in `folder`. Gives `None` if it could not.
    pub async fn finish(mut self, folder: &Path) -> Option<ReportSummary> {
        drop(self.child.stdin.take());
        let summary = (&mut self.replies).await.ok().flatten();
        if summary.is_none() {
            self.kill(folder).await;
        }
        summary
    }

    /// Ends it, and removes what it was writing in `folder`.
    pub async fn kill(mut self, folder: &Path) {
        _ = self.child.kill().await;
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(b".tmp") {
                _ = std::fs::remove_file(entry.path());
            }
        }
    }
}
