//! One parameter of a tool, with the words of its name and description. The other modules ask it
//! for those words in order to guess what kind of value it takes.

use serde_json::Value;

use super::prose::first_sentence;
use crate::analysis::injection::purpose::{has_word, words};
use crate::scan::tool::{MAX_NAME, Tool};
use crate::text::shorten;

/// How much of a description is read, and how many of a schema's examples are tried.
const MAX_DESCRIPTION: usize = 1000;
const MAX_EXAMPLES: usize = 5;

/// A parameter, at any depth.
pub struct Parameter<'a> {
    pub tool: &'a Tool,
    pub name: &'a str,
    /// The words of its name.
    pub words: Vec<String>,
    /// Its flattened schema.
    pub schema: &'a Value,
    pub description: String,
    /// The words of the first sentence of that.
    pub summary_words: Vec<String>,
}

impl<'a> Parameter<'a> {
    /// `inherited` describes the list that the parameter is an item of.
    pub fn new(tool: &'a Tool, name: &'a str, schema: &'a Value, inherited: &str) -> Self {
        // Python servers describe their parameters in the tool's docstring.
        let documented = || {
            tool.description.lines().find_map(|line| {
                let line = line.trim_start_matches([' ', '\t', '-', '*', '`']);
                let rest = line.trim_start_matches(":param ").strip_prefix(name)?;
                rest.trim_start_matches(['`', '*', ' ']).strip_prefix([':', '(', '-'])
            })
        };
        let own = schema["description"].as_str();
        let description =
            own.or(Some(inherited).filter(|text| !text.is_empty())).or_else(documented);
        let description =
            shorten(description.unwrap_or_default().trim(), MAX_DESCRIPTION).into_owned();
        let summary_words = words(first_sentence(&description));
        Self {
            tool,
            name,
            words: words(&shorten(name, MAX_NAME)),
            schema,
            description,
            summary_words,
        }
    }

    /// Whether its name has one of the space-separated `wanted`.
    pub fn is_named(&self, wanted: &str) -> bool {
        has_word(&self.words, wanted)
    }

    /// Whether its name ends in one of them.
    pub fn ends_in(&self, wanted: &str) -> bool {
        has_word(&self.words[self.words.len().saturating_sub(1)..], wanted)
    }

    /// Whether its name or its description has one of them.
    pub fn mentions(&self, wanted: &str) -> bool {
        self.is_named(wanted) || has_word(&self.summary_words, wanted)
    }

    /// Whether it or its tool speaks of one of them.
    pub fn concerns(&self, wanted: &str) -> bool {
        self.mentions(wanted)
            || self.tool.is_named(wanted)
            || has_word(&words(first_sentence(&self.tool.description)), wanted)
    }

    /// The default and the examples of its schema.
    pub fn suggested(&self) -> impl Iterator<Item = Value> {
        let examples = self.schema["examples"].as_array().into_iter().flatten().take(MAX_EXAMPLES);
        let single = [&self.schema["default"], &self.schema["example"]];
        single.into_iter().chain(examples).filter(|value| !value.is_null() && *value != "").cloned()
    }
}
