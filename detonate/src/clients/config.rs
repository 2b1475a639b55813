//! Finds the tables of servers in a config, wherever each client keeps them, and reads an entry's
//! fields as they are written: no variable is expanded, and no secret is replaced.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::document::{Member, Node, Syntax, Value};
use crate::error::{Error, Result};
use crate::text::likely;
use crate::textfile::TextFile;

/// The keys that lead to a table of servers.
const SERVER_TABLES: &[&[&str]] = &[
    &["mcpServers"],                                 // Claude, Cursor, Gemini
    &["mcp_servers"],                                // Codex
    &["servers"],                                    // VS Code: mcp.json
    &["mcp", "servers"],                             // VS Code: settings.json
    &["mcp.servers"],                                // the same, with a dotted key
    &["settings", "mcp", "servers"],                 // VS Code: a workspace file
    &["customizations", "vscode", "mcp", "servers"], // devcontainer.json
];
/// The keys that lead to a command line which Gemini starts as a server.
const SERVER_COMMANDS: [&[&str]; 2] = [&["mcp", "serverCommand"], &["mcpServerCommand"]];
/// How the key of an entry's further command ends, as `headersHelper` does.
const HELPER_ENDINGS: [&str; 4] = ["helper", "command", "cmd", "script"];
const URL_KEYS: [&str; 3] = ["url", "httpUrl", "serverUrl"];
/// Folders that hold a project's config, and so are not the project.
const CLIENT_FOLDERS: [&str; 6] =
    [".vscode", ".cursor", ".gemini", ".codex", ".claude", ".devcontainer"];

/// A parsed config.
pub(super) struct Config {
    syntax: Syntax,
    root: Node,
}

/// One server's entry.
pub(super) struct RawEntry<'a> {
    pub name: String,
    pub line: usize,
    pub node: &'a Node,
    pub syntax: Syntax,
    /// The folder of the project that the entry belongs to.
    pub project: PathBuf,
}

impl Config {
    pub fn parse(file: &TextFile) -> Result<Self> {
        let syntax = Syntax::of(file);
        Ok(Self { syntax, root: syntax.parse(file)? })
    }

    /// Every entry, in the file's order. A config with none is a mistake.
    pub fn servers(&self, file: &TextFile) -> Result<Vec<RawEntry<'_>>> {
        let project = project_of(&file.path);
        let mut tables: Vec<(&Node, PathBuf)> = (SERVER_TABLES.iter())
            .filter_map(|keys| keys.iter().try_fold(&self.root, |node, key| node.get(key)))
            .map(|table| (table, project.clone()))
            .collect();
        for project in self.root.get("projects").map_or(&[][..], Node::members) {
            tables
                .extend(project.node.get("mcpServers").map(|table| (table, (&project.key).into())));
        }
        // A plugin's `.mcp.json`, like many a README's snippet, is the bare table.
        if tables.is_empty() && self.root.members().iter().any(|member| is_server(&member.node)) {
            tables.push((&self.root, project.clone()));
        }

        let mut found: Vec<(&Member, &Path)> = Vec::new();
        for (table, project) in &tables {
            if !matches!(table.value, Value::Table(_)) {
                return Err(file.mistake(table.span.start, "the servers are not listed by name"));
            }
            let mut seen = HashSet::new();
            let last_of_each = table.members().iter().rev().filter(|entry| seen.insert(&entry.key));
            let entries = last_of_each.filter(|entry| matches!(entry.node.value, Value::Table(_)));
            found.extend(entries.map(|entry| (entry, project.as_path())));
        }
        for (last, parents) in SERVER_COMMANDS.iter().filter_map(|keys| keys.split_last()) {
            let command = parents
                .iter()
                .try_fold(&self.root, |node, key| node.get(key))
                .and_then(|it| it.member(last));
            found.extend(
                command
                    .filter(|it| it.node.text().is_some_and(|text| !text.is_empty()))
                    .map(|it| (it, project.as_path())),
            );
        }
        if found.is_empty() {
            return Err(self.no_servers(file));
        }
        found.sort_by_key(|(entry, _)| entry.key_start);

        let mut uses = HashMap::new();
        let (mut offset, mut line) = (0, 1);
        let raw = found.into_iter().map(|(entry, project)| {
            let count = *uses.entry(&entry.key).and_modify(|count| *count += 1).or_insert(1);
            let name =
                if count == 1 { entry.key.clone() } else { format!("{}-{count}", entry.key) };
            line += file.text[offset..entry.key_start].matches('\n').count();
            offset = entry.key_start;
            RawEntry { name, line, node: &entry.node, syntax: self.syntax, project: project.into() }
        });
        Ok(raw.collect())
    }

    fn no_servers(&self, file: &TextFile) -> Error {
        let keys = ["mcpServers", "mcp_servers", "servers"];
        let typo = self.root.members().iter().find_map(|member| {
            let key = likely(&member.key, keys).filter(|key| *key != member.key)?;
            let what = format_args!("unknown key `{}`, and no MCP server", member.key);
            Some(file.mistake(member.key_start, what).remedy(format!("`{key}` in its place")))
        });
        typo.unwrap_or_else(|| {
            Error::usage(format!("{} lists no MCP server", file.path.display()))
                .detail("servers are looked for under `mcpServers`, `mcp_servers` and `servers`")
        })
    }
}

impl RawEntry<'_> {
    /// For a remote server, a sentence that says so. Only the host is named: a URL may hold a key.
    pub fn remote(&self) -> Option<String> {
        let url = URL_KEYS.iter().find_map(|key| self.node.get(key)?.text())?;
        // Some clients start a command whatever the entry's `type` says.
        if self.node.get("command").and_then(Node::text).is_some_and(|it| !it.trim().is_empty()) {
            return None;
        }
        let host =
            url::Url::parse(url.trim()).ok().and_then(|url| url.host_str().map(String::from));
        let place = host.map(|host| format!(" at {host}")).unwrap_or_default();
        Some(format!("remote server{place}: its code does not run on this machine"))
    }

    /// The key of a further command, which the client runs outside any server.
    pub fn helper(&self) -> Option<&str> {
        let is_helper = |Member { key, node, .. }: &&Member| {
            let is_set = node.text().map_or(!matches!(node.value, Value::Null), |it| {
                !["", "true", "false"].contains(&it)
            });
            is_set
                && key != "command"
                && HELPER_ENDINGS.iter().any(|end| key.to_lowercase().ends_with(end))
        };
        self.node.members().iter().find(is_helper).map(|member| member.key.as_str())
    }

    /// Whether no client starts it. Only Codex, the one that reads TOML, is sure to heed the mark.
    pub fn is_disabled(&self) -> bool {
        self.syntax == Syntax::Toml
            && self.node.get("enabled").and_then(Node::text) == Some("false")
    }

    pub fn is_marked_disabled(&self) -> bool {
        let flag = |key| self.node.get(key).and_then(Node::text);
        flag("disabled") == Some("true") || flag("enabled") == Some("false")
    }

    /// The command and its arguments.
    pub fn command(&self) -> Result<Vec<String>, String> {
        let command = self.node.get("command").unwrap_or(self.node).text().map(str::trim);
        let command = command.filter(|command| !command.is_empty());
        let mut words = vec![command.ok_or("the entry has no `command` string and no `url`")?];
        if let Some(args) = self.node.get("args") {
            let items = args.items().ok_or("`args` is not a list")?;
            for item in items {
                words.push(item.text().ok_or("`args` holds something other than a string")?);
            }
        }
        Ok(words.into_iter().map(String::from).collect())
    }

    /// The names of the variables that the client passes on from its own environment.
    pub fn passed_on(&self) -> impl Iterator<Item = &str> {
        let items = self.node.get("env_vars").and_then(Node::items).unwrap_or_default();
        items.iter().filter_map(|item| item.text().or_else(|| item.get("name")?.text()))
    }

    /// The variables that the client sets. One whose value is kept elsewhere has none here.
    pub fn env(&self) -> Result<Vec<(String, Option<String>)>, String> {
        let mut env = Vec::new();
        if let Some(path) = self.node.get("envFile").and_then(Node::text) {
            let path = super::expand::Variables::of(self).path(path);
            env.extend(names_in_env_file(&path).into_iter().map(|name| (name, None)));
        }
        env.extend(self.passed_on().map(|name| (name.to_owned(), None)));
        let Some(table) = self.node.get("env") else { return Ok(env) };
        if table.text().is_some() || table.items().is_some_and(|items| !items.is_empty()) {
            return Err("`env` is not a table of names and values".into());
        }
        for Member { key, node, .. } in table.members() {
            match &node.value {
                Value::Null => {}
                Value::Text(value) => env.push((key.clone(), Some(value.clone()))),
                _ => return Err(format!("the value of {key} is not a string")),
            }
        }
        Ok(env)
    }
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

fn is_server(node: &Node) -> bool {
    URL_KEYS.iter().chain(&["command"]).any(|key| node.get(key).and_then(Node::text).is_some())
}

pub(crate) fn project_of(config: &Path) -> PathBuf {
    let mut folder = std::path::absolute(config).unwrap_or_else(|_| config.into());
    folder.pop();
    if CLIENT_FOLDERS.iter().any(|name| folder.ends_with(name)) {
        folder.pop();
    }
    folder
}
