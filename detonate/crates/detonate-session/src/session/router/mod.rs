//! Looks like one MCP server to a client, and keeps calls apart behind that.
//!
//! The isolation mode says how. Under `shared`, every message goes straight to the long-lived
//! server. Under `serial`, a call waits until the last one has ended. Under `fresh`, each call gets
//! a new server, and a *spare* is started ahead so that the call need not wait for one.
//!
//! The router owns all routing state and never waits: sandboxes run in tasks of their own and
//! report through [`Event`]s. The driver and the proxy are both its clients.

mod downstream;
mod enforcement;
mod from_client;
mod from_server;
mod handshake;
mod server;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use self::downstream::Downstream;
use self::enforcement::OwnListing;
use self::handshake::RecordedHandshake;
use self::server::{ParsedFrame, Role, Server};
use super::context::RunContext;
use super::instance::Event;
use super::surroundings::Surroundings;
use crate::mcp::envelope::Id;
use crate::mcp::{Link, Outline, Upstream};
use detonate_broker::sandbox::Exit;
use detonate_evidence::error::Error;
use detonate_evidence::{Isolation, Log, SandboxId};

const TICK_INTERVAL: Duration = Duration::from_millis(500);
/// How long open requests may go unanswered after the client's input has ended.
const RESPONSE_DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a new server gets for the replayed handshake, unless `--timeout` says otherwise.
const REPLAY_TIMEOUT: Duration = Duration::from_secs(120);

/// How to route.
pub(super) struct Options {
    pub isolation: Isolation,
    /// Whether the client is an agent rather than our driver.
    pub proxy: bool,
    /// How long a request may take. The driver keeps its own time.
    pub timeout: Option<Duration>,
    /// How many calls will come, if that is known. No spare is started for a call that never comes.
    pub calls: Option<usize>,
    /// `call-scopes.jsonl`.
    pub call_scopes: Option<Log>,
    pub surroundings: Arc<Surroundings>,
}

/// How the conversation went.
#[derive(Debug, Default)]
pub(super) struct Outcome {
    /// Whether any request succeeded.
    pub answered: bool,
    /// How the long-lived server last ended.
    pub exit: Option<Exit>,
    /// Why it last ended unasked.
    pub fault: Option<Error>,
}

struct Router {
    context: Arc<RunContext>,
    options: Options,
    events: UnboundedSender<Event>,
    servers: BTreeMap<SandboxId, Server>,
    handshake: RecordedHandshake,
    /// Calls that wait for their turn.
    queue: VecDeque<ParsedFrame>,
    /// The requests that were sent again, since their session had expired.
    repeated: HashSet<Id>,
    downstream: Downstream,
    /// The client's overlong line, while one is passing.
    long_line: Option<Outline>,
    /// The router's own request for the list of tools, while it is open.
    own_listing: Option<OwnListing>,
    /// When the client's input ended, or a request was last answered after that.
    draining_since: Option<Instant>,
    /// Whether every server has been told to stop.
    closing: bool,
    outcome: Outcome,
}

/// Starts the long-lived server. The task ends once the client or the run has, and every sandbox too.
pub(super) fn start(context: Arc<RunContext>, options: Options) -> (Link, JoinHandle<Outcome>) {
    let (up, from_client) = mpsc::unbounded_channel();
    let (to_client, down) = mpsc::unbounded_channel();
    let (events, from_servers) = mpsc::unbounded_channel();
    let mut router = Router {
        context,
        options,
        events,
        servers: BTreeMap::new(),
        handshake: RecordedHandshake::default(),
        queue: VecDeque::new(),
        repeated: HashSet::new(),
        downstream: Downstream::new(to_client),
        long_line: None,
        own_listing: None,
        draining_since: None,
        closing: false,
        outcome: Outcome::default(),
    };
    // A side server has yet to be given its condition.
    if router.options.surroundings.data_copy.is_none() {
        router.main_server();
    }
    (Link { up, down }, tokio::spawn(router.run(from_client, from_servers)))
}

impl Router {
    async fn run(
        mut self,
        mut client: UnboundedReceiver<Upstream>,
        mut servers: UnboundedReceiver<Event>,
    ) -> Outcome {
        let mut tick = tokio::time::interval(TICK_INTERVAL);
        let context = self.context.clone();
        let mut shutdown_requested = std::pin::pin!(context.shutdown_requested());
        while !(self.closing && self.servers.is_empty()) {
            tokio::select! {
                biased;
                _ = tick.tick() => self.tick(),
                message = client.recv(), if self.draining_since.is_none() && !self.closing => {
                    self.on_client_message(message.unwrap_or(Upstream::End));
                }
                () = &mut shutdown_requested, if !self.closing => self.close(),
                Some(event) = servers.recv() => match event {
                    Event::Running(sandbox) => self.on_running(sandbox),
                    Event::Output(sandbox, frame) => self.on_output(sandbox, frame),
                    Event::Expired(sandbox, line) => self.on_expired(sandbox, line),
                    Event::Ended(sandbox, ended) => self.on_ended(sandbox, *ended),
                },
            }
            self.dispatch();
            if self.draining_since.is_some()
                && self.queue.is_empty()
                && !self.servers.values().any(Server::has_open_requests)
            {
                self.close();
            }
        }
        self.outcome
    }

    fn tick(&mut self) {
        if self.draining_since.is_some_and(|since| since.elapsed() > RESPONSE_DRAIN_TIMEOUT) {
            self.close();
        }
        if let Some(limit) = self.options.timeout {
            self.expire_requests(limit);
        }
        self.expire_replays(self.options.timeout.unwrap_or(REPLAY_TIMEOUT));
        self.context.folder.stopped_logs().into_iter().for_each(|(_, gap)| self.context.gap(gap));
        self.servers.values_mut().for_each(Server::sync);
    }

    fn close(&mut self) {
        self.closing = true;
        self.servers.values_mut().for_each(Server::stop);
        let fault = Error::new("the run ended before this call had its turn");
        for parsed in std::mem::take(&mut self.queue) {
            parsed.requests().for_each(|(id, _)| self.downstream.fail(id, &fault));
        }
    }

    fn find(&self, wanted: impl Fn(&Server) -> bool) -> Option<SandboxId> {
        self.servers
            .iter()
            .find(|(_, server)| !server.is_stopping() && wanted(server))
            .map(|(&sandbox, _)| sandbox)
    }

    /// The long-lived server, which is started if there is none.
    fn main_server(&mut self) -> &mut Server {
        let sandbox = self
            .find(|server| server.role == Role::Main)
            .unwrap_or_else(|| self.launch(Role::Main));
        self.server(sandbox)
    }

    fn server(&mut self, sandbox: SandboxId) -> &mut Server {
        self.servers.get_mut(&sandbox).expect("a server is listed until its last event")
    }

    fn launch(&mut self, role: Role) -> SandboxId {
        let server = Server::launch(
            &self.context,
            &self.options.surroundings,
            role,
            self.handshake.replay(),
            &self.events,
        );
        let sandbox = server.sandbox;
        self.servers.insert(sandbox, server);
        sandbox
    }
}
