//! The headers in which the stateless style repeats parts of a message: its method, what it names, and
//! the arguments whose schema has `x-mcp-header`.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use data_encoding::BASE64;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use crate::mcp::envelope::{Envelope, without_lone_surrogates};

const ANNOTATION: &str = "x-mcp-header";
/// What encloses a value that a header cannot hold as it is.
const ENCODED: [&str; 2] = ["=?base64?", "?="];
/// The most tools whose annotations are kept.
const MAX_TOOLS: usize = 10_000;

/// An argument to repeat: its header, and the keys that lead to it.
type Mirrored = (HeaderName, Vec<String>);

/// The annotated arguments of each tool that has been listed.
#[derive(Default)]
pub(super) struct Metadata(Mutex<HashMap<String, Vec<Mirrored>>>);

impl Metadata {
    fn tools(&self) -> MutexGuard<'_, HashMap<String, Vec<Mirrored>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the annotations in a `message` of the server's, if it lists tools.
    pub fn learn(&self, message: &[u8]) {
        if memchr::memmem::find(message, ANNOTATION.as_bytes()).is_none() {
            return;
        }
        let (message, mut known) = (parse(message), self.tools());
        for tool in message["result"]["tools"].as_array().into_iter().flatten() {
            if let Some(name) = tool["name"].as_str().filter(|_| known.len() < MAX_TOOLS) {
                known.insert(name.to_owned(), mirrored(&tool["inputSchema"], &[]));
            }
        }
    }

    /// The headers for `message`, which has this `envelope`.
    pub fn headers(&self, envelope: &Envelope, message: &[u8]) -> HeaderMap {
        let mut headers = HeaderMap::new();
        let mut add = |name, value: &str| headers.extend(encode(value).map(|it| (name, it)));
        let Some(method) = envelope.method.as_deref() else { return HeaderMap::new() };
        add(HeaderName::from_static("mcp-method"), method);
        let name = match method {
            "tools/call" | "prompts/get" => envelope.tool.clone(),
            "resources/read" => parse(message)["params"]["uri"].as_str().map(str::to_owned),
            _ => envelope.task.clone(),
        };
        name.iter().for_each(|name| add(HeaderName::from_static("mcp-name"), name));
        let tools = self.tools();
        let annotated = name.and_then(|name| tools.get(&name)).filter(|it| !it.is_empty());
        if let Some(annotated) = annotated.filter(|_| method == "tools/call") {
            let message = parse(message);
            for (header, keys) in annotated {
                match keys.iter().fold(&message["params"]["arguments"], |value, key| &value[key]) {
                    Value::String(text) => add(header.clone(), text),
                    value @ (Value::Number(_) | Value::Bool(_)) => {
                        add(header.clone(), &value.to_string())
                    }
                    _ => {}
                }
            }
        }
        headers
    }
}

pub(super) fn parse(message: &[u8]) -> Value {
    let text = String::from_utf8_lossy(message);
    serde_json::from_str(&without_lone_surrogates(&text)).unwrap_or_default()
}

/// The annotated properties in `schema`, which is that of the argument at `keys`.
fn mirrored(schema: &Value, keys: &[String]) -> Vec<Mirrored> {
    /// A header map holds no more than some thousands.
    const MAX_HEADERS: usize = 100;
    let of_property = |(key, property): (&String, &Value)| {
        let keys = [keys, std::slice::from_ref(key)].concat();
        let name = property[ANNOTATION].as_str().map(|name| format!("mcp-param-{name}"));
        let own = name.and_then(|name| name.parse().ok()).map(|name| (name, keys.clone()));
        own.into_iter().chain(mirrored(property, &keys))
    };
    schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .flat_map(of_property)
        .take(MAX_HEADERS)
        .collect()
}

fn encode(value: &str) -> Option<HeaderValue> {
    let [start, end] = ENCODED;
    let is_plain = value.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && value.trim() == value
        && !(value.starts_with(start) && value.ends_with(end));
    match is_plain {
        true => value.parse().ok(),
        false => format!("{start}{}{end}", BASE64.encode(value.as_bytes())).parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn annotated_arguments_are_repeated_and_encoded_where_they_must_be() {
        let marked = |name| json!({ ANNOTATION: name });
        let inner = json!({ "properties": { "d": marked("D") } });
        let properties =
            json!({ "a": marked("A"), "b": marked("B"), "c": inner, "e": marked("E") });
        let tools = json!([{ "name": "wörk", "inputSchema": { "properties": properties } }]);
        let metadata = Metadata::default();
        metadata.learn(json!({ "result": { "tools": tools } }).to_string().as_bytes());
        let arguments = json!({ "a": "north", "b": " padded ", "c": { "d": 7 }, "e": null });
        let params = json!({ "name": "wörk", "arguments": arguments });
        let call = json!({ "id": 1, "method": "tools/call", "params": params }).to_string();
        let headers = metadata.headers(&Envelope::parse(call.as_bytes())[0], call.as_bytes());
        let lines =
            headers.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()));
        let expected = [
            "mcp-method: tools/call",
            "mcp-name: =?base64?d8O2cms=?=",
            "mcp-param-a: north",
            "mcp-param-b: =?base64?IHBhZGRlZCA=?=",
            "mcp-param-d: 7",
        ];
        assert_eq!(lines.collect::<Vec<_>>(), expected);
    }
}
