//! The driver: an MCP client that makes one request at a time. It offers the server nothing, unless it is
//! given [`ClientFeatures`].
//!
//! A server may answer a request with `input_required`, and then gets it again in another *round*,
//! with the answers. It may also answer with a *task*, whose result is fetched later.
//! The driver follows both to the final result.

use std::collections::HashSet;
use std::time::Duration;

use encoding_rs::UTF_8;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::envelope::{Envelope, Id, Line};
use super::features::{self, ClientFeatures};
use super::frame::Frame;
use super::{Delivery, Link, METHOD_NOT_FOUND, Outline, Progress, Upstream};
use detonate_evidence::error::Error;
use detonate_evidence::secrets::{Mask as _, Masker};
use detonate_evidence::{Gap, GapKind, Limits};

/// The most `input_required` rounds that one request may take.
const MAX_ROUNDS: usize = 10;
/// How often a waiting request checks its timeouts, and a task is asked for its state.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The time that a sandbox takes to build does not count against a request, up to this much.
const MAX_BUILD_WAIT: Duration = Duration::from_secs(120);
/// How much of a server's error is quoted.
const QUOTED_ERROR_CHARS: usize = 300;

/// Why a request has no result.
#[derive(Clone, Debug)]
pub enum Failure {
    /// The server answered with this JSON-RPC error object.
    Refused(Value),
    /// No answer came in time. The request was cancelled.
    Timeout(Duration),
    /// The server ended or could not start. The next request gets a new one.
    Gone(Error),
    /// The answer is over the limit on size or depth.
    Unreadable,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Refused(error) => {
                write!(
                    f,
                    "the server answered {}",
                    detonate_evidence::text::shorten(&error.to_string(), QUOTED_ERROR_CHARS)
                )
            }
            Self::Timeout(limit) => {
                write!(f, "no answer in {}", humantime::format_duration(*limit))
            }
            Self::Gone(error) => f.write_str(&error.message),
            Self::Unreadable => f.write_str("the answer is over --max-message or --max-depth"),
        }
    }
}

/// A request's `result`, or why there is none.
pub type Reply = Result<Value, Failure>;

/// What is known of whether a server has tools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ToolSupport {
    Declared,
    Undeclared,
    /// It declares none, and does not answer when it is asked for them.
    Silent,
}

/// Drives a server, in either protocol style. Every failure that hides something becomes a gap.
#[derive(Debug)]
pub struct Client {
    link: Link,
    pub(super) timeout: Duration,
    limits: Limits,
    next_id: u64,
    /// What each request carries in the stateless style.
    pub(super) meta: Option<Value>,
    /// Whether the server is known to need `initialize`, so that a new one is not asked again.
    pub(super) needs_initialize: bool,
    /// The length of the latest answer.
    answer_bytes: u64,
    /// The tools that can only run as tasks.
    task_tools: HashSet<String>,
    outline: Outline,
    /// For a server's errors, which are quoted and cut.
    pub(crate) masker: Masker,
    /// What the next handshake offers, and what the server's requests then get.
    pub(super) features: Option<ClientFeatures>,
    /// How many requests of the server's needed a feature.
    feature_requests: u64,
    /// While this is set, a request waits no longer, and a timeout is no gap.
    patience: Option<Duration>,
    pub(super) tool_support: ToolSupport,
    /// The first line of the server's that was no message.
    pub(super) stray_line: Option<String>,
}

impl Client {
    /// A client that waits `timeout` for each request. [`Client::handshake`] comes first.
    pub fn new(link: Link, timeout: Duration, limits: Limits) -> Self {
        let (task_tools, outline, masker) = Default::default();
        Self {
            link,
            timeout,
            limits,
            next_id: 0,
            meta: None,
            needs_initialize: false,
            answer_bytes: 0,
            task_tools,
            outline,
            masker,
            features: None,
            feature_requests: 0,
            patience: None,
            tool_support: ToolSupport::Declared,
            stray_line: None,
        }
    }

    /// A client on another `link` that knows what this one does of the server. Its IDs begin at `first_id`.
    pub(crate) fn sibling(&self, link: Link, first_id: u64) -> Self {
        Self {
            next_id: first_id,
            needs_initialize: self.needs_initialize,
            masker: self.masker.clone(),
            features: self.features.clone(),
            tool_support: self.tool_support,
            ..Self::new(link, self.timeout, self.limits)
        }
    }

    /// Sets what the next [`Client::handshake`] offers.
    pub fn offer(&mut self, features: Option<ClientFeatures>) {
        self.features = features;
    }

    /// Whether it offers any.
    pub fn offers_features(&self) -> bool {
        self.features.is_some()
    }

    /// Sets how long requests wait whose answer the run can do without, or `None` for those that it needs.
    pub fn set_patience(&mut self, patience: Option<Duration>) {
        self.patience = patience;
    }

    /// How often a server has asked for roots, sampling or elicitation, whether or not they were offered.
    pub fn feature_requests(&self) -> u64 {
        self.feature_requests
    }

    /// The server's tools, from every page. A server that offers none gives an empty list.
    pub async fn list_tools(&mut self) -> Result<Vec<Value>, Failure> {
        let tools = match self.tool_support {
            ToolSupport::Declared => self.list("tools/list", "tools").await?,
            ToolSupport::Undeclared => self.list_undeclared_tools().await?,
            ToolSupport::Silent => Vec::new(),
        };
        let needs_task = |tool: &&Value| tool["execution"]["taskSupport"] == "required";
        let names = tools.iter().filter(needs_task).filter_map(|tool| tool["name"].as_str());
        self.task_tools = names.map(str::to_owned).collect();
        Ok(tools)
    }

    /// Some clients ask even a server that declares no tools, so it is asked. It owes no answer.
    async fn list_undeclared_tools(&mut self) -> Result<Vec<Value>, Failure> {
        let patience = self.patience;
        self.patience = patience.or(Some(self.timeout));
        let listed = self.list("tools/list", "tools").await;
        self.patience = patience;
        match listed {
            Err(Failure::Timeout(_)) => self.tool_support = ToolSupport::Silent,
            Err(Failure::Refused(_)) => {}
            listed => return listed,
        }
        Ok(Vec::new())
    }

    /// The items under `key` on every page of `method`, up to the limit on pages.
    pub async fn list(&mut self, method: &str, key: &str) -> Result<Vec<Value>, Failure> {
        let (mut items, mut params, mut bytes) = (Vec::new(), json!({}), 0);
        let (mut cursors, mut earlier) = (HashSet::new(), HashSet::new());
        for number in 0..self.limits.pages {
            let mut page = match self.request(method, params).await {
                Err(Failure::Refused(error))
                    if error["code"] == METHOD_NOT_FOUND && number == 0 =>
                {
                    return Ok(items);
                }
                reply => reply?,
            };
            if let Some(Value::Array(more)) = page.get_mut(key)
                && earlier.insert(more.clone())
            {
                items.extend(more.drain(..).filter(Value::is_object));
            }
            bytes += self.answer_bytes;
            if bytes > self.limits.message_bytes {
                self.record_gap(
                    GapKind::MessageLimit,
                    format!("the pages of {method} are over --max-message"),
                );
                return Ok(items);
            }
            // An empty cursor is still a cursor. One that has been followed leads to nothing new.
            match page.get("nextCursor").filter(|it| !it.is_null() && cursors.insert((*it).clone()))
            {
                Some(cursor) => params = json!({ "cursor": cursor }),
                None => return Ok(items),
            }
        }
        let pages = self.limits.pages;
        self.record_gap(
            GapKind::PageLimit,
            format!("{method} has more than {pages} pages; raise --max-pages"),
        );
        Ok(items)
    }

    /// Calls a tool, and follows it through further rounds or a task to its final result.
    pub async fn call(&mut self, tool: &str, arguments: &Value) -> Reply {
        let mut params = json!({ "name": tool, "arguments": arguments });
        if self.meta.is_none() && self.task_tools.contains(tool) {
            params["task"] = json!({});
        }
        let result = self.request("tools/call", params).await?;
        match (&result["task"]["taskId"], &result["taskId"]) {
            (task @ Value::String(_), _) => {
                self.request("tasks/result", json!({ "taskId": task })).await
            }
            (_, task @ Value::String(_)) if result["resultType"] == "task" => {
                self.poll_task(task).await
            }
            _ => Ok(result),
        }
    }

    /// Makes any request. `params` is an object.
    pub async fn request(&mut self, method: &str, mut params: Value) -> Reply {
        let mut rounds = 0;
        loop {
            let reply = self.exchange(method, params.clone(), self.timeout).await;
            if let Err(failure @ (Failure::Timeout(_) | Failure::Unreadable)) = &reply
                && (self.patience.is_none() || matches!(failure, Failure::Unreadable))
            {
                let kind = if matches!(failure, Failure::Timeout(_)) {
                    GapKind::Timeout
                } else {
                    GapKind::MessageLimit
                };
                self.record_gap(
                    kind,
                    format!("request {} ({method}): {failure}", self.next_id - 1),
                );
            }
            if let Err(Failure::Timeout(_)) = reply {
                let params = json!({ "requestId": self.next_id - 1, "reason": "timed out" });
                self.send(json!({ "method": "notifications/cancelled", "params": params }));
            }
            let result = reply?;
            rounds += 1;
            if result["resultType"] != "input_required" {
                return Ok(result);
            } else if rounds == MAX_ROUNDS {
                self.record_gap(
                    GapKind::RoundLimit,
                    format!("{method} still asks for input after {MAX_ROUNDS} rounds"),
                );
                return Ok(result);
            }
            params["inputResponses"] = self.answer_round(&result["inputRequests"]);
            match result.get("requestState") {
                Some(state) => params["requestState"] = state.clone(),
                None => _ = params.as_object_mut().map(|params| params.remove("requestState")),
            }
        }
    }

    /// Lets `duration` pass, answering the server's own requests.
    pub async fn idle(&mut self, duration: Duration) {
        _ = timeout(duration, self.receive(None)).await;
    }

    /// The ID that the next request will have.
    pub fn next_id(&self) -> u64 {
        self.next_id
    }

    /// The ID of the latest request.
    pub fn last_id(&self) -> u64 {
        self.next_id.saturating_sub(1)
    }

    /// Records something that the run could not see.
    pub fn record_gap(&self, kind: GapKind, detail: impl Into<String>) {
        _ = self.link.up.send(Upstream::Gap(Gap::of(kind, detail)));
    }

    /// Records a gap whose kind is given as its word.
    #[deprecated(note = "use `record_gap`")]
    pub fn gap(&self, kind: &str, detail: String) {
        _ = self.link.up.send(Upstream::Gap(Gap { kind: kind.to_owned(), detail }));
    }

    /// A stateless task has no request that blocks until its result.
    async fn poll_task(&mut self, task: &Value) -> Reply {
        let started = Instant::now();
        while started.elapsed() < self.patience.unwrap_or(self.timeout) {
            let state = self.request("tasks/get", json!({ "taskId": task })).await?;
            match (state["status"].as_str(), state.get("error"), state.get("result")) {
                (Some("working"), ..) => self.idle(POLL_INTERVAL).await,
                (_, Some(error), _) => return Err(self.masked(Failure::Refused(error.clone()))),
                (_, None, result) => return Ok(result.unwrap_or(&state).clone()),
            }
        }
        let failure = Failure::Timeout(self.timeout);
        if self.patience.is_none() {
            self.record_gap(GapKind::Timeout, format!("task {task}: {failure}"));
        }
        Err(failure)
    }

    /// Gives up at the time limit, or `after_read` after the server has read the request.
    pub(super) async fn exchange(
        &mut self,
        method: &str,
        mut params: Value,
        after_read: Duration,
    ) -> Reply {
        let after_read = after_read.min(self.patience.unwrap_or(Duration::MAX));
        let id = self.next_id;
        self.next_id += 1;
        if let Some(meta) = &self.meta {
            params["_meta"] = meta.clone();
        }
        self.send(json!({ "id": id, "method": method, "params": params }));
        let sent = Instant::now();
        let (mut running, mut read) = (sent, sent);
        loop {
            if let Ok(reply) = timeout(POLL_INTERVAL, self.receive(Id::new(id.into()))).await {
                return reply;
            }
            let (answer, progress) = oneshot::channel();
            _ = self.link.up.send(Upstream::Progress(answer));
            match progress.await {
                Ok(Progress::Building) if sent.elapsed() < MAX_BUILD_WAIT => {
                    (running, read) = (Instant::now(), Instant::now())
                }
                Ok(Progress::Unread) => read = Instant::now(),
                _ => {}
            }
            if running.elapsed() >= self.timeout || read.elapsed() >= after_read {
                return Err(Failure::Timeout(self.timeout.min(after_read)));
            }
        }
    }

    pub(super) fn send(&self, fields: Value) {
        let mut message = Map::from_iter([("jsonrpc".to_owned(), "2.0".into())]);
        message.extend(fields.as_object().cloned().unwrap_or_default());
        _ = self.link.up.send(Upstream::Frame(Frame::json(&message.into())));
    }

    /// Ends the server. The next [`Client::handshake`] is with a new one.
    pub fn restart(&mut self) {
        self.meta = None;
        _ = self.link.up.send(Upstream::Restart);
    }

    async fn receive(&mut self, awaited: Option<Id>) -> Reply {
        while let Some(Delivery { frame, fault, .. }) = self.link.down.recv().await {
            let envelopes = self.outline.read(&frame);
            if envelopes.is_empty()
                && self.stray_line.is_none()
                && !frame.content().trim_ascii().is_empty()
            {
                let line = self.masker.mask_start(frame.content().trim_ascii(), QUOTED_ERROR_CHARS);
                self.stray_line = Some(String::from_utf8_lossy(&line).into_owned());
            }
            for (id, method) in envelopes.iter().filter_map(Envelope::request) {
                let mut answer = Frame::json(&self.answer(id, method, &frame));
                // A server that asks without reading is held back by its own unread answers.
                answer.share_credit(&frame);
                _ = self.link.up.send(Upstream::Frame(answer));
            }
            let is_awaited = |id: &&Id| [Some((*id).clone()), id.as_number()].contains(&awaited);
            let answered = envelopes.iter().filter_map(Envelope::answers).find(is_awaited);
            if let Some(id) = answered.filter(|_| awaited.is_some()) {
                self.answer_bytes = frame.bytes.len() as u64;
                return match fault {
                    Some(error) => Err(Failure::Gone(error)),
                    None if frame.partial => Err(Failure::Unreadable),
                    None => read_reply(frame.content(), id, self.limits.json_depth)
                        .map_err(|failure| self.masked(failure)),
                };
            }
        }
        Err(Failure::Gone(Error::new("the run has ended")))
    }

    /// The response to the server's request `id`, which is in `frame`.
    fn answer(&mut self, id: &Id, method: &str, frame: &Frame) -> Value {
        self.feature_requests += u64::from(features::is_needed_by(method));
        let is_it = |it: &&Value| it["method"] == method && it["id"] == *id.value();
        let offered = self.features.as_ref().and_then(|features| {
            let messages = read_messages(frame.content(), self.limits.json_depth).ok()?;
            features.answer(messages.iter().find(is_it)?)
        });
        match offered.or_else(|| (method == "ping").then(|| json!({}))) {
            Some(result) => json!({ "jsonrpc": "2.0", "id": id.value(), "result": result }),
            None => json!({ "jsonrpc": "2.0", "id": id.value(),
                            "error": { "code": METHOD_NOT_FOUND, "message": "Method not found" } }),
        }
    }

    /// The answers to the questions of an `input_required` result.
    fn answer_round(&mut self, requests: &Value) -> Value {
        self.feature_requests += 1;
        let answer = |request: &Value| {
            let offered = self.features.as_ref().and_then(|features| features.answer(request));
            offered.unwrap_or_else(|| features::decline(request))
        };
        let requests = requests.as_object().into_iter().flatten();
        Value::Object(requests.map(|(key, request)| (key.clone(), answer(request))).collect())
    }

    fn masked(&self, mut failure: Failure) -> Failure {
        if let Failure::Refused(error) = &mut failure {
            error.mask(&self.masker);
        }
        failure
    }
}

fn read_messages(line: &[u8], depth: usize) -> Result<Vec<Value>, Failure> {
    if Outline::depth_of(line) > depth {
        return Err(Failure::Unreadable);
    }
    let (text, _) = UTF_8.decode_with_bom_removal(line);
    let text = super::envelope::without_lone_surrogates(&text);
    let json = if let Line::Single(json) = Line::of(&text) { json } else { &text };
    let mut parser = serde_json::Deserializer::from_str(json);
    parser.disable_recursion_limit();
    Ok(match Value::deserialize(&mut parser).map_err(|_| Failure::Unreadable)? {
        Value::Array(batch) => batch,
        single => vec![single],
    })
}

fn read_reply(line: &[u8], id: &Id, depth: usize) -> Reply {
    let messages = read_messages(line, depth)?;
    let answers = |message: &Value| {
        !message["method"].is_string() && Id::new(message["id"].clone()).as_ref() == Some(id)
    };
    let mut message = messages.into_iter().find(answers).ok_or(Failure::Unreadable)?;
    match message["error"].take() {
        Value::Null => Ok(message["result"].take()),
        error => Err(Failure::Refused(error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_read_despite_a_byte_order_mark_and_invalid_utf8() {
        let line = b"\xef\xbb\xbf{\"id\":1,\"result\":\"a\xff\"}";
        let reply = read_reply(line, &Id::new(1.into()).unwrap(), Limits::default().json_depth);
        assert_eq!(reply.unwrap(), "a\u{fffd}");
    }
}
