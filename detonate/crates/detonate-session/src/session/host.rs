//! What all runs of one process share: the broker, the tracer, the clock and the signals.
//!
//! It has two runtimes. Messages cross on the main one, which has a single thread. All that could
//! delay them runs on the *background* one.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, OnceCell, watch};

use super::{Plan, Target};
use crate::package::{Fetcher, Job, Request};
use detonate_broker::privileged::{self, Broker, Sandbox};
use detonate_broker::sandbox::{Prepared, Spec};
use detonate_evidence::clock::Clock;
use detonate_evidence::error::{Context, Error, Result, Status};
use detonate_evidence::{Run, SandboxId};
use detonate_tracer::{Recorder, TracerOptions};

/// This machine, ready to run sandboxes. Clones share it.
#[derive(Clone)]
pub struct Host(Arc<Shared>);

struct Shared {
    /// A failure waits until a sandbox is needed, so that wrong usage is reported first.
    broker: Result<Broker>,
    clock: Clock,
    tracer_options: OnceCell<TracerOptions>,
    recorder: OnceCell<Result<Recorder>>,
    /// By image. All runs of a process ask for the same kind of sandbox.
    prepared: Mutex<HashMap<Option<String>, Prepared>>,
    last_sandbox_id: AtomicU32,
    interrupted: watch::Sender<bool>,
    background: OnceCell<Handle>,
}

impl Host {
    /// Starts the broker, and gives up root. Call it before any thread starts or any file is read.
    pub fn new() -> Result<Self> {
        let broker = Broker::start();
        privileged::drop_to_caller()?;
        Ok(Self(Arc::new(Shared {
            broker,
            clock: Clock::start(),
            tracer_options: OnceCell::new(),
            recorder: OnceCell::new(),
            prepared: Mutex::default(),
            last_sandbox_id: AtomicU32::new(0),
            interrupted: watch::Sender::new(false),
            background: OnceCell::new(),
        })))
    }

    /// Runs `work` on this thread, then waits until all that the broker made is gone.
    pub fn block_on<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        // One thread, so that a message crosses the proxy without waking another.
        let main = start_runtime(&mut Builder::new_current_thread())?;
        let background = start_runtime(Builder::new_multi_thread().worker_threads(1))?;
        _ = self.0.background.set(background.handle().clone());
        let result = main.block_on(async {
            self.watch_signals()?;
            let result = work.await;
            if let Ok(broker) = &self.0.broker {
                broker.shutdown().await;
            }
            result
        });
        // A fetch or a read of stdin may still block a thread.
        main.shutdown_background();
        background.shutdown_background();
        result
    }

    /// Whether Ctrl-C, SIGTERM or SIGHUP has come.
    pub fn is_interrupted(&self) -> bool {
        *self.0.interrupted.borrow()
    }

    /// Waits for Ctrl-C, SIGTERM or SIGHUP.
    pub async fn interrupted(&self) {
        _ = self.0.interrupted.subscribe().wait_for(|&interrupted| interrupted).await;
    }

    /// Does `work` unless an interruption comes first.
    pub(super) async fn interruptible<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            () = self.interrupted() => Err(Error::new("interrupted before the run had ended")
                .status(Status::CouldNotRun)
                .remedy("run it again, and let it finish")),
            result = work => result,
        }
    }

    fn watch_signals(&self) -> Result<()> {
        for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
            let mut signals = signal(kind).context("cannot handle signals")?;
            let interrupted = self.0.interrupted.clone();
            tokio::spawn(async move {
                signals.recv().await;
                interrupted.send_replace(true);
            });
        }
        Ok(())
    }

    pub(super) fn clock(&self) -> Clock {
        self.0.clock
    }

    fn broker(&self) -> Result<&Broker> {
        self.0.broker.as_ref().map_err(Error::clone)
    }

    /// Why the broker is gone, if it is.
    pub(super) fn broker_failure(&self) -> Option<Error> {
        self.broker().map_or_else(Some, Broker::failure)
    }

    /// The runtime for work that must not delay a message, such as the gateway's.
    pub(super) fn background(&self) -> Handle {
        self.0.background.get().cloned().unwrap_or_else(Handle::current)
    }

    /// A number for a new sandbox.
    pub(super) fn next_sandbox_id(&self) -> SandboxId {
        SandboxId(self.0.last_sandbox_id.fetch_add(1, Ordering::Relaxed) + 1)
    }

    /// Readies the sandbox. The tracer loads meanwhile, and goes on loading while a sandbox is built.
    pub(super) async fn prepare(&self, plan: &Plan) -> Result<Prepared> {
        let broker = self.broker()?;
        if plan.inherit_limits {
            broker.inherit_limits();
        }
        if !plan.untraced {
            let verbose = log::log_enabled!(log::Level::Debug);
            _ = self.0.tracer_options.set(TracerOptions { ring_bytes: plan.ring_bytes, verbose });
            let host = self.clone();
            tokio::spawn(async move { host.load_tracer().await });
        }
        let (mut cache, image) = (self.0.prepared.lock().await, plan.target.image());
        let key = image.map(str::to_owned);
        if let Some(prepared) = cache.get(&key) {
            return Ok(prepared.clone());
        }
        let prepared = broker.prepare(plan.sandbox, image, plan.skip_build).await?;
        cache.insert(key, prepared.clone());
        Ok(prepared)
    }

    /// Whether `plan` would now run the same release in the same sandbox as `earlier` did.
    pub async fn would_repeat(&self, plan: &Plan, earlier: &Run) -> bool {
        if let Target::Hosted(_) = plan.target {
            return false;
        }
        let Ok(prepared) = self.prepare(plan).await else { return false };
        if (prepared.kind.to_string(), &prepared.image)
            != (earlier.sandbox.kind.clone(), &earlier.sandbox.image)
        {
            return false;
        }
        let Target::Server(request) = &plan.target else { return true };
        let request = Request { skip_build: plan.skip_build, ..request.clone() };
        let pinned = self.fetch(prepared, move |fetcher| {
            let (request, sandbox) = (&request, fetcher.sandbox()?);
            Job { request, sandbox, fetcher, attempt: None }.pinned(&request.source)
        });
        pinned.await.is_ok_and(|it| it.is_none_or(|source| earlier.server.replay.contains(&source)))
    }

    /// Does `work`, which may block, on a thread of its own. It can fetch in sandboxes like `prepared`.
    pub(super) async fn fetch<T: Send + 'static>(
        &self,
        prepared: Prepared,
        work: impl FnOnce(&Fetcher) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let broker = self.broker()?.clone();
        let done = tokio::task::spawn_blocking(move || work(&Fetcher::new(broker, prepared)?));
        done.await.context("cannot fetch the server")?
    }

    async fn load_tracer(&self) -> Result<()> {
        let Some(options) = self.0.tracer_options.get().cloned() else { return Ok(()) };
        let load =
            async || Recorder::start(self.broker()?.load_tracer(options).await?, self.0.clock);
        self.0.recorder.get_or_init(load).await.clone().map(drop)
    }

    /// Builds a sandbox that the tracer watches, held just before its entrypoint.
    pub(super) async fn create(
        &self,
        prepared: &Prepared,
        id: SandboxId,
        spec: &Spec,
    ) -> Result<Sandbox> {
        let (tracer, sandbox) =
            tokio::join!(biased; self.load_tracer(), self.broker()?.create(prepared, id, spec));
        tracer.and(sandbox)
    }

    /// Absent until the tracer is loaded, and in an untraced run.
    pub(super) fn recorder(&self) -> Option<&Recorder> {
        self.0.recorder.get()?.as_ref().ok()
    }

    /// Waits until all that has happened so far is in the traces.
    pub(super) async fn flush(&self) {
        if let Some(recorder) = self.recorder() {
            recorder.flush().await;
        }
    }
}

fn start_runtime(builder: &mut Builder) -> Result<Runtime> {
    builder.enable_all().build().context("cannot start the runtime")
}
