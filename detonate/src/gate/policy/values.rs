//! Deserialisers for the policy file's values. Each checks its value as it is read, so that the
//! TOML parser can name the line of a bad one.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::analysis::rules;
use crate::clock::parse_duration;
use crate::evidence::Exception;
use crate::text::likely;

/// Declares a string that is only accepted if `$check` gives no complaint about it.
macro_rules! checked_string {
    ($name:ident, $check:expr) => {
        #[derive(Deserialize)]
        #[serde(try_from = "String")]
        struct $name(String);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                let check: fn(&str) -> Option<String> = $check;
                check(&text).map_or(Ok(Self(text)), Err)
            }
        }
    };
}

checked_string!(Reason, |text| text.trim().is_empty().then(|| "the reason is empty".into()));
checked_string!(Glob, |text| globset::Glob::new(text).err().map(|error| error.to_string()));
checked_string!(RuleName, |text| {
    let known = || rules::all().map(|rule| rule.id);
    rules::find(text).is_none().then(|| match likely(text, known()) {
        Some(rule) => format!("unknown rule `{text}`; the nearest is `{rule}`"),
        None => {
            format!("unknown rule `{text}`, not one of {}", known().collect::<Vec<_>>().join(", "))
        }
    })
});
checked_string!(Mount, |text| {
    let valid = match text.split(':').collect::<Vec<_>>()[..] {
        [host, guest] | [host, guest, "ro" | "rw"] => !host.is_empty() && guest.starts_with('/'),
        _ => false,
    };
    (!valid).then(|| format!("`{text}` is not a mount: write HOST:/GUEST or HOST:/GUEST:rw"))
});

/// A day as `YYYY-MM-DD`, from a TOML date or a string.
#[derive(Deserialize)]
#[serde(try_from = "toml::Value")]
struct Day(String);

impl TryFrom<toml::Value> for Day {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let text = json(value.clone()).as_str().map_or_else(|| value.to_string(), str::to_owned);
        match text.parse() {
            Ok(toml::value::Datetime { date: Some(date), time: None, .. }) => {
                Ok(Self(date.to_string()))
            }
            _ => Err(format!("`{text}` is not a day: write one such as 2027-03-31")),
        }
    }
}

pub(super) fn mounts<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    Ok(Vec::<Mount>::deserialize(input)?.into_iter().map(|mount| mount.0).collect())
}

pub(super) fn reasons<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let reasons = BTreeMap::<String, Reason>::deserialize(input)?;
    Ok(reasons.into_iter().map(|(tool, reason)| (tool, reason.0)).collect())
}

pub(super) fn exceptions<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Exception>, D::Error> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, expecting = "a table with a rule and a reason")]
    struct RawException {
        rule: RuleName,
        tool: Option<String>,
        subject: Option<Glob>,
        reason: Reason,
        expires: Option<Day>,
    }
    let exception = |raw: RawException| Exception {
        rule: raw.rule.0,
        tool: raw.tool,
        subject: raw.subject.map(|glob| glob.0),
        reason: raw.reason.0,
        expires: raw.expires.map(|day| day.0),
    };
    Ok(Vec::deserialize(input)?.into_iter().map(exception).collect())
}

pub(super) fn variables<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let variable = |(name, value): (String, Value)| match value {
        Value::String(text) => Ok((name, text)),
        Value::Number(_) | Value::Bool(_) => Ok((name, value.to_string())),
        _ => Err(D::Error::custom(format!("the value of {name} is not a string"))),
    };
    BTreeMap::deserialize(input)?.into_iter().map(variable).collect()
}

/// A table, or JSON in a string, which can also hold null.
pub(super) fn arguments<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Map<String, Value>, D::Error> {
    match json(toml::Value::deserialize(input)?) {
        Value::Object(arguments) => Ok(arguments),
        Value::String(json) => serde_json::from_str(&json).map_err(|cause| {
            D::Error::custom(format!("the arguments are not a JSON object: {cause}"))
        }),
        _ => Err(D::Error::custom("the arguments are not a table")),
    }
}

/// JSON has no dates, so one becomes the string that it was written as.
fn json(value: toml::Value) -> Value {
    match value {
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(json).collect(),
        toml::Value::Table(table) => table.into_iter().map(|(key, it)| (key, json(it))).collect(),
        plain => serde_json::json!(plain),
    }
}

/// Seconds, or a time with its unit.
pub(super) fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    let value = Value::deserialize(input)?;
    let duration = parse_duration(value.as_str().unwrap_or(&value.to_string()));
    let mistake = || D::Error::custom(format!("{value} is not a time such as \"30s\" or \"2m\""));
    duration.map(Some).ok_or_else(mistake)
}

/// A number from 0 to 1, or a percentage.
pub(super) fn share<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
    let value = Value::deserialize(input)?;
    let percent = || value.as_str()?.strip_suffix('%')?.trim().parse::<f64>().ok();
    let share = value.as_f64().or_else(|| Some(percent()? / 100.0));
    let mistake = || D::Error::custom(format!("{value} is not a share such as 0.7 or \"70%\""));
    share.filter(|share| (0.0..=1.0).contains(share)).map(Some).ok_or_else(mistake)
}
