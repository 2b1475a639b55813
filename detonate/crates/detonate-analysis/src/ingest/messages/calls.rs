//! Makes calls of requests and responses.
//!
//! A call can outlast its first response in two ways. The server may ask for input, and the client then
//! sends another *round* of the same call. Or it may answer with a *task*, whose result is fetched
//! later. Both belong to the call that began them.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::{Parsed, ToolList};
use crate::state::AnalysisState;
use crate::store::Store;
use crate::{Call, CallStatus, Declared, Json, Request, Round};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::jsonrpc::envelope::Id;
use detonate_evidence::{IntentRecord, SandboxId};

/// The calls that go on after a response.
#[derive(Debug, Default)]
pub(super) struct Calls {
    count: usize,
    /// Those that asked for input, by sandbox, tool and `requestState`.
    rounds: FxHashMap<(SandboxId, String, Option<String>), usize>,
    /// Those that run as a task, by sandbox and task.
    tasks: FxHashMap<(SandboxId, String), usize>,
}

impl Calls {
    /// Puts a call in flight, and gives its index.
    pub fn begin(
        &mut self,
        message: &Parsed,
        id: &Id,
        method: &str,
        tools: &ToolList,
        state: &mut AnalysisState,
    ) -> usize {
        let store = &mut state.store;
        let params = message.json.member("params").unwrap_or_default();
        let (name, arguments) = if method == "resources/read" {
            let uri = params.member("uri").unwrap_or_default().value();
            (uri.as_str().map(str::to_owned), Json::from(&json!({ "uri": uri })))
        } else {
            let arguments = params.member("arguments").unwrap_or_else(|| Json::from(&json!({})));
            (message.envelope.tool.clone(), arguments)
        };
        let name = name.unwrap_or_default();
        if message.envelope.round
            && let Some(index) = self.rounds.remove(&(
                message.sandbox,
                name.clone(),
                message.envelope.round_state.clone(),
            ))
            && let Some(entry) = store.calls.get_mut(&index)
        {
            add_round(&mut entry.call, message.json.clone());
            entry.call.status = CallStatus::Running;
            store.put_in_flight(index, message.time);
            return index;
        }
        let tool = (method == "tools/call").then(|| name.clone());
        let definition = tool.as_ref().and_then(|tool| tools.definition(tool)).unwrap_or_default();
        let claims = tool.as_ref().map(|tool| tools.claims(tool)).unwrap_or_default();
        let origin = state.intents.as_ref().map(|intents| intents.origin(id, arguments.text()));
        let id = id.value().clone();
        // A side server's calls come between the others by chance. By their IDs they follow those, in a fixed order.
        let of_side_server =
            id.as_u64().filter(|&id| origin.is_some() && id >= IntentRecord::IDS_PER_CLIENT);
        let index =
            of_side_server.map(|id| id as usize).filter(|index| !store.calls.contains_key(index));
        self.count += usize::from(index.is_none());
        let index = index.unwrap_or_else(|| self.count - 1);
        let request = Request {
            index,
            id: id.clone(),
            tool,
            arguments: arguments.value(),
            declared: Declared::of(&definition),
            claims,
            origin,
            definition,
            scope: message.sandbox.into(),
            started: message.time,
            evidence: message.at.clone().quoting(message.json.text()),
        };
        let call = Call {
            id,
            index,
            method: method.to_owned(),
            tool: name,
            arguments,
            request: message.json.clone(),
            status: CallStatus::Running,
            started: message.time,
            scope: message.sandbox.into(),
            evidence: message.at.clone(),
            ..Call::default()
        };
        store.add_call(call, Arc::new(request));
        store.put_in_flight(index, message.time);
        index
    }

    /// Takes the response to a round of a call.
    pub fn answered(&mut self, index: usize, message: &Parsed, store: &mut Store) {
        let Some(entry) = store.calls.get_mut(&index) else { return };
        respond(&mut entry.call, message);
        entry.is_open = message.envelope.round || message.envelope.task.is_some();
        if let Some(task) = &message.envelope.task {
            self.tasks.insert((message.sandbox, task.clone()), index);
            store.sandbox(message.sandbox).timeline.stop_awaiting(index, message.time);
        } else {
            if message.envelope.round {
                let key = (
                    message.sandbox,
                    entry.call.tool.clone(),
                    message.envelope.round_state.clone(),
                );
                self.rounds.insert(key, index);
            }
            store.sandbox(message.sandbox).timeline.end(index, message.time);
        }
        store.call_ended(index, answered_id(message), message.time);
    }

    pub fn of_task(&self, sandbox: SandboxId, task: &str) -> Option<usize> {
        self.tasks.get(&(sandbox, task.to_owned())).copied()
    }

    /// Takes the response to `request`, which was about a task.
    pub fn task_answered(
        &mut self,
        task: &str,
        request: Json,
        message: &Parsed,
        store: &mut Store,
    ) {
        let Some(index) = self.of_task(message.sandbox, task) else { return };
        let is_result = message.envelope.task_result || request.value()["method"] == "tasks/result";
        if is_result || is_finished(message.json.member("result")) {
            store.sandbox(message.sandbox).timeline.end(index, message.time);
        }
        if let Some(entry) = store.calls.get_mut(&index).filter(|_| is_result) {
            add_round(&mut entry.call, request);
            respond(&mut entry.call, message);
            entry.is_open = false;
            self.tasks.remove(&(message.sandbox, task.to_owned()));
            store.call_ended(index, answered_id(message), message.time);
        }
    }

    /// Takes a message of the server's that answers nothing. It may say that a task has ended.
    pub fn notified(&self, message: &Parsed, store: &mut Store) {
        let index =
            message.envelope.task.as_ref().and_then(|task| self.of_task(message.sandbox, task));
        if let Some(index) = index.filter(|_| is_finished(message.json.member("params"))) {
            store.sandbox(message.sandbox).timeline.end(index, message.time);
        }
    }
}

/// The server may work on, so a cancelled call stays in flight until it is answered.
pub(super) fn cancelled(index: usize, id: &Value, time: Timestamp, store: &mut Store) {
    if let Some(entry) =
        store.calls.get_mut(&index).filter(|entry| entry.call.status == CallStatus::Running)
    {
        entry.call.status = CallStatus::Cancelled;
        let sandbox = entry.call.sandbox();
        store.sandbox(sandbox).timeline.stop_awaiting(index, time);
        store.call_ended(index, id.clone(), time);
    }
}

fn answered_id(message: &Parsed) -> Value {
    message.envelope.answers().map(Id::value).cloned().unwrap_or_default()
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

fn respond(call: &mut Call, message: &Parsed) {
    (call.response, call.finished) = (Some(message.json.clone()), Some(message.time));
    call.status = CallStatus::Answered;
    if let Some(round) = call.rounds.last_mut() {
        round.response.clone_from(&call.response);
    }
}
