//! The tools as the client was told of them, list after list.
//!
//! A definition becomes a fact when it is first seen, and so does each way in which a later list
//! differs from the one before. A scan also asks as *another client*, with other features than the first
//! had. A server may rightly show that one more tools or fewer. A scan's servers may run side by side, so
//! their lists come in any order.

use std::collections::VecDeque;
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
/// How many sandboxes are remembered for one form: more than a scan has at work.
const MAX_SANDBOXES: usize = 64;

#[derive(Debug)]
struct Tool {
    name: String,
    definition: Arc<Value>,
    claims: Claims,
    /// Where this form of it was first listed.
    at: Evidence,
    is_listed: bool,
    /// The latest sandboxes that listed this form of it.
    sandboxes: VecDeque<SandboxId>,
    /// Other forms that stood under the same name in the first list.
    duplicates: Vec<Value>,
    /// The form that it had at first, which a new server has again.
    first: Arc<Value>,
    /// The form that the first client was last shown.
    usual: Option<Arc<Value>>,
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
    /// The lists that lack their last page.
    unfinished: FxHashMap<SandboxId, Listing>,
    /// Whether a list has been read to its last page.
    pub is_known: bool,
    /// Whether the first list went to a client with features.
    first_client: Option<bool>,
}

/// One list, as far as it has been read.
#[derive(Debug, Default)]
struct Listing {
    /// The tools on its pages.
    places: FxHashSet<usize>,
    /// The cursors that those pages gave. One that comes again ends the list.
    cursors: FxHashSet<String>,
    is_for_other_client: bool,
    /// Whether it goes to the first client, from a server under no condition.
    is_usual: bool,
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
        let mut listing =
            self.unfinished.remove(&message.sandbox).filter(|_| !is_first).unwrap_or_default();
        let client = state.store.sandbox(message.sandbox).has_client_features;
        listing.is_for_other_client = *self.first_client.get_or_insert(client) != client;
        listing.is_usual = !listing.is_for_other_client && condition.is_none();
        let page = result.member("tools").unwrap_or_default().items();
        let page: Vec<Value> = page.iter().map(Json::value).collect();
        let names =
            page.iter().filter_map(|tool| tool["name"].as_str()).map(str::to_owned).collect();
        for definition in page {
            self.advertised(definition, &names, &mut listing, &message.at, owner, state);
        }
        let cursor = result.member("nextCursor").filter(|cursor| cursor.text() != "null");
        if cursor.is_none_or(|cursor| !listing.cursors.insert(cursor.text().to_owned())) {
            for (place, tool) in self.tools.iter_mut().enumerate() {
                if tool.is_listed && !listing.places.contains(&place) && listing.is_usual {
                    tool.is_listed = false;
                    emit_change(&tool.name, Change::Removed(&message.at), owner, state);
                }
            }
            self.is_known = true;
        } else {
            self.unfinished.insert(message.sandbox, listing);
        }
    }

    fn advertised(
        &mut self,
        definition: Value,
        on_page: &FxHashSet<String>,
        listing: &mut Listing,
        at: &Evidence,
        owner: &Owner,
        state: &mut AnalysisState,
    ) {
        let Some(name) = definition["name"].as_str().map(str::to_owned) else { return };
        let known = self.places.get(&name).copied();
        let place = known.unwrap_or(self.tools.len());
        let is_repeat = !listing.places.insert(place);
        let (for_other_client, sandbox) = (listing.is_for_other_client, owner.sandbox());
        if self.is_known
            && !for_other_client
            && known.is_none_or(|place| !self.tools[place].is_listed)
        {
            emit_change(&name, Change::Added(at), owner, state);
        }
        if let Some(tool) = self.tools.get_mut(place) {
            tool.is_listed |= listing.is_usual;
            let known = if for_other_client { Some(&*tool.first) } else { tool.usual.as_deref() };
            let mut forms = [&*tool.definition].into_iter().chain(&tool.duplicates).chain(known);
            if forms.any(|form| is_same(form, &definition)) {
                if !tool.sandboxes.contains(&sandbox) {
                    tool.sandboxes.truncate(MAX_SANDBOXES);
                    tool.sandboxes.push_front(sandbox);
                }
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
        let (definition, at, old) = (Arc::new(definition), at.clone(), self.tools.get(place));
        let is_listed = old.map_or(listing.is_usual, |old| old.is_listed);
        let first = Arc::clone(old.map_or(&definition, |old| &old.first));
        let (mut sandboxes, mut usual) = (VecDeque::from([sandbox]), Some(Arc::clone(&definition)));
        // The first client's servers go on with the form that they had.
        if for_other_client {
            sandboxes.extend(old.iter().flat_map(|old| old.sandboxes.iter().take(MAX_SANDBOXES)));
            usual = old.and_then(|old| old.usual.clone());
        }
        let duplicates = Vec::new();
        let new =
            Tool { name, definition, claims, at, is_listed, sandboxes, duplicates, first, usual };
        match self.tools.get_mut(place) {
            // A name that stands twice in the first list is no change. Its first definition holds.
            Some(old) if is_repeat && !self.is_known => {
                old.duplicates.extend(
                    (old.duplicates.len() < MAX_DUPLICATES).then(|| Value::clone(&new.definition)),
                );
            }
            Some(old) => {
                let across_restart = !old.sandboxes.contains(&sandbox);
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
