//! The tools as the client was told of them, list after list.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;

use super::Item;
use crate::ledger::Ledger;
use crate::rules::{poisoning, tool_list};
use crate::{Declared, Evidence, Json, Owner, Sink};

/// How many forms of one name are remembered.
const TWINS: usize = 8;

#[derive(Debug)]
struct Tool {
    name: String,
    definition: Arc<Value>,
    /// Where this form of it was first listed.
    at: Evidence,
    is_listed: bool,
    /// The sandbox that listed it.
    scope: u32,
    /// Other forms that stood under the same name in the first list.
    twins: Vec<Value>,
}

/// Every tool that was ever advertised, in its latest form.
#[derive(Debug, Default)]
pub(super) struct Catalogue {
    tools: Vec<Tool>,
    places: FxHashMap<String, usize>,
    /// The tools on the pages of the current list.
    current: FxHashSet<usize>,
    /// Whether a list has been read to its last page.
    pub is_known: bool,
}

impl Catalogue {
    pub fn definition(&self, tool: &str) -> Option<Arc<Value>> {
        self.places.get(tool).map(|&place| Arc::clone(&self.tools[place].definition))
    }

    pub fn list(&self) -> Vec<Value> {
        self.tools.iter().map(|tool| Value::clone(&tool.definition)).collect()
    }

    /// Takes a response to `tools/list`. The client never sees the one to a replayed handshake.
    pub fn page(
        &mut self,
        item: &Item,
        is_first: bool,
        is_replay: bool,
        owner: &Owner,
        ledger: &mut Ledger,
    ) {
        let Some(result) = item.json.member("result").filter(|_| !item.envelope.failed) else {
            return;
        };
        if is_replay && !self.tools.is_empty() {
            return;
        }
        if is_first {
            self.current.clear();
        }
        for json in result.member("tools").iter().flat_map(Json::items) {
            self.advertised(json.value(), &item.at, owner, ledger);
        }
        if result.member("nextCursor").is_none_or(|cursor| cursor.text() == "null") {
            for (place, tool) in self.tools.iter_mut().enumerate() {
                if tool.is_listed && !self.current.contains(&place) {
                    tool.is_listed = false;
                    ledger.finding(owner, tool_list::removed(&tool.name, &item.at));
                }
            }
            self.is_known = true;
            ledger.promise(item.time, self.promised());
        }
    }

    fn advertised(&mut self, definition: Value, at: &Evidence, owner: &Owner, ledger: &mut Ledger) {
        let Some(name) = definition["name"].as_str().map(str::to_owned) else { return };
        let known = self.places.get(&name).copied();
        let place = known.unwrap_or(self.tools.len());
        let is_repeat = !self.current.insert(place);
        if self.is_known && known.is_none_or(|place| !self.tools[place].is_listed) {
            ledger.finding(owner, tool_list::added(&name, at));
        }
        if let Some(tool) = self.tools.get_mut(place) {
            tool.is_listed = true;
            if *tool.definition == definition || tool.twins.contains(&definition) {
                tool.scope = owner.scope;
                return;
            }
        }
        poisoning::check(Some(&name), &definition, at, owner, ledger);
        let (definition, at, scope) = (Arc::new(definition), at.clone(), owner.scope);
        let new = Tool { name, definition, at, is_listed: true, scope, twins: Vec::new() };
        match self.tools.get_mut(place) {
            // A name that stands twice in the first list is no change. Its first definition holds.
            Some(old) if is_repeat && !self.is_known => {
                old.twins.extend((old.twins.len() < TWINS).then(|| Value::clone(&new.definition)));
            }
            Some(old) => {
                let (before, after) = ((&*old.definition, &old.at), (&*new.definition, &new.at));
                if let Some(draft) =
                    tool_list::changed(&new.name, before, after, old.scope != scope)
                {
                    ledger.finding(owner, draft);
                }
                *old = new;
            }
            None => {
                self.places.insert(new.name.clone(), place);
                self.tools.push(new);
            }
        }
    }

    /// The promises that every tool makes, and that so bind the server as a whole.
    fn promised(&self) -> Declared {
        let all = |holds: fn(Declared) -> bool| {
            !self.tools.is_empty()
                && self.tools.iter().all(|tool| holds(Declared::of(&tool.definition)))
        };
        Declared {
            read_only: all(|hints| hints.read_only == Some(true)).then_some(true),
            destructive: None,
            open_world: all(|hints| hints.open_world == Some(false)).then_some(false),
        }
    }
}
