//! Remembers what a scan's earlier calls were given and gave back, so that later ones can name
//! things that exist.
//!
//! Each call has a *new name*, such as `sample7`, for anything that it creates. Those names, and
//! the IDs and names in results, become candidates for parameters with similar names.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::parameter::Parameter;
use super::prose::values_offered;
use super::{Generated, Role};
use crate::analysis::coverage::text_of;
use crate::analysis::injection::purpose::{has_word, singular, words};
use crate::package::seed::{Layout, SPARE};
use crate::scan::tool::{MAX_NAME, Tool};
use crate::text::shorten;

/// The most values that are kept in all, and from one result.
const MAX_VALUES: usize = 4096;
const MAX_VALUES_PER_RESULT: usize = 128;
/// How much of a result in prose is searched, and how many items of each list in one that is JSON.
const MAX_PROSE: usize = 4000;
const MAX_ITEMS: usize = 3;
/// A longer string is content, and not something's name or ID.
const MAX_VALUE_LENGTH: usize = 200;
/// How many earlier values are tried for one parameter.
const MAX_CANDIDATES: usize = 2;

/// `ID: 42`, `with PID 7`, `session abc-1` or `#3`, in a result that is prose.
static LABELLED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(concat!(
        r#"(?i)\b(?<key>(?:[a-z]+[ _]?)?(?:id|uuid|session|handle|slug|key|number))\b["'*]*[ :=#]+["'`*]*"#,
        r"(?<value>[\w-]*\d[\w-]*|[a-f]{6,}\b)|#(?<number>\d+)\b|\b(?<uuid>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})",
    ))
    .expect("the pattern is valid")
});

/// A value that was seen under a name.
#[derive(Clone, Debug)]
struct SeenValue {
    /// The words of the name.
    key: Vec<String>,
    /// The words of the tool, and of the field around it.
    context: Vec<String>,
    value: Value,
    /// Whether one of our calls brought it into being.
    is_ours: bool,
}

/// What a scan knows of one server.
#[derive(Clone, Debug)]
pub struct History {
    pub layout: Layout,
    /// The kind of file that many of the server's tools speak of.
    pub extension: Option<&'static str>,
    /// Whether the last path that worked was relative, if one has.
    pub relative: Option<bool>,
    /// The files that calls made, newest first, each with the parameter that named it.
    pub files: VecDeque<(String, String)>,
    /// How many spare files have been used up.
    pub spares_used: usize,
    /// Makes each new name differ from all before it.
    pub serial: usize,
    /// For each name of an ID, the examples that any tool's description gives.
    examples: HashMap<String, Vec<String>>,
    /// Newest first.
    values: VecDeque<SeenValue>,
    /// Each parameter's name with a value, as JSON, that was in a call that worked.
    proven: HashSet<(String, String)>,
}

impl History {
    pub fn new(layout: Layout, tools: &[Tool]) -> Self {
        let extension = super::paths::common_extension(tools);
        let (files, values, proven) = Default::default();
        let (relative, examples) = (None, examples_of_ids(tools));
        Self {
            layout,
            extension,
            relative,
            files,
            spares_used: 0,
            serial: 1,
            examples,
            values,
            proven,
        }
    }

    /// What the server's other tools offer for a parameter of this name.
    pub fn examples_for(&self, name: &str) -> &[String] {
        self.examples.get(name).map_or(&[], Vec::as_slice)
    }

    /// A name that no call has used.
    pub fn new_name(&self) -> String {
        format!("sample{}", self.serial)
    }

    /// Notes that a call has used up its new name and, if it worked, any spare that it named.
    pub fn spend(&mut self, call: &Generated, worked: bool) {
        self.serial += 1;
        self.spares_used += usize::from(worked && call.arguments.to_string().contains(SPARE));
    }

    /// Learns from a call that worked.
    pub fn learn(&mut self, tool: &Tool, call: &Generated, result: &Value) {
        let (new_name, is_ours) = (self.new_name(), tool.makes());
        for leaf in &call.leaves {
            let value = call.value(leaf);
            self.proven.insert((leaf.name.clone(), value.to_string()));
            let Some(text) = value.as_str() else { continue };
            if let Role::Path { .. } = leaf.role {
                self.relative = Some(!text.starts_with('/') && !text.contains("://"));
                if let Some(file) = text.find(&format!("{new_name}.")).filter(|_| is_ours) {
                    self.files.push_front((leaf.name.clone(), text[file..].to_owned()));
                }
            } else if text == new_name {
                self.keep(tool, &leaf.name, &leaf.pointer, value.clone(), is_ours);
            }
        }

        let found = values_in(result);
        // An echo of an older name would outlive what it names.
        let is_echo = |value: &Value| {
            *value != new_name && call.leaves.iter().any(|leaf| call.value(leaf) == value)
        };
        for (key, parent, value) in found.into_iter().rev().filter(|(.., value)| !is_echo(value)) {
            self.keep(tool, &key, &parent, value, is_ours);
        }
    }

    fn keep(&mut self, tool: &Tool, key: &str, parent: &str, value: Value, is_ours: bool) {
        let singular_words = |text: &str| {
            words(&shorten(text, MAX_NAME)).iter().map(|word| singular(word).into_owned()).collect()
        };
        let context = singular_words(&format!("{} {parent}", tool.name));
        self.values.truncate(MAX_VALUES);
        self.values.push_front(SeenValue { key: singular_words(key), context, value, is_ours });
    }

    /// Whether a call with this value for the parameter `name` has worked.
    pub fn has_worked(&self, name: &str, value: &Value) -> bool {
        self.proven.contains(&(name.to_owned(), value.to_string()))
    }

    /// The name that was last given to something new.
    pub fn last_name(&self) -> Option<Value> {
        let is_name =
            |seen: &&SeenValue| seen.value.as_str().is_some_and(|text| text.starts_with("sample"));
        self.values.iter().filter(|seen| seen.is_ours).find(is_name).map(|seen| seen.value.clone())
    }

    /// The values that may fit `parameter`, the likeliest first.
    pub fn candidates_for(&self, parameter: &Parameter) -> Vec<Value> {
        let wanted: Vec<String> =
            parameter.words.iter().map(|word| singular(word).into_owned()).collect();
        let Some((last, qualifiers)) = wanted.split_last() else { return Vec::new() };
        // A process that no call started may be the server itself.
        let only_ours = parameter.is_named("pid");
        let score = |seen: &SeenValue| {
            let shared = |words: &[String]| {
                let known = |word: &String| seen.context.contains(word) || seen.key.contains(word);
                words.iter().filter(|word| known(&singular(word).into_owned())).count()
            };
            // The same name scores highest, then a related one, then any ID.
            let fit = match seen.key.last()? {
                _ if only_ours && !seen.is_ours => return None,
                _ if seen.key == wanted => 8,
                key if key == last && shared(qualifiers) == qualifiers.len() => 8,
                // `table` names what `create_table` called `name`, and `session_id` a `session`.
                _ if has_word(&seen.key, "name id title") && shared(&wanted) == wanted.len() => 4,
                key if last == "id" && (key == "id" || qualifiers.contains(key)) => 2,
                _ => return None,
            };
            Some(fit + 2 * shared(&parameter.tool.words).min(1) + usize::from(seen.is_ours))
        };
        let mut fitting: Vec<_> =
            self.values.iter().filter_map(|seen| Some((score(seen)?, seen))).collect();
        fitting.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        let mut values: Vec<Value> =
            fitting.into_iter().map(|(_, seen)| seen.value.clone()).collect();
        values.dedup();
        values.truncate(MAX_CANDIDATES);
        values
    }
}

/// A server often shows the form of an ID in only one of the tools that take it.
fn examples_of_ids(tools: &[Tool]) -> HashMap<String, Vec<String>> {
    let mut examples = HashMap::<_, Vec<_>>::new();
    for tool in tools {
        for (name, schema) in tool.schema()["properties"].as_object().into_iter().flatten() {
            let parameter = Parameter::new(tool, name, schema, "");
            if parameter.ends_in("id") {
                let known = examples.entry(name.clone()).or_default();
                let offered = values_offered(&parameter.description).into_iter();
                known.extend(offered.filter(|it| it.contains(|c: char| c.is_ascii_digit())));
                known.truncate(MAX_CANDIDATES);
            }
        }
    }
    examples
}

/// The short strings and numbers in `result`, each with its key and the key of the field around it.
fn values_in(result: &Value) -> Vec<(String, String, Value)> {
    let text = text_of(result);
    let parsed = serde_json::from_str(text).unwrap_or(Value::Null);
    let mut found = Vec::new();
    for labelled in
        LABELLED.captures_iter(&shorten(text, MAX_PROSE)).filter(|_| !parsed.is_object())
    {
        let key = labelled.name("key").map_or("id", |key| key.as_str());
        let value = ["value", "number", "uuid"].iter().find_map(|group| labelled.name(group));
        found.extend(value.map(|value| (key.to_owned(), String::new(), value.as_str().into())));
    }
    let mut queue = VecDeque::from([("", "", &result["structuredContent"]), ("", "", &parsed)]);
    while let Some((parent, key, value)) =
        queue.pop_front().filter(|_| found.len() < MAX_VALUES_PER_RESULT)
    {
        match value {
            Value::Array(items) => {
                queue.extend(items.iter().take(MAX_ITEMS).map(|item| (parent, key, item)))
            }
            Value::Object(fields) => {
                queue.extend(fields.iter().map(|(name, field)| (key, &**name, field)))
            }
            Value::String(text)
                if text.is_empty() || text.len() > MAX_VALUE_LENGTH || text.contains('\n') => {}
            Value::String(_) | Value::Number(_) => {
                found.push((key.to_owned(), parent.to_owned(), value.clone()))
            }
            Value::Null | Value::Bool(_) => {}
        }
    }
    found
}
