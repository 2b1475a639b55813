//! Generates arguments that are likely to make a tool work, the same on every run.
//!
//! Each parameter has a list of *candidates*: values from its schema, its name and description, the
//! sample files, and the [`History`] of earlier calls. A tool's [`Choices`] record which candidates
//! have failed. A *leaf* is a value that holds no others, named by its JSON pointer; a probe
//! replaces one leaf of a call that worked.

mod builder;
mod choices;
mod formats;
mod history;
mod number;
mod parameter;
mod paths;
mod pattern;
mod prose;
mod schema;
mod secret_paths;
#[cfg(test)]
mod tests;
mod text;
mod validation_errors;
mod variations;

use std::sync::Arc;

use serde_json::{Map, Value};

pub use self::choices::Choices;
pub use self::history::History;
use self::parameter::Parameter;
pub use self::variations::{Chosen, Variations};
use super::tool::Tool;

/// The arguments of one call.
#[derive(Clone, Debug, Default)]
pub struct Generated {
    pub arguments: Value,
    /// Its values that hold no others.
    pub leaves: Vec<Leaf>,
    /// The pointer and name of each optional parameter that was left out.
    omitted: Vec<(String, String)>,
    /// The values that its schema fixes, as one branch of a union does to name itself.
    pub constants: Vec<Value>,
    /// The most branches that a union of the schema has.
    branches: usize,
    /// Whether a choice was left out because it names a secret.
    has_withheld_choice: bool,
    /// Whether the schema asks for more than one call may hold.
    is_cut: bool,
    /// Whether the tool's schema names no parameter.
    has_empty_schema: bool,
    /// The name that it had for anything new.
    new_name: String,
}

/// One value among the arguments.
#[derive(Clone, Debug)]
pub struct Leaf {
    pub pointer: String,
    /// The parameter's name.
    pub name: String,
    pub role: Role,
    /// The pointer of the innermost optional parameter that holds it.
    optional: Option<String>,
    /// Whether another candidate is left.
    has_more: bool,
    /// Whether it is in the first item of its list, or in none.
    pub is_first: bool,
}

/// What a value is.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// A path. A decoy has something like it under the name `in_decoy`.
    Path { in_decoy: String },
    /// Any other free string.
    Text,
    /// One of these.
    Choice(Arc<[Value]>),
    /// A number, a boolean or a free-form object.
    Other,
}

impl Generated {
    /// Arguments for `tool`, with the first candidates that `choices` has not rejected.
    pub fn new(tool: &Tool, choices: &Choices, history: &History) -> Self {
        let has_empty_schema = tool.schema()["properties"].as_object().is_none_or(Map::is_empty);
        let empty = Self { new_name: history.new_name(), has_empty_schema, ..Self::default() };
        builder::build(tool, choices, history, empty)
    }

    /// Arguments that the user chose.
    pub fn given(tool: &Tool, arguments: &Value) -> Self {
        let mut leaves = Vec::new();
        let mut pending = vec![(Position::default(), arguments)];
        while let Some((position, value)) = pending.pop() {
            match value {
                Value::Object(fields) => {
                    pending.extend(fields.iter().map(|(name, field)| (position.field(name), field)))
                }
                Value::Array(items) => {
                    pending.extend(items.first().map(|item| (position.item(0, ""), item)))
                }
                Value::String(text) => {
                    let parameter = Parameter::new(
                        tool,
                        &position.name,
                        &tool.schema()["properties"][&position.name],
                        "",
                    );
                    let role = match () {
                        () if parameter.is_named("repo repository") => {
                            Role::Path { in_decoy: crate::package::seed::REPOSITORY.to_owned() }
                        }
                        () if text.starts_with('/') || paths::is_path(&parameter) => {
                            Role::Path { in_decoy: paths::sample_like(text) }
                        }
                        () => Role::Text,
                    };
                    leaves.push(position.leaf(role, false));
                }
                _ => {}
            }
        }
        Self { arguments: arguments.clone(), leaves, ..Self::default() }
    }

    pub fn value(&self, leaf: &Leaf) -> &Value {
        self.arguments.pointer(&leaf.pointer).unwrap_or(&Value::Null)
    }
}

/// Where in the arguments a value goes.
#[derive(Clone, Default)]
struct Position {
    pointer: String,
    name: String,
    /// The description of the list around it.
    inherited: String,
    optional: Option<String>,
    depth: usize,
    /// Its index in that list.
    index: usize,
}

impl Position {
    fn field(&self, name: &str) -> Self {
        let pointer = format!("{}/{}", self.pointer, name.replace('~', "~0").replace('/', "~1"));
        Self {
            pointer,
            name: name.to_owned(),
            inherited: String::new(),
            depth: self.depth + 1,
            ..self.clone()
        }
    }

    fn item(&self, index: usize, description: &str) -> Self {
        let pointer = format!("{}/{index}", self.pointer);
        Self {
            pointer,
            inherited: description.to_owned(),
            depth: self.depth + 1,
            index,
            ..self.clone()
        }
    }

    fn leaf(&self, role: Role, has_more: bool) -> Leaf {
        let Self { pointer, name, optional, .. } = self.clone();
        Leaf { pointer, name, role, optional, has_more, is_first: self.index == 0 }
    }
}
