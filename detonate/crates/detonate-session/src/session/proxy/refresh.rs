//! Keeps the report on disk up to date while a proxy runs, and finishes it if the proxy is killed first.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::process::{Child, Command};
use tokio::time::sleep;

use crate::session::context::RunContext;

/// Reports are at least this far apart.
const PAUSE: Duration = Duration::from_millis(300);
/// The pause is at least this many times as long as the last report took.
const IDLE_RATIO: u32 = 9;

/// A report holds every call, so `detonate report` builds it, and the proxy's own memory stays flat.
pub(super) async fn rewrite_reports(context: Arc<RunContext>) {
    loop {
        context.report_outdated.notified().await;
        let started = Instant::now();
        match report_command(context.folder.path()).stdin(Stdio::null()).spawn() {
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

/// An agent kills our process group 2 s after its SIGTERM, and a long session's report takes longer. The
/// child is outside that group, and writes the report if its stdin closes. Dropping it kills it first.
pub(super) fn report_if_killed(folder: &Path) -> Option<Child> {
    report_command(folder).arg("--after-stdin").stdin(Stdio::piped()).process_group(0).spawn().ok()
}

fn report_command(folder: &Path) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("detonate").arg("report").arg(folder).kill_on_drop(true);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// What a `detonate report` that we killed was writing.
pub(super) fn remove_half_written(folder: &Path) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(b".tmp") {
            _ = std::fs::remove_file(entry.path());
        }
    }
}
