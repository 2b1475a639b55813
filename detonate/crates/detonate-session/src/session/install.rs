//! Runs a package's install scripts and builds before the server starts, and installs it anew if
//! that shows the need.
//!
//! Each *step* gets a traced sandbox of its own, with the run's canaries and gateway. All steps
//! share the log `install.strace`, so what an abandoned installation did is reported too.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::context::RunContext;
use super::traced_sandbox::{DRAIN_TIMEOUT, TracedSandbox};
use super::{Plan, Target, trial};
use crate::package::{Attempt, Attempts, Job, Request, Server, Step};
use detonate_broker::sandbox::Spec;
use detonate_evidence::error::{Context, Error, Result};
use detonate_evidence::strace::note::Phase;
use detonate_evidence::{Gap, GapKind, Log, ServerRecord};

const STEP_TIMEOUT: Duration = Duration::from_secs(600);
/// How often builds may tell of further needs. Each level of source archives can do so twice.
const MAX_ROUNDS: usize = 8;

struct Installer<'a> {
    context: &'a Arc<RunContext>,
    plan: &'a Plan,
    /// Made for the first step.
    log: Option<Log>,
}

/// Installs the server. If it cannot be built or started with today's dependencies, and can with
/// those of its release date, it is left with those.
pub(super) async fn run(context: &Arc<RunContext>, plan: &Plan, data: &Path) -> Result<()> {
    let own_data = plan.fresh_data.then_some(data);
    let mut installer = Installer { context, plan, log: None };
    let remember = || context.server().attempts.as_ref().map_or(Ok(()), Attempts::remember);
    let installed = installer.install().await;
    let Some(older) = installer.next(Attempts::of_release_date) else {
        return installed.and_then(|()| remember());
    };
    let failure = match installed.clone() {
        Ok(()) => trial::start(context, own_data).await,
        failure => failure,
    };
    let Err(failure) = failure else { return remember() };
    log::info!("{}, so the dependencies of its release date are tried", failure.message);
    let server = installer.fetch(older).await.inspect_err(|error| log::info!("{}", error.message));
    let is_other = |server: &Server| server.record.packages != context.server().record.packages;
    let Some(server) = server.ok().filter(is_other) else { return installed };
    let first = context.replace_server(server);
    match async {
        installer.install().await?;
        trial::start(context, own_data).await
    }
    .await
    {
        Ok(()) => remember(),
        Err(error) => {
            log::info!("with those too, {}", error.message);
            context.replace_server(first);
            installed
        }
    }
}

impl Installer<'_> {
    fn next(&self, attempt: impl FnOnce(&Attempts) -> Option<Attempt>) -> Option<Attempt> {
        self.context.server().attempts.as_ref().and_then(attempt)
    }

    /// Runs the steps, and fetches again for as long as a build tells of something that it needs.
    async fn install(&mut self) -> Result<()> {
        for _ in 0..MAX_ROUNDS {
            self.run_steps().await?;
            let Some(attempt) = self.next(Attempts::with_lessons) else {
                return self.context.server().installed();
            };
            log::info!("its build tells of more than its metadata did");
            self.context.replace_server(self.fetch(attempt).await?);
        }
        Err(Error::new(format!("its build still asks for more packages after {MAX_ROUNDS} tries"))
            .remedy("install the server yourself, then use dir:PATH -- COMMAND"))
    }

    async fn fetch(&self, attempt: Attempt) -> Result<Server> {
        let Target::Server(request) = &self.plan.target else {
            return Err(Error::new("this server is not installed"));
        };
        let request = Request { skip_build: self.plan.skip_build, ..request.clone() };
        let fetched = self.context.host.fetch(self.context.prepared()?.clone(), move |fetcher| {
            let (request, sandbox) = (&request, fetcher.sandbox()?);
            Job { request, sandbox, fetcher, attempt: Some(&attempt) }.prepare()
        });
        fetched.await
    }

    async fn run_steps(&mut self) -> Result<()> {
        let steps = std::mem::take(&mut self.context.server().steps);
        for step in steps {
            let new_log = || self.context.folder.log(detonate_evidence::INSTALL_TRACE);
            let log = self.log.take().map_or_else(new_log, Ok)?;
            self.log = Some(log.clone());
            log::info!("running {} in the sandbox", step.label);
            // A task of its own, so that an interruption leaves it to close its trace.
            let guard = self.context.live_sandboxes.clone().read_owned().await;
            let (context, required) = (self.context.clone(), step.required);
            let task = tokio::spawn(async move { (run_step(&context, step, log).await, guard).0 });
            match task.await.context("an install step ended abruptly")? {
                Err(error) if required => return Err(error),
                Err(error) => log::warn!("{}", error.message),
                Ok(()) => {}
            }
        }
        Ok(())
    }
}

/// Has `spec`, which was made from `old`, run the files of `new`.
pub(super) fn replace_files(spec: &mut Spec, old: &Spec, new: &Spec) {
    spec.command.clone_from(&new.command);
    for mount in &mut spec.mounts {
        let moved = old.mounts.iter().zip(&new.mounts).find_map(|(old, new)| {
            Some(new.host.join(mount.host.strip_prefix(&old.host).ok()?).components().collect())
        });
        mount.host = moved.unwrap_or(mount.host.clone());
    }
}

/// Has `record`, which was made from `old`, tell of `new`. The arguments stay, with their canaries.
pub(super) fn replace_record(record: &mut ServerRecord, old: &Server, new: &Server) {
    record.command = [&new.spec.command[..], &record.args].concat();
    let (old, new) = (&old.record, &new.record);
    if let Some(start) = record.replay.iter().position(|word| Some(word) == old.replay.first()) {
        record.replay.splice(start..start + old.replay.len(), new.replay.clone());
    }
    record.notes.splice(..old.notes.len(), new.notes.clone());
    record.packages.clone_from(&new.packages);
    record.install_scripts.clone_from(&new.install_scripts);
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
        TracedSandbox::start(context, &context.surroundings, id, sandbox, log, Phase::Install)
            .await?;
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
