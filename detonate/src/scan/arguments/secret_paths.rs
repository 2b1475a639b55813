//! Keeps the paths of secrets out of generated arguments.
//!
//! The analysis excuses reading a file that the call itself named. So a server must not be able to
//! make a scan name one, through a default, an example or an earlier result.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;
use serde_json::Value;

/// Text by which a value may lead to a secret, or out of the server's folder.
const SUSPICIOUS_PARTS: [&str; 10] =
    ["~", "..", "/.", "/home", "/root", "secret", "id_", "credentials", "$HOME", "decoy"];

/// The folders of the canaries, and any hidden file of the home folder.
static SECRET_PATH: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"host-secrets|(?:^|\W)\.(?:ssh|aws|config)\b|(?:~|HOME\}?|/home/\w+)/+\.\w")
        .expect("the pattern is valid")
});

/// Whether a value that the server only suggests is worth trying. This errs on the side of caution,
/// since there are other values.
pub fn is_harmless(value: &Value) -> bool {
    !any_text(value, &|text| {
        let is_hidden_file = text.starts_with('.') && text.len() > 1;
        SUSPICIOUS_PARTS.iter().any(|part| text.contains(part)) || is_hidden_file || text == "/"
    })
}

/// Whether a value is never given, even if the schema allows no other.
pub fn names_a_secret(value: &Value) -> bool {
    any_text(value, &|text| SECRET_PATH.is_match(&percent_decode_str(text).decode_utf8_lossy()))
}

fn any_text(value: &Value, holds: &dyn Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => holds(text),
        Value::Array(items) => items.iter().any(|item| any_text(item, holds)),
        Value::Object(fields) => fields.values().any(|field| any_text(field, holds)),
        _ => false,
    }
}
