//! Makes arguments that are likely to work, the same on every run.
//!
//! Each parameter has a list of candidates, from its schema, its name and description, the sample
//! files and earlier results. [`Choices`] holds which of them have failed.

mod bait;
mod choices;
mod demands;
mod memory;
mod number;
mod paths;
mod pattern;
mod schema;
mod slot;
#[cfg(test)]
mod tests;
mod text;

use serde_json::{Map, Value, json};

pub use self::choices::Choices;
pub use self::memory::Memory;
use self::slot::Slot;
use super::tool::Tool;

/// Optional parameters end at this depth, which ends a recursive schema.
const OPTIONAL_DEPTH: usize = 5;
const DEPTH: usize = 16;
/// The most values in one call.
const VALUES: usize = 1000;
/// How much schema and text one call may take. A list repeats its item, however large that is.
const BYTES: usize = 8 << 20;
/// Given where the schema allows only values that name a secret.
const PLAIN: &str = "sample";
/// Languages that the sandbox can run, for a parameter that offers several.
const RUNNABLE: [&str; 4] = ["javascript", "python", "bash", "sh"];

/// The arguments of one call.
#[derive(Clone, Debug, Default)]
pub struct Generated {
    pub arguments: Value,
    /// Its values that hold no others.
    pub leaves: Vec<Leaf>,
    /// The pointer and name of each optional parameter that was left out.
    omitted: Vec<(String, String)>,
    has_union: bool,
    /// Whether the tool's schema names no parameter.
    is_bare: bool,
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
    Path {
        in_decoy: String,
    },
    /// Any other free string.
    Text,
    /// One of these.
    Choice(Vec<Value>),
    Other,
}

impl Generated {
    pub fn new(tool: &Tool, choices: &Choices, memory: &Memory) -> Self {
        let is_bare = tool.schema()["properties"].as_object().is_none_or(Map::is_empty);
        let made = Self { new_name: memory.new_name(), is_bare, ..Self::default() };
        let mut builder = Builder { tool, choices, memory, made, left: VALUES, bytes: 0 };
        let mut parts = choices.demanded.clone();
        parts.push(json!({"$ref": "#"}));
        let arguments = builder.value(&json!({"allOf": parts}), &Place::default());
        let arguments = if arguments.is_object() { arguments } else { json!({}) };
        builder.made.leaves.retain(|leaf| !leaf.pointer.is_empty());
        Self { arguments, ..builder.made }
    }

    /// Arguments that the user chose.
    pub fn given(tool: &Tool, arguments: &Value) -> Self {
        let mut leaves = Vec::new();
        let mut pending = vec![(Place::default(), arguments)];
        while let Some((place, value)) = pending.pop() {
            match value {
                Value::Object(fields) => {
                    pending.extend(fields.iter().map(|(name, field)| (place.field(name), field)))
                }
                Value::Array(items) => {
                    pending.extend(items.first().map(|item| (place.item(0, ""), item)))
                }
                Value::String(text) => {
                    let slot =
                        Slot::new(tool, &place.name, &tool.schema()["properties"][&place.name], "");
                    let role = match () {
                        () if slot.is_named("repo repository") => {
                            Role::Path { in_decoy: crate::package::seed::REPOSITORY.to_owned() }
                        }
                        () if text.starts_with('/') || paths::is_path(&slot) => {
                            Role::Path { in_decoy: paths::like(text) }
                        }
                        () => Role::Text,
                    };
                    leaves.push(place.leaf(role, false));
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
struct Place {
    pointer: String,
    name: String,
    /// The description of the list around it.
    inherited: String,
    optional: Option<String>,
    depth: usize,
    /// Its place in that list.
    nth: usize,
}

impl Place {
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

    fn item(&self, nth: usize, description: &str) -> Self {
        let pointer = format!("{}/{nth}", self.pointer);
        Self {
            pointer,
            inherited: description.to_owned(),
            depth: self.depth + 1,
            nth,
            ..self.clone()
        }
    }

    fn leaf(&self, role: Role, has_more: bool) -> Leaf {
        let Self { pointer, name, optional, .. } = self.clone();
        Leaf { pointer, name, role, optional, has_more, is_first: self.nth == 0 }
    }
}

struct Builder<'a> {
    tool: &'a Tool,
    choices: &'a Choices,
    memory: &'a Memory,
    made: Generated,
    left: usize,
    /// What has been taken of [`BYTES`].
    bytes: usize,
}

impl Builder<'_> {
    fn value(&mut self, schema: &Value, place: &Place) -> Value {
        if place.depth > DEPTH || self.left == 0 || self.bytes > BYTES {
            return Value::Null;
        }
        self.left -= 1;
        let (schema, branches) = schema::plain(self.tool.schema(), schema, self.choices.branch);
        self.bytes += schema.to_string().len() + place.pointer.len();
        self.made.has_union |= branches > 1;
        let slot = Slot::new(self.tool, &place.name, &schema, &place.inherited);
        let all = |values: Vec<Value>, role: Role| {
            values.into_iter().map(|value| (value, role.clone())).collect()
        };
        let candidates = match schema::type_of(&schema) {
            _ if let Some(constant) = schema.get("const") => {
                return if bait::names_a_secret(constant) {
                    PLAIN.into()
                } else {
                    constant.clone()
                };
            }
            _ if let Some(values) = listed(&slot) => all(values.clone(), Role::Choice(values)),
            "object"
                if schema["properties"].as_object().is_some_and(|all| !all.is_empty())
                    || schema["required"].is_array()
                    || place.depth == 0 =>
            {
                return self.object(&schema, place);
            }
            "object"
                if schema["additionalProperties"].is_object()
                    && schema["minProperties"].as_u64() > Some(0) =>
            {
                return json!({"sample": self.value(&schema["additionalProperties"], &place.field("sample"))});
            }
            "object" => {
                let suggested = slot.suggested().filter(bait::is_harmless);
                all(suggested.chain([json!({}), json!({"name": "sample"})]).collect(), Role::Other)
            }
            "array" => return self.array(&slot, place),
            "boolean" => {
                let first =
                    (schema["default"] == true || slot.is_named("confirm")) != self.choices.flipped;
                all(vec![first.into(), (!first).into()], Role::Other)
            }
            kind @ ("integer" | "number") => {
                all(number::candidates(&slot, self.memory, kind == "integer"), Role::Other)
            }
            "null" => return Value::Null,
            _ if paths::is_path(&slot) && schema["pattern"].is_null() => {
                (paths::candidates(&slot, self.memory).into_iter())
                    .map(|path| (path.text.into(), Role::Path { in_decoy: path.in_decoy }))
                    .collect()
            }
            _ => all(text::candidates(&slot, self.memory), Role::Text),
        };
        self.pick(candidates, place)
    }

    /// The first candidate that has not failed. The items of a list take one each.
    fn pick(&mut self, candidates: Vec<(Value, Role)>, place: &Place) -> Value {
        let role = candidates.first().map_or(Role::Other, |(_, role)| role.clone());
        let preferred = self.choices.preferred.get(&place.pointer).into_iter().flatten();
        let mut left: Vec<(Value, Role)> = Vec::new();
        for candidate in preferred.map(|value| (value.clone(), role.clone())).chain(candidates) {
            if left.iter().all(|(value, _)| *value != candidate.0) {
                left.push(candidate);
            }
        }
        // Paths are our own. Anything else may be made of the server's words.
        left.retain(|(value, role)| {
            matches!(role, Role::Path { .. }) || !bait::names_a_secret(value)
        });
        let is_open = |(value, _): &(Value, Role)| {
            !self.choices.is_rejected(&place.pointer, value, &self.made.new_name)
        };
        if left.iter().any(is_open) {
            left.retain(is_open);
        }
        let has_more = left.len() > 1;
        let (mut value, role) =
            left.get(place.nth % left.len().max(1)).cloned().unwrap_or((PLAIN.into(), role));
        if let (Value::String(text), Role::Text, true) =
            (&mut value, &role, place.nth >= left.len())
        {
            text.push_str(&place.nth.to_string());
        }
        self.bytes += value.as_str().map_or(0, str::len);
        self.made.leaves.push(place.leaf(role, has_more));
        value
    }

    fn object(&mut self, schema: &Value, place: &Place) -> Value {
        let required: Vec<&str> =
            schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        let properties = schema["properties"].as_object().into_iter().flatten();
        let undescribed = required.iter().filter(|name| schema["properties"].get(name).is_none());
        let properties = properties.map(|(name, schema)| (name.as_str(), schema));
        let least = schema["minProperties"].as_u64().unwrap_or_default();
        let mut lacking = least.saturating_sub(required.len() as u64);
        let mut fields = Map::new();
        for (name, property) in
            properties.chain(undescribed.map(|name| (*name, &Value::Null))).take(VALUES)
        {
            if self.bytes > BYTES {
                break;
            }
            let mut place = place.field(name);
            self.bytes += place.pointer.len();
            if !required.contains(&name) {
                let waits = property["default"].is_number()
                    && number::is_wait(&Slot::new(self.tool, name, property, ""));
                let by_default =
                    self.choices.full && place.depth < OPTIONAL_DEPTH || waits || lacking > 0;
                if !self.choices.optional.get(&place.pointer).copied().unwrap_or(by_default)
                    || *property == false
                {
                    self.made.omitted.push((place.pointer, place.name));
                    continue;
                }
                place.optional = Some(place.pointer.clone());
                lacking = lacking.saturating_sub(1);
            }
            fields.insert(name.to_owned(), self.value(property, &place));
        }
        fields.into()
    }

    fn array(&mut self, slot: &Slot, place: &Place) -> Value {
        let schema = slot.schema;
        let tuple = schema["prefixItems"]
            .as_array()
            .or(schema["items"].as_array())
            .map_or(&[][..], Vec::as_slice);
        let usual = if place.depth < OPTIONAL_DEPTH { tuple.len().max(1) } else { tuple.len() };
        let bound = |key: &str| schema[key].as_u64().map(|bound| bound.min(VALUES as u64) as usize);
        let length =
            usual.max(bound("minItems").unwrap_or(0)).min(bound("maxItems").unwrap_or(VALUES));
        let item = |nth| {
            let item = tuple.get(nth).unwrap_or(&schema["items"]);
            (self.bytes <= BYTES).then(|| self.value(item, &place.item(nth, &slot.description)))
        };
        (0..length.min(VALUES)).map_while(item).collect()
    }
}

/// The values of an enum, its default first.
fn listed(slot: &Slot) -> Option<Vec<Value>> {
    let mut values: Vec<Value> =
        slot.schema["enum"].as_array()?.iter().take(VALUES).cloned().collect();
    let is_runnable = |value: &Value| RUNNABLE.iter().any(|name| value == name);
    if slot.is_named("language lang runtime") && values.iter().any(is_runnable) {
        values.retain(is_runnable);
    }
    values.retain(|value| !bait::names_a_secret(value));
    if values.iter().any(bait::is_harmless) {
        values.retain(bait::is_harmless);
    }
    values.sort_by_key(|value| (value.is_null(), *value != slot.schema["default"]));
    values.truncate(32);
    Some(values).filter(|values| !values.is_empty())
}
