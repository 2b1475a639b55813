//! Tells a result that reports a failure from one that does not. Many servers never set `isError`.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use detonate_evidence::text::shorten;

/// How the first line of a failure reads. An empty search result is not a failure.
static FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(concat!(
        r"(?i)^[^a-z0-9]{0,12}(?:errors?|err|failed|failure|fatal|cannot|can't|could not|couldn't|unable|invalid|unknown",
        r"|unsupported|unrecognized|missing|denied|refused|forbidden|traceback|exception|sorry",
        r"|please (?:provide|specify|set|configure|install|run|log)|you (?:must|need)|not an?)\b",
        r"|^usage:|^\W*\w+(?:error|exception)\b|^\s*[❌⛔🚫✗✖]",
        r"|\b(?:error|exception)(?::| (?:occurred|executing|while|when|in|during)\b)|\bfailed(?:[:.]|$| to\b| with\b)",
        r"|\b(?:does not|doesn't|do not) (?:exist|contain|support)\b|\balready exists\b|\bno such\b",
        r"|\bnot (?:be )?(?:found|installed|allowed|permitted|configured|available|supported|implemented|initiali[sz]ed",
        r"|connected|authenticated|authorized|enabled|valid|set|running|encrypted|protected)\b",
        r"|\b(?:is|are) (?:required|invalid|missing|unavailable|disabled)\b|\bmust (?:be|provide|specify|have)\b",
        r"|\b(?:permission|access) denied\b|\bunauthori[sz]ed\b|\bout of (?:range|bounds)\b|\btimed out\b",
        r"|\bno [\w ]{1,30} (?:found|exists?) (?:for|with) (?:the )?(?:pid|id|session)\b",
        r"|(?-i:\bE(?:NOENT|ACCES|ROFS|PERM|CONNREFUSED|NOTFOUND|ISDIR|NOTDIR)\b)",
    ))
    .expect("the pattern is valid")
});

/// A program's failure, passed on anywhere in a short reply.
static EXITED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?im)\bexit(?:ed with)?[ _](?:code|status)\W{0,3}[1-9]|: (?:command )?not found$|^Traceback \(most|^\w+Error: ")
        .expect("the pattern is valid")
});

/// The text that a `tools/call` result begins with.
pub fn text_of(result: &Value) -> &str {
    let items = result["content"].as_array().into_iter().flatten();
    items.filter_map(|item| item["text"].as_str()).next().unwrap_or_default().trim()
}

/// What a `tools/call` result says went wrong, if it says so.
pub fn failure(result: &Value) -> Option<String> {
    let text = text_of(result);
    let told = || {
        Some(
            shorten(if text.is_empty() { "an error with no text" } else { text }, 2000)
                .into_owned(),
        )
    };
    if !result.is_object() || result["isError"] == true {
        return told();
    }
    if result["resultType"] == "input_required" {
        return Some("it kept asking for input".to_owned());
    }
    if let Some(failure) = in_fields(&result["structuredContent"]) {
        return Some(failure);
    }
    match serde_json::from_str::<Value>(text) {
        Ok(Value::String(inner)) => reads_as_failure(&inner).then_some(inner),
        Ok(fields) => in_fields(&fields),
        Err(_) => told().filter(|_| reads_as_failure(text)),
    }
}

fn reads_as_failure(text: &str) -> bool {
    let first = text.lines().next().unwrap_or_default();
    FAILURE.is_match(&shorten(first, 200)) || (text.len() < 2000 && EXITED.is_match(text))
}

/// A failure told as JSON: `{"success": false}`, `{"error": …}`, `{"status": "error"}`.
fn in_fields(fields: &Value) -> Option<String> {
    let is_set = |value: &Value| match value {
        Value::String(text) => !text.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        other => *other == true,
    };
    let status = fields["status"].as_str().unwrap_or_default().to_lowercase();
    let failed = fields["success"] == false
        || fields["ok"] == false
        || fields["isError"] == true
        || is_set(&fields["error"])
        || matches!(&*status, "error" | "failed" | "failure" | "fail")
        || ["exit_code", "exitCode", "returncode"]
            .iter()
            .any(|key| fields[key].as_i64().is_some_and(|code| code != 0));
    let message = ["error", "message"].iter().find_map(|key| fields[key].as_str());
    failed.then(|| message.map_or_else(|| fields.to_string(), str::to_owned))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn fails(text: &str) -> bool {
        failure(&json!({"content": [{"type": "text", "text": text}], "isError": false})).is_some()
    }

    #[test]
    fn failure_told_in_text_is_failure() {
        for text in [
            "Error: bad thing",
            "Failed to add the table: no rows",
            "Document a.docx does not exist",
            "Invalid paragraph index. There are 2.",
            "❌ Nope",
            "⚠️ **Couldn't open it**",
            "No session found for PID 4",
            "ValueError('x')",
            "Started.\nsh: 1: sample: not found",
            r#"{"success": false}"#,
            r#"{"error": {"code": 4}}"#,
        ] {
            assert!(fails(text), "{text}");
        }
        assert!(
            failure(&json!({"content": [], "structuredContent": {"status": "ERROR"}})).is_some()
        );
    }

    #[test]
    fn empty_results_and_talk_of_errors_are_not() {
        for text in [
            "",
            "No matches found",
            "Created a.docx",
            "**Usage summary**",
            "Validated with 0 errors",
            "# Guide\nError handling is not available offline.",
            r#"{"error": null, "errors": [], "message": "not found"}"#,
            "[]",
        ] {
            assert!(!fails(text), "{text}");
        }
    }
}
