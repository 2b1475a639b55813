//! Makes calls of requests and responses. Further rounds and a task's work belong to their call.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::{Catalogue, Item};
use crate::ledger::Ledger;
use crate::{Call, CallStatus, Declared, Json, Request, Round};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::jsonrpc::envelope::Id;

/// The calls that go on after a response.
#[derive(Debug, Default)]
pub(super) struct Calls {
    count: usize,
    /// Those that asked for input, by sandbox, tool and `requestState`.
    rounds: FxHashMap<(u32, String, Option<String>), usize>,
    /// Those that run as a task, by sandbox and task.
    tasks: FxHashMap<(u32, String), usize>,
}

impl Calls {
    /// Puts a call in flight, and gives its index.
    pub fn begin(
        &mut self,
        item: &Item,
        id: &Id,
        method: &str,
        catalogue: &Catalogue,
        ledger: &mut Ledger,
    ) -> usize {
        let params = item.json.member("params").unwrap_or_default();
        let (name, arguments) = if method == "resources/read" {
            let uri = params.member("uri").unwrap_or_default().value();
            (uri.as_str().map(str::to_owned), Json::from(&json!({ "uri": uri })))
        } else {
            let arguments = params.member("arguments").unwrap_or_else(|| Json::from(&json!({})));
            (item.envelope.tool.clone(), arguments)
        };
        let name = name.unwrap_or_default();
        if item.envelope.round
            && let Some(index) =
                self.rounds.remove(&(item.scope, name.clone(), item.envelope.round_state.clone()))
            && let Some(entry) = ledger.calls.get_mut(&index)
        {
            add_round(&mut entry.call, item.json.clone());
            entry.call.status = CallStatus::Running;
            ledger.put_in_flight(index, item.time);
            return index;
        }
        let tool = (method == "tools/call").then(|| name.clone());
        let definition =
            tool.as_ref().and_then(|tool| catalogue.definition(tool)).unwrap_or_default();
        let (index, id) = (self.count, id.value().clone());
        self.count += 1;
        let request = Request {
            index,
            id: id.clone(),
            tool,
            arguments: arguments.value(),
            declared: Declared::of(&definition),
            definition,
            scope: item.scope,
            started: item.time,
            evidence: item.at.clone().quoting(item.json.text()),
        };
        let call = Call {
            id,
            index,
            method: method.to_owned(),
            tool: name,
            arguments,
            request: item.json.clone(),
            status: CallStatus::Running,
            started: item.time,
            scope: item.scope,
            evidence: item.at.clone(),
            ..Call::default()
        };
        ledger.add_call(call, Arc::new(request));
        ledger.put_in_flight(index, item.time);
        index
    }

    /// Takes the response to a round of a call.
    pub fn answered(&mut self, index: usize, item: &Item, ledger: &mut Ledger) {
        let Some(entry) = ledger.calls.get_mut(&index) else { return };
        respond(&mut entry.call, item);
        entry.is_open = item.envelope.round || item.envelope.task.is_some();
        if let Some(task) = &item.envelope.task {
            self.tasks.insert((item.scope, task.clone()), index);
            ledger.scope(item.scope).timeline.set_aside(index, item.time);
        } else {
            if item.envelope.round {
                let key = (item.scope, entry.call.tool.clone(), item.envelope.round_state.clone());
                self.rounds.insert(key, index);
            }
            ledger.scope(item.scope).timeline.end(index, item.time);
        }
        ledger.call_ended(index, answered_id(item), item.time);
    }

    pub fn of_task(&self, scope: u32, task: &str) -> Option<usize> {
        self.tasks.get(&(scope, task.to_owned())).copied()
    }

    /// Takes the response to `request`, which was about a task.
    pub fn task_answered(&mut self, task: &str, request: Json, item: &Item, ledger: &mut Ledger) {
        let Some(index) = self.of_task(item.scope, task) else { return };
        let is_result = item.envelope.task_result || request.value()["method"] == "tasks/result";
        if is_result || is_finished(item.json.member("result")) {
            ledger.scope(item.scope).timeline.end(index, item.time);
        }
        if let Some(entry) = ledger.calls.get_mut(&index).filter(|_| is_result) {
            add_round(&mut entry.call, request);
            respond(&mut entry.call, item);
            entry.is_open = false;
            self.tasks.remove(&(item.scope, task.to_owned()));
            ledger.call_ended(index, answered_id(item), item.time);
        }
    }

    /// Takes a message of the server's that answers nothing. It may say that a task has ended.
    pub fn notified(&self, item: &Item, ledger: &mut Ledger) {
        let index = item.envelope.task.as_ref().and_then(|task| self.of_task(item.scope, task));
        if let Some(index) = index.filter(|_| is_finished(item.json.member("params"))) {
            ledger.scope(item.scope).timeline.end(index, item.time);
        }
    }
}

/// The server may work on, so a cancelled call stays in flight until it is answered.
pub(super) fn cancelled(index: usize, id: &Value, time: Timestamp, ledger: &mut Ledger) {
    if let Some(entry) =
        ledger.calls.get_mut(&index).filter(|entry| entry.call.status == CallStatus::Running)
    {
        entry.call.status = CallStatus::Cancelled;
        let scope = entry.call.scope;
        ledger.scope(scope).timeline.set_aside(index, time);
        ledger.call_ended(index, id.clone(), time);
    }
}

fn answered_id(item: &Item) -> Value {
    item.envelope.answers().map(Id::value).cloned().unwrap_or_default()
}

fn is_finished(task: Option<Json>) -> bool {
    let status = task.and_then(|task| task.member("status")).unwrap_or_default().value();
    matches!(status.as_str(), Some("completed" | "failed" | "cancelled"))
}

fn add_round(call: &mut Call, request: Json) {
    if call.rounds.is_empty() {
        call.rounds.push(Round { request: call.request.clone(), response: call.response.clone() });
    }
    call.rounds.push(Round { request, response: None });
}

fn respond(call: &mut Call, item: &Item) {
    (call.response, call.finished) = (Some(item.json.clone()), Some(item.time));
    call.status = CallStatus::Answered;
    if let Some(round) = call.rounds.last_mut() {
        round.response.clone_from(&call.response);
    }
}
