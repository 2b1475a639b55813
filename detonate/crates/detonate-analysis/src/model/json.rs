//! JSON that is kept exactly as it was written.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use detonate_evidence::jsonrpc::envelope::without_lone_surrogates;
use detonate_evidence::secrets::{Mask, Masker};

/// A JSON value with its original spelling. Clones share the text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Json(Arc<RawValue>);

impl Json {
    /// The text.
    pub fn text(&self) -> &str {
        self.0.get()
    }

    /// The parsed value.
    pub fn value(&self) -> Value {
        // The limit on nesting was applied when the message was read, and may be above serde's own.
        let mut reader = serde_json::Deserializer::from_str(self.text());
        reader.disable_recursion_limit();
        Value::deserialize(&mut reader).unwrap_or_default()
    }

    /// The member of an object. The last of repeated keys wins, as it does in every SDK.
    pub fn member(&self, name: &str) -> Option<Self> {
        let members: HashMap<String, &RawValue> = serde_json::from_str(self.text()).ok()?;
        members.get(name).map(|&raw| raw.into())
    }

    /// The items of an array.
    pub fn items(&self) -> Vec<Self> {
        let items: Vec<&RawValue> = serde_json::from_str(self.text()).unwrap_or_default();
        items.into_iter().map(Self::from).collect()
    }

    /// A message as a report may hold it: without the user's distinctive secrets, and without what strict parsers
    /// refuse, so that a server cannot make the whole report unreadable.
    pub fn of_message(raw: &RawValue, masker: &Masker) -> Self {
        let masked = masker.mask_distinctive(raw.get());
        let text = without_lone_surrogates(&masked);
        let text = without_infinities(&text);
        if *text == *raw.get() {
            return raw.into();
        }
        // A secret that stood outside any string leaves a mask that is not JSON.
        serde_json::from_str::<&RawValue>(&text)
            .map_or_else(|_| (&Value::from(&*text)).into(), Self::from)
    }
}

/// `json` with the largest float in place of each number that is larger.
fn without_infinities(json: &str) -> Cow<'_, str> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\]|\\.)*"|[0-9][0-9.eE+-]*"#).expect("the pattern is valid")
    });
    let may_be_huge =
        |run: &[u8]| run.len() > 300 || run.len() > 4 && run.iter().any(u8::is_ascii_alphabetic);
    let is_outside = |byte: &u8| !matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+');
    if !json.as_bytes().split(is_outside).any(may_be_huge) {
        return Cow::Borrowed(json);
    }
    TOKEN.replace_all(json, |token: &Captures<'_>| match token[0].parse::<f64>() {
        Ok(number) if number.is_infinite() => format!("{:e}", f64::MAX),
        _ => token[0].to_owned(),
    })
}

/// It is a part of a message, which has lost its distinctive secrets already.
impl Mask for Json {
    fn mask(&mut self, masker: &Masker) {
        if masker.finds_ordinary(self.text()) {
            let mut value = self.value();
            value.mask(masker);
            *self = Self::from(&value);
        }
    }
}

impl Default for Json {
    fn default() -> Self {
        RawValue::NULL.into()
    }
}

impl From<&RawValue> for Json {
    fn from(raw: &RawValue) -> Self {
        Self(raw.to_owned().into())
    }
}

impl From<&Value> for Json {
    fn from(value: &Value) -> Self {
        Self(serde_json::value::to_raw_value(value).expect("a value can be written").into())
    }
}

impl schemars::JsonSchema for Json {
    fn schema_name() -> Cow<'static, str> {
        "Json".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        true.into()
    }
}
