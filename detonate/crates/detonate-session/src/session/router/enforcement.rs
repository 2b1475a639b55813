//! The router's part in enforcing a lock: it withholds the tools that are not approved, and refuses calls to them.
//!
//! A client may call a tool from a list that it has cached. The router then asks for the list itself, and the call
//! waits for that.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Router;
use super::server::{ParsedFrame, Server};
use crate::enforce::Enforcer;
use crate::mcp::envelope::{Envelope, Id, Line, without_lone_surrogates};
use crate::mcp::frame::Frame;
use crate::mcp::tool_error;
use detonate_evidence::error::Error;

const LIST: &str = "tools/list";

/// A request for one page of the list, which the client knows nothing of.
pub(super) struct OwnListing {
    id: Id,
    page: usize,
    /// The `_meta` of a client in the stateless style.
    meta: Option<Value>,
}

/// Whether the result of `method` holds something that a lock approves.
pub(super) fn describes_server(method: &str) -> bool {
    matches!(
        method,
        LIST | "prompts/list" | "resources/templates/list" | "initialize" | "server/discover"
    )
}

impl Router {
    pub(super) fn lock_enforcer(&self) -> Option<Arc<Enforcer>> {
        self.context.enforcer.clone().filter(|enforcer| enforcer.has_lock())
    }

    /// Whether the next call cannot be judged until a list has come. Asks for one if need be.
    pub(super) fn waits_for_list(&mut self) -> bool {
        let Some(enforcer) = self.lock_enforcer() else { return false };
        if self
            .own_listing
            .as_ref()
            .is_some_and(|own| self.servers.values().any(|it: &Server| it.knows_request(&own.id)))
        {
            return true;
        }
        let Some(call) = self.queue.front().and_then(ParsedFrame::first_call) else { return false };
        let is_needed = enforcer.needs_list(call.tool.as_deref().unwrap_or_default());
        if is_needed {
            self.ask_for_list(0, call.stateless_meta.clone(), None);
        }
        is_needed
    }

    fn ask_for_list(&mut self, page: usize, meta: Option<Value>, cursor: Option<&Value>) {
        let Some(id) = Id::new(format!("detonate-list-{}", self.context.clock.now().0).into())
        else {
            return;
        };
        let params = [("_meta", meta.as_ref()), ("cursor", cursor)].into_iter();
        let params: Value = params.filter_map(|(key, value)| Some((key, value?.clone()))).collect();
        let request =
            json!({ "jsonrpc": "2.0", "id": id.value(), "method": LIST, "params": params });
        self.own_listing = Some(OwnListing { id, page, meta });
        self.main_server().send(ParsedFrame::new(Frame::json(&request)));
    }

    /// Answers the line in the server's place, if it calls a tool that is not approved.
    pub(super) fn refuses_call(&mut self, parsed: &ParsedFrame) -> bool {
        let Some(enforcer) = self.lock_enforcer() else { return false };
        let mut calls = parsed.envelopes.iter().filter(|envelope| envelope.call().is_some());
        let refusal = calls
            .find_map(|call| enforcer.check_tool(call.tool.as_deref().unwrap_or_default()).err());
        let Some(explanation) = refusal else { return false };
        let text = format!("{explanation} The call did not run.");
        for envelope in &parsed.envelopes {
            if let Some(id) = envelope.call() {
                let error = tool_error(id, &text, envelope.stateless_meta.is_some());
                self.downstream.send(None, Frame::json(&error).into());
            } else if let Some((id, _)) = envelope.request() {
                self.downstream.fail(id, &Error::new("a call in the same batch was refused"));
            }
        }
        true
    }

    /// The same for a piece of a line that is too long to be judged.
    pub(super) fn refuses_long_line(&mut self, parsed: &ParsedFrame) -> bool {
        let is_refused = self.lock_enforcer().is_some_and(|enforcer| enforcer.enforces_lock());
        let fault = Error::new(
            "this request is too long to be checked against the lock; raise --max-message",
        );
        parsed
            .requests()
            .filter(|_| is_refused)
            .for_each(|(id, _)| self.downstream.fail(id, &fault));
        is_refused
    }

    /// A server's `frame` as the client may see it, if at all. It answers the requests `described`, whose results
    /// [describe the server](describes_server).
    pub(super) fn without_unapproved(
        &mut self,
        frame: Frame,
        envelopes: &[Envelope],
        described: &[Id],
    ) -> Option<Frame> {
        let Some(enforcer) = self.lock_enforcer() else { return Some(frame) };
        if envelopes
            .iter()
            .any(|it| it.method.as_deref() == Some("notifications/tools/list_changed"))
        {
            enforcer.forget_list();
        }
        if described.is_empty() {
            return Some(frame);
        }
        let own = self.own_listing.take_if(|own| described.contains(&own.id));
        let Some((mut messages, is_batch)) = messages(&frame) else {
            if !enforcer.enforces_lock() && own.is_none() {
                return Some(frame);
            }
            let fault = Error::new(
                "the server's answer is too long or too deep to be checked against the lock",
            );
            described.iter().for_each(|id| self.downstream.fail(id, &fault));
            return frame.partial.then(Frame::spoiled_ending);
        };
        let answers = |message: &Value, id: &Id| {
            Id::new(message["id"].clone())
                .is_some_and(|it| it == *id || it.as_number().as_ref() == Some(id))
        };
        let mut is_changed = false;
        for message in messages.iter_mut().filter(|it| described.iter().any(|id| answers(it, id))) {
            is_changed |= message.get_mut("result").is_some_and(|result| enforcer.withhold(result));
        }
        if let Some(OwnListing { id, page, meta }) = own {
            let answer = messages.extract_if(.., |it| answers(it, &id)).last().unwrap_or_default();
            let cursor = &answer["result"]["nextCursor"];
            if cursor.is_string() && page < self.context.limits.pages {
                self.ask_for_list(page + 1, meta, Some(cursor));
            }
            is_changed = true;
        }
        match &messages[..] {
            _ if !is_changed => Some(frame),
            [] => None,
            [message] if !is_batch => Some(Frame::json(message)),
            _ => Some(Frame::json(&messages.into())),
        }
    }

    /// Warns of each of the client's roots that the sandbox does not have.
    pub(super) fn check_roots(&self, parsed: &ParsedFrame) {
        if !self.options.proxy
            || parsed.envelopes.iter().all(|envelope| envelope.answers().is_none())
        {
            return;
        }
        let answers = messages(&parsed.frame).map(|(messages, _)| messages).unwrap_or_default();
        let roots =
            answers.iter().filter_map(|answer| answer["result"]["roots"].as_array()).flatten();
        let paths = roots
            .filter_map(|root| url::Url::parse(root["uri"].as_str()?).ok()?.to_file_path().ok());
        paths.for_each(|path| self.context.warn_unless_visible(&path));
    }
}

/// The messages of a whole line, and whether it is a batch.
fn messages(frame: &Frame) -> Option<(Vec<Value>, bool)> {
    let line = String::from_utf8_lossy(Some(frame.content()).filter(|_| !frame.partial)?);
    let parse = |json: &str| serde_json::from_str(json).ok();
    match Line::of(&without_lone_surrogates(&line)) {
        Line::Single(message) => Some((vec![parse(message)?], false)),
        Line::Batch(items) => {
            Some((items.iter().map(|item| parse(item.get())).collect::<Option<_>>()?, true))
        }
    }
}
