//! The tools as the client was told of them, list after list.
//!
//! A definition becomes a fact when it is first seen, and so does each way in which a later list
//! differs from the one before. A scan also asks as *another client*, with other features than the first
//! had. A server may rightly show that one more tools or fewer.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;

use super::Parsed;
use crate::fact::{Change, Definition, Fact, Listed, Source, ToolChange};
use crate::schema::is_same;
use crate::state::AnalysisState;
use crate::{Claims, Evidence, Json, Owner};
use detonate_evidence::SandboxId;

/// How many forms of one name are remembered.
const MAX_DUPLICATES: usize = 8;

#[derive(Debug)]
struct Tool {
    name: String,
    definition: Arc<Value>,
    claims: Claims,
    /// Where this form of it was first listed.
    at: Evidence,
    is_listed: bool,
    /// The sandbox that listed it.
    sandbox: SandboxId,
    /// Other forms that stood under the same name in the first list.
    duplicates: Vec<Value>,
    /// The form that it had at first, which a new server has again.
    first: Arc<Value>,
}

impl Tool {
    fn listed(&self) -> Listed<'_> {
        Listed { value: &self.definition, at: &self.at }
    }
}

/// Every tool that was ever advertised, in its latest form.
#[derive(Debug, Default)]
pub(super) struct ToolList {
    tools: Vec<Tool>,
    places: FxHashMap<String, usize>,
    /// The tools on the pages of the current list.
    current: FxHashSet<usize>,
    /// The cursors that those pages gave. One that comes again ends the list.
    cursors: FxHashSet<String>,
    /// Whether a list has been read to its last page.
    pub is_known: bool,
    /// Whether the first list went to a client with features.
    first_client: Option<bool>,
    /// Whether the current list goes to another client.
    is_for_other_client: bool,
}

impl ToolList {
    pub fn definition(&self, tool: &str) -> Option<Arc<Value>> {
        self.places.get(tool).map(|&place| Arc::clone(&self.tools[place].definition))
    }

    pub fn claims(&self, tool: &str) -> Claims {
        self.places.get(tool).map(|&place| self.tools[place].claims).unwrap_or_default()
    }

    pub fn has(&self, tool: &str) -> bool {
        self.places.contains_key(tool)
    }

    pub fn list(&self) -> Vec<Value> {
        self.tools.iter().map(|tool| Value::clone(&tool.definition)).collect()
    }

    /// Takes a response to `tools/list`. The client never sees the one to a replayed handshake.
    pub fn page(
        &mut self,
        message: &Parsed,
        is_first: bool,
        is_replay: bool,
        owner: &Owner,
        state: &mut AnalysisState,
    ) {
        let Some(result) = message.json.member("result").filter(|_| !message.envelope.failed)
        else {
            return;
        };
        let condition = state.engine.settings.extra_passes.get(&message.sandbox.0).copied();
        // A list that a server makes from a failed or a marked answer says nothing of its tools.
        if is_replay && !self.tools.is_empty() || condition.is_some_and(|it| !it.moves_clock()) {
            return;
        }
        if is_first {
            self.current.clear();
            self.cursors.clear();
            let client = state.store.sandbox(message.sandbox).has_client_features;
            self.is_for_other_client = *self.first_client.get_or_insert(client) != client;
        }
        let page = result.member("tools").unwrap_or_default().items();
        let page: Vec<Value> = page.iter().map(Json::value).collect();
        let names =
            page.iter().filter_map(|tool| tool["name"].as_str()).map(str::to_owned).collect();
        for definition in page {
            self.advertised(definition, &names, &message.at, owner, state);
        }
        let cursor = result.member("nextCursor").filter(|cursor| cursor.text() != "null");
        if cursor.is_none_or(|cursor| !self.cursors.insert(cursor.text().to_owned())) {
            for (place, tool) in self.tools.iter_mut().enumerate() {
                let is_usual = !self.is_for_other_client && condition.is_none();
                if tool.is_listed && !self.current.contains(&place) && is_usual {
                    tool.is_listed = false;
                    emit_change(&tool.name, Change::Removed(&message.at), owner, state);
                }
            }
            self.is_known = true;
        }
    }

    fn advertised(
        &mut self,
        definition: Value,
        on_page: &FxHashSet<String>,
        at: &Evidence,
        owner: &Owner,
        state: &mut AnalysisState,
    ) {
        let Some(name) = definition["name"].as_str().map(str::to_owned) else { return };
        let known = self.places.get(&name).copied();
        let place = known.unwrap_or(self.tools.len());
        let is_repeat = !self.current.insert(place);
        let for_other_client = self.is_for_other_client;
        if self.is_known
            && !for_other_client
            && known.is_none_or(|place| !self.tools[place].is_listed)
        {
            emit_change(&name, Change::Added(at), owner, state);
        }
        if let Some(tool) = self.tools.get_mut(place) {
            tool.is_listed |= !for_other_client;
            let first = for_other_client.then_some(&*tool.first);
            let mut forms = [&*tool.definition].into_iter().chain(&tool.duplicates).chain(first);
            if forms.any(|form| is_same(form, &definition)) {
                tool.sandbox = owner.sandbox();
                return;
            }
        }
        let listed = Listed { value: &definition, at };
        let (source, claims) = (Source::Tool, Claims::of(&definition));
        let is_own_tool = &|name: &str| on_page.contains(name) || self.has(name);
        state.emit(Fact::Definition(&Definition {
            owner,
            source,
            name: &name,
            listed,
            is_own_tool,
        }));
        let (definition, at, sandbox) = (Arc::new(definition), at.clone(), owner.sandbox());
        let (is_listed, first) = match self.tools.get(place) {
            Some(old) => (old.is_listed, Arc::clone(&old.first)),
            None => (!for_other_client, Arc::clone(&definition)),
        };
        let duplicates = Vec::new();
        let new = Tool { name, definition, claims, at, is_listed, sandbox, duplicates, first };
        match self.tools.get_mut(place) {
            // A name that stands twice in the first list is no change. Its first definition holds.
            Some(old) if is_repeat && !self.is_known => {
                old.duplicates.extend(
                    (old.duplicates.len() < MAX_DUPLICATES).then(|| Value::clone(&new.definition)),
                );
            }
            Some(old) => {
                let across_restart = old.sandbox != sandbox;
                let change = Change::Redefined {
                    old: old.listed(),
                    new: new.listed(),
                    across_restart,
                    for_other_client,
                };
                emit_change(&new.name, change, owner, state);
                // What a tool says at a later date is not what a user approves today.
                if !state.engine.settings.extra_passes.contains_key(&sandbox.0) {
                    *old = new;
                }
            }
            None => {
                self.places.insert(new.name.clone(), place);
                self.tools.push(new);
            }
        }
    }
}

fn emit_change(tool: &str, change: Change<'_>, owner: &Owner, state: &mut AnalysisState) {
    state.emit(Fact::ToolChange(&ToolChange { owner, tool, change }));
}
