//! Finds the recorded answer to a request.
//!
//! An entry must have the request's method, host and path. Of those, one with the same query is preferred, and
//! then one with the same body. Equally good entries answer in turn, and the last answers from then on.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use data_encoding::BASE64_MIME;
use serde_json::Value;
use url::Url;

use super::is_framing;
use crate::gateway::answers::{Question, Reply};

/// The answers in a HAR file.
#[derive(Debug)]
pub struct Replay(HashMap<String, Vec<Entry>>);

#[derive(Debug)]
struct Entry {
    query: Vec<String>,
    body: String,
    reply: Reply,
    is_used: AtomicBool,
}

/// What an entry must share with a request, and the sorted parameters of its query.
fn key(method: &str, url: &str) -> Option<(String, Vec<String>)> {
    let url = Url::parse(url).ok()?;
    let mut query: Vec<_> = url.query_pairs().map(|(name, it)| format!("{name}={it}")).collect();
    query.sort_unstable();
    let origin = url.origin().ascii_serialization();
    Some((format!("{} {origin}{}", method.to_uppercase(), url.path()), query))
}

impl Replay {
    /// Reads the text of a HAR file. An error says what is wrong with it.
    pub fn parse(text: &str) -> Result<Self, String> {
        let archive: Value = serde_json::from_str(text).map_err(|cause| cause.to_string())?;
        let entries = archive["log"]["entries"].as_array().ok_or("it has no list `log.entries`")?;
        let mut all = HashMap::<_, Vec<_>>::new();
        for (index, entry) in entries.iter().enumerate() {
            let (request, response) = (&entry["request"], &entry["response"]);
            let lacks = |what: &str| format!("entry {} has no valid `{what}`", index + 1);
            let field = |name: &str| {
                request[name].as_str().ok_or_else(|| lacks(&format!("request.{name}")))
            };
            let (key, query) =
                key(field("method")?, field("url")?).ok_or_else(|| lacks("request.url"))?;
            let status = response["status"].as_i64().ok_or_else(|| lacks("response.status"))?;
            // A browser also saves the requests that failed, and those that became a WebSocket.
            let Ok(status @ 200..=599) = u16::try_from(status) else { continue };
            let reply = reply(status, response).ok_or_else(|| lacks("response.content.text"))?;
            let body = request["postData"]["text"].as_str().unwrap_or_default().to_owned();
            all.entry(key).or_default().push(Entry { query, body, reply, is_used: false.into() });
        }
        Ok(Self(all))
    }

    pub(in crate::gateway) fn reply(&self, question: &Question<'_>) -> Option<Reply> {
        let (key, query) = key(question.method, question.url)?;
        let fit = |entry: &Entry| (entry.query == query, entry.body == question.body);
        let entries = self.0.get(&key)?;
        let best = entries.iter().map(fit).max()?;
        let fitting = || entries.iter().filter(|entry| fit(entry) == best);
        let next = fitting().find(|entry| !entry.is_used.swap(true, Ordering::Relaxed));
        next.or_else(|| fitting().next_back()).map(|entry| entry.reply.clone())
    }
}

fn reply(status: u16, response: &Value) -> Option<Reply> {
    let content = &response["content"];
    let text = content["text"].as_str().unwrap_or_default().as_bytes();
    let body = if content["encoding"] == "base64" {
        BASE64_MIME.decode(text).ok()?
    } else {
        text.to_vec()
    };
    let pair =
        |it: &Value| Some((it["name"].as_str()?.to_lowercase(), it["value"].as_str()?.to_owned()));
    let headers = response["headers"].as_array().into_iter().flatten().filter_map(pair);
    let mut headers: Vec<_> = headers.filter(|(name, _)| !is_framing(name)).collect();
    if headers.iter().all(|(name, _)| name != "content-type") {
        headers
            .extend(content["mimeType"].as_str().map(|kind| ("content-type".into(), kind.into())));
    }
    Some(Reply { status, headers, body })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_nearest_entry_answers_and_equal_ones_take_turns() {
        let entry = |url: &str, text: &str| json!({"request": {"method": "get", "url": url}, "response": {"status": 200, "content": {"text": text}}});
        let entries = [
            entry("https://A.test:443/n?x=1&y=2", "first"),
            entry("https://a.test/n?x=1&y=2", "second"),
            entry("https://a.test/n?x=3", "other"),
        ];
        let replay = Replay::parse(&json!({"log": {"entries": entries}}).to_string()).unwrap();
        let ask = |url| {
            let reply = replay.reply(&Question { method: "GET", url, accept: "", body: "" })?;
            String::from_utf8(reply.body).ok()
        };
        for expected in ["first", "second", "second"] {
            assert_eq!(ask("https://a.test/n?y=2&x=1").unwrap(), expected);
        }
        assert_eq!(ask("https://a.test/n?x=9").unwrap(), "other");
        assert_eq!(ask("https://a.test/m"), None);
    }

    #[test]
    fn a_fault_is_named_with_its_entry() {
        let text = r#"{"log": {"entries": [{"request": {"method": "GET", "url": "nowhere"}}]}}"#;
        assert_eq!(Replay::parse(text).unwrap_err(), "entry 1 has no valid `request.url`");
        assert!(Replay::parse("[]").unwrap_err().contains("log.entries"));
    }
}
