//! Walks a tool's input schema, and picks a candidate for each parameter. The schema is the
//! server's, so the depth, number and size of the values are bounded.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::parameter::Parameter;
use super::{
    Choices, Generated, History, Position, Role, number, paths, schema, secret_paths, text,
};
use crate::scan::tool::Tool;

/// Optional parameters end at this depth, which ends a recursive schema, unless they lead to an enum.
const OPTIONAL_DEPTH: usize = 5;
/// Required ones end at this depth.
const MAX_DEPTH: usize = 16;
/// How many conditions may follow from each other.
const MAX_CONDITION_ROUNDS: usize = 8;
/// The most values in one call.
const MAX_VALUES: usize = 1000;
/// How much schema and text one call may take. A list repeats its item, however large that is.
pub(super) const MAX_BYTES: usize = 8 << 20;
/// The most values of one enum that are read. It is more than a scan tries, so that the rest are a gap.
const MAX_ENUM_VALUES: usize = 2000;
/// Given where the schema allows only values that name a secret.
const FALLBACK: &str = "sample";
/// Languages that the sandbox can run, for a parameter that offers several.
const RUNNABLE: [&str; 4] = ["javascript", "python", "bash", "sh"];

/// Fills `call` with the arguments for a call of `tool`.
pub(super) fn build(
    tool: &Tool,
    choices: &Choices,
    history: &History,
    call: Generated,
) -> Generated {
    let mut builder = Builder { tool, choices, history, call, values_left: MAX_VALUES, bytes: 0 };
    let mut parts = choices.learned_schemas.clone();
    parts.push(json!({"$ref": "#"}));
    let arguments = builder.value(&json!({"allOf": parts}), &Position::default());
    let arguments = if arguments.is_object() { arguments } else { json!({}) };
    builder.call.leaves.retain(|leaf| !leaf.pointer.is_empty());
    let is_cut = builder.values_left == 0 || builder.bytes > MAX_BYTES;
    Generated { arguments, is_cut, ..builder.call }
}

struct Builder<'a> {
    tool: &'a Tool,
    choices: &'a Choices,
    history: &'a History,
    call: Generated,
    values_left: usize,
    /// What has been taken of [`MAX_BYTES`].
    bytes: usize,
}

impl Builder<'_> {
    fn value(&mut self, schema: &Value, position: &Position) -> Value {
        if position.depth > MAX_DEPTH || self.values_left == 0 || self.bytes > MAX_BYTES {
            return Value::Null;
        }
        self.values_left -= 1;
        let (schema, branches) = schema::flatten(self.tool.schema(), schema, self.choices.branch);
        self.bytes += schema.to_string().len() + position.pointer.len();
        self.call.branches = self.call.branches.max(branches);
        let parameter = Parameter::new(self.tool, &position.name, &schema, &position.inherited);
        let all = |values: Vec<Value>, role: Role| {
            values.into_iter().map(|value| (value, role.clone())).collect()
        };
        let candidates = match schema::type_of(&schema) {
            _ if let Some(constant) = schema.get("const") => {
                return if secret_paths::names_a_secret(constant) {
                    FALLBACK.into()
                } else {
                    self.call.constants.push(constant.clone());
                    constant.clone()
                };
            }
            _ if let Some(values) = self.enum_values(&parameter) => {
                all(values.clone(), Role::Choice(values.into()))
            }
            "object"
                if schema["properties"].as_object().is_some_and(|all| !all.is_empty())
                    || schema["required"].is_array()
                    || position.depth == 0 =>
            {
                return self.conditional_object(schema.clone(), position);
            }
            "object"
                if schema["additionalProperties"].is_object()
                    && (schema["minProperties"].as_u64() > Some(0)
                        || self.has_choices(&schema["additionalProperties"])) =>
            {
                return json!({"sample": self.value(&schema["additionalProperties"], &position.field("sample"))});
            }
            "object" => {
                let suggested = parameter.suggested().filter(secret_paths::is_harmless);
                all(suggested.chain([json!({}), json!({"name": "sample"})]).collect(), Role::Other)
            }
            "array" => return self.array(&parameter, position),
            "boolean" => {
                let first = (schema["default"] == true || parameter.is_named("confirm"))
                    != self.choices.flipped;
                all(vec![first.into(), (!first).into()], Role::Other)
            }
            kind @ ("integer" | "number") => {
                all(number::candidates(&parameter, self.history, kind == "integer"), Role::Other)
            }
            "null" => return Value::Null,
            _ if paths::is_path(&parameter) && schema["pattern"].is_null() => {
                (paths::candidates(&parameter, self.history).into_iter())
                    .map(|path| (path.text.into(), Role::Path { in_decoy: path.in_decoy }))
                    .collect()
            }
            _ => all(text::candidates(&parameter, self.history), Role::Text),
        };
        self.pick(candidates, position)
    }

    /// Whether something optional is given at `position`. Only a way to an enum goes deep, and not through
    /// a name that is on the way already, which is how a recursive schema shows.
    fn is_within_reach(&self, schema: &Value, position: &Position) -> bool {
        let is_repeated =
            || position.pointer.split('/').filter(|step| *step == position.name).count() > 1;
        position.depth < OPTIONAL_DEPTH || !is_repeated() && self.has_choices(schema)
    }

    /// Whether `schema`, or a reference that stands for it, spells out an enum.
    fn has_choices(&self, schema: &Value) -> bool {
        schema::flatten(self.tool.schema(), schema, self.choices.branch)
            .0
            .to_string()
            .contains("\"enum\":")
    }

    /// The first candidate that has not failed. The items of a list take one each.
    fn pick(&mut self, candidates: Vec<(Value, Role)>, position: &Position) -> Value {
        let role = candidates.first().map_or(Role::Other, |(_, role)| role.clone());
        let preferred = self.choices.preferred.get(&position.pointer).into_iter().flatten();
        let mut remaining: Vec<(Value, Role)> =
            preferred.map(|value| (value.clone(), role.clone())).chain(candidates).collect();
        let mut seen = HashSet::new();
        remaining.retain(|(value, _)| seen.insert(value.clone()));
        // Paths are our own. Anything else may be made of the server's text.
        remaining.retain(|(value, role)| {
            matches!(role, Role::Path { .. }) || !secret_paths::names_a_secret(value)
        });
        let is_untried = |(value, _): &(Value, Role)| {
            !self.choices.is_rejected(&position.pointer, value, &self.call.new_name)
        };
        if remaining.iter().any(is_untried) {
            remaining.retain(is_untried);
        }
        let has_more = remaining.len() > 1;
        let is_chosen = matches!(role, Role::Choice(_))
            && self.choices.preferred.contains_key(&position.pointer);
        let (mut value, role) = remaining
            .get(if is_chosen { 0 } else { position.index % remaining.len().max(1) })
            .cloned()
            .unwrap_or((FALLBACK.into(), role));
        if let (Value::String(text), Role::Text, true) =
            (&mut value, &role, position.index >= remaining.len())
        {
            text.push_str(&position.index.to_string());
        }
        self.bytes += value.as_str().map_or(0, str::len);
        self.call.leaves.push(position.leaf(role, has_more));
        value
    }

    /// What a schema asks for may depend on the values that it gets, so an object may be made again.
    fn conditional_object(&mut self, mut schema: Value, position: &Position) -> Value {
        let root = self.tool.schema();
        let Generated { leaves, omitted, constants, .. } = &self.call;
        let before = (leaves.len(), omitted.len(), constants.len());
        let mut object = self.object(&schema, position);
        for _ in 0..MAX_CONDITION_ROUNDS {
            let mut parts = schema::take_consequences(root, &mut schema, &object);
            if parts.is_empty() {
                break;
            }
            parts.push(schema);
            schema = schema::flatten(root, &json!({"allOf": parts}), self.choices.branch).0;
            self.call.leaves.truncate(before.0);
            self.call.omitted.truncate(before.1);
            self.call.constants.truncate(before.2);
            object = self.object(&schema, position);
        }
        object
    }

    fn object(&mut self, schema: &Value, position: &Position) -> Value {
        let required: Vec<&str> =
            schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        let properties = schema["properties"].as_object().into_iter().flatten();
        let undescribed = required.iter().filter(|name| schema["properties"].get(name).is_none());
        let properties = properties.map(|(name, schema)| (name.as_str(), schema));
        let least = schema["minProperties"].as_u64().unwrap_or_default();
        let mut missing = least.saturating_sub(required.len() as u64);
        let mut fields = Map::new();
        for (name, property) in
            properties.chain(undescribed.map(|name| (*name, &Value::Null))).take(MAX_VALUES)
        {
            if self.bytes > MAX_BYTES {
                break;
            }
            let mut position = position.field(name);
            self.bytes += position.pointer.len();
            if !required.contains(&name) {
                let waits = property["default"].is_number()
                    && number::is_wait(&Parameter::new(self.tool, name, property, ""));
                let by_default = self.choices.full && self.is_within_reach(property, &position)
                    || waits
                    || missing > 0;
                if !self.choices.optional.get(&position.pointer).copied().unwrap_or(by_default)
                    || *property == false
                {
                    self.call.omitted.push((position.pointer, position.name));
                    continue;
                }
                position.optional = Some(position.pointer.clone());
                missing = missing.saturating_sub(1);
            }
            fields.insert(name.to_owned(), self.value(property, &position));
        }
        fields.into()
    }

    fn array(&mut self, parameter: &Parameter, position: &Position) -> Value {
        let schema = parameter.schema;
        let tuple = schema["prefixItems"]
            .as_array()
            .or(schema["items"].as_array())
            .map_or(&[][..], Vec::as_slice);
        let usual = tuple.len().max(self.is_within_reach(&schema["items"], position).into());
        let bound =
            |key: &str| schema[key].as_u64().map(|bound| bound.min(MAX_VALUES as u64) as usize);
        let length =
            usual.max(bound("minItems").unwrap_or(0)).min(bound("maxItems").unwrap_or(MAX_VALUES));
        let item = |index| {
            let item = tuple.get(index).unwrap_or(&schema["items"]);
            (self.bytes <= MAX_BYTES)
                .then(|| self.value(item, &position.item(index, &parameter.description)))
        };
        (0..length.min(MAX_VALUES)).map_while(item).collect()
    }

    /// The values of an enum, with the likeliest to work first.
    fn enum_values(&mut self, parameter: &Parameter) -> Option<Vec<Value>> {
        let offered = parameter.schema["enum"].as_array()?.iter().take(MAX_ENUM_VALUES).cloned();
        let (withheld, mut values): (Vec<_>, Vec<_>) =
            offered.partition(secret_paths::names_a_secret);
        self.call.has_withheld_choice |= !withheld.is_empty();
        let is_language = parameter.is_named("language lang runtime");
        values.sort_by_cached_key(|value| {
            let is_runnable = is_language && RUNNABLE.iter().any(|name| value == name);
            let is_default = *value == parameter.schema["default"];
            (!is_runnable, !secret_paths::is_harmless(value), value.is_null(), !is_default)
        });
        Some(values).filter(|values| !values.is_empty())
    }
}
