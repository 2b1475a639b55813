//! Gives values to the *inputs* of a manifest's package: its arguments, its variables, and the `{parts}` of those
//! and of its address.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use super::Manifest;
use super::fields::{field, items, text};
use crate::package::settings::{Setting, Settings, texts};
use detonate_evidence::Transport;

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{([\w.-]+)\}").expect("the pattern is valid"));

impl Manifest {
    /// The transport that its package speaks and the address at which it listens, given the user's
    /// `settings` and variables. An address with a part that has no value is left out.
    pub fn transport(&self, settings: &[(String, String)]) -> (Transport, Option<String>) {
        let transport = &self.package["transport"];
        let kind = match text(transport, &["type"]).replace('_', "-").as_str() {
            "streamable-http" | "http" => Transport::Http,
            "sse" => Transport::Sse,
            _ => return (Transport::Auto, None),
        };
        let mut settings = Settings::new(settings);
        self.configure(&mut settings, &[]);
        let url = VARIABLE.replace_all(text(transport, &["url"]), |found: &Captures| {
            let named =
                settings.values.iter().filter(|(name, _)| name.eq_ignore_ascii_case(&found[1]));
            named
                .flat_map(|(_, values)| values.last())
                .next()
                .cloned()
                .unwrap_or(found[0].to_owned())
        });
        (kind, (!url.contains('{')).then(|| url.into_owned()))
    }

    /// Sets the package's variables, and gives its arguments. The user's `own` come last, and take
    /// the place of an option of the same name and of positional ones that would be made up.
    pub(super) fn configure(&self, settings: &mut Settings, own: &[String]) -> Vec<String> {
        for variable in items(&self.package, "environmentVariables") {
            let name = text(variable, &["name"]);
            if let Some(value) = values(variable, name, settings).pop() {
                settings.set_variable(name, value);
            }
        }
        let mut words = Vec::new();
        for argument in items(&self.package, "packageArguments") {
            let option = text(argument, &["name"]);
            let name = text(argument, &["valueHint", "name"]).trim_start_matches('-');
            let is_named = argument["type"] == "named"
                || argument["type"] != "positional" && option.starts_with('-');
            let (is_fixed, made_up) =
                (argument["value"].is_string(), settings.configured.made_up.len());
            let found = values(
                argument,
                if is_named { option.trim_start_matches('-') } else { name },
                settings,
            );
            settings.values.entry(name.to_owned()).or_insert(found.clone());
            let is_made_up = settings.configured.made_up.len() > made_up;
            let is_switch = !is_fixed && argument["format"] == "boolean";
            let takes_value = ["format", "valueHint", "choices", "placeholder", "default", "value"]
                .iter()
                .any(|it| !field(argument, it).is_null());
            match is_named {
                false
                    if is_made_up
                        && !is_fixed
                        && own.first().is_some_and(|it| !it.starts_with('-')) => {}
                false => words.extend(found),
                true if own.iter().any(|word| word.split('=').next() == Some(option)) => {}
                true if is_switch => {
                    words.extend((is_made_up || found == ["true"]).then(|| option.to_owned()))
                }
                // With nothing said of it, it can only be a switch that is always on.
                true if !takes_value && argument["description"].is_null() && found.is_empty() => {
                    words.push(option.to_owned())
                }
                true => {
                    words.extend(found.into_iter().flat_map(|value| [option.to_owned(), value]))
                }
            }
        }
        [&words, own].concat()
    }
}

/// The values of an argument or a variable, or of a `{part}` of one.
fn values(input: &Value, name: &str, settings: &mut Settings) -> Vec<String> {
    let is_required = field(input, "isRequired") == true;
    let Some(template) = input["value"].as_str().filter(|_| !settings.is_given(name)) else {
        return settings.values_of(&Setting {
            name,
            kind: text(input, &["format"]),
            is_required,
            is_secret: field(input, "isSecret") == true,
            default: texts(&input["default"]),
            suggestion: texts(&input["choices"]).into_iter().next(),
            help: ["placeholder", "default", "description"]
                .map(|key| text(input, &[key]))
                .join(" "),
        });
    };
    let mut is_whole = true;
    let value = VARIABLE.replace_all(template, |found: &Captures| {
        let Some(part) = input["variables"][&found[1]].as_object() else {
            return found[0].to_owned();
        };
        // A part of something required or secret is so too, and has no parts of its own.
        let mut part = part.clone();
        part.remove("variables");
        for flag in ["isRequired", "isSecret"].into_iter().filter(|flag| field(input, flag) == true)
        {
            if flag == "isRequired"
                || input["variables"].as_object().is_some_and(|all| all.len() == 1)
            {
                part.insert(flag.to_owned(), true.into());
            }
        }
        let value = values(&part.into(), &found[1], settings).pop();
        is_whole &= value.is_some();
        value.unwrap_or_default()
    });
    let value = Vec::from_iter(is_whole.then(|| value.into_owned()));
    settings.values.entry(name.to_owned()).or_insert(value.clone());
    value
}
