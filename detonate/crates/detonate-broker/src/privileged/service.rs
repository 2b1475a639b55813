//! Takes the caller's requests. Whatever may take time gets a thread, so the end of the socket is
//! always noticed at once.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread::{self, JoinHandle};

use serde::Serialize;

use super::keeper::{Keeper, SharedProbe};
use super::protocol::{Action, Ask, Notice, Request, Terms};
use super::supply::Supply;
use crate::sandbox::channel::Channel;
use crate::sandbox::residue;
use crate::tracer::{Tracer, TracerOptions};
use detonate_evidence::error::{Context as _, Error, Result};

pub(super) struct Service {
    caller: Caller,
    supply: Arc<Supply>,
    probe: Option<SharedProbe>,
    sandboxes: HashMap<u64, mpsc::Sender<(u64, Action)>>,
    /// The threads that must finish before the process does.
    workers: Vec<JoinHandle<()>>,
}

/// The way back to the caller. One that is gone is not an error: its sandboxes are about to go.
#[derive(Clone)]
pub(super) struct Caller(Arc<Channel>);

impl Caller {
    pub(super) fn notify(&self, notice: &Notice) {
        _ = self.0.tell(notice);
    }

    pub(super) fn reply(&self, id: u64, result: Result<impl Serialize>) {
        self.reply_with(id, result.map(|value| (value, Vec::new())));
    }

    pub(super) fn reply_with(&self, id: u64, result: Result<(impl Serialize, Vec<OwnedFd>)>) {
        let sent = result.and_then(|(value, fds)| {
            let result = serde_json::to_value(value).context("cannot reply");
            self.0.send(&Notice::Reply { id, result }, &fds).context("cannot reply")
        });
        if let Err(error) = sent {
            self.notify(&Notice::Reply { id, result: Err(error) });
        }
    }
}

impl Service {
    pub(super) fn new(channel: Arc<Channel>, terms: Terms) -> Result<Self> {
        let supply = Arc::new(Supply::new(terms)?);
        let (probe, sandboxes, workers) = Default::default();
        Ok(Self { caller: Caller(channel), supply, probe, sandboxes, workers })
    }

    pub(super) fn run(mut self) {
        while let Ok((request, fds)) = self.caller.0.receive() {
            self.workers.retain(|worker| !worker.is_finished());
            self.take(request, fds);
        }
        self.sandboxes.clear();
        self.probe = None;
        for worker in self.workers {
            _ = worker.join();
        }
        self.supply.claim.settle();
    }

    fn take(&mut self, Request { id, ask }: Request, fds: Vec<OwnedFd>) {
        let (caller, supply) = (self.caller.clone(), Arc::clone(&self.supply));
        match ask {
            Ask::Ping => caller.reply(id, Ok(())),
            Ask::Prepare { choice, image, skip_build } => {
                self.workers.push(thread::spawn(|| {
                    if let Err(error) = residue::sweep_abandoned() {
                        log::debug!("{}", error.message);
                    }
                }));
                // Not waited for: the engine gives up a build when its connection closes.
                thread::spawn(move || {
                    caller.reply(id, supply.prepare(choice, image.as_deref(), skip_build));
                });
            }
            Ask::Clean => {
                self.workers.push(thread::spawn(move || caller.reply(id, supply.clean())))
            }
            Ask::LoadProbe(options) => self.load_probe(id, options),
            Ask::Create { sandbox, scope, order } => {
                let (sender, actions) = mpsc::channel();
                self.sandboxes.insert(sandbox, sender);
                let keeper = Keeper { caller, supply, probe: self.probe.clone(), sandbox, scope };
                self.workers.push(thread::spawn(move || keeper.run(id, *order, fds, &actions)));
            }
            Ask::Control { sandbox, action } => {
                let keeper = self.sandboxes.get(&sandbox);
                if keeper.is_none_or(|keeper| keeper.send((id, action)).is_err()) {
                    answer_for_the_dead(&caller, id, action);
                }
            }
            Ask::Forget { sandbox } => _ = self.sandboxes.remove(&sandbox),
        }
    }

    fn load_probe(&mut self, id: u64, mut options: TracerOptions) {
        // A grant is for one probe in each broker, with a ring of the default size.
        if self.supply.terms.granted {
            if self.probe.is_some() {
                return self
                    .caller
                    .reply(id, Err::<(), _>(Error::new("a probe is loaded already")));
            }
            options.ring_bytes = None;
        }
        let (caller, slot) = (self.caller.clone(), Arc::new(OnceLock::new()));
        self.probe = Some(Arc::clone(&slot));
        thread::spawn(move || {
            let probe = Tracer::load(&options);
            let handles = probe.as_ref().map_err(Error::clone).and_then(Tracer::handles);
            _ = slot.set(probe.map(Mutex::new));
            caller.reply_with(id, handles.map(|handles| (handles.info, handles.descriptors)));
        });
    }
}

/// Answers a request for a sandbox that is gone.
pub(super) fn answer_for_the_dead(caller: &Caller, id: u64, action: Action) {
    match action {
        Action::Release | Action::Inspect => {
            caller.reply(id, Err::<(), _>(Error::new("the sandbox is gone")))
        }
        Action::Destroy => caller.reply(id, Ok(())),
        Action::Signal(_) => {}
    }
}
