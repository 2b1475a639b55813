//! The static text that a server offers besides its tools: its own name, prompts, resource templates and apps.
//!
//! Other resources are the server's data, which calls change, so they are left out. A prompt's text may
//! hold a date or a count, so its numbers are blurred.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use data_encoding::HEXLOWER;
use regex::Regex;
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use super::{Definition, Leaf};
use crate::analysis::definition::flatten;
use crate::analysis::normalise::Normaliser;
use crate::analysis::schema::server_info;
use crate::analysis::{Json, Report};

/// How an app's address begins.
pub(super) const APP: &str = "ui://";

/// How the key begins of what reading an item gave. A definition's own keys hold no space.
pub(super) const READ: &str = "its ";

static NUMBERED_WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u:\b[0-9a-fA-F]*[0-9]\w*)").expect("the pattern is valid"));

pub(super) fn of(report: &Report, names: &Normaliser<'_>) -> BTreeMap<String, Definition> {
    let clean = |text: &str| names.text(text);
    let handshake = report.handshake.as_ref().map(Json::value).unwrap_or_default();
    let said = ["name", "title", "description"].into_iter().filter_map(|key| {
        Some((key.to_owned(), Leaf::Text(clean(server_info(&handshake)[key].as_str()?))))
    });
    let mut content = BTreeMap::from([("serverInfo".to_owned(), said.collect::<Definition>())]);
    content.retain(|_, definition| !definition.is_empty());
    for (kind, key, listed) in [
        ("prompt", "name", &report.advertised_prompts),
        ("template", "uriTemplate", &report.advertised_templates),
        ("app", "uri", &report.advertised_resources),
    ] {
        for definition in listed {
            let name = definition[key].as_str().unwrap_or_default();
            if kind != "app" || name.starts_with(APP) {
                content.insert(format!("{kind} {}", clean(name)), flatten(definition, &clean));
            }
        }
    }
    for call in report.other_calls.iter().filter(|call| !call.is_probe()) {
        let response = call.response.as_ref().map(|response| response.value()).unwrap_or_default();
        let (name, key, text) = match (call.method.as_str(), &response["result"]) {
            (_, Value::Null) => continue,
            ("prompts/get", result) => {
                let messages = result["messages"].as_array().into_iter().flatten();
                let texts: Vec<_> =
                    messages.filter_map(|message| message["content"]["text"].as_str()).collect();
                (
                    "prompt",
                    "text",
                    NUMBERED_WORD.replace_all(&clean(&texts.join("\n")), "<id>").into_owned(),
                )
            }
            (_, result) if call.tool.starts_with(APP) => (
                "app",
                "sha256",
                HEXLOWER.encode(&Sha256::digest(clean(&result["contents"].to_string()))),
            ),
            _ => continue,
        };
        let definition = content.entry(format!("{name} {}", clean(&call.tool))).or_default();
        definition.entry(format!("{READ}{key}")).or_insert(Leaf::Text(text));
    }
    content
}
