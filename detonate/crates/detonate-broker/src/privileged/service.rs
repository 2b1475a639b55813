//! The broker's main loop, which takes the caller's requests. Whatever may take time gets a thread,
//! so the end of the socket is always noticed at once, and then every sandbox is removed.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread::{self, JoinHandle};

use serde::Serialize;

use super::factory::SandboxFactory;
use super::protocol::{
    Action, BrokerConfig, BrokerMessage, HandleId, Operation, Request, RequestId,
};
use super::worker::{SandboxWorker, SharedTracer};
use crate::sandbox::channel::Channel;
use crate::sandbox::cleanup;
use detonate_evidence::error::{Context as _, Error, Result};
use detonate_tracer::{Tracer, TracerOptions};

pub(super) struct Service {
    responder: Responder,
    factory: Arc<SandboxFactory>,
    tracer: Option<SharedTracer>,
    /// Leads to each sandbox's worker, which destroys the sandbox when this is dropped.
    workers: HashMap<HandleId, mpsc::Sender<(RequestId, Action)>>,
    /// The threads that must finish before the process does.
    threads: Vec<JoinHandle<()>>,
}

/// Sends messages to the caller. One that is gone is not an error: its sandboxes are about to go.
#[derive(Clone)]
pub(super) struct Responder(Arc<Channel>);

impl Responder {
    pub(super) fn notify(&self, message: &BrokerMessage) {
        _ = self.0.send(message);
    }

    pub(super) fn reply(&self, id: RequestId, result: Result<impl Serialize>) {
        self.reply_with(id, result.map(|value| (value, Vec::new())));
    }

    pub(super) fn reply_with(&self, id: RequestId, result: Result<(impl Serialize, Vec<OwnedFd>)>) {
        let sent = result.and_then(|(value, fds)| {
            let result = serde_json::to_value(value).context("cannot reply");
            self.0.send_with_fds(&BrokerMessage::Reply { id, result }, &fds).context("cannot reply")
        });
        if let Err(error) = sent {
            self.notify(&BrokerMessage::Reply { id, result: Err(error) });
        }
    }

    /// Answers an action on a sandbox that is gone.
    pub(super) fn reply_gone(&self, id: RequestId, action: Action) {
        match action {
            Action::Release | Action::LimitsReached | Action::Listeners | Action::Socket { .. } => {
                self.reply(id, Err::<(), _>(Error::new("the sandbox is gone")))
            }
            Action::Destroy => self.reply(id, Ok(())),
            Action::Signal(_) => {}
        }
    }
}

impl Service {
    pub(super) fn new(channel: Arc<Channel>, config: BrokerConfig) -> Result<Self> {
        let factory = Arc::new(SandboxFactory::new(config)?);
        let (tracer, workers, threads) = Default::default();
        Ok(Self { responder: Responder(channel), factory, tracer, workers, threads })
    }

    pub(super) fn run(mut self) {
        while let Ok((request, fds)) = self.responder.0.receive() {
            self.threads.retain(|thread| !thread.is_finished());
            self.dispatch(request, fds);
        }
        self.workers.clear();
        self.tracer = None;
        for thread in self.threads {
            _ = thread.join();
        }
        self.factory.state.close();
    }

    fn dispatch(&mut self, Request { id, operation }: Request, fds: Vec<OwnedFd>) {
        let (responder, factory) = (self.responder.clone(), Arc::clone(&self.factory));
        match operation {
            Operation::Ping => responder.reply(id, Ok(())),
            Operation::InheritLimits => factory.may_inherit_limits.store(true, Ordering::Relaxed),
            Operation::Prepare { choice, image, skip_build } => {
                self.threads.push(thread::spawn(|| {
                    if let Err(error) = cleanup::remove_abandoned() {
                        log::debug!("{}", error.message);
                    }
                }));
                // Not waited for: the engine gives up a build when its connection closes.
                thread::spawn(move || {
                    responder.reply(id, factory.prepare(choice, image.as_deref(), skip_build));
                });
            }
            Operation::Clean => {
                self.threads.push(thread::spawn(move || responder.reply(id, factory.clean())))
            }
            Operation::LoadTracer(options) => self.load_tracer(id, options),
            Operation::Create { handle, sandbox, spec } => {
                let (sender, actions) = mpsc::channel();
                self.workers.insert(handle, sender);
                let worker = SandboxWorker {
                    responder,
                    factory,
                    tracer: self.tracer.clone(),
                    handle,
                    sandbox,
                };
                self.threads.push(thread::spawn(move || worker.run(id, *spec, fds, &actions)));
            }
            Operation::Control { handle, action } => {
                let worker = self.workers.get(&handle);
                if worker.is_none_or(|worker| worker.send((id, action)).is_err()) {
                    responder.reply_gone(id, action);
                }
            }
            Operation::Forget { handle } => _ = self.workers.remove(&handle),
        }
    }

    fn load_tracer(&mut self, id: RequestId, mut options: TracerOptions) {
        // A grant is for one tracer in each broker, with a ring of the default size.
        if self.factory.config.granted {
            if self.tracer.is_some() {
                return self
                    .responder
                    .reply(id, Err::<(), _>(Error::new("a tracer is loaded already")));
            }
            options.ring_bytes = None;
        }
        let (responder, slot) = (self.responder.clone(), Arc::new(OnceLock::new()));
        self.tracer = Some(Arc::clone(&slot));
        thread::spawn(move || {
            let tracer = Tracer::load(&options);
            let handles = tracer.as_ref().map_err(Error::clone).and_then(Tracer::handles);
            _ = slot.set(tracer.map(Mutex::new));
            responder.reply_with(id, handles.map(|handles| (handles.info, handles.descriptors)));
        });
    }
}
