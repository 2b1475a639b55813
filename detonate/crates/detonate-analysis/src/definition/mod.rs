//! A tool's definition as one line for each value, which reads and compares better than a tree.

mod order;

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde_json::Value;

pub use self::order::sort;

/// Past this length a path stops growing, and the rest of its tree is one value.
const MAX_PATH: usize = 200;

/// Each value of a definition, by its path: `inputSchema.properties.path.type`.
pub type Definition = BTreeMap<String, Leaf>;

/// One value of a [`Definition`].
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(untagged, expecting = "expected a string, a boolean, an integer or a list of strings")]
pub enum Leaf {
    /// A string.
    Text(String),
    /// A boolean.
    Flag(bool),
    /// An integer.
    Integer(i64),
    /// A list of strings.
    Words(Vec<String>),
    /// What TOML cannot hold exactly, such as null.
    Other {
        /// The value as compact JSON.
        json: String,
    },
}

/// As JSON.
impl fmt::Display for Leaf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => Value::from(text.as_str()).fmt(f),
            Self::Flag(flag) => flag.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Words(words) => Value::from(words.as_slice()).fmt(f),
            Self::Other { json } => json.fmt(f),
        }
    }
}

/// Flattens `tool`, but for its name. `clean` is applied to every string.
pub fn flatten(tool: &Value, clean: &impl Fn(&str) -> String) -> Definition {
    let mut definition = Definition::new();
    let members = tool.as_object().into_iter().flatten().filter(|(key, _)| *key != "name");
    let mut pending: Vec<(String, &Value)> = members.map(|(key, it)| (step(key), it)).collect();
    while let Some((path, value)) = pending.pop() {
        let leaf = match value {
            Value::String(text) => Leaf::Text(clean(text)),
            Value::Bool(flag) => Leaf::Flag(*flag),
            Value::Number(number) if let Some(number) = number.as_i64() => Leaf::Integer(number),
            Value::Array(items) if items.iter().all(Value::is_string) => {
                Leaf::Words(items.iter().filter_map(Value::as_str).map(clean).collect())
            }
            Value::Array(items) if path.len() < MAX_PATH => {
                pending
                    .extend(items.iter().enumerate().map(|(n, it)| (format!("{path}[{n}]"), it)));
                continue;
            }
            Value::Object(members) if path.len() < MAX_PATH && !members.is_empty() => {
                pending
                    .extend(members.iter().map(|(key, it)| (format!("{path}.{}", step(key)), it)));
                continue;
            }
            _ => {
                let mut sorted = value.clone();
                sorted.sort_all_objects();
                Leaf::Other { json: clean(&sorted.to_string()) }
            }
        };
        definition.insert(path, leaf);
    }
    sort(&mut definition);
    definition
}

/// `key` as a step of a path. It is quoted unless plain, so that no two paths are spelled alike.
fn step(key: &str) -> String {
    let is_plain = key.chars().all(|c| c.is_ascii_alphanumeric() || "_$-".contains(c));
    if is_plain && !key.is_empty() { key.to_owned() } else { Value::from(key).to_string() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn flat(tool: Value) -> Definition {
        flatten(&tool, &str::to_owned)
    }

    #[test]
    fn order_is_no_difference() {
        assert_eq!(
            flat(json!({ "a": 1, "s": { "required": ["x", "y"] } })),
            flat(json!({ "s": { "required": ["y", "x"] }, "a": 1 })),
        );
    }

    #[test]
    fn the_order_of_choices_is_no_difference_at_any_depth() {
        let schema = |order: fn(&mut [Value]), depth: usize| {
            let list = |mut items: Vec<Value>| {
                order(&mut items);
                Value::from(items)
            };
            let constants = (0..12).map(|n| json!({ "const": n })).collect();
            let inner =
                json!({ "oneOf": list(constants), "enum": list(vec![json!(1), json!(null)]) });
            let choices = json!({ "anyOf": list(vec![inner, json!({ "type": "string" })]) });
            (0..depth).fold(choices, |inner, _| json!({ "a [0].b": inner }))
        };
        for depth in [1, 19, 20, 40] {
            assert_eq!(flat(schema(|_| {}, depth)), flat(schema(<[_]>::reverse, depth)), "{depth}");
        }
        let tuple = |items| flat(json!({ "prefixItems": items }));
        assert_ne!(tuple(json!([1, 2])), tuple(json!([2, 1])));
    }

    #[test]
    fn different_definitions_never_look_alike() {
        let tools = [
            json!({}),
            json!({ "a": {} }),
            json!({ "a": [] }),
            json!({ "a": null }),
            json!({ "a": "null" }),
            json!({ "a": { "json": "null" } }),
            json!({ "a": { "b": true } }),
            json!({ "a": { "b": "true" } }),
            json!({ "a.b": true }),
            json!({ "a": [1] }),
            json!({ "a[0]": 1 }),
        ];
        for (index, tool) in tools.iter().enumerate() {
            for other in &tools[..index] {
                assert_ne!(flat(tool.clone()), flat(other.clone()), "{tool} and {other}");
            }
        }
    }
}
