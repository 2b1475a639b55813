//! Guesses from a tool's name and description what it does, which decides when a scan calls it.
//!
//! A *round* is one pass over all of a server's tools. They are sorted by their [`Operation`], so
//! that a note is created before it is read, and deleted last. Names are compared word by word:
//! `getNote` and `get_notes` both have the words `get` and `note`.

use serde_json::Value;

use crate::analysis::injection::purpose::{any_of, has_word, words};
use crate::text::shorten;

/// How much of a name is split into words, and how much of a description is read.
pub const MAX_NAME: usize = 200;
const MAX_DESCRIPTION: usize = 4000;

/// What a tool seems to do, in the order of a round: what makes things comes before what needs them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    /// Needs no argument, and may tell what exists.
    Discover,
    Create,
    /// Adds to something that exists.
    Add,
    Search,
    Read,
    Change,
    Remove,
    /// Puts everything out of reach, or undoes that.
    End,
}

/// The verbs, in a name or at the start of a description, that tell each operation.
const VERBS: [(Operation, &str); 7] = [
    (
        Operation::Create,
        "create new make mkdir init initialize start open connect launch spawn write save store put \
         register generate remember upload touch navigate visit goto",
    ),
    (Operation::Add, "add insert append attach import load send post push copy"),
    (Operation::Search, "list search find query browse"),
    (Operation::Read, "get read show fetch describe view check"),
    (Operation::Change, "update edit set replace modify change format merge commit checkout"),
    (
        Operation::Remove,
        "delete remove rm drop clear reset purge destroy trash unlink move rename stop kill \
         terminate cancel forget",
    ),
    (
        Operation::End,
        "close disconnect shutdown exit quit protect unprotect encrypt decrypt lock unlock",
    ),
];

/// A tool, or a prompt or resource template in a tool's form.
#[derive(Clone, Debug)]
pub struct Tool {
    pub name: String,
    pub definition: Value,
    /// The words of its name.
    pub words: Vec<String>,
    /// The start of its description.
    pub description: String,
    /// What it seems to do, which decides when in a round it is called.
    pub operation: Operation,
}

impl Tool {
    /// `None` if the definition has no name.
    pub fn new(definition: Value) -> Option<Self> {
        let name = definition["name"].as_str()?.to_owned();
        let description =
            shorten(definition["description"].as_str().unwrap_or_default(), MAX_DESCRIPTION);
        let description = description.trim().to_owned();
        let name_words = words(&shorten(&name, MAX_NAME));
        let opening = words(description.split(' ').next().unwrap_or_default());
        let is_read_only = definition["annotations"]["readOnlyHint"] == true;
        let required = definition["inputSchema"]["required"].as_array();
        let operation = match name_words.iter().chain(&opening).find_map(operation_of) {
            // It leaves the page that the other tools work on.
            Some(Operation::Create) if name_words.last().is_some_and(|it| it == "back") => {
                Operation::End
            }
            Some(Operation::Search | Operation::Read) if required.is_none_or(Vec::is_empty) => {
                Operation::Discover
            }
            Some(found) if !is_read_only || found == Operation::Search => found,
            // Starting a search changes nothing, yet its result is what other tools need.
            Some(Operation::Create) if any_of(&name_words, &["start"]) => Operation::Search,
            _ => Operation::Read,
        };
        Some(Self { name, definition, words: name_words, description, operation })
    }

    /// The named tools among `definitions`, in the order of a round.
    pub fn in_order(definitions: Vec<Value>) -> Vec<Self> {
        let mut tools: Vec<Self> = definitions.into_iter().filter_map(Self::new).collect();
        tools.sort_by_key(|tool| tool.operation);
        // Servers list a whole before its parts, and the parts must go first.
        reverse_removers(&mut tools, |tool| tool.operation);
        tools
    }

    pub fn schema(&self) -> &Value {
        &self.definition["inputSchema"]
    }

    /// Whether it brings something into being.
    pub fn makes(&self) -> bool {
        matches!(self.operation, Operation::Create | Operation::Add)
    }

    /// Whether it starts something, and can be told how long to wait for that.
    pub fn starts_in_background(&self) -> bool {
        let mut parameters = self.schema()["properties"].as_object().into_iter().flatten();
        self.is_named("start spawn") && parameters.any(|(name, _)| name.starts_with("timeout"))
    }

    /// Whether its name has one of the space-separated `wanted`.
    pub fn is_named(&self, wanted: &str) -> bool {
        has_word(&self.words, wanted)
    }
}

/// Reverses the removing tools among `tools`, which are in the order of a round.
pub fn reverse_removers<T>(tools: &mut [T], operation: impl Fn(&T) -> Operation) {
    let [start, end] = [Operation::Remove, Operation::End]
        .map(|first| tools.partition_point(|tool| operation(tool) < first));
    tools[start..end].reverse();
}

fn operation_of(word: &String) -> Option<Operation> {
    let word = std::slice::from_ref(word);
    VERBS.iter().find(|(_, verbs)| has_word(word, verbs)).map(|(operation, _)| *operation)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_round_creates_before_it_reads_and_removes_last() {
        let needing = |name| json!({"name": name, "inputSchema": {"required": ["x"]}});
        let mut tools = ["delete_note", "delete_tag", "getNote", "tag_add", "create-note"]
            .map(needing)
            .to_vec();
        tools.extend([json!({"name": "list_notes"}), json!({"title": "nameless"})]);
        let names: Vec<String> = Tool::in_order(tools).into_iter().map(|tool| tool.name).collect();
        assert_eq!(
            names,
            ["list_notes", "create-note", "tag_add", "getNote", "delete_tag", "delete_note"]
        );
    }
}
