//! Runs a package's install scripts and source builds, each in a traced sandbox.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::stage::Stage;
use super::traced::{LAST_WORDS, Traced};
use crate::error::{Context, Error, Result};
use crate::evidence::{self, Gap, Log};
use crate::package::Step;
use crate::strace::note::Phase;

const LIMIT: Duration = Duration::from_secs(600);

pub(super) async fn run(stage: &Arc<Stage>) -> Result<()> {
    let steps = std::mem::take(&mut stage.server().steps);
    if steps.is_empty() {
        return Ok(());
    }
    let log = stage.folder.log(evidence::INSTALL_TRACE)?;
    for step in steps {
        log::info!("running {} in the sandbox", step.label);
        // A task of its own, so that an interruption leaves it to close its trace.
        let present = stage.sandboxes.clone().read_owned().await;
        let (stage, log, required) = (stage.clone(), log.clone(), step.required);
        let task = tokio::spawn(async move { (run_step(&stage, step, log).await, present).0 });
        match task.await.context("an install step ended abruptly")? {
            Err(error) if required => return Err(error),
            Err(error) => log::warn!("{}", error.message),
            Ok(()) => {}
        }
    }
    stage.server().installed()
}

async fn run_step(stage: &Arc<Stage>, Step { label, spec, .. }: Step, log: Log) -> Result<()> {
    let scope = stage.host.next_scope();
    let sandbox = stage.host.create(&stage.prepared, scope, &stage.furnish(spec)).await;
    // The run goes on without an optional script, which must not pass for one that did nothing.
    let sandbox = sandbox.inspect_err(|error| {
        stage.gap(Gap::new("start-unseen", format!("{label} could not run: {}", error.message)));
    })?;
    let (traced, stdin, stdout) =
        Traced::release(stage, scope, sandbox, log, Phase::Install).await?;
    drop(stdin);
    let (control, stdout) =
        (traced.control.clone(), tokio::spawn(stage.stderr.clone().copy(stdout)));
    tokio::select! {
        _ = control.wait() => {}
        () = stage.finishing() => {}
        () = sleep(LIMIT) => {
            let limit = humantime::format_duration(LIMIT);
            stage.gap(Gap::new("timeout", format!("{label} did not end in {limit}")));
        }
    }
    traced.wind_down().await;
    let stdout = timeout(LAST_WORDS, stdout).await.ok().and_then(Result::ok).unwrap_or_default();
    let remains = traced.close().await;
    control.destroy().await?;
    let exit = remains.exit?;
    if exit.success() {
        return Ok(());
    }
    let error = Error::new(format!("{label} {exit}")).remedy("read server.stderr.log");
    Err(stage.diagnose(error, &[stdout, remains.stderr].concat(), Some(&exit)))
}
