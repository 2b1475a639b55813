//! One run of one server: its sandboxes, its evidence and its report.
//!
//! A [`Plan`] says what to run, and a [`Host`] runs it. A client talks to the server through the
//! *router*, which starts as many sandboxes as the isolation mode needs. [`drive`] connects the
//! *driver*, which is detonate's own MCP client, and [`proxy`] connects the client on our stdio.
//!
//! The *long-lived server* is the process that gets every message by default. Under `--isolation
//! fresh`, each call gets another in a sandbox of its own. To *seal* the evidence is to record the
//! length and checksum of each log at the run's end.

mod canaries;
mod clock;
mod configured;
mod confinement;
mod context;
mod data;
mod demo;
mod drive;
mod files;
mod host;
mod host_checks;
mod install;
mod instance;
mod local_services;
mod message_log;
mod plan;
mod proxy;
mod router;
mod run_file;
mod setup;
mod side;
mod stderr;
mod surroundings;
mod traced_sandbox;
mod trial;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::task::JoinHandle;

use self::context::RunContext;
pub use self::demo::Mode;
pub use self::drive::{drive, drive_with_agenda};
pub use self::host::Host;
pub use self::plan::{Plan, Target};
pub use self::proxy::{ReportSummary, proxy, proxy_with_summary, refuse_client};
use self::router::Outcome;
use self::setup::SandboxSetup;
use self::surroundings::Surroundings;
use crate::mcp::{ClientFeatures, Link};
use detonate_analysis::{Report, Verdict};
use detonate_broker::sandbox::Exit;
use detonate_evidence::error::{Context, Error, Result, Status};
use detonate_evidence::secrets::{Mask as _, Masker};
use detonate_evidence::{
    Command, Condition, Folder, Isolation, RefusalKind, Run, RunState, ServerRecord, Shape,
};

/// The first release's name for [`Command`]. An alias would not let its variants be imported.
#[doc(hidden)]
pub use detonate_evidence::Command as Purpose;

/// A run in progress.
pub struct Session {
    context: Arc<RunContext>,
    surroundings: Arc<Surroundings>,
    server: ServerRecord,
    data: PathBuf,
    router: Option<JoinHandle<Outcome>>,
}

/// A run that has ended, with its report written.
#[derive(Debug)]
pub struct Finished<R = Report> {
    /// The report.
    pub report: R,
    /// The run's own folder.
    pub path: PathBuf,
    /// Where to send a reader: the `--out` folder if it shows this run.
    pub shown: PathBuf,
    /// How the long-lived server ended.
    pub exit: Option<Exit>,
    /// Why the work was cut short.
    pub error: Option<Error>,
    /// Whether a handshake succeeded. If none did, `error` says why.
    pub connected: bool,
}

impl Session {
    /// Exactly what runs.
    pub fn server(&self) -> &ServerRecord {
        &self.server
    }

    /// The run's own folder, which an [`detonate_analysis::Analyzer`] can follow.
    pub fn path(&self) -> &Path {
        self.context.folder.path()
    }

    /// The host's folder behind `/sandbox-data`. Whatever is in it may be the server's doing.
    pub fn data(&self) -> &Path {
        &self.data
    }

    /// The client features that suit this server's settings.
    pub fn client_features(&self, plan: &Plan) -> ClientFeatures {
        let mounts: Vec<&str> = plan.mounts.iter().filter_map(|it| it.guest.to_str()).collect();
        ClientFeatures::for_server(&self.server, &mounts)
    }

    /// Masks the secrets that the user gave this server.
    pub fn masker(&self) -> &Masker {
        &self.context.masker
    }

    /// Waits until the evidence holds every call that has been answered.
    pub async fn flush(&self) {
        self.context.host.flush().await;
    }

    /// Has the gateway answer these TCP ports of the loopback, in each server that starts from now on.
    pub fn answer_loopback(&self, ports: impl IntoIterator<Item = u16>) {
        self.context.answer_loopback(ports);
    }

    /// Sets the condition of each server that starts from now on, with the programs that get `stand_ins`.
    /// It fails if this machine cannot provide that condition.
    pub fn set_condition(&self, condition: Option<Condition>, stand_ins: &[String]) -> Result<()> {
        self.surroundings.set_condition(condition, stand_ins)
    }

    /// Sets the form of the answers that the gateway makes up from now on.
    pub fn answer_with(&self, shape: Shape) {
        self.surroundings.gateway.answers.set_shape(shape);
    }

    /// How many requests the gateway has made up an answer to.
    pub fn made_up_answers(&self) -> u64 {
        self.surroundings.gateway.answers.answered().count
    }

    /// Records what an extra pass left untried, as a line for the report.
    pub fn left_untried(&self, mut line: String) {
        line.mask(&self.context.masker);
        self.context.run_file().change(&self.context.folder, |run| {
            if !run.untried.contains(&line) {
                run.untried.push(line);
            }
        });
    }

    /// Adds a log to the run's evidence.
    pub fn log(&self, name: &str) -> Result<detonate_evidence::Log> {
        self.context.folder.log(name)
    }

    /// Fetches the server and lays out the evidence. Nothing of the server's runs yet.
    async fn open(host: &Host, plan: &Plan) -> Result<Self> {
        let is_hosted = matches!(plan.target, Target::Hosted(_));
        let prepared = if is_hosted { None } else { Some(host.prepare(plan).await?) };
        let (target, sandbox) = (plan.target.clone(), prepared.clone());
        let skip_build = plan.skip_build;
        let mut server = match sandbox {
            Some(sandbox) => host.fetch(sandbox, move |it| target.fetch(it, skip_build)).await?,
            None => target.hosted(),
        };
        let plan = &*configured::plan(plan, &mut server);
        let folder = Folder::create(&plan.out, plan.limits.evidence_bytes)?;
        let data = folder.data(plan.fresh_data);
        let setup = SandboxSetup::new(plan, &server, &data)?;
        crate::console::hide(&setup.secrets);
        let run = Run {
            format: detonate_evidence::FORMAT.to_owned(),
            id: folder.id().to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            command: plan.purpose.name().to_owned(),
            started: host.clock().now(),
            server: setup.record.clone(),
            sandbox: plan.sandbox_record(prepared.as_ref(), setup.decoys.clone()),
            canaries: setup.canaries.clone(),
            secrets: setup.secrets.clone(),
            followed_secrets: setup.credentials.iter().map(|it| it.name.clone()).collect(),
            limits: plan.limits,
            exceptions: plan.exceptions.clone(),
            min_coverage: plan.min_coverage,
            skipped_tools: plan.skipped_tools.clone(),
            untried: Vec::new(),
            gaps: server.gaps.clone(),
            ending: None,
        };
        let (record, unapproved) = (run.server.clone(), server.unapproved.clone());
        let context = RunContext::new(host, plan, folder, prepared, server, setup, run)?;
        for (enforcer, package) in
            context.enforcer.iter().flat_map(|it| unapproved.iter().map(move |one| (it, one)))
        {
            _ = enforcer.refuse(RefusalKind::Package, package, None, &[]);
        }
        if plan.purpose != Command::Proxy {
            context.publish()?;
        }
        let surroundings = context.surroundings.clone();
        let session =
            Self { context: Arc::new(context), surroundings, server: record, data, router: None };
        session.answer_with(plan.shape);
        session.answer_loopback(local_services::ports(&session.server, plan.network));
        Ok(session)
    }

    /// Runs the package's install steps, and then starts the server.
    async fn start(&mut self, plan: &Plan) -> Result<Link> {
        install::run(&self.context, plan, &self.data).await?;
        self.context.enforcer.iter().for_each(|enforcer| enforcer.installed());
        self.set_condition(plan.condition, &[])?;
        let (proxy, fresh) = (plan.purpose == Command::Proxy, plan.isolation == Isolation::Fresh);
        let options = router::Options {
            isolation: plan.isolation,
            proxy,
            timeout: plan.timeout.filter(|_| proxy),
            calls: plan.calls,
            call_scopes: fresh
                .then(|| self.context.folder.log(detonate_evidence::CALL_SCOPES))
                .transpose()?,
            surroundings: self.surroundings.clone(),
        };
        let (link, router) = router::start(self.context.clone(), options);
        self.router = Some(router);
        Ok(link)
    }

    /// Ends every sandbox, seals the evidence and writes the report.
    async fn finish(mut self, error: Option<Error>) -> Result<Finished> {
        let outcome = self.stop().await?;
        let sealed = self.seal(outcome, error)?;
        self.report(sealed).await
    }

    async fn stop(&mut self) -> Result<Outcome> {
        self.context.request_shutdown();
        let outcome = match self.router.take() {
            Some(router) => router.await.context("the run ended abruptly")?,
            None => Outcome::default(),
        };
        self.context.all_sandboxes_gone().await;
        let copies = self.path().join(side::COPIES);
        if copies.exists() {
            _ = tokio::task::spawn_blocking(|| std::fs::remove_dir_all(copies)).await;
        }
        Ok(outcome)
    }

    /// Records the run's ending. It has no report yet.
    fn seal(&self, outcome: Outcome, mut error: Option<Error>) -> Result<Finished<()>> {
        error.mask(&self.context.masker);
        let Outcome { answered, exit, .. } = outcome;
        let folder = &self.context.folder;
        let state = match &error {
            None => RunState::Finished,
            Some(_) if self.context.host.is_interrupted() => RunState::Interrupted,
            Some(_) => RunState::Failed,
        };
        let sealed =
            self.context.run_file().seal(folder, self.context.clock.now(), state, error.as_ref());
        sealed.map_err(|error| self.unwritten(error, answered))?;
        let (path, shown) = (folder.path().to_owned(), folder.shown().to_owned());
        Ok(Finished { report: (), path, shown, exit, error, connected: answered })
    }

    /// Analyses the sealed evidence, and writes the report.
    async fn report(&self, sealed: Finished<()>) -> Result<Finished> {
        let context = self.context.clone();
        let report = tokio::task::spawn_blocking(move || {
            let report = detonate_analysis::analyze(context.folder.path())?;
            store(&context, &report).map(|()| report)
        });
        let report = report.await.context("cannot write the report")?;
        let report = report.map_err(|error| self.unwritten(error, sealed.connected))?;
        self.context.user_files.remember_own(&report.profile.made_unasked);
        Ok(Finished { shown: self.context.folder.shown().to_owned(), ..sealed.map(|()| report) })
    }

    /// If the server did run, what is missing from here on makes the run incomplete.
    fn unwritten(&self, error: Error, has_run: bool) -> Error {
        let shown = self.context.folder.shown().display();
        let status = if has_run { Status::Incomplete } else { Status::CouldNotRun };
        error.status(status).remedy(format!("free some space, then: detonate report {shown}"))
    }
}

impl<R> Finished<R> {
    fn map<T>(self, change: impl FnOnce(R) -> T) -> Finished<T> {
        let Self { report, path, shown, exit, error, connected } = self;
        Finished { report: change(report), path, shown, exit, error, connected }
    }
}

/// Writes the reports. An agent starts its servers far more often than it calls them, so a session in
/// which nothing happened is only compressed.
fn store(context: &RunContext, report: &Report) -> Result<()> {
    if report.findings.iter().any(proxy::is_notable) || !report.profile.refusals.is_empty() {
        context.publish_once();
    }
    let is_idle =
        !context.is_published() && matches!(report.verdict, Verdict::Clean | Verdict::Untraced);
    if is_idle && crate::runs::compress(&context.folder).is_ok() {
        return Ok(());
    }
    crate::report::write_all(context.folder.path(), report)
}
