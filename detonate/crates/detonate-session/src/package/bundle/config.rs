//! Reads a bundle's `manifest.json`, and makes the server's command and variables from it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::package::settings::{Setting, Settings, texts};
use detonate_evidence::paths::{DATA, HOME, SERVER_DIR};

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([^{}]+)\}").expect("the pattern is valid"));

/// The value of one of the format's own variables. The user's folders are all the data folder.
fn built_in(name: &str) -> Option<&'static str> {
    Some(match name {
        "__dirname" => SERVER_DIR,
        "HOME" => HOME,
        "DESKTOP" | "DOCUMENTS" | "DOWNLOADS" => DATA,
        "pathSeparator" | "/" => "/",
        _ => return None,
    })
}

/// The values of each variable of the bundle's own.
struct Variables(BTreeMap<String, Vec<String>>);

impl Variables {
    /// `text` with its variables filled in. A variable by itself gives each of its values, and so
    /// perhaps none.
    fn expand(&self, text: &str) -> Vec<String> {
        let whole = VARIABLE.captures(text).filter(|found| found[0].len() == text.len());
        if let Some(values) = whole.and_then(|found| self.0.get(&found[1])) {
            return values.clone();
        }
        let value = |found: &Captures| {
            let own = self.0.get(&found[1]).map(|values| values.join(","));
            own.unwrap_or_else(|| built_in(&found[1]).unwrap_or(&found[0]).to_owned())
        };
        vec![VARIABLE.replace_all(text, value).into_owned()]
    }

    /// Whether `text` ends in a variable that has no value.
    fn is_unset(&self, text: &str) -> bool {
        let last = VARIABLE.captures_iter(text).last().filter(|found| text.ends_with(&found[0]));
        last.is_some_and(|found| self.0.get(&found[1]).is_some_and(Vec::is_empty))
    }
}

/// Sets the variables that `manifest` gives its server, and gives the whole command.
pub(super) fn configure(manifest: &Value, settings: &mut Settings) -> Vec<String> {
    let mut variables = Variables(BTreeMap::new());
    for (name, asked) in manifest["user_config"].as_object().into_iter().flatten() {
        let values = settings.values_of(&Setting {
            name,
            kind: asked["type"].as_str().unwrap_or_default(),
            is_required: asked["required"] == true,
            is_secret: asked["sensitive"] == true,
            default: texts(&asked["default"])
                .iter()
                .flat_map(|it| Variables(BTreeMap::new()).expand(it))
                .collect(),
            suggestion: texts(&asked["min"]).pop(),
            help: texts(&asked["description"]).concat(),
        });
        variables.0.insert(format!("user_config.{name}"), values);
    }
    let (server, config) = (&manifest["server"], &manifest["server"]["mcp_config"]);
    let linux = &config["platform_overrides"]["linux"];
    for (name, value) in [config, linux].iter().filter_map(|it| it["env"].as_object()).flatten() {
        let values: Vec<_> = texts(value).iter().flat_map(|it| variables.expand(it)).collect();
        if !values.is_empty() {
            settings.set_variable(name, values.join(","));
        }
    }
    let of_linux = |name: &str| linux.get(name).unwrap_or(&config[name]);
    let mut words = texts(of_linux("command"));
    if words.is_empty() {
        words.extend(match server["type"].as_str() {
            Some("node") => Some("node".to_owned()),
            Some("python" | "uv") => Some("python3".to_owned()),
            _ => None,
        });
        words.extend(texts(&server["entry_point"]).iter().map(|it| format!("{SERVER_DIR}/{it}")));
    }
    let args = of_linux("args").as_array().into_iter().flatten();
    words.extend(args.map(|word| word.as_str().map_or_else(|| word.to_string(), str::to_owned)));
    // An option whose value is an optional setting is left out along with it.
    let is_left_out = |(index, word): &(usize, &String)| match word.starts_with('-') {
        true if word.contains('=') => variables.is_unset(word),
        true => words.get(index + 1).is_some_and(|next| variables.expand(next).is_empty()),
        false => false,
    };
    words
        .iter()
        .enumerate()
        .filter(|it| !is_left_out(it))
        .flat_map(|(_, word)| variables.expand(word))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn variables_and_settings_are_filled_in_once() {
        let manifest = json!({
            "server": {"mcp_config": {
                "command": "server.exe",
                "env": {"KEY": "${user_config.key}", "NOTE": "${user_config.note}", "LIB": "${__dirname}${/}lib"},
                "platform_overrides": {"linux": {
                    "command": "${__dirname}/server",
                    "args": ["--note", "${user_config.note}", "--n=${user_config.note}", "-s", "${user_config.size}", "${user_config.folders}", "${user_config.home}"],
                    "env": {"EXTRA": "${unknown}"},
                }},
            }},
            "user_config": {
                "key": {"type": "string", "sensitive": true, "required": true},
                "note": {"type": "string"},
                "size": {"type": "number", "default": 10},
                "folders": {"type": "directory", "multiple": true, "required": true},
                "home": {"type": "directory", "default": ["${HOME}/Desktop"]},
            },
        });
        let given = ["/a", "${HOME}"].map(|value| ("folders".to_owned(), value.to_owned()));
        let mut settings = Settings::new(&given);
        assert_eq!(
            configure(&manifest, &mut settings).join(" "),
            "/srv/server/server -s 10 /a ${HOME} /sandbox-data"
        );
        let key = &settings.configured.stand_ins[0].value;
        assert_eq!(
            json!(settings.configured.env),
            json!({"KEY": key, "LIB": "/srv/server/lib", "EXTRA": "${unknown}"})
        );
    }
}
