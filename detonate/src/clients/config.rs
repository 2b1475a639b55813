//! Finds the tables of servers in a config, wherever each client keeps them.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::document::{Member, Node, Syntax};
use super::entry::{RawEntry, body_of};
use crate::error::{Error, Result};
use crate::text::likely;
use crate::textfile::TextFile;

/// The keys that lead to a table of servers.
const SERVER_TABLES: &[&[&str]] = &[
    &["mcpServers"],                 // Claude, Cline, Cursor, Gemini, Windsurf
    &["mcp_servers"],                // Codex
    &["servers"],                    // VS Code: mcp.json
    &["mcp", "servers"],             // VS Code: settings.json; opencode 2
    &["mcp.servers"],                // VS Code, with a dotted key
    &["settings", "mcp", "servers"], // VS Code: a workspace file
    &["customizations", "vscode", "mcp", "servers"], // devcontainer.json
    &["context_servers"],            // Zed
    &["amp.mcpServers"],             // Amp
    &["settings", "amp.mcpServers"], // Amp, in a workspace file
];
/// The tables of opencode and Goose. They hold other things too: settings, and the client's own extensions.
const MIXED_TABLES: [&str; 2] = ["mcp", "extensions"];
/// The keys that lead to a command line which Gemini starts as a server.
const SERVER_COMMANDS: [&[&str]; 2] = [&["mcp", "serverCommand"], &["mcpServerCommand"]];
/// Folders that hold a project's config, and so are not the project.
const CLIENT_FOLDERS: &str =
    ".amp .claude .cline .codex .cursor .devcontainer .gemini .opencode .vscode .windsurf .zed";

/// A parsed config.
pub(super) struct Config {
    syntax: Syntax,
    root: Node,
}

impl Config {
    pub fn parse(file: &TextFile) -> Result<Self> {
        let syntax = Syntax::of(file);
        Ok(Self { syntax, root: syntax.parse(file)? })
    }

    /// Every entry, in the file's order. A config with none is a mistake.
    pub fn servers(&self, file: &TextFile) -> Result<Vec<RawEntry<'_>>> {
        let entries = self.entries(file, true)?;
        if !entries.is_empty() {
            return Ok(entries);
        }
        // A README's snippet may be one entry, with no name.
        let (node, project) = (&self.root, project_of(&file.path));
        let body = body_of(node).ok_or_else(|| self.no_servers(file))?;
        let stem = file.path.file_stem().unwrap_or_default().to_string_lossy();
        let (name, line) =
            (node.string("name").unwrap_or(&stem).into(), file.line(node.span.start));
        Ok(vec![RawEntry { name, line, node, body, syntax: self.syntax, project }])
    }

    /// Every entry, if there is any. `may_be_bare` tells whether the whole file may be the table of servers.
    pub fn entries(&self, file: &TextFile, may_be_bare: bool) -> Result<Vec<RawEntry<'_>>> {
        let project = project_of(&file.path);
        let mut tables: Vec<(&Node, PathBuf)> = (SERVER_TABLES.iter())
            .filter_map(|keys| self.at(keys))
            .map(|table| (table, project.clone()))
            .collect();
        for project in self.root.get("projects").map_or(&[][..], Node::members) {
            tables
                .extend(project.node.get("mcpServers").map(|table| (table, (&project.key).into())));
        }
        let mut found: Vec<(&Member, &Path)> = Vec::new();
        for (table, project) in &tables {
            if !table.is_table() {
                return Err(file.mistake(table.span.start, "the servers are not listed by name"));
            }
            // In opencode, a server may itself be called `servers`.
            let is_entry = |it: &&Member| is_server(it) || body_of(table).is_none();
            found.extend(tables_in(table).filter(is_entry).map(|it| (it, project.as_path())));
        }
        let mixed = MIXED_TABLES.iter().filter_map(|key| self.root.get(key));
        found.extend(mixed.flat_map(tables_in).filter(is_server).map(|it| (it, &*project)));
        // A plugin's `.mcp.json`, like many a README's snippet, is the bare table.
        let may_be_bare = may_be_bare && tables.is_empty() && found.is_empty();
        if may_be_bare && tables_in(&self.root).any(|it| is_server(&it)) {
            found.extend(tables_in(&self.root).map(|it| (it, &*project)));
        }
        for (last, parents) in SERVER_COMMANDS.iter().filter_map(|keys| keys.split_last()) {
            let table = self.at(parents).filter(|table| table.string(last).is_some());
            found.extend(table.and_then(|it| it.member(last)).map(|it| (it, &*project)));
        }
        found.sort_by_key(|(entry, _)| entry.key_span.start);

        let mut uses = HashMap::new();
        let (mut offset, mut line) = (0, 1);
        let raw = found.into_iter().map(|(Member { key, key_span, node }, project)| {
            let count = *uses.entry(key).and_modify(|count| *count += 1).or_insert(1);
            let name = if count == 1 { key.clone() } else { format!("{key}-{count}") };
            line += file.text[offset..key_span.start].matches('\n').count();
            offset = key_span.start;
            let body = body_of(node).unwrap_or(node);
            RawEntry { name, line, node, body, syntax: self.syntax, project: project.into() }
        });
        Ok(raw.collect())
    }

    fn at(&self, keys: &[&str]) -> Option<&Node> {
        keys.iter().try_fold(&self.root, |node, key| node.get(key))
    }

    fn no_servers(&self, file: &TextFile) -> Error {
        let keys = ["mcpServers", "mcp_servers", "servers", "context_servers", "amp.mcpServers"];
        let typo = self.root.members().iter().find_map(|member| {
            let key = likely(&member.key, keys).filter(|key| *key != member.key)?;
            let what = format_args!("unknown key `{}`, and no MCP server", member.key);
            Some(file.mistake(member.key_span.start, what).remedy(format!("`{key}` in its place")))
        });
        typo.unwrap_or_else(|| {
            let keys = [&keys[..], &MIXED_TABLES].concat().join("`, `");
            Error::usage(format!("{} lists no MCP server", file.path.display()))
                .detail(format!("servers are looked for under `{keys}`"))
        })
    }
}

/// The members of `table` that are tables. Of two with one name, the last counts.
fn tables_in(table: &Node) -> impl Iterator<Item = &Member> {
    let mut seen = HashSet::new();
    let last_of_each = table.members().iter().rev().filter(move |entry| seen.insert(&entry.key));
    last_of_each.filter(|entry| entry.node.is_table())
}

fn is_server(entry: &&Member) -> bool {
    body_of(&entry.node).is_some() || entry.node.string("type") == Some("inline_python")
}

pub(crate) fn project_of(config: &Path) -> PathBuf {
    let mut folder = std::path::absolute(config).unwrap_or_else(|_| config.into());
    folder.pop();
    if CLIENT_FOLDERS.split(' ').any(|name| folder.ends_with(name)) {
        folder.pop();
    }
    folder
}
