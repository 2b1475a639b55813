//! The caller's end of the broker's socket: matches replies to requests, and follows sandboxes.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::process::Child;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::de::DeserializeOwned;
use tokio::sync::{oneshot, watch};

use super::protocol::{Ask, Notice, Request};
use crate::sandbox::Exit;
use crate::sandbox::channel::Channel;
use detonate_evidence::error::{Context as _, Error, Result};

type Reply = (Result<serde_json::Value>, Vec<OwnedFd>);

/// How far a sandbox's server has come.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    pub(super) exit: Option<Exit>,
    pub(super) drained: bool,
}

/// Dropping it hangs up, which ends the broker.
#[derive(Debug)]
pub(super) struct Link {
    shared: Arc<Shared>,
    next_id: AtomicU64,
}

#[derive(Debug)]
struct Shared {
    channel: Channel,
    state: Mutex<State>,
    ended: watch::Sender<bool>,
}

#[derive(Debug, Default)]
struct State {
    /// Until the listening thread takes it.
    broker: Option<Child>,
    waiting: HashMap<u64, oneshot::Sender<Reply>>,
    sandboxes: HashMap<u64, watch::Sender<Progress>>,
    /// Why no more replies will come.
    failure: Option<Error>,
}

impl Link {
    pub(super) fn new(channel: Channel, broker: Child) -> Self {
        let state = Mutex::new(State { broker: Some(broker), ..State::default() });
        let shared = Arc::new(Shared { channel, state, ended: watch::Sender::new(false) });
        Self { shared, next_id: AtomicU64::new(0) }
    }

    /// Sends `ask` at once. The future gives the reply.
    pub(super) fn ask<T: DeserializeOwned>(
        &self,
        ask: Ask,
        fds: &[OwnedFd],
    ) -> impl Future<Output = Result<(T, Vec<OwnedFd>)>> + use<'_, T> {
        let (id, (sender, reply)) = (self.new_id(), oneshot::channel());
        let mut state = self.listening();
        if state.failure.is_none() {
            state.waiting.insert(id, sender);
        }
        drop(state);
        let sent = self.shared.channel.send(&Request { id, ask }, fds);
        async move {
            // If the broker has hung up, its last words say more than the failed write.
            if let Err(error) = sent
                && error.kind() != std::io::ErrorKind::BrokenPipe
                && error.kind() != std::io::ErrorKind::ConnectionReset
            {
                return Err(error).context("cannot ask the privileged helper");
            }
            let (result, fds) = reply.await.map_err(|_| self.failure())?;
            let value =
                serde_json::from_value(result?).context("cannot read the helper's reply")?;
            Ok((value, fds))
        }
    }

    /// Sends `ask`, and ignores any reply.
    pub(super) fn tell(&self, ask: Ask) {
        _ = self.shared.channel.tell(&Request { id: self.new_id(), ask });
    }

    /// A number for a new sandbox, and its progress.
    pub(super) fn follow(&self) -> (u64, watch::Receiver<Progress>) {
        let (id, (sender, progress)) = (self.new_id(), watch::channel(Progress::default()));
        let mut state = self.listening();
        if state.failure.is_none() {
            state.sandboxes.insert(id, sender);
        }
        (id, progress)
    }

    pub(super) fn failure(&self) -> Error {
        self.shared.state().failure.clone().unwrap_or_else(lost)
    }

    pub(super) async fn close(&self) {
        drop(self.listening());
        self.shared.channel.hang_up();
        _ = self.shared.ended.subscribe().wait_for(|&ended| ended).await;
    }

    fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// The thread starts late, so that the caller can first drop its privilege.
    fn listening(&self) -> MutexGuard<'_, State> {
        let mut state = self.shared.state();
        if let Some(broker) = state.broker.take() {
            let shared = Arc::clone(&self.shared);
            std::thread::spawn(move || shared.listen(broker));
        }
        state
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.shared.channel.hang_up();
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn listen(&self, mut broker: Child) {
        let failure = loop {
            let Ok((notice, fds)) = self.channel.receive() else { break lost() };
            match notice {
                Notice::Refused(error) => break error,
                Notice::Log { level, text } => {
                    log::log!(level.parse().unwrap_or(log::Level::Warn), "{text}");
                }
                Notice::Reply { id, result } => {
                    if let Some(waiting) = self.state().waiting.remove(&id) {
                        _ = waiting.send((result, fds));
                    }
                }
                Notice::Exited { sandbox, exit } => {
                    if let Some(progress) = self.state().sandboxes.get(&sandbox) {
                        progress.send_modify(|progress| progress.exit = Some(exit));
                    }
                }
                Notice::Drained { sandbox } => {
                    if let Some(progress) = self.state().sandboxes.remove(&sandbox) {
                        progress.send_modify(|progress| progress.drained = true);
                    }
                }
            }
        };
        *self.state() = State { failure: Some(failure), ..State::default() };
        self.channel.hang_up();
        self.ended.send_replace(true);
        _ = broker.wait();
    }
}

fn lost() -> Error {
    Error::new("the privileged helper has ended, and its sandboxes with it")
        .remedy("run again; `detonate clean` removes what it left")
}
