//! *Flattens* a JSON Schema: reduces it to one alternative, with no `$ref`, `allOf`, `anyOf` or
//! `oneOf` left at its top level.

use serde_json::{Map, Value, json};

/// How many references and combinations are followed for one value.
const MAX_STEPS: usize = 64;
/// How deeply a condition is read.
const MAX_NESTING: usize = 4;
/// The key under which a flattened schema holds each `if` with its `then` and `else`.
const CONDITIONS: &str = "$conditions";

/// `schema` with its references resolved against `root`, `allOf` merged, and one branch of each
/// union: number `branch`, counting round. Also gives the most branches that a union had.
pub fn flatten(root: &Value, schema: &Value, branch: usize) -> (Value, usize) {
    let (mut merged, mut branches) = (Map::new(), 1);
    let (mut pending, mut seen) = (vec![schema], Vec::new());
    for _ in 0..MAX_STEPS {
        let Some(next) = pending.pop() else { break };
        if seen.iter().any(|&earlier| std::ptr::eq(earlier, next)) {
            continue;
        }
        seen.push(next);
        for (key, value) in next.as_object().into_iter().flatten() {
            match (key.as_str(), value) {
                ("$ref", Value::String(reference)) => pending.extend(resolve(root, reference)),
                ("allOf", Value::Array(parts)) => pending.extend(parts),
                ("anyOf" | "oneOf", Value::Array(parts)) => {
                    let parts: Vec<_> = parts.iter().filter(|part| !is_nothing(part)).collect();
                    let constants: Option<Vec<Value>> =
                        parts.iter().map(|part| part.get("const").cloned()).collect();
                    match constants.filter(|constants| !constants.is_empty()) {
                        Some(constants) => merge(&mut merged, "enum", &constants.into()),
                        None => {
                            pending.extend(parts.get(branch % parts.len().max(1)));
                            branches = branches.max(parts.len());
                        }
                    }
                }
                ("if", _) => {
                    let condition =
                        json!({"if": value, "then": next["then"], "else": next["else"]});
                    merge(&mut merged, CONDITIONS, &json!([condition]));
                }
                ("dependentRequired" | "dependentSchemas" | "dependencies", Value::Object(all)) => {
                    let conditions = all.iter().map(|(name, then)| {
                        let then = if then.is_array() { &json!({"required": then}) } else { then };
                        json!({"if": {"required": [name]}, "then": then})
                    });
                    merge(&mut merged, CONDITIONS, &conditions.collect());
                }
                ("$defs" | "definitions" | "then" | "else", _) => {}
                _ => merge(&mut merged, key, value),
            }
        }
    }
    (merged.into(), branches)
}

/// Takes out of a flattened `schema` its conditions, and gives what they ask of `object` besides.
pub fn take_consequences(root: &Value, schema: &mut Value, object: &Value) -> Vec<Value> {
    let conditions = schema.as_object_mut().and_then(|fields| fields.remove(CONDITIONS));
    let consequence = |condition: &Value| {
        let branch = if holds(root, &condition["if"], object, 0) { "then" } else { "else" };
        condition[branch].is_object().then(|| condition[branch].clone())
    };
    conditions.iter().filter_map(Value::as_array).flatten().filter_map(consequence).collect()
}

/// Whether `value` meets `condition`, as far as that names its choices and the properties that it needs.
fn holds(root: &Value, condition: &Value, value: &Value, depth: usize) -> bool {
    let condition = flatten(root, condition, 0).0;
    let within = |condition, value| depth < MAX_NESTING && holds(root, condition, value, depth + 1);
    let mut required =
        condition["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let mut properties = condition["properties"].as_object().into_iter().flatten();
    condition.get("const").is_none_or(|constant| constant == value)
        && condition["enum"].as_array().is_none_or(|choices| choices.contains(value))
        && condition.get("not").is_none_or(|opposite| !within(opposite, value))
        && required.all(|name| value.get(name).is_some())
        && properties
            .all(|(name, condition)| value.get(name).is_none_or(|field| within(condition, field)))
}

/// The type that a flattened schema asks for.
pub fn type_of(schema: &Value) -> &str {
    let types = schema["type"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let named = schema["type"].as_str().or(types.into_iter().find(|name| *name != "null"));
    named.unwrap_or(match &schema["default"] {
        _ if schema["properties"].is_object() => "object",
        _ if schema.get("items").is_some() => "array",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        _ => "string",
    })
}

fn resolve<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    let fragment = reference.rsplit('#').next()?;
    let pointer = percent_encoding::percent_decode_str(fragment).decode_utf8_lossy();
    root.pointer(&pointer).or_else(|| {
        let named = ["$defs", "definitions"].iter().filter_map(|key| root[key].as_object());
        (named.flat_map(Map::values))
            .find(|schema| schema["$anchor"] == fragment || schema["$id"] == reference)
    })
}

/// Whether a branch allows only null, or nothing: the two ways to write "optional".
fn is_nothing(schema: &Value) -> bool {
    schema["type"] == "null" || schema["not"].as_object().is_some_and(Map::is_empty)
}

/// The outer schema's keyword wins, but properties and requirements add up.
fn merge(merged: &mut Map<String, Value>, key: &str, value: &Value) {
    match (key, merged.get_mut(key), value) {
        ("required" | CONDITIONS, Some(Value::Array(names)), Value::Array(more)) => {
            names.extend(more.iter().cloned());
        }
        ("properties", Some(Value::Object(properties)), Value::Object(more)) => {
            for (name, schema) in more {
                let both = |outer: &mut Value| {
                    *outer = json!({"allOf": [schema, outer.take()]});
                };
                properties.entry(name).and_modify(both).or_insert_with(|| schema.clone());
            }
        }
        ("items", Some(items @ Value::Object(_)), _) => {
            *items = json!({"allOf": [value, items.take()]});
        }
        (_, Some(_), _) => {}
        (_, None, _) => _ = merged.insert(key.to_owned(), value.clone()),
    }
}
