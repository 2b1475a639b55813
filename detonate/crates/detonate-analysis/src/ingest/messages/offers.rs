//! What a server offers besides its tools: prompts, resources and resource templates.
//!
//! Each becomes a fact when it is first listed, and again whenever its definition changes.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Parsed, ToolList};
use crate::fact::{Definition, Fact, Listed, Source};
use crate::state::AnalysisState;
use crate::{Json, Owner, Report};

/// How many are kept for the report. A server may list every file of a disk.
const MAX_KEPT: usize = 2000;

/// Each kind, with the method that lists it, the key of that list and the key that names an item.
const KINDS: [(Source, &str, &str, &str); 3] = [
    (Source::Prompt, "prompts/list", "prompts", "name"),
    (Source::Resource, "resources/list", "resources", "uri"),
    (Source::ResourceTemplate, "resources/templates/list", "resourceTemplates", "uriTemplate"),
];

/// The place in [`KINDS`] of what `method` lists.
pub(super) fn kind_listed_by(method: &str) -> Option<usize> {
    KINDS.iter().position(|(_, lists, ..)| *lists == method)
}

/// The latest definition of each, by kind and name.
#[derive(Debug, Default)]
pub(super) struct Offers([BTreeMap<String, Value>; KINDS.len()]);

impl Offers {
    /// Takes a response to the method that lists `kind`.
    pub fn page(
        &mut self,
        kind: usize,
        message: &Parsed,
        owner: &Owner,
        tools: &ToolList,
        state: &mut AnalysisState,
    ) {
        let ((source, _, list, key), known) = (KINDS[kind], &mut self.0[kind]);
        let items = message.json.member("result").and_then(|result| result.member(list));
        for value in items.unwrap_or_default().items().iter().map(Json::value) {
            let name = value[key].as_str().unwrap_or_default().to_owned();
            if known.get(&name) == Some(&value) {
                continue;
            }
            let (listed, is_own_tool) =
                (Listed { value: &value, at: &message.at }, &|it: &str| tools.has(it));
            state.emit(Fact::Definition(&Definition {
                owner,
                source,
                name: &name,
                listed,
                is_own_tool,
            }));
            if known.len() < MAX_KEPT || known.contains_key(&name) {
                known.insert(name, value);
            }
        }
    }

    pub fn write(&self, report: &mut Report) {
        [report.advertised_prompts, report.advertised_resources, report.advertised_templates] =
            self.0.each_ref().map(|known| known.values().cloned().collect());
    }
}
