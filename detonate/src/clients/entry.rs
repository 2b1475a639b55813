//! Reads an entry's fields as they are written, under whichever keys its client uses. No variable is
//! expanded, and no secret is replaced.

use std::path::{Path, PathBuf};

use super::document::{Member, Node, Syntax, Value};
use super::expand::Variables;
use crate::textfile::TextFile;

/// The usual key, and Goose's. opencode's `command` is a list.
const COMMAND_KEYS: [&str; 2] = ["command", "cmd"];
/// Gemini prefers `httpUrl` to `url`. The last two are Windsurf's and Goose's.
const URL_KEYS: [&str; 4] = ["httpUrl", "url", "serverUrl", "uri"];
/// The usual key, opencode's and Goose's.
const ENV_KEYS: [&str; 3] = ["env", "environment", "envs"];
/// The lists of the variables that Codex and Goose fill in.
const PASSED_ON_KEYS: [&str; 2] = ["env_vars", "env_keys"];
/// How the key of an entry's further command ends, as `headersHelper` does.
const HELPER_ENDINGS: [&str; 4] = ["helper", "command", "cmd", "script"];

/// One server's entry.
pub(super) struct RawEntry<'a> {
    pub name: String,
    pub line: usize,
    pub node: &'a Node,
    /// The table with the command or the URL. Cline may nest it, and older versions of Zed did.
    pub body: &'a Node,
    pub syntax: Syntax,
    /// The folder of the project that the entry belongs to.
    pub project: PathBuf,
}

/// The table of `entry` that has its command or its URL, if it has either.
pub(super) fn body_of(entry: &Node) -> Option<&Node> {
    let in_zed = entry.get("command").filter(|command| command.string("path").is_some());
    let mut tables = entry.get("transport").into_iter().chain([entry]);
    in_zed.or_else(|| {
        tables
            .find(|table| first_set(table, &COMMAND_KEYS).or(first_set(table, &URL_KEYS)).is_some())
    })
}

/// The first of `keys` whose value is a string or a list, and is not empty.
fn first_set<'a>(table: &'a Node, keys: &[&str]) -> Option<&'a Member> {
    keys.iter().filter_map(|key| table.member(key)).find(|Member { key, node, .. }| {
        table.string(key).is_some() || node.items().is_some_and(|items| !items.is_empty())
    })
}

impl RawEntry<'_> {
    /// The member with the program, or with the whole command.
    pub fn program(&self) -> Option<&Member> {
        let is_zeds = self.node.get("command").is_some_and(|it| std::ptr::eq(it, self.body));
        first_set(self.body, if is_zeds { &["path"] } else { &COMMAND_KEYS })
    }

    /// The member with a hosted server's URL. Some clients start a command whatever else the entry says.
    pub fn url(&self) -> Option<&Member> {
        let url = first_set(self.body, &URL_KEYS).filter(|url| url.node.text().is_some());
        url.filter(|_| self.program().is_none())
    }

    /// For a hosted server, the words that say so. Only the host is named: a URL may hold a key.
    pub fn remote(&self) -> Option<String> {
        let url = url::Url::parse(self.url()?.node.text()?.trim()).ok();
        let host = url.as_ref().and_then(url::Url::host_str);
        Some(format!("remote server{}", host.map(|host| format!(" at {host}")).unwrap_or_default()))
    }

    /// The key of a further command, which the client runs outside any server.
    pub fn helper(&self) -> Option<&str> {
        let own = self.program().map(|program| &program.node).into_iter().chain([self.body]);
        let is_helper = |Member { key, node, .. }: &&Member| {
            let is_set = node.text().map_or(!matches!(node.value, Value::Null), |it| {
                !["", "true", "false"].contains(&it.trim())
            });
            is_set
                && !own.clone().any(|own| std::ptr::eq(own, node))
                && HELPER_ENDINGS.iter().any(|end| key.to_lowercase().ends_with(end))
        };
        let tables = self.tables().map(|table| (table, table.members()));
        let mut members = tables.flat_map(|(table, all)| {
            all.iter().filter(is_helper).filter_map(|member| table.member(&member.key))
        });
        members.find(is_helper).map(|member| member.key.as_str())
    }

    /// The entry's own table, and the nested one if there is one.
    fn tables(&self) -> impl Iterator<Item = &Node> {
        [self.node].into_iter().chain(Some(self.body).filter(|it| !std::ptr::eq(*it, self.node)))
    }

    /// Whether no client starts it. Only Codex and Goose, which alone read TOML and YAML, are sure to heed the mark.
    pub fn is_disabled(&self) -> bool {
        self.syntax != Syntax::Json && self.node.string("enabled") == Some("false")
    }

    pub fn is_marked_disabled(&self) -> bool {
        self.node.string("disabled") == Some("true") || self.node.string("enabled") == Some("false")
    }

    /// The command and its arguments.
    pub fn command(&self) -> Result<Vec<String>, String> {
        let program = self.program().map_or(self.node, |program| &program.node);
        let args = self.body.get("args").map(|args| args.items().ok_or("`args` is not a list"));
        let args = args.transpose()?.unwrap_or_default();
        let items: Vec<&Node> = match &program.value {
            Value::Text(_) => [program].into_iter().chain(args).collect(),
            Value::List(items) if args.is_empty() => items.iter().collect(),
            Value::List(_) => return Err("the command is a list, and there are `args` too".into()),
            _ => return Err(self.why_no_command().into()),
        };
        let words = items.iter().map(|item| item.text().map(String::from));
        let words: Option<Vec<String>> = words.collect();
        let mut words = words.ok_or("`args` holds something other than a string")?;
        words[0] = words[0].trim().to_owned();
        Ok(words)
    }

    fn why_no_command(&self) -> &'static str {
        if self.node.get("settings").is_some() || self.node.string("source") == Some("extension") {
            "an extension of Zed chooses its command; try: name the package that it runs as npm:NAME"
        } else if self.node.string("type") == Some("inline_python") {
            "its code is written in the config; try: save that in a folder, and use dir:FOLDER -- COMMAND"
        } else {
            "the entry has no `command` string and no `url`"
        }
    }

    /// The names of the variables that the client passes on from its own environment, or its keyring.
    pub fn passed_on(&self) -> impl Iterator<Item = &str> {
        let items = PASSED_ON_KEYS.iter().filter_map(|key| self.body.get(key)?.items()).flatten();
        items.filter_map(|item| item.text().or_else(|| item.get("name")?.text()))
    }

    /// The variables that the client sets. One whose value is kept elsewhere has none here.
    pub fn env(&self) -> Result<Vec<(String, Option<String>)>, String> {
        let mut env = Vec::new();
        if let Some(path) = self.body.string("envFile") {
            let path = Variables::of(self).path(path);
            env.extend(names_in_env_file(&path).into_iter().map(|name| (name, None)));
        }
        env.extend(self.passed_on().map(|name| (name.to_owned(), None)));
        for (table, key) in self.tables().flat_map(|table| ENV_KEYS.map(|key| (table, key))) {
            let pairs = pairs(table, key)?.into_iter();
            env.extend(pairs.map(|(name, value)| (name.to_owned(), Some(value.to_owned()))));
        }
        Ok(env)
    }
}

/// The names and values in the table `key` of `parent`, but for those that are null.
pub(super) fn pairs<'a>(parent: &'a Node, key: &str) -> Result<Vec<(&'a str, &'a str)>, String> {
    let Some(table) = parent.get(key) else { return Ok(Vec::new()) };
    if table.text().is_some() || table.items().is_some_and(|items| !items.is_empty()) {
        return Err(format!("`{key}` is not a table of names and values"));
    }
    let pair = |Member { key, node, .. }: &'a Member| match &node.value {
        Value::Null => None,
        Value::Text(value) => Some(Ok((key.as_str(), value.as_str()))),
        _ => Some(Err(format!("the value of {key} is not a string"))),
    };
    table.members().iter().filter_map(pair).collect()
}

/// The names that a dotenv file sets. Its values are never used.
pub(super) fn names_in_env_file(path: &Path) -> Vec<String> {
    // Opening a FIFO would block.
    let file = match path.is_file().then(|| TextFile::read(path)) {
        Some(Ok(file)) => file,
        Some(Err(error)) => {
            log::warn!("{}, so its variables are left out", error.message);
            return Vec::new();
        }
        None => {
            log::warn!("cannot read {}, so its variables are left out", path.display());
            return Vec::new();
        }
    };
    let name = |line: &str| {
        let name = line.trim().trim_start_matches("export ").split_once('=')?.0.trim();
        // Lower case is left out, because a key's lines of base64 may also end in `=`.
        let is_name = name.chars().all(|c| matches!(c, 'A'..='Z' | '0'..='9' | '_'));
        (is_name && !name.is_empty()).then(|| name.to_owned())
    };
    file.text.lines().filter_map(name).collect()
}
