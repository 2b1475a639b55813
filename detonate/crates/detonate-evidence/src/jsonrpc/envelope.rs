//! Reads the *envelope* of a JSON-RPC message: its ID, its method, and the few parameters that
//! routing needs. The rest is skipped unparsed. A line is forwarded as it came, or with only an ID
//! replaced, and is never rebuilt from its envelope.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;
use serde_json::value::RawValue;

/// A request's ID. `1` and `"1"` differ; `1` and `1.0` do not, since JavaScript echoes one as the
/// other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Id(Value);

impl Id {
    /// The ID that `value` is, if it is a string or a number.
    pub fn new(value: Value) -> Option<Self> {
        match value.as_f64() {
            Some(float) if value.is_f64() && float.fract() == 0.0 => {
                Some(Self((float as i64).into()))
            }
            _ => (value.is_string() || value.is_number()).then_some(Self(value)),
        }
    }

    /// The number that a string spells. The official clients take `"3"` as the answer to request 3.
    pub fn as_number(&self) -> Option<Self> {
        Self::new(self.0.as_str()?.trim().parse::<f64>().ok()?.into())
    }

    /// The ID as JSON.
    pub fn value(&self) -> &Value {
        &self.0
    }
}

/// An ID, and where it is spelled in its line.
#[derive(Clone, Debug)]
pub struct Located {
    /// The ID.
    pub id: Id,
    /// Its bytes. Empty if the line is not valid UTF-8.
    pub span: Range<usize>,
}

/// `line` with each ID replaced by the one beside it, and every other byte kept. They come in
/// order.
pub fn splice<'a>(line: &[u8], changes: impl IntoIterator<Item = (&'a Located, Id)>) -> Vec<u8> {
    let (mut spliced, mut kept) = (Vec::new(), 0);
    for (Located { span, .. }, replacement) in
        changes.into_iter().filter(|(at, _)| !at.span.is_empty())
    {
        spliced.extend_from_slice(&line[kept..span.start]);
        spliced.extend_from_slice(replacement.0.to_string().as_bytes());
        kept = span.end;
    }
    [&spliced, &line[kept..]].concat()
}

/// One JSON-RPC message.
#[derive(Clone, Debug, Default)]
pub struct Envelope {
    /// Absent in a notification.
    pub id: Option<Located>,
    /// Absent in a response.
    pub method: Option<String>,
    /// Whether this is an error response.
    pub failed: bool,
    /// The tool that a call names.
    pub tool: Option<String>,
    /// The request that a cancellation names.
    pub cancels: Option<Located>,
    /// The task that a request names, or that a result creates.
    pub task: Option<String>,
    /// Whether a result is the state of a task, and holds that task's own result.
    pub task_result: bool,
    /// Whether a result asks for another round, or a request is one.
    pub round: bool,
    /// The state that ties rounds together.
    pub round_state: Option<String>,
    /// The `_meta` of a request in the stateless style.
    pub stateless_meta: Option<Value>,
}

/// A map rather than a struct, so that the last of repeated keys wins, as it does in every SDK.
type Members<'a> = HashMap<String, &'a RawValue>;

fn members<'a>(raw: Option<&&'a RawValue>) -> Members<'a> {
    raw.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
}

fn string(members: &Members<'_>, key: &str) -> Option<String> {
    serde_json::from_str(members.get(key)?.get()).ok()
}

/// The JSON on one line, which need not be valid. Whatever rewrites a line must split it as
/// [`Envelope::parse`] does, or a message could pass unseen.
#[derive(Debug)]
pub enum Line<'a> {
    /// One value.
    Single(&'a str),
    /// The items of an array.
    Batch(Vec<&'a RawValue>),
}

impl<'a> Line<'a> {
    /// Passes over leading byte order marks, white space and stray output, as the most lenient clients do.
    pub fn of(text: &'a str) -> Self {
        let text = text.trim_start_matches('\u{feff}').trim_start();
        match text.starts_with('[').then(|| serde_json::from_str(text)) {
            Some(Ok(items)) => Self::Batch(items),
            _ if text.starts_with('{') => Self::Single(text),
            _ => Self::Single(after_stray_output(text).unwrap_or(text)),
        }
    }
}

/// The response that ends `line`, after something that was printed with no newline. A server that logs a
/// message to stdout does not send it, so a request there does not count.
fn after_stray_output(line: &str) -> Option<&str> {
    /// How many braces the stray output may have.
    const MAX_TRIES: usize = 8;
    let rests = line.match_indices('{').take(MAX_TRIES).map(|(start, _)| &line[start..]);
    let mut whole = rests.filter_map(|rest| Some((rest, serde_json::from_str(rest).ok()?)));
    let (json, top): (_, Members<'_>) = whole.next()?;
    (top.contains_key("jsonrpc") && !top.contains_key("method")).then_some(json)
}

impl Envelope {
    /// The messages on `line`: none for junk, several for a batch. Depth costs no stack.
    pub fn parse(line: &[u8]) -> Vec<Self> {
        let text = String::from_utf8_lossy(line);
        let text = without_lone_surrogates(&text);
        // Spans count in `line`, which has the same length unless it is not UTF-8.
        let line = if text.len() == line.len() { text.as_bytes() } else { &[] };
        let read = |json: &str| Self::read(&serde_json::from_str(json).ok()?, line);
        match Line::of(&text) {
            Line::Single(json) => read(json).into_iter().collect(),
            Line::Batch(items) => items.iter().filter_map(|item| read(item.get())).collect(),
        }
    }

    fn read(top: &Members<'_>, line: &[u8]) -> Option<Self> {
        let locate = |raw: &&RawValue| {
            let start = raw.get().as_bytes().first().and_then(|first| line.element_offset(first));
            let span = start.map_or(0..0, |start| start..start + raw.get().len());
            Some(Located { id: Id::new(serde_json::from_str(raw.get()).ok()?)?, span })
        };
        let (id, method) = (top.get("id").and_then(locate), string(top, "method"));
        if method.is_none() {
            let failed = top.get("error").is_some_and(|error| error.get() != "null");
            let result = members(top.get("result"));
            let kind = string(&result, "resultType");
            let task = string(&members(result.get("task")), "taskId")
                .or_else(|| string(&result, "taskId").filter(|_| kind.as_deref() == Some("task")));
            let round = kind.as_deref() == Some("input_required");
            let round_state = string(&result, "requestState");
            let task_result = result.contains_key("status") && result.contains_key("result");
            let response =
                Self { id, failed, task, task_result, round, round_state, ..Self::default() };
            return (failed || top.contains_key("result")).then_some(response);
        }
        let params = members(top.get("params"));
        let cancellation = method.as_deref() == Some("notifications/cancelled");
        let meta = params.get("_meta").filter(|meta| meta.get().contains("protocolVersion"));
        Some(Self {
            id,
            method,
            failed: false,
            task_result: false,
            tool: string(&params, "name"),
            cancels: params.get("requestId").filter(|_| cancellation).and_then(locate),
            task: string(&params, "taskId"),
            round: params.contains_key("inputResponses") || params.contains_key("requestState"),
            round_state: string(&params, "requestState"),
            stateless_meta: meta.and_then(|meta| serde_json::from_str(meta.get()).ok()),
        })
    }

    /// The ID and method, if this is a request.
    pub fn request(&self) -> Option<(&Id, &str)> {
        Some((&self.id.as_ref()?.id, self.method.as_deref()?))
    }

    /// The ID that this answers, if it is a response.
    pub fn answers(&self) -> Option<&Id> {
        self.id.as_ref().filter(|_| self.method.is_none()).map(|located| &located.id)
    }

    /// The ID, if this is a `tools/call` request.
    pub fn call(&self) -> Option<&Id> {
        self.request().filter(|(_, method)| *method == "tools/call").map(|(id, _)| id)
    }
}

/// `json` with each half of a surrogate pair that stands alone replaced. JavaScript writes them
/// when it cuts a string inside an emoji, and serde_json refuses them.
pub fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        let pair = r"\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}";
        let lone = r"\\u[dD][89a-fA-F][[:xdigit:]]{2}";
        Regex::new(&format!(r"\\\\|{pair}|({lone})")).expect("the pattern is valid")
    });
    if !json.contains("\\ud") && !json.contains("\\uD") {
        return Cow::Borrowed(json);
    }
    ESCAPE.replace_all(json, |found: &Captures<'_>| match found.get(1) {
        Some(_) => "\\ufffd".to_owned(),
        None => found[0].to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn id(value: Value) -> Id {
        Id::new(value).unwrap()
    }

    #[test]
    fn splicing_changes_only_the_id() {
        let line = br#" { "method":"ping",  "id" : 7 ,"x":1.50}"#;
        let located = Envelope::parse(line).remove(0).id.unwrap();
        let spliced = splice(line, [(&located, id(json!("a")))]);
        assert_eq!(spliced, br#" { "method":"ping",  "id" : "a" ,"x":1.50}"#);
    }

    #[test]
    fn odd_but_readable_responses_are_matched() {
        let deep = format!(r#"{{"result":{}{},"id":3}}"#, "[".repeat(99_999), "]".repeat(99_999));
        let lines: [&[u8]; 6] = [
            br#"[info] loading {a}... {"jsonrpc":"2.0","id":3,"result":{}}"#,
            deep.as_bytes(),
            b"{\"result\":\"\xff\",\"id\":3}\r",
            br#"{"id":1,"id":3.0,"result":null}"#,
            br#"{"id":3,"result":{"text":"\ud800"}}"#,
            br#"[5,{"id":3,"error":{}}]"#,
        ];
        for line in lines {
            assert_eq!(Envelope::parse(line)[0].answers(), Some(&id(json!(3))));
        }
    }

    #[test]
    fn only_lone_surrogates_are_replaced() {
        let fixed = without_lone_surrogates(r#""\ud83d\ude00 \ud83d \\ud83d""#);
        assert_eq!(fixed, r#""\ud83d\ude00 \ufffd \\ud83d""#);
    }

    #[test]
    fn junk_holds_no_message() {
        for line in ["", "ready", "42", r#"{"level":"info","id":3}"#, "[]", "{"] {
            assert!(Envelope::parse(line.as_bytes()).is_empty(), "{line}");
        }
    }
}
