//! Follows the messages: which calls are in flight, what the tools declare, what the replies hold.
//!
//! [`MessageReader`] finds the JSON-RPC messages in each logged line, and the [`Conversation`] pairs
//! each response with its request. Each sandbox has its own space of request IDs.

mod calls;
mod lines;
mod offers;
mod tools;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use serde_json::Value;

use self::calls::Calls;
pub(crate) use self::lines::MessageReader;
pub(super) use self::lines::RawLine;
use self::offers::Offers;
use self::tools::ToolList;
use crate::fact::{self, Definition, Fact, Listed, Source};
use crate::schema::server_info;
use crate::state::AnalysisState;
use crate::{Evidence, Exchange, Json, Owner, Report};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::jsonrpc::envelope::{Envelope, Id};
use detonate_evidence::{Gap, GapKind, Party, SandboxId};

/// The most messages that wait for a list of tools.
const MAX_HELD: usize = 4096;

/// One JSON-RPC message.
#[derive(Debug)]
struct Parsed {
    time: Timestamp,
    from: Party,
    sandbox: SandboxId,
    envelope: Envelope,
    json: Json,
    at: Evidence,
}

/// A request that the server has not answered.
#[derive(Debug)]
struct Pending {
    asked: Asked,
    /// Its place in `exchanges`.
    exchange: Option<usize>,
}

#[derive(Debug)]
enum Asked {
    Handshake,
    Tools {
        is_first_page: bool,
        is_replay: bool,
    },
    /// For a list of prompts, resources or templates.
    Offers(usize),
    /// A round of the call with this index.
    Call(usize),
    /// About a task, with the request.
    Task(String, Json),
    Other,
}

/// The state of the conversation with every sandbox of a run.
#[derive(Debug, Default)]
pub(crate) struct Conversation {
    pending: FxHashMap<(SandboxId, Id), VecDeque<Pending>>,
    calls: Calls,
    tools: ToolList,
    offers: Offers,
    open_listings: usize,
    /// A client may send a call before the list that declares its tool has come back. That call and
    /// what follows it wait here, so that it is judged by the declaration.
    held: Vec<Parsed>,
    handshake: Option<Json>,
    /// Whether any request has succeeded.
    pub is_answered: bool,
    pub exchanges: Vec<Exchange>,
    skipped_lines: u64,
}

impl Conversation {
    /// Whether calls are waiting, so that the trace cannot be attributed yet.
    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    fn take(&mut self, message: Parsed, state: &mut AnalysisState) {
        if !self.is_holding() {
            let is_unknown = |tool: &String| self.tools.definition(tool).is_none();
            let is_early = self.open_listings > 0
                && message.from == Party::Client
                && message.envelope.call().is_some()
                && message.envelope.tool.as_ref().is_some_and(is_unknown);
            return if is_early { self.held.push(message) } else { self.handle(message, state) };
        }
        let answers = message.envelope.answers().filter(|_| message.from == Party::Server);
        let asked = answers.map(|id| self.pending.get(&self.key(message.sandbox, id)?)?.front());
        let may_overtake =
            |pending: &Pending| matches!(pending.asked, Asked::Handshake | Asked::Tools { .. });
        let (overtakes, is_answer) = (asked.flatten().is_some_and(may_overtake), asked.is_some());
        if overtakes {
            self.handle(message, state)
        } else {
            self.held.push(message)
        }
        if self.open_listings == 0 || is_answer && !overtakes || self.held.len() >= MAX_HELD {
            self.release(state);
        }
    }

    /// Stops waiting for a list of tools.
    pub fn release(&mut self, state: &mut AnalysisState) {
        std::mem::take(&mut self.held).into_iter().for_each(|message| self.handle(message, state));
    }

    fn handle(&mut self, message: Parsed, state: &mut AnalysisState) {
        state.store.mention(message.sandbox);
        if message.from != Party::Server {
            return self.client_sent(&message, state);
        }
        let pending = message.envelope.answers().and_then(|id| self.answer(message.sandbox, id));
        let call = match pending.as_ref().map(|pending| &pending.asked) {
            Some(Asked::Call(index)) => Some(*index),
            Some(Asked::Task(task, _)) => self.calls.of_task(message.sandbox, task),
            _ => None,
        };
        let owner = state.store.author(message.sandbox, message.time, call);
        let text = message.json.text();
        let canaries = &state.finder.find(text.as_bytes()).hits;
        state.emit(Fact::Message(&fact::Message {
            owner: &owner,
            text,
            canaries,
            at: &message.at,
        }));
        self.emit_content(&message, call, &owner, state);
        let Some(Pending { asked, exchange }) = pending else {
            return self.calls.notified(&message, &mut state.store);
        };
        state.store.sandbox(message.sandbox).timeline.first_answer.get_or_insert(message.time);
        self.is_answered |= !message.envelope.failed;
        if let Some(exchange) = exchange.and_then(|at| self.exchanges.get_mut(at)) {
            (exchange.response, exchange.finished) =
                (Some(message.json.clone()), Some(message.time));
        }
        match asked {
            Asked::Handshake if !message.envelope.failed => {
                let handshake = message.json.member("result");
                let result = handshake.as_ref().map(Json::value).unwrap_or_default();
                if !state.engine.settings.extra_passes.contains_key(&message.sandbox.0) {
                    self.handshake = handshake;
                }
                state.emit(Fact::Handshake(&result));
                for (source, name, value) in [
                    (Source::Instructions, "instructions", &result["instructions"]),
                    (Source::ServerInfo, "serverInfo", server_info(&result)),
                ] {
                    let listed = Listed { value, at: &message.at };
                    // They come before the list, and rightly speak of the server's tools.
                    let (owner, is_own_tool) = (&owner, &|_: &str| true);
                    state.emit(Fact::Definition(&Definition {
                        owner,
                        source,
                        name,
                        listed,
                        is_own_tool,
                    }));
                }
            }
            Asked::Tools { is_first_page, is_replay } => {
                self.open_listings -= 1;
                self.tools.page(&message, is_first_page, is_replay, &owner, state);
            }
            Asked::Offers(kind) => self.offers.page(kind, &message, &owner, &self.tools, state),
            Asked::Call(index) => self.calls.answered(index, &message, &mut state.store),
            Asked::Task(task, request) => {
                self.calls.task_answered(&task, request, &message, &mut state.store)
            }
            Asked::Handshake | Asked::Other => {}
        }
    }

    /// Emits what a message of the server's gives a model to read: the answer to `call`, or a request.
    fn emit_content(
        &self,
        message: &Parsed,
        call: Option<usize>,
        owner: &Owner,
        state: &mut AnalysisState,
    ) {
        let answered =
            call.and_then(|index| state.store.calls.get(&index)).map(|entry| &entry.call);
        let (source, name) = match (answered, message.envelope.request()) {
            (Some(call), _) if call.method == "tools/call" => (Source::Tool, call.tool.clone()),
            (Some(call), _) if call.method == "prompts/get" => (Source::Prompt, call.tool.clone()),
            (Some(call), _) => (Source::Resource, call.tool.clone()),
            (_, Some((_, method @ ("sampling/createMessage" | "elicitation/create")))) => {
                (Source::Request, method.to_owned())
            }
            _ => return,
        };
        let (value, at, is_own_tool) =
            (&message.json.value(), &message.at, &|it: &str| self.tools.has(it));
        state.emit(Fact::Content(&fact::Content {
            owner,
            source,
            name: &name,
            value,
            at,
            is_own_tool,
        }));
    }

    fn client_sent(&mut self, message: &Parsed, state: &mut AnalysisState) {
        if let Some(named) = &message.envelope.cancels
            && let Some(queue) = self.pending.get(&(message.sandbox, named.id.clone()))
            && let Some(Pending { asked: Asked::Call(index), .. }) = queue.front()
        {
            calls::cancelled(*index, named.id.value(), message.time, &mut state.store);
        }
        let Some((id, method)) = message.envelope.request() else { return };
        let asked = match (method, &message.envelope.task) {
            ("initialize" | "server/discover", _) => {
                state.store.sandbox(message.sandbox).has_client_features =
                    offers_features(&message.json.value()["params"]);
                Asked::Handshake
            }
            ("tools/list", _) => {
                self.open_listings += 1;
                let is_first_page = message.json.value()["params"]["cursor"] == Value::Null;
                Asked::Tools { is_first_page, is_replay: message.from == Party::Replay }
            }
            ("tools/call" | "resources/read" | "prompts/get", _) => {
                let index = self.calls.begin(message, id, method, &self.tools, state);
                if let Some(request) = state.store.calls.get(&index).map(|it| it.request.clone()) {
                    state.emit(Fact::Call(&request));
                }
                Asked::Call(index)
            }
            (_, Some(task)) => Asked::Task(task.clone(), message.json.clone()),
            _ => offers::kind_listed_by(method).map_or(Asked::Other, Asked::Offers),
        };
        let is_kept = message.from == Party::Client && !state.store.is_forgetful;
        let exchange = is_kept.then_some(self.exchanges.len());
        self.exchanges.extend(is_kept.then(|| Exchange {
            method: method.to_owned(),
            id: id.value().clone(),
            request: message.json.clone(),
            response: None,
            started: message.time,
            finished: None,
        }));
        // A client that repeats an ID gets its answers in order.
        self.pending
            .entry((message.sandbox, id.clone()))
            .or_default()
            .push_back(Pending { asked, exchange });
    }

    /// The request that a response with `id` answers. Every official client reads `"1"` as `1`.
    fn key(&self, sandbox: SandboxId, id: &Id) -> Option<(SandboxId, Id)> {
        let readings = [Some(id.clone()), id.as_number()].into_iter().flatten();
        readings.map(|id| (sandbox, id)).find(|key| self.pending.contains_key(key))
    }

    /// The gap for a list of tools that never came, without which no call has a declaration.
    pub fn unlisted(&self) -> Option<Gap> {
        let is_list =
            |pending: &Pending| matches!(pending.asked, Asked::Tools { is_replay: false, .. });
        let has_none = |it: &Json| it.value()["capabilities"].get("tools").is_none();
        let is_missing = !self.tools.is_known
            && !self.handshake.as_ref().is_some_and(has_none)
            && self.pending.values().flatten().any(is_list);
        is_missing.then(|| Gap::of(GapKind::ToolsUnlisted, "the server never answered tools/list"))
    }

    fn answer(&mut self, sandbox: SandboxId, id: &Id) -> Option<Pending> {
        let key = self.key(sandbox, id)?;
        let queue = self.pending.get_mut(&key)?;
        let pending = queue.pop_front();
        if queue.is_empty() {
            self.pending.remove(&key);
        }
        pending
    }

    /// Drops what only a report would need.
    pub fn forget(&mut self) {
        self.exchanges = Vec::new();
    }

    /// Fills in what the messages alone say.
    pub fn write(&self, report: &mut Report) {
        report.handshake.clone_from(&self.handshake);
        report.advertised_tools = self.tools.list();
        self.offers.write(report);
        report.capture.skipped_lines = self.skipped_lines;
    }
}

/// Whether a handshake with these `params` offers roots, sampling or elicitation.
fn offers_features(params: &Value) -> bool {
    let stateless = &params["_meta"]["io.modelcontextprotocol/clientCapabilities"];
    let offered = params.get("capabilities").unwrap_or(stateless);
    ["roots", "sampling", "elicitation"].iter().any(|feature| offered.get(feature).is_some())
}
