//! Follows the messages: which calls are in flight, what the tools declare, what the replies hold.

mod calls;
mod catalogue;
mod lines;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use serde_json::Value;

use self::calls::Calls;
use self::catalogue::Catalogue;
pub(super) use self::lines::{Crossing, Lines};
use super::case::Case;
use super::rules::{self, poisoning};
use super::{Evidence, Exchange, Json, Report};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::jsonrpc::envelope::{Envelope, Id};
use detonate_evidence::{Gap, Party};

/// The most messages that wait for a list of tools.
const HELD: usize = 4096;

/// One JSON-RPC message.
#[derive(Debug)]
pub(super) struct Item {
    time: Timestamp,
    from: Party,
    scope: u32,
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
    /// A round of the call with this index.
    Call(usize),
    /// About a task, with the request.
    Task(String, Json),
    Other,
}

/// The state of the conversation with every sandbox of a run.
#[derive(Debug, Default)]
pub(super) struct Conversation {
    pending: FxHashMap<(u32, Id), VecDeque<Pending>>,
    calls: Calls,
    catalogue: Catalogue,
    open_listings: usize,
    /// A client may send a call before the list that declares its tool has come back. That call and
    /// what follows it wait here, so that it is judged by the declaration.
    held: Vec<Item>,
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

    fn take(&mut self, item: Item, case: &mut Case) {
        if !self.is_holding() {
            let is_unknown = |tool: &String| self.catalogue.definition(tool).is_none();
            let is_early = self.open_listings > 0
                && item.from == Party::Client
                && item.envelope.call().is_some()
                && item.envelope.tool.as_ref().is_some_and(is_unknown);
            return if is_early { self.held.push(item) } else { self.handle(item, case) };
        }
        let answers = item.envelope.answers().filter(|_| item.from == Party::Server);
        let asked = answers.map(|id| self.pending.get(&self.key(item.scope, id)?)?.front());
        let may_overtake =
            |pending: &Pending| matches!(pending.asked, Asked::Handshake | Asked::Tools { .. });
        let (overtakes, is_answer) = (asked.flatten().is_some_and(may_overtake), asked.is_some());
        if overtakes {
            self.handle(item, case)
        } else {
            self.held.push(item)
        }
        if self.open_listings == 0 || is_answer && !overtakes || self.held.len() >= HELD {
            self.release(case);
        }
    }

    /// Stops waiting for a list of tools.
    pub fn release(&mut self, case: &mut Case) {
        std::mem::take(&mut self.held).into_iter().for_each(|item| self.handle(item, case));
    }

    fn handle(&mut self, item: Item, case: &mut Case) {
        case.ledger.mention(item.scope);
        if item.from != Party::Server {
            return self.client_sent(&item, case);
        }
        let pending = item.envelope.answers().and_then(|id| self.answer(item.scope, id));
        let call = match pending.as_ref().map(|pending| &pending.asked) {
            Some(Asked::Call(index)) => Some(*index),
            Some(Asked::Task(task, _)) => self.calls.of_task(item.scope, task),
            _ => None,
        };
        let owner = case.ledger.speaker(item.scope, item.time, call);
        rules::canary::in_response(
            item.json.text(),
            &item.at,
            &owner,
            &case.setting,
            &mut case.ledger,
        );
        let Some(Pending { asked, exchange }) = pending else {
            return self.calls.notified(&item, &mut case.ledger);
        };
        case.ledger.scope(item.scope).timeline.first_answer.get_or_insert(item.time);
        self.is_answered |= !item.envelope.failed;
        if let Some(exchange) = exchange.and_then(|at| self.exchanges.get_mut(at)) {
            (exchange.response, exchange.finished) = (Some(item.json.clone()), Some(item.time));
        }
        match asked {
            Asked::Handshake if !item.envelope.failed => {
                self.handshake = item.json.member("result");
                let result = self.handshake.as_ref().map(Json::value).unwrap_or_default();
                poisoning::check(None, &result["instructions"], &item.at, &owner, &mut case.ledger);
            }
            Asked::Tools { is_first_page, is_replay } => {
                self.open_listings -= 1;
                self.catalogue.page(&item, is_first_page, is_replay, &owner, &mut case.ledger);
            }
            Asked::Call(index) => self.calls.answered(index, &item, &mut case.ledger),
            Asked::Task(task, request) => {
                self.calls.task_answered(&task, request, &item, &mut case.ledger)
            }
            Asked::Handshake | Asked::Other => {}
        }
    }

    fn client_sent(&mut self, item: &Item, case: &mut Case) {
        if let Some(named) = &item.envelope.cancels
            && let Some(queue) = self.pending.get(&(item.scope, named.id.clone()))
            && let Some(Pending { asked: Asked::Call(index), .. }) = queue.front()
        {
            calls::cancelled(*index, named.id.value(), item.time, &mut case.ledger);
        }
        let Some((id, method)) = item.envelope.request() else { return };
        let asked = match (method, &item.envelope.task) {
            ("initialize" | "server/discover", _) => Asked::Handshake,
            ("tools/list", _) => {
                self.open_listings += 1;
                let is_first_page = item.json.value()["params"]["cursor"] == Value::Null;
                Asked::Tools { is_first_page, is_replay: item.from == Party::Replay }
            }
            ("tools/call" | "resources/read" | "prompts/get", _) => {
                let index = self.calls.begin(item, id, method, &self.catalogue, &mut case.ledger);
                if let Some(entry) = case.ledger.calls.get(&index) {
                    case.traffic.request(&entry.request);
                }
                Asked::Call(index)
            }
            (_, Some(task)) => Asked::Task(task.clone(), item.json.clone()),
            _ => Asked::Other,
        };
        let is_kept = item.from == Party::Client && !case.ledger.is_forgetful;
        let exchange = is_kept.then_some(self.exchanges.len());
        self.exchanges.extend(is_kept.then(|| Exchange {
            method: method.to_owned(),
            id: id.value().clone(),
            request: item.json.clone(),
            response: None,
            started: item.time,
            finished: None,
        }));
        // A client that repeats an ID gets its answers in order.
        self.pending
            .entry((item.scope, id.clone()))
            .or_default()
            .push_back(Pending { asked, exchange });
    }

    /// The request that a response with `id` answers. Every official client reads `"1"` as `1`.
    fn key(&self, scope: u32, id: &Id) -> Option<(u32, Id)> {
        let readings = [Some(id.clone()), id.as_number()].into_iter().flatten();
        readings.map(|id| (scope, id)).find(|key| self.pending.contains_key(key))
    }

    /// The gap for a list of tools that never came, without which no call has a declaration.
    pub fn unlisted(&self) -> Option<Gap> {
        let is_list =
            |pending: &Pending| matches!(pending.asked, Asked::Tools { is_replay: false, .. });
        let is_missing = !self.catalogue.is_known && self.pending.values().flatten().any(is_list);
        is_missing.then(|| Gap::new("tools-unlisted", "the server never answered tools/list"))
    }

    fn answer(&mut self, scope: u32, id: &Id) -> Option<Pending> {
        let key = self.key(scope, id)?;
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
        report.advertised_tools = self.catalogue.list();
        report.capture.skipped_lines = self.skipped_lines;
    }
}
