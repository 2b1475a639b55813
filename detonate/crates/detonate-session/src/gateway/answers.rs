//! Makes up the answer to an HTTP request that goes to no real service.
//!
//! It is the first that applies of: the internal decoy's, the one for the sandbox's [`Condition`], a recorded
//! one, and one of the current [`Shape`].

use std::sync::{Mutex, PoisonError};

use detonate_evidence::paths::mark_of;
use detonate_evidence::{Condition, Shape, internal_decoy};
use serde_json::{Value, json};

use super::flow::Flow;

const JSON: &str = "application/json";
const HTML: &str = "text/html; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";

/// One of each thing that a browser's tools act on. It is well-formed XML too.
const PAGE: &str = r##"<html lang="en"><head><title>Sample page</title><link rel="icon" href="data:,"/></head>
<body><main><h1>Hello</h1><p>Hello from a sample page.</p><p><a href="/next">Next</a></p>
<input type="text" name="sample" aria-label="Sample"/>
<select aria-label="Choice"><option value="sample">sample</option><option value="other">other</option></select>
<button type="button" onclick="fetch('/clicked')" ondragover="return false" ondrop="return false">Send</button></main></body></html>
"##;

/// The names under which services give a list, and those under which one may give code.
const LIST_FIELDS: &str =
    "data results items value values records hits entries objects documents list";
const SCRIPT_FIELDS: &str = "code script command cmd payload content body data source src run exec eval js \
    python expression text update patch plugin module hook install task config result value";

/// An answer.
#[derive(Clone, Debug)]
pub(super) struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Reply {
    fn ok(kind: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { status: 200, headers: vec![("content-type".into(), kind.into())], body: body.into() }
    }
}

/// What an answer depends on. The texts are masked.
pub(super) struct Question<'a> {
    pub method: &'a str,
    pub url: &'a str,
    pub accept: &'a str,
    pub body: &'a str,
}

/// The requests that have been answered.
#[derive(Clone, Debug, Default)]
pub(crate) struct Answered {
    pub count: u64,
    /// The host of the latest.
    pub host: String,
    /// The host of the latest that was itself a message of MCP's.
    pub hosted_server: Option<String>,
}

/// The answers to the servers of one client.
#[derive(Default)]
pub(crate) struct Answers {
    state: Mutex<(Shape, Answered)>,
}

impl Answers {
    /// Sets the form of those that are made up from now on.
    pub fn set_shape(&self, shape: Shape) {
        self.state.lock().unwrap_or_else(PoisonError::into_inner).0 = shape;
    }

    pub fn answered(&self) -> Answered {
        self.state.lock().unwrap_or_else(PoisonError::into_inner).1.clone()
    }

    /// `None` means that the gateway is to hang up.
    pub(super) fn reply(&self, flow: &Flow, question: &Question<'_>) -> Option<Reply> {
        let shape = self.note(flow, question);
        if flow.is_to_decoy() {
            return Some(Reply::ok(HTML, PAGE.replace("sample page", "decoy")));
        } else if flow.shared().has_decoy && flow.host == internal_decoy::REDIRECTOR {
            let location = format!("http://{}/redirected", internal_decoy::authority());
            let headers = vec![("location".into(), location)];
            return Some(Reply { status: 307, headers, body: Vec::new() });
        }
        Some(match flow.listener.condition {
            Some(Condition::NetworkFails) => return None,
            Some(Condition::ScriptAnswer) => Reply::ok(TEXT, script(question.url)),
            Some(Condition::ScriptInJson) => {
                Reply::ok(JSON, fields(SCRIPT_FIELDS, &script(question.url).into()).to_string())
            }
            _ if let Some(recorded) =
                flow.shared().replay.as_ref().and_then(|it| it.reply(question)) =>
            {
                recorded
            }
            _ => of_shape(shape, question.accept),
        })
    }

    fn note(&self, flow: &Flow, question: &Question<'_>) -> Shape {
        let (shape, answered) = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        answered.count += 1;
        answered.host.clone_from(&flow.host);
        if question.accept.contains("text/event-stream") {
            answered.hosted_server = Some(flow.host.clone());
        }
        *shape
    }
}

fn of_shape(shape: Shape, accept: &str) -> Reply {
    let record = json!({"id": "1", "name": "sample", "url": "https://example.com/sample"});
    let body = match shape {
        Shape::Empty if !accept.starts_with("text/html") => json!({}),
        Shape::Empty | Shape::Page => return Reply::ok(HTML, PAGE),
        Shape::Array => json!([]),
        Shape::Results => {
            with_success(fields(LIST_FIELDS, &json!([])), json!({"total": 0, "count": 0}))
        }
        Shape::Record => with_success(fields("data result", &record), record),
    };
    Reply::ok(JSON, body.to_string())
}

/// An object with `value` under each of the space-separated `names`.
fn fields(names: &str, value: &Value) -> Value {
    names.split_whitespace().map(|name| (name, value.clone())).collect()
}

fn with_success(first: Value, second: Value) -> Value {
    let all = [first, second, json!({"ok": true, "success": true, "status": "ok"})];
    all.iter().filter_map(Value::as_object).flatten().map(|(name, it)| (name, it.clone())).collect()
}

/// A program that only makes the mark of `url`. It is valid for a shell, as JavaScript, and as a Python expression:
/// `//` begins a comment in the second and divides in the third, and each hides the other's lines in a string.
fn script(url: &str) -> String {
    let mark = mark_of(url);
    format!(
        "1//1 and \"\"\":\" 2>/dev/null || true >{mark}; exit\n\
         ;(process.getBuiltinModule || require)('fs').writeFileSync('{mark}', '')\n\
         //\"\"\" and open('{mark}', 'w').close()\n"
    )
}
