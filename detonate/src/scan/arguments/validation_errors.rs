//! Learns a tool's parameters from the validation errors that it answers with. Some servers
//! advertise an empty schema, for example after an update of their schema library, and still check
//! their arguments.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::Generated;

/// The most parameters that one error can add, and the most levels that one can be nested.
const MAX_PARAMETERS: usize = 16;
const MAX_DEPTH: usize = 7;

/// Errors in prose, each of which has a `path` and may have a `kind`.
static PROSE: LazyLock<[Regex; 6]> = LazyLock::new(|| {
    [
        r"expected (?<kind>\w+), received undefined(?: at|\s+→ at) (?<path>[\w.\[\]]+)",
        r"(?m)^(?<path>[\w.]+)\n\s+(?:Field required|Missing required|Input should be a valid (?<kind>\w+))",
        r"required (?:property|(?:positional|keyword-only) arguments?:) '(?<path>\w+)'",
        r#"(?i)missing (?:required )?(?:parameter|argument|field|property)s?:? ['"`]?(?<path>\w+)"#,
        r#"['"`](?<path>\w+)['"`] (?:parameter |argument )?is (?:a )?required"#,
        r"(?m)(?:^|: )(?<path>[a-z][\w.]*) (?:parameter |argument )?is required|^KeyError\W+(?<key>\w+)",
    ]
    .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
});

/// A schema for each value that `error` asks for and `call` lacks, or has with the wrong type.
pub fn schemas_from(error: &str, call: &Generated) -> Vec<Value> {
    let arguments = &call.arguments;
    let mut wanted: Vec<(Vec<String>, Value)> = Vec::new();
    // Zod gives its issues as JSON.
    for (start, _) in error.match_indices('{') {
        let mut values = serde_json::Deserializer::from_str(&error[start..]).into_iter::<Value>();
        let issue = values.next().and_then(Result::ok).unwrap_or_default();
        let step = |step: &Value| step.as_str().map_or_else(|| step.to_string(), str::to_owned);
        let Some(path) = issue["path"].as_array() else { continue };
        let schema = match ["values", "options"].iter().find(|key| issue[key].is_array()) {
            Some(key) => json!({"enum": issue[key]}),
            None => schema_of_type(issue["expected"].as_str().unwrap_or_default()),
        };
        wanted.push((path.iter().map(step).collect(), schema));
    }
    for found in PROSE.iter().flat_map(|pattern| pattern.captures_iter(error)) {
        let path = found.name("path").or(found.name("key")).map_or("", |path| path.as_str());
        let steps = path.split(['.', '[', ']']).filter(|step| !step.is_empty());
        wanted.push((
            steps.map(str::to_owned).collect(),
            schema_of_type(found.name("kind").map_or("", |kind| kind.as_str())),
        ));
    }
    wanted.retain(|(path, schema)| {
        let given = arguments.pointer(&format!("/{}", path.join("/")));
        let is_wrong = |given: &Value| {
            given.is_string()
                && (schema["type"].as_str().is_some_and(|kind| kind != "string")
                    || schema["enum"].is_array())
        };
        // A server that does list its parameters is complaining of something else, such as an API's answer.
        let is_about_the_call = || call.has_empty_schema || arguments.get(&path[0]).is_some();
        (1..=MAX_DEPTH).contains(&path.len()) && is_about_the_call() && given.is_none_or(is_wrong)
    });
    let nest = |inner: Value, step: &String| match step.parse::<usize>() {
        Ok(_) => json!({"items": inner}),
        Err(_) => json!({"properties": {step: inner}, "required": [step]}),
    };
    wanted
        .into_iter()
        .take(MAX_PARAMETERS)
        .map(|(path, schema)| path.iter().rev().fold(schema, nest))
        .collect()
}

fn schema_of_type(kind: &str) -> Value {
    match kind {
        "string" | "number" | "integer" | "boolean" | "array" | "object" => json!({"type": kind}),
        "int" => json!({"type": "integer"}),
        "list" => json!({"type": "array"}),
        "dictionary" | "record" => json!({"type": "object"}),
        _ => json!({}),
    }
}
