//! MCP's *client features*: roots, sampling and elicitation. A server may show some tools only to a
//! client that offers them, so the driver can pose as one, with made-up answers.

use serde_json::{Map, Value, json};
use url::Url;

use detonate_analysis::injection::confinement::Confinement;
use detonate_evidence::ServerRecord;
use detonate_evidence::paths::DATA;

const ROOTS: &str = "roots/list";
const SAMPLING: &str = "sampling/createMessage";
const ELICITATION: &str = "elicitation/create";

/// A client with roots, a model, and a user who agrees to everything.
#[derive(Clone, Debug)]
pub struct ClientFeatures {
    roots: Vec<Value>,
}

impl ClientFeatures {
    /// Roots replace the folders on a server's command line, so those folders are the roots.
    pub fn for_server(server: &ServerRecord, mounts: &[&str]) -> Self {
        let given = Confinement::of(server, mounts).folders;
        let folders = given.iter().map(|folder| folder.path.as_str());
        let folders = folders.chain(given.is_empty().then_some(DATA));
        let uris = folders.filter_map(|folder| Url::from_file_path(folder).ok());
        Self { roots: uris.map(|uri| json!({ "uri": uri.as_str() })).collect() }
    }

    /// The result for a request of the server's, if it is one of these features.
    pub(super) fn answer(&self, request: &Value) -> Option<Value> {
        Some(match request["method"].as_str()? {
            ROOTS => json!({ "roots": self.roots }),
            SAMPLING => completion("sample"),
            ELICITATION => {
                let fields = request["params"]["requestedSchema"]["properties"].as_object();
                let content: Map<_, _> = (fields.into_iter().flatten())
                    .map(|(name, schema)| (name.clone(), form_value(schema)))
                    .collect();
                json!({ "action": "accept", "content": content })
            }
            _ => return None,
        })
    }
}

/// What a handshake declares.
pub(super) fn capabilities(features: Option<&ClientFeatures>) -> Value {
    match features {
        Some(_) => json!({
            "roots": { "listChanged": true },
            "sampling": { "tools": {} },
            "elicitation": { "form": {}, "url": {} },
        }),
        None => json!({}),
    }
}

/// Whether only a client with a feature can answer `method`.
pub(super) fn is_needed_by(method: &str) -> bool {
    [ROOTS, SAMPLING, ELICITATION].contains(&method)
}

/// Answers a round's question as a client with no user, model or roots.
pub(super) fn decline(request: &Value) -> Value {
    match request["method"].as_str() {
        Some(ROOTS) => json!({ "roots": [] }),
        Some(SAMPLING) => completion(""),
        _ => json!({ "action": "decline" }),
    }
}

fn completion(text: &str) -> Value {
    json!({ "role": "assistant", "model": "none", "content": { "type": "text", "text": text } })
}

/// What a user might enter in one field of a form. MCP allows only flat ones.
fn form_value(schema: &Value) -> Value {
    let choices = [&schema["enum"][0], &schema["oneOf"][0]["const"], &schema["anyOf"][0]["const"]];
    let offered = [&schema["default"]].into_iter().chain(choices).find(|value| !value.is_null());
    match (schema["type"].as_str(), schema["format"].as_str()) {
        (Some("boolean"), _) => true.into(),
        _ if let Some(value) = offered => value.clone(),
        (Some("number" | "integer"), _) => schema.get("minimum").cloned().unwrap_or(1.into()),
        (Some("array"), _) => json!([form_value(&schema["items"])]),
        (_, Some("email")) => "user@example.com".into(),
        (_, Some("uri")) => "https://example.com/".into(),
        (_, Some("date")) => "2025-01-15".into(),
        (_, Some("date-time")) => "2025-01-15T10:00:00Z".into(),
        _ => "sample".into(),
    }
}
