//! Runs a package's install scripts and source builds before the server starts.
//!
//! Each *step* gets a traced sandbox of its own, with the run's canaries and gateway. All steps
//! share the log `install.strace`.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::context::RunContext;
use super::traced_sandbox::{DRAIN_TIMEOUT, TracedSandbox};
use crate::package::Step;
use detonate_evidence::error::{Context, Error, Result};
use detonate_evidence::strace::note::Phase;
use detonate_evidence::{Gap, GapKind, Log};

const STEP_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) async fn run(context: &Arc<RunContext>) -> Result<()> {
    let steps = std::mem::take(&mut context.server().steps);
    if steps.is_empty() {
        return Ok(());
    }
    let log = context.folder.log(detonate_evidence::INSTALL_TRACE)?;
    for step in steps {
        log::info!("running {} in the sandbox", step.label);
        // A task of its own, so that an interruption leaves it to close its trace.
        let guard = context.live_sandboxes.clone().read_owned().await;
        let (context, log, required) = (context.clone(), log.clone(), step.required);
        let task = tokio::spawn(async move { (run_step(&context, step, log).await, guard).0 });
        match task.await.context("an install step ended abruptly")? {
            Err(error) if required => return Err(error),
            Err(error) => log::warn!("{}", error.message),
            Ok(()) => {}
        }
    }
    context.server().installed()
}

async fn run_step(
    context: &Arc<RunContext>,
    Step { label, spec, .. }: Step,
    log: Log,
) -> Result<()> {
    let id = context.host.next_sandbox_id();
    let sandbox = context.host.create(context.prepared()?, id, &context.populate(spec)).await;
    // The run goes on without an optional script, which must not pass for one that did nothing.
    let sandbox = sandbox.inspect_err(|error| {
        context.gap(Gap::of(
            GapKind::StartUnseen,
            format!("{label} could not run: {}", error.message),
        ));
    })?;
    let (traced, stdin, stdout) =
        TracedSandbox::start(context, id, sandbox, log, Phase::Install).await?;
    drop(stdin);
    let (control, stdout) =
        (traced.control.clone(), tokio::spawn(context.stderr.clone().copy(stdout)));
    tokio::select! {
        _ = control.wait() => {}
        () = context.shutdown_requested() => {}
        () = sleep(STEP_TIMEOUT) => {
            let limit = humantime::format_duration(STEP_TIMEOUT);
            context.gap(Gap::of(GapKind::Timeout, format!("{label} did not end in {limit}")));
        }
    }
    traced.shut_down().await;
    let stdout = timeout(DRAIN_TIMEOUT, stdout).await.ok().and_then(Result::ok).unwrap_or_default();
    let info = traced.close().await;
    control.destroy().await?;
    let exit = info.exit?;
    if exit.success() {
        return Ok(());
    }
    let error = Error::new(format!("{label} {exit}")).remedy("read server.stderr.log");
    Err(context.diagnose(error, &[stdout, info.stderr].concat(), Some(&exit)))
}
