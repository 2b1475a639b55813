//! What the tasks and sandboxes of one run share: its logs, its gateway, the description of its
//! sandboxes, and the signal to shut down.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{Notify, RwLock, watch};

use super::files::UserFiles;
use super::instance::TransportState;
use super::message_log::MessageLog;
use super::run_file::RunFile;
use super::setup::SandboxSetup;
use super::stderr::StderrLog;
use super::surroundings::Surroundings;
use super::{Host, Plan};
use crate::enforce::Enforcer;
use crate::gateway::{self, Answered, Gateway};
use crate::mcp::frame::Frame;
use crate::package::Server;
use detonate_broker::sandbox::{Exit, Mount, PlantedFile, Prepared, Spec};
use detonate_evidence::clock::{Clock, Timestamp};
use detonate_evidence::error::{Error, Result};
use detonate_evidence::secrets::{Mask as _, Masker};
use detonate_evidence::strace::note::Note;
use detonate_evidence::strace::print::{Printer, Style};
use detonate_evidence::{
    self, Budget, Canary, Folder, Gap, Limits, Log, Network, Party, Run, SandboxId,
};

/// The server's stderr may take this fraction of the limit on evidence, on top of the other logs.
const STDERR_SHARE: u64 = 16;
/// How much of the server's stderr an error quotes.
const QUOTED_LINES: usize = 12;
const QUOTED_LINE_CHARS: usize = 240;
/// How many of the client's roots are warned of.
const MAX_ROOTS: usize = 20;
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

pub(super) struct RunContext {
    pub host: Host,
    pub clock: Clock,
    pub folder: Folder,
    pub transport: TransportState,
    pub limits: Limits,
    pub user_files: UserFiles,
    /// The canaries that nobody granted.
    pub canaries: Vec<Canary>,
    pub gateway: Option<Gateway>,
    /// Present if anything is to be refused.
    pub enforcer: Option<Arc<Enforcer>>,
    /// `mcp.strace`.
    pub trace: Log,
    pub stderr: StderrLog,
    pub messages: MessageLog,
    pub masker: Masker,
    /// Those of the long-lived server, and of the install.
    pub surroundings: Arc<Surroundings>,
    /// Held by the long-lived server, so that its successor's lines in `mcp.strace` come after its own.
    pub main_server_lock: tokio::sync::Mutex<()>,
    /// Each sandbox holds a read lock until it is gone.
    pub live_sandboxes: Arc<RwLock<()>>,
    /// Notified when the live view has more to read.
    pub evidence_changed: Notify,
    /// Notified when it begins to read that, so that the report's keeper does so too.
    pub analysis_due: Notify,
    /// Notified when the report files should be written again.
    pub report_outdated: Notify,
    /// Absent if the server is hosted.
    prepared: Option<Prepared>,
    /// What every sandbox of the run gets, an install step's too.
    common: Spec,
    /// The server's own sandbox.
    spec: Mutex<Arc<Spec>>,
    server: Mutex<Server>,
    is_published: AtomicBool,
    run_file: Mutex<RunFile>,
    shutdown_requested: watch::Sender<bool>,
    is_out_of_time: watch::Sender<bool>,
}

impl RunContext {
    pub fn new(
        host: &Host,
        plan: &Plan,
        folder: Folder,
        prepared: Option<Prepared>,
        server: Server,
        setup: SandboxSetup,
        run: Run,
    ) -> Result<Self> {
        let refuses = plan.network == Network::Refuse || plan.approval.is_some();
        let refusals = refuses.then(|| folder.log(detonate_evidence::REFUSALS)).transpose()?;
        let enforcer =
            refusals.map(|log| Arc::new(Enforcer::new(plan.approval.clone(), &run, log)));
        let user_files =
            UserFiles::list(setup.user_folders.clone(), &run.server, &folder, &plan.out)?;
        let new_gateway = || {
            Gateway::with_enforcer(gateway_config(host, plan, &folder, &setup)?, enforcer.clone())
        };
        let gateway = plan.network.has_gateway().then(new_gateway).transpose()?;
        let mut common = Spec { limits: plan.resources, untraced: plan.untraced, ..setup.common };
        if let Some(gateway) = &gateway {
            gateway.watch_files(user_files.fingerprinter());
            common.sinkhole = true;
            common.loopback_ports = gateway.loopback_ports();
            common.files.extend(
                gateway.files().into_iter().map(|(path, text)| PlantedFile::new(path, text)),
            );
            common
                .env
                .extend(gateway.env().into_iter().map(|(name, value)| (name.into(), value.into())));
        }
        let stderr_budget = Budget::new(plan.limits.evidence_bytes / STDERR_SHARE);
        Ok(Self {
            host: host.clone(),
            clock: host.clock(),
            transport: TransportState::new(plan),
            prepared,
            limits: plan.limits,
            spec: Mutex::new(populate(setup.spec, &common).into()),
            surroundings: Arc::default(),
            user_files,
            canaries: setup.canaries.into_iter().filter(|canary| !canary.grant).collect(),
            gateway,
            enforcer,
            trace: folder.log(detonate_evidence::TRACE)?,
            stderr: StderrLog::new(folder.log_within(detonate_evidence::STDERR, stderr_budget)?),
            main_server_lock: tokio::sync::Mutex::default(),
            live_sandboxes: Arc::default(),
            evidence_changed: Notify::new(),
            analysis_due: Notify::new(),
            report_outdated: Notify::new(),
            common,
            server: Mutex::new(server),
            messages: MessageLog::new(folder.log(detonate_evidence::MESSAGES)?),
            is_published: AtomicBool::new(false),
            masker: Masker::new(&setup.secrets),
            run_file: Mutex::new(RunFile::begin(&folder, run)?),
            shutdown_requested: watch::Sender::new(false),
            is_out_of_time: watch::Sender::new(false),
            folder,
        })
    }

    /// What the run's sandboxes are made from.
    pub fn prepared(&self) -> Result<&Prepared> {
        self.prepared.as_ref().ok_or_else(|| Error::new("a hosted server has no sandbox"))
    }

    /// `spec` with the run's canaries, gateway and limits.
    pub fn populate(&self, spec: Spec) -> Spec {
        populate(spec, &self.common)
    }

    fn usual_spec(&self) -> Arc<Spec> {
        Arc::clone(&self.spec.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// What a new server's `sandbox` is to be. Its condition is recorded.
    pub fn spec_for(&self, sandbox: SandboxId, surroundings: &Surroundings) -> Result<Arc<Spec>> {
        let mut spec = self.usual_spec();
        if let Some(condition) = surroundings.apply(&mut spec)? {
            self.run_file().change(&self.folder, |run| {
                run.sandbox.conditions.insert(sandbox.0, condition);
                let known = &mut run.sandbox.stand_ins;
                known.extend(
                    spec.stand_ins
                        .iter()
                        .filter(|it| !known.contains(it))
                        .cloned()
                        .collect::<Vec<_>>(),
                );
            });
        }
        Ok(spec)
    }

    pub fn answer_loopback(&self, ports: impl IntoIterator<Item = u16>) {
        let mut spec = self.spec.lock().unwrap_or_else(PoisonError::into_inner);
        let known = &mut Arc::make_mut(&mut spec).loopback_ports;
        known.extend(ports.into_iter().filter(|&port| self.transport.own_port() != Some(port)));
        known.sort_unstable();
        known.dedup();
    }

    pub fn server(&self) -> MutexGuard<'_, Server> {
        self.server.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Puts another installation of the server in the place of the one there is, and gives that.
    pub fn replace_server(&self, server: Server) -> Server {
        let mut current = self.server();
        let old = std::mem::replace(&mut *current, server);
        let mut spec = self.spec.lock().unwrap_or_else(PoisonError::into_inner);
        super::install::replace_files(Arc::make_mut(&mut spec), &old.spec, &current.spec);
        self.run_file().change(&self.folder, |run| {
            super::install::replace_record(&mut run.server, &old, &current);
            run.server.mask(&self.masker);
        });
        old
    }

    /// Logs a frame that crosses to or from `sandbox`, and gives its time.
    pub fn record(&self, from: Party, sandbox: SandboxId, frame: &Frame) -> Timestamp {
        let time = self.clock.now();
        self.messages.append(time, from, Some(sandbox), frame);
        time
    }

    /// Makes the documented paths show this run.
    pub fn publish(&self) -> Result<()> {
        self.is_published.store(true, Ordering::Relaxed);
        self.folder.publish()
    }

    /// A proxy does so only at its first call or finding, so that a restart leaves the last report in place.
    pub fn publish_once(&self) {
        if !self.is_published()
            && let Err(error) = self.publish()
        {
            log::warn!("{}", error.message);
        }
    }

    pub fn is_published(&self) -> bool {
        self.is_published.load(Ordering::Relaxed)
    }

    pub fn note(&self, sandbox: SandboxId, time: Timestamp, note: Note) {
        if self.transport.is_hosted() {
            let mut printer = Printer::new(Style::EVIDENCE);
            printer.note(0, time, &note);
            self.trace.append(&printer.text.0);
        } else if let Some(recorder) = self.host.recorder() {
            recorder.note(sandbox, time, note);
        }
    }

    pub fn run_file(&self) -> MutexGuard<'_, RunFile> {
        self.run_file.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn gap(&self, mut gap: Gap) {
        gap.mask(&self.masker);
        if self.run_file().add_gap(&self.folder, gap) {
            self.report_outdated.notify_one();
        }
    }

    /// Tells the user, and the report, if the client's `root` is not at the same path in the sandbox.
    pub fn warn_unless_visible(&self, root: &Path) {
        let shows_it = |mount: &Mount| !mount.ours && root.starts_with(&mount.guest);
        if self.transport.is_hosted() || self.usual_spec().mounts.iter().any(shows_it) {
            return;
        }
        let root = root.display();
        let line = format!(
            "What the server does in the client's root {root}, which it cannot see; add --mount {root}:rw."
        );
        self.run_file().change(&self.folder, |run| {
            if !run.untried.contains(&line) && run.untried.len() < MAX_ROOTS {
                log::warn!("the client's root {root} is not in the sandbox; add --mount {root}:rw");
                run.untried.push(line);
            }
        });
    }

    /// Adds the end of the server's `stderr` to `error`, and the remedy that it suggests.
    pub fn diagnose(&self, error: Error, stderr: &[u8], exit: Option<&Exit>) -> Error {
        let text = String::from_utf8_lossy(stderr);
        let text = self.masker.mask(&text);
        let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        let quote = |error: Error, line: &&str| {
            error.detail(format!("| {}", detonate_evidence::text::shorten(line, QUOTED_LINE_CHARS)))
        };
        let mut error = lines[lines.len().saturating_sub(QUOTED_LINES)..].iter().fold(error, quote);
        let Answered { count, host, hosted_server } = self.surroundings.gateway.answers.answered();
        let relays = hosted_server.map(|host| {
            format!(
                "it only relays to a hosted server, whose work cannot be traced; --allow-host {host} lets it start"
            )
        });
        let waits = (count > 0).then(|| {
            format!("it may need a real answer from {host} to start: --allow-host {host}, or --replay FILE")
        });
        let is_port_taken =
            text.contains("EADDRINUSE") || text.to_lowercase().contains("address already in use");
        let taken = self.usual_spec().loopback_ports.first().filter(|_| is_port_taken).map(|port| {
            format!(
                "its settings name port {port}, so the gateway has that; if it is the server's own, say so: \
                 --endpoint http://localhost:{port}/mcp"
            )
        });
        error.remedy =
            taken.or(relays).or(self.server().diagnose(&text, exit)).or(waits).or(error.remedy);
        error
    }

    /// [`RunContext::diagnose`], for a server that is still running.
    pub fn diagnose_running(&self, error: Error) -> Error {
        self.transport.explain(error, |error| self.diagnose(error, &self.stderr.tail(), None))
    }

    /// Asks every sandbox to end.
    pub fn request_shutdown(&self) {
        self.shutdown_requested.send_replace(true);
    }

    pub async fn shutdown_requested(&self) {
        _ = self.shutdown_requested.subscribe().wait_for(|&requested| requested).await;
    }

    /// Notes that the budget leaves the servers no time to end by themselves.
    pub fn run_out_of_time(&self) {
        self.is_out_of_time.send_replace(true);
    }

    /// Waits until that is so, or we are interrupted.
    pub async fn must_hurry(&self) {
        let mut is_out_of_time = self.is_out_of_time.subscribe();
        tokio::select! {
            () = self.host.interrupted() => {}
            _ = is_out_of_time.wait_for(|&it| it) => {}
        }
    }

    /// Waits until no sandbox of the run is left.
    pub async fn all_sandboxes_gone(&self) {
        drop(self.live_sandboxes.write().await);
    }
}

fn gateway_config(
    host: &Host,
    plan: &Plan,
    folder: &Folder,
    setup: &SandboxSetup,
) -> Result<gateway::Config> {
    let allowed = plan.allowed_hosts.iter().map(|host| host.parse().map_err(Error::usage));
    // Unlike any other canary, a held secret's stand-in may go to an allowed host.
    let (stand_ins, canaries): (Vec<_>, _) = setup.canaries.iter().cloned().partition(|it| it.held);
    Ok(gateway::Config {
        log: folder.log(detonate_evidence::NETWORK)?,
        clock: host.clock(),
        canaries,
        secrets: setup.secrets.clone(),
        credentials: [setup.credentials.clone(), stand_ins].concat(),
        allowed_hosts: allowed.collect::<Result<_>>()?,
        spool: folder.path().to_owned(),
        max_upload: plan.max_upload,
        has_decoy: !setup.decoys.is_empty(),
        replay: plan.replay.as_ref().map(|(_, answers)| Arc::clone(answers)),
        record: plan.record.clone(),
        held: plan.held.clone(),
    })
}

fn populate(mut spec: Spec, common: &Spec) -> Spec {
    // The user's own options for Java add to ours.
    if let Some((ours, theirs)) = common.env.get(JAVA_OPTIONS).zip(spec.env.get_mut(JAVA_OPTIONS)) {
        *theirs = format!("{ours} {theirs}");
    }
    spec.env = common.env.clone().into_iter().chain(spec.env).collect();
    spec.files.extend(common.files.iter().cloned());
    let Spec { sinkhole, untraced, limits, .. } = *common;
    Spec { sinkhole, untraced, limits, loopback_ports: common.loopback_ports.clone(), ..spec }
}
