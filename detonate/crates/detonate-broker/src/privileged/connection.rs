//! The caller's end of the broker's socket. One thread reads all that the broker sends: it hands
//! each reply to the future that waits for it, and keeps each sandbox's state up to date.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::process::Child;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::de::DeserializeOwned;
use tokio::sync::{oneshot, watch};

use super::protocol::{BrokerMessage, HandleId, Operation, Request, RequestId};
use crate::sandbox::Exit;
use crate::sandbox::channel::Channel;
use detonate_evidence::error::{Context as _, Error, Result};

type Reply = (Result<serde_json::Value>, Vec<OwnedFd>);

/// How far a sandbox's server has come.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ServerState {
    pub(super) exit: Option<Exit>,
    pub(super) drained: bool,
}

/// Dropping it hangs up, which ends the broker.
#[derive(Debug)]
pub(super) struct Connection {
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
    /// Until the reading thread takes it.
    broker: Option<Child>,
    waiting: HashMap<RequestId, oneshot::Sender<Reply>>,
    sandboxes: HashMap<HandleId, watch::Sender<ServerState>>,
    /// Why no more replies will come.
    failure: Option<Error>,
}

impl Connection {
    pub(super) fn new(channel: Channel, broker: Child) -> Self {
        let state = Mutex::new(State { broker: Some(broker), ..State::default() });
        let shared = Arc::new(Shared { channel, state, ended: watch::Sender::new(false) });
        Self { shared, next_id: AtomicU64::new(0) }
    }

    /// Sends `operation` at once. The future gives the reply.
    pub(super) fn request<T: DeserializeOwned>(
        &self,
        operation: Operation,
        fds: &[OwnedFd],
    ) -> impl Future<Output = Result<(T, Vec<OwnedFd>)>> + use<'_, T> {
        let (id, (sender, reply)) = (self.new_id(), oneshot::channel());
        let mut state = self.state_with_reader();
        if state.failure.is_none() {
            state.waiting.insert(id, sender);
        }
        drop(state);
        let sent = self.shared.channel.send_with_fds(&Request { id, operation }, fds);
        async move {
            // If the broker has hung up, its last message says more than the failed write.
            if let Err(error) = sent
                && error.kind() != std::io::ErrorKind::BrokenPipe
                && error.kind() != std::io::ErrorKind::ConnectionReset
            {
                return Err(error).context("cannot ask the broker");
            }
            let (result, fds) = reply.await.map_err(|_| self.failure())?;
            let value =
                serde_json::from_value(result?).context("cannot read the broker's reply")?;
            Ok((value, fds))
        }
    }

    /// Sends `operation`, and ignores any reply.
    pub(super) fn send(&self, operation: Operation) {
        _ = self.shared.channel.send(&Request { id: self.new_id(), operation });
    }

    /// An ID for a new sandbox, and the state of its server.
    pub(super) fn track_sandbox(&self) -> (HandleId, watch::Receiver<ServerState>) {
        let (id, (sender, server)) = (self.new_id(), watch::channel(ServerState::default()));
        let mut state = self.state_with_reader();
        if state.failure.is_none() {
            state.sandboxes.insert(id, sender);
        }
        (id, server)
    }

    pub(super) fn failure(&self) -> Error {
        self.shared.state().failure.clone().unwrap_or_else(broker_ended)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.shared.state().failure.is_some()
    }

    pub(super) async fn close(&self) {
        drop(self.state_with_reader());
        self.shared.channel.hang_up();
        _ = self.shared.ended.subscribe().wait_for(|&ended| ended).await;
    }

    fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// The state. The reading thread starts only now, so that the caller can first drop its
    /// privilege.
    fn state_with_reader(&self) -> MutexGuard<'_, State> {
        let mut state = self.shared.state();
        if let Some(broker) = state.broker.take() {
            let shared = Arc::clone(&self.shared);
            std::thread::spawn(move || shared.read_messages(broker));
        }
        state
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.shared.channel.hang_up();
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read_messages(&self, mut broker: Child) {
        let failure = loop {
            let Ok((message, fds)) = self.channel.receive() else { break broker_ended() };
            match message {
                BrokerMessage::Refused(error) => break error,
                BrokerMessage::Log { level, text } => {
                    log::log!(level.parse().unwrap_or(log::Level::Warn), "{text}");
                }
                BrokerMessage::Reply { id, result } => {
                    if let Some(waiting) = self.state().waiting.remove(&id) {
                        _ = waiting.send((result, fds));
                    }
                }
                BrokerMessage::Exited { handle, exit } => {
                    if let Some(server) = self.state().sandboxes.get(&handle) {
                        server.send_modify(|server| server.exit = Some(exit));
                    }
                }
                BrokerMessage::Drained { handle } => {
                    if let Some(server) = self.state().sandboxes.remove(&handle) {
                        server.send_modify(|server| server.drained = true);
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

fn broker_ended() -> Error {
    Error::new("the broker has ended, and its sandboxes with it")
        .remedy("run again; `detonate clean` removes what it left")
}
