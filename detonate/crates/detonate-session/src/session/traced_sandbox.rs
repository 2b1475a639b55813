//! One sandbox together with what watches it: the tracer, the gateway and the copy of its stderr.
//!
//! The broker builds a sandbox with its *entrypoint*, the first program, held back. Here the
//! watchers are attached before it runs, and closed only after its last process is gone.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::context::RunContext;
use super::files::{Tree, copies};
use super::surroundings::Surroundings;
use crate::gateway::Serving;
use detonate_broker::privileged::{Control, Sandbox};
use detonate_broker::sandbox::Exit;
use detonate_evidence::error::{Context, Result};
use detonate_evidence::strace::note::{Note, Phase};
use detonate_evidence::{CallScope, Gap, GapKind, Log, SandboxId};
use detonate_tracer::{CanaryFile, RecordOptions};

/// How long processes get after their input has closed, and then after SIGTERM.
const GRACE_PERIODS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(1)];
/// The same for each step once we are interrupted or out of time: an agent kills us 2 s after its SIGTERM.
const INTERRUPTED_GRACE: Duration = Duration::from_millis(250);
/// How long the last output and the end of killed processes are waited for.
pub(super) const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// A sandbox whose entrypoint runs.
pub(super) struct TracedSandbox {
    pub control: Control,
    context: Arc<RunContext>,
    record: CallScope,
    stderr: JoinHandle<Vec<u8>>,
    serving: Option<Serving>,
    /// The search for copies of canaries, and the folders that it covers.
    copies: (copies::Search, Vec<Tree>),
}

/// What is known of a sandbox once its processes are gone.
pub(super) struct ExitInfo {
    pub exit: Result<Exit>,
    pub record: CallScope,
    pub stderr: Vec<u8>,
}

impl TracedSandbox {
    /// Arms the tracer and the gateway, then starts the entrypoint. Gives its stdin and stdout too.
    pub async fn start(
        context: &Arc<RunContext>,
        surroundings: &Surroundings,
        id: SandboxId,
        sandbox: Sandbox,
        log: Log,
        phase: Phase,
    ) -> Result<(Self, Sender, Receiver)> {
        let unusable = "cannot use the server's pipes";
        let stdin = Sender::from_owned_fd(sandbox.stdin).context(unusable)?;
        let stdout = Receiver::from_owned_fd(sandbox.stdout).context(unusable)?;
        let (stderr, serving) =
            start_background_tasks(context, surroundings, id, sandbox.stderr, sandbox.gateway)?;
        let record = CallScope {
            scope: id.0,
            container: sandbox.container,
            cgroup: sandbox.cgroup.display().to_string(),
            cgroup_id: sandbox.cgroup_id,
            trace_file: log.name(),
            ..CallScope::default()
        };
        log::debug!("sandbox {id} is {} in {}", record.container, record.cgroup);
        if !sandbox.inherited_limits.is_empty() {
            context.run_file().inherit_limits(&context.folder, sandbox.inherited_limits);
        }
        let (canaries, planted) = (context.canaries.clone(), sandbox.canaries.clone());
        let scratch = sandbox.scratch.into_iter().map(|(guest, root)| Tree::new(guest, root));
        let mounts = surroundings
            .writable(context.user_files.writable())
            .into_iter()
            .filter(|_| phase != Phase::Install);
        let search = copies::Search { canaries, planted, since: SystemTime::now() };
        let copies = (search, scratch.chain(mounts).collect());
        if let Some(recorder) = context.host.recorder() {
            let canaries = sandbox.canaries.into_iter().map(|file| CanaryFile {
                path: file.guest.display().to_string(),
                dev: file.dev,
                ino: file.ino,
                watch: Some(file.watch),
            });
            let (freezer, witness) = (Some(sandbox.freezer), sandbox.witness);
            let enforcer = context.enforcer.clone();
            let write = move |text: &[u8]| {
                log.append(text);
                enforcer.iter().for_each(|enforcer| enforcer.watch_trace(text));
            };
            recorder.open_to(
                id,
                write,
                RecordOptions { freezer, canaries: canaries.collect(), witness },
            );
        }
        context.note(
            id,
            context.clock.now(),
            Note::Phase { name: phase, request: None, finished: None },
        );
        let traced = Self {
            control: sandbox.control,
            context: context.clone(),
            record,
            stderr,
            serving,
            copies,
        };
        if let Err(error) = traced.control.release().await {
            let control = traced.control.clone();
            traced.kill().await;
            traced.close().await;
            _ = control.destroy().await;
            return Err(error);
        }
        Ok((traced, stdin, stdout))
    }

    /// Ends every process as MCP's specification says, once stdin is closed: wait, SIGTERM, SIGKILL.
    pub async fn shut_down(&self) {
        self.end_after(GRACE_PERIODS).await;
    }

    /// Ends a server that does not watch its stdin: SIGTERM at once, and later SIGKILL.
    pub async fn terminate(&self) {
        self.end_after([Duration::ZERO, GRACE_PERIODS[1]]).await;
    }

    async fn end_after(&self, periods: [Duration; 2]) {
        self.serving.iter().for_each(Serving::expect_end);
        for (grace, signal) in periods.into_iter().zip([Signal::SIGTERM, Signal::SIGKILL]) {
            let interrupted = async {
                self.context.must_hurry().await;
                sleep(INTERRUPTED_GRACE).await;
            };
            tokio::select! {
                () = self.control.drained() => return,
                () = sleep(grace) => self.control.signal(signal),
                () = interrupted => self.control.signal(signal),
            }
        }
        self.kill().await;
    }

    pub async fn kill(&self) {
        self.control.signal(Signal::SIGKILL);
        _ = timeout(DRAIN_TIMEOUT, self.control.drained()).await;
    }

    /// Writes the rest of the evidence. Call it once the processes are gone, and destroy the sandbox after.
    pub async fn close(mut self) -> ExitInfo {
        let exit = timeout(DRAIN_TIMEOUT, self.control.wait()).await;
        let exit = exit.context("cannot end the server").flatten();
        if let Err(error) = &exit {
            let detail = format!("in sandbox {}, {}", self.record.sandbox(), error.message);
            self.context.gap(Gap::of(GapKind::Failed, detail));
        }
        let stderr = timeout(DRAIN_TIMEOUT, self.stderr).await.ok().and_then(Result::ok);
        for limit in self.control.limits_reached().await {
            self.context.gap(limit.to_gap());
        }
        if let Some(serving) = self.serving {
            serving.stop().await;
        }
        let (search, trees) = self.copies;
        let notes = tokio::task::spawn_blocking(move || search.run(&trees)).await;
        for note in notes.unwrap_or_default() {
            self.context.note(self.record.sandbox(), self.context.clock.now(), note);
        }
        match self.context.host.recorder() {
            Some(recorder) => {
                let summary = recorder.close(self.record.sandbox()).await;
                self.record.processes = summary.pids;
                if !summary.entrypoint_seen {
                    let detail = format!(
                        "the tracer did not see the start of sandbox {}",
                        self.record.sandbox()
                    );
                    self.context.gap(Gap::of(GapKind::StartUnseen, detail));
                }
            }
            None => {
                self.context.gap(Gap::of(GapKind::Untraced, "the run was made without the tracer"))
            }
        }
        ExitInfo { exit, record: self.record, stderr: stderr.unwrap_or_default() }
    }
}

/// Copies stderr and answers the network on the background runtime, where a flood delays no message.
fn start_background_tasks(
    context: &RunContext,
    surroundings: &Surroundings,
    id: SandboxId,
    stderr: OwnedFd,
    sockets: Vec<OwnedFd>,
) -> Result<(JoinHandle<Vec<u8>>, Option<Serving>)> {
    let background = context.host.background();
    let _entered = background.enter();
    let stderr = Receiver::from_owned_fd(stderr).context("cannot read the server's stderr")?;
    let (gateway, condition) = (context.gateway.as_ref(), context.run_file().condition(id));
    let serving = gateway
        .map(|it| it.serve_under(condition, surroundings.gateway.clone(), id, sockets))
        .transpose()?;
    Ok((background.spawn(context.stderr.clone().copy(stderr)), serving))
}
