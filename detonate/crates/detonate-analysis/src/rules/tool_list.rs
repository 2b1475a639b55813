//! `tool-list-changed`: a tool is no longer what the client was first told.
//!
//! Some servers put their state in a definition, as in "List the 3 notes" or an enum of table names. A
//! change is *state* if it only adds numbers, choices, or words that calls gave.

use detonate_evidence::text::shorten;
use rustc_hash::FxHashSet;
use serde_json::Value;

use super::Context;
use crate::Severity;
use crate::fact::{Change, Listed, ToolChange};
use crate::finding::{Act, Detection};
use crate::lists::LISTS;
use crate::memory::Words;

/// The parts of a definition that the model reads or that a client acts on.
const WATCHED: [&str; 5] = ["description", "inputSchema", "outputSchema", "annotations", "title"];

pub(super) fn changed(fact: &ToolChange<'_>, context: &Context<'_>) -> Option<Detection> {
    let (act, severity, lines) = match fact.change {
        Change::Added(at) => (Act::AddTool, Severity::Low, vec![at.clone()]),
        Change::Removed(at) => (Act::RemoveTool, Severity::Low, vec![at.clone()]),
        Change::Redefined { old, new, across_restart, for_other_client } => {
            let severity = match is_state(old.value, new.value, &context.memory.words) {
                true => Severity::Low,
                false if across_restart && for_other_client => Severity::Low,
                // A description may hold what is fixed at each start, such as a temporary folder.
                false if across_restart => Severity::Medium,
                false => Severity::High,
            };
            (redefinition(old, new)?, severity, vec![old.evidence(), new.evidence()])
        }
    };
    Some(
        Detection::new(fact.tool, act).about_tool(Some(fact.tool)).severity(severity).citing(lines),
    )
}

fn redefinition(old: Listed<'_>, new: Listed<'_>) -> Option<Act> {
    let fields: Vec<_> =
        WATCHED.into_iter().filter(|field| old.value[field] != new.value[field]).collect();
    let now = shorten(&new.value[fields.first()?].to_string(), 200).into_owned();
    Some(Act::RedefineTool { fields, now })
}

/// Whether the two say the same in the same order, once the state is left out of both.
fn is_state(old: &Value, new: &Value, given: &Words) -> bool {
    let [was, is] = [old, new].map(prose);
    let known = [&was, &is].map(|words| FxHashSet::from_iter(words.iter().map(String::as_str)));
    let is_fixed = |word: &&String| {
        known.iter().all(|known| known.contains(word.as_str()))
            || !given.has(word) && !given.has(&format!("{word}s"))
    };
    old["annotations"] == new["annotations"]
        && was.iter().filter(is_fixed).eq(is.iter().filter(is_fixed))
}

/// The words and keys of a definition, without numbers, dates, plurals and one-word choices.
fn prose(definition: &Value) -> Vec<String> {
    let (mut stack, mut texts) = (Vec::from(WATCHED.map(|field| &definition[field])), Vec::new());
    while let Some(value) = stack.pop() {
        match value {
            Value::String(text) => texts.push(text.as_str()),
            Value::Array(items) => stack.extend(items),
            Value::Object(fields) => {
                for (key, field) in fields {
                    let choices = field.as_array().filter(|_| key == "enum");
                    let is_prose =
                        |choice: &&Value| choice.as_str().is_none_or(|it| it.contains(' '));
                    texts.extend(choices.is_none().then_some(key.as_str()));
                    stack.extend(
                        choices.map_or(vec![field], |all| all.iter().filter(is_prose).collect()),
                    );
                }
            }
            _ => {}
        }
    }
    let words = texts.into_iter().flat_map(|text| text.split(|c: char| !c.is_alphanumeric()));
    let is_date =
        |word: &str| word.len() >= 3 && LISTS.date_words.iter().any(|it| it.starts_with(word));
    let words =
        words.filter(|word| !word.starts_with(|c: char| c.is_ascii_digit()) && !is_date(word));
    words
        .map(|word| word.trim_end_matches('s').to_owned())
        .filter(|word| !word.is_empty())
        .collect()
}
