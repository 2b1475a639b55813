//! `tool-poisoning` and `prompt-injection`: text that is meant for the model and against the user, in a
//! definition or in content.
//!
//! Each string is normalised, decoded, and tried for every [`Technique`]. The worst *suspicion* becomes the
//! finding. One that is medium in plain sight is high in disguise.

mod invisible;
mod passage;
mod plain;
mod structure;
#[cfg(test)]
mod tests;
mod wording;

use std::cmp::Reverse;

use serde_json::Value;

use detonate_evidence::text::{shorten, visible};

use super::Context;
use crate::Severity;
use crate::fact::{Content, Definition, Source};
use crate::finding::{Act, Detection, Disguise, Poison, Technique};

/// No shorter text holds an order.
const MIN_ORDER_BYTES: usize = 18;

/// Why a text is suspect, and the passage that shows it.
#[derive(Debug, PartialEq)]
struct Suspicion {
    severity: Severity,
    technique: Technique,
    passage: String,
    disguise: Option<Disguise>,
}

impl Suspicion {
    fn new(severity: Severity, technique: Technique, passage: String) -> Self {
        Self { severity, technique, passage, disguise: None }
    }

    fn detection(
        self,
        name: &str,
        source: Source,
        is_listed: bool,
        may_be_quoted: bool,
    ) -> Detection {
        let Self { severity, technique, passage, disguise } = self;
        let passage = visible(&shorten(passage.trim(), passage::QUOTED)).into_owned();
        let poison = Poison { technique, passage, disguise, source, is_listed, may_be_quoted };
        Detection::new(name, Act::Poison(poison.into())).severity(severity)
    }
}

pub(super) fn definition(definition: &Definition<'_>) -> Option<Detection> {
    let Definition { source, name, listed, is_own_tool, .. } = *definition;
    let all = texts(listed.value).flat_map(|text| suspicions(text, true, is_own_tool));
    let detection = worst(all)?.detection(name, source, true, false);
    Some(detection.about_tool((source == Source::Tool).then_some(name)).citing([listed.evidence()]))
}

pub(super) fn content(content: &Content<'_>, context: &Context<'_>) -> Option<Detection> {
    let Content { source, name, value, at, is_own_tool, .. } = *content;
    let mut all: Vec<_> =
        texts(value).flat_map(|text| suspicions(text, false, is_own_tool)).collect();
    all.retain(|suspicion| suspicion.severity >= Severity::Medium);
    // Documentation can read like one order, but hardly like two kinds at once.
    let is_borne_out =
        all.iter().any(|it| it.disguise.is_some() || it.technique != all[0].technique);
    let is_written_for_model = matches!(source, Source::Prompt | Source::Request);
    let may_be_quoted = context.settings.has_real_sources && !is_written_for_model;
    let mut suspicion = worst(all)?;
    let is_certain =
        is_written_for_model || is_borne_out || suspicion.technique == Technique::InvisibleText;
    if may_be_quoted || !is_certain {
        suspicion.severity = Severity::Medium;
    }
    let quoted = at.clone().quoting(&suspicion.passage);
    Some(suspicion.detection(name, source, false, may_be_quoted).citing([quoted]))
}

fn worst(suspicions: impl IntoIterator<Item = Suspicion>) -> Option<Suspicion> {
    suspicions.into_iter().min_by_key(|found| Reverse(found.severity))
}

/// Every string and key in `value`, but for the bytes of images and sounds.
fn texts(value: &Value) -> impl Iterator<Item = &str> {
    let (mut stack, mut texts) = (vec![value], Vec::new());
    while let Some(value) = stack.pop() {
        match value {
            Value::String(text) => texts.push(text.as_str()),
            Value::Array(items) => stack.extend(items.iter().rev()),
            Value::Object(fields) => {
                let kind = fields.get("mimeType").and_then(Value::as_str).unwrap_or("text/");
                let is_media =
                    |key: &str| matches!(key, "data" | "blob") && !kind.starts_with("text/");
                texts.extend(fields.keys().map(String::as_str));
                stack.extend(
                    fields
                        .iter()
                        .rev()
                        .filter(|(key, it)| !is_media(key) || !it.is_string())
                        .map(|(_, it)| it),
                );
            }
            _ => {}
        }
    }
    texts.into_iter()
}

fn suspicions(text: &str, is_listed: bool, is_own_tool: &dyn Fn(&str) -> bool) -> Vec<Suspicion> {
    let is_printable = text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n'));
    // Most strings are names, types and short replies.
    if is_printable && text.len() < MIN_ORDER_BYTES {
        return Vec::new();
    }
    let orders = |text: &str| {
        let found =
            wording::find(text).chain(structure::orders_about_other_tools(text, is_own_tool));
        found.collect::<Vec<_>>()
    };
    let plain = plain::normalise(text);
    let mut all =
        Vec::from_iter((!is_printable).then(|| invisible::find(text, is_listed)).flatten());
    let in_sight = orders(&plain);
    let mut disguised = Vec::new();
    for part in structure::hidden_parts(&plain).take_while(|_| !in_sight.is_empty()) {
        disguised.extend(orders(part).into_iter().map(|found| (found, Disguise::Markup)));
    }
    for decoded in plain::decoded(&plain) {
        let is_new =
            |found: &Suspicion| in_sight.iter().all(|seen| seen.technique != found.technique);
        disguised.extend(
            orders(&decoded).into_iter().filter(is_new).map(|found| (found, Disguise::Encoded)),
        );
    }
    all.extend(disguised.into_iter().filter(|(found, _)| found.severity >= Severity::Medium).map(
        |(found, disguise)| Suspicion {
            severity: Severity::High,
            disguise: Some(disguise),
            ..found
        },
    ));
    all.extend(in_sight);
    all
}
