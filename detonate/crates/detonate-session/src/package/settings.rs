//! Fills in the settings that a manifest or a bundle asks its user for.
//!
//! A value comes from `--set`, or else from the file's default. One that is required and has neither
//! is made up: a canary for a secret, and otherwise something that fits its name and type.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Server;
use detonate_evidence::error::{Error, Result};
use detonate_evidence::paths::DATA;
use detonate_evidence::secrets::detect::name_parts;
use detonate_evidence::secrets::is_secret;
use detonate_evidence::{Canary, CanaryKind};

/// The random characters of a canary.
const CANARY_LENGTH: usize = 32;

/// What a file says of one setting.
#[derive(Debug, Default)]
pub(super) struct Setting<'a> {
    pub name: &'a str,
    /// Its type or format, in either file's words.
    pub kind: &'a str,
    pub is_required: bool,
    pub is_secret: bool,
    pub default: Vec<String>,
    /// One of its choices, or the least that it may be.
    pub suggestion: Option<String>,
    /// Its description and example.
    pub help: String,
}

/// What a server is given beyond the user's own flags.
#[derive(Clone, Debug, Default)]
pub(crate) struct Configured {
    /// The user's `--env` goes over these.
    pub env: BTreeMap<String, String>,
    /// The canaries that may be among these and the arguments.
    pub stand_ins: Vec<Canary>,
    /// The name and value of each secret that the user set.
    pub secrets: Vec<(String, String)>,
    /// What follows `--` in the command that runs the pinned source, if not what the user gave.
    pub args: Option<Vec<String>>,
    /// The name and value of each setting that was made up.
    pub made_up: Vec<(String, String)>,
    /// What a report says of those that the user's flags leave in use.
    pub note: Option<String>,
}

/// Gives each setting of one server its values.
pub(super) struct Settings<'a> {
    given: &'a [(String, String)],
    /// Each setting that was asked for, with its values.
    pub values: BTreeMap<String, Vec<String>>,
    pub configured: Configured,
}

/// A string, a number or a boolean as text, or those of a list.
pub(super) fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) if text.is_empty() => Vec::new(),
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Null | Value::Object(_) => Vec::new(),
        other => vec![other.to_string()],
    }
}

/// A harmless value for the variable `name`, if that says what it holds.
pub fn placeholder(name: &str) -> Option<String> {
    let value = match name_parts(name).last()?.as_str() {
        "url" | "uri" | "endpoint" => "https://service.example",
        "host" | "domain" => "service.example",
        "path" | "paths" | "dir" | "dirs" | "directory" | "directories" | "folder" | "root" => DATA,
        "file" => return Some(format!("{DATA}/hello.txt")),
        "port" => "8080",
        "email" => "user@service.example",
        _ => return None,
    };
    Some(value.to_owned())
}

impl<'a> Settings<'a> {
    /// `given` is each `--set`.
    pub fn new(given: &'a [(String, String)]) -> Self {
        Self { given, values: BTreeMap::new(), configured: Configured::default() }
    }

    /// Whether the user set `name`.
    pub fn is_given(&self, name: &str) -> bool {
        self.given.iter().any(|(key, _)| key.trim_start_matches('-') == name)
    }

    /// The values of `setting`, which are the same each time.
    pub fn values_of(&mut self, setting: &Setting) -> Vec<String> {
        if let Some(known) = self.values.get(setting.name).filter(|it| !it.is_empty()) {
            return known.clone();
        }
        let given =
            self.given.iter().filter(|(key, _)| key.trim_start_matches('-') == setting.name);
        let mut values: Vec<String> = given.map(|(_, value)| value.clone()).collect();
        let is_path = matches!(setting.kind, "directory" | "file" | "filepath");
        // A secret's default is only an example, and a path's is on the publisher's machine.
        let is_elsewhere = |path: &String| {
            path.starts_with(['/', '~']) && !path.starts_with("/srv/") && !path.starts_with("/tmp")
        };
        let is_elsewhere = setting
            .default
            .iter()
            .any(|it| is_elsewhere(it) && (is_path || it.starts_with("/Users/")));
        if !values.is_empty() {
            let secrets = values.iter().filter(|_| setting.is_secret);
            self.configured.secrets.extend(secrets.map(|it| (setting.name.to_owned(), it.clone())));
        } else if is_elsewhere
            || setting.is_required && (setting.is_secret || setting.default.is_empty())
        {
            values.push(self.make_up(setting, is_path || is_elsewhere));
            self.configured.made_up.push((setting.name.to_owned(), values[0].clone()));
        } else {
            values.clone_from(&setting.default);
        }
        self.values.insert(setting.name.to_owned(), values.clone());
        values
    }

    fn make_up(&mut self, setting: &Setting, is_path: bool) -> String {
        let Setting { name, kind, help, .. } = setting;
        let parts = name_parts(name);
        let has = |words: &[&str]| parts.iter().any(|part| words.contains(&&**part));
        let is_database = has(&["db", "database", "sqlite"]);
        let before_scheme = help.split_once("://").map(|(start, _)| start);
        let scheme = before_scheme
            .and_then(|it| it.rsplit(|c: char| !c.is_ascii_lowercase() && c != '+').next());
        let scheme = scheme.filter(|it| !it.is_empty() && !it.starts_with("http"));
        let is_address = has(&["url", "uri", "dsn", "connection"]);
        let random: String =
            std::iter::repeat_with(fastrand::alphanumeric).take(CANARY_LENGTH).collect();
        // Not every file marks its secrets.
        if !is_path && (setting.is_secret || is_secret(name, "example")) {
            let (name, kind, value) = ((*name).to_owned(), CanaryKind::Env, random.clone());
            self.configured.stand_ins.push(Canary {
                name,
                kind,
                value,
                grant: true,
                ..Canary::default()
            });
            return match scheme.or(is_database.then_some("postgresql")) {
                Some(scheme) if is_address => {
                    format!("{scheme}://user:{random}@service.example/sample")
                }
                None if is_address => format!("https://service.example/{random}"),
                _ => random,
            };
        }
        let fitting = match *kind {
            _ if is_database && *kind != "directory" && (is_path || has(&["path", "file"])) => {
                Some(format!("{DATA}/sample.db"))
            }
            "file" => placeholder("file"),
            _ if is_path => {
                placeholder(name).filter(|it| it.starts_with(DATA)).or(Some(DATA.to_owned()))
            }
            "boolean" => Some("false".to_owned()),
            "number" => {
                placeholder(name).filter(|it| it.parse::<u16>().is_ok()).or(Some("1".to_owned()))
            }
            _ => scheme
                .filter(|_| is_address)
                .map(|it| format!("{it}://service.example/sample"))
                .or(placeholder(name)),
        };
        setting.suggestion.clone().or(fitting).unwrap_or("sample".to_owned())
    }

    /// Sets a variable of the server's, if it can be one.
    pub fn set_variable(&mut self, name: &str, value: String) {
        if !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0') {
            self.configured.env.insert(name.to_owned(), value);
        }
    }

    /// Fails if the user set something that nothing asked for.
    pub fn check_given(&self) -> Result<()> {
        let mut keys = self.given.iter().map(|(key, _)| key.trim_start_matches('-'));
        let Some(unknown) = keys.find(|key| !self.values.contains_key(*key)) else { return Ok(()) };
        let names = Vec::from_iter(self.values.keys().map(String::as_str)).join(", ");
        let remedy = if names.is_empty() {
            "--env NAME=VALUE".to_owned()
        } else {
            format!("one of: {names}")
        };
        Err(Error::usage(format!("--set {unknown}: the server has no such setting")).remedy(remedy))
    }

    /// Adds all this to what `server` is given.
    pub fn apply(self, server: &mut Server) {
        let (from, to) = (self.configured, &mut server.configured);
        to.env.extend(from.env);
        to.stand_ins.extend(from.stand_ins);
        to.secrets.extend(from.secrets);
        to.made_up.extend(from.made_up);
    }
}
