//! Puts the proxy in front of a server in a config, and takes it away again.
//!
//! Wrapping moves the command's own literal into `args`, after `proxy FLAGS --`, and touches no other
//! byte. So comments and layout survive, and unwrapping restores the file exactly, with no saved state.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::config::{Config, Declared};
use super::document::{Node, Syntax};
use super::expand::Variables;
use super::launch::{Launch, program_name};
use super::paths;
use super::secrets::StandIns;
use crate::error::{Error, Result};
use crate::evidence::secrets::detect::places;
use crate::text::likely;
use crate::textfile::TextFile;

/// How the proxy is to be started.
pub struct Proxy {
    /// The detonate binary.
    pub program: PathBuf,
    /// The folder that gets an evidence folder for each server.
    pub evidence: PathBuf,
    /// Further flags of `detonate proxy`.
    pub flags: Vec<String>,
}

/// A config's new text, and what became of each chosen server.
pub struct Edited {
    /// The whole text.
    pub text: String,
    /// Each server's name and outcome.
    pub outcomes: Vec<(String, Outcome)>,
}

/// What became of one server.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It was changed. The notes say what the user should know.
    Changed(Vec<String>),
    /// It was already as asked, or is not a local server.
    Left(String),
    /// It should have been changed, and could not be.
    Refused(String),
}

/// Replacements for ranges of the text.
type Edits = Vec<(Range<usize>, String)>;

/// Wraps the servers called `names`, or all of them.
pub fn wrap(file: &TextFile, names: &[String], proxy: &Proxy) -> Result<Edited> {
    edit(file, names, |server, edits| {
        if let Some(reason) = server.remote() {
            return if names.is_empty() { Outcome::Left(reason) } else { Outcome::Refused(reason) };
        }
        if is_wrapped(server) {
            return Outcome::Left("already wrapped".into());
        }
        match flags_for(server, proxy) {
            Ok((flags, notes)) => {
                edits.extend(insertion(&file.text, server, &proxy.program, &flags));
                Outcome::Changed(notes)
            }
            Err(reason) => Outcome::Refused(StandIns::default().scrub("message", &reason)),
        }
    })
}

/// Unwraps the servers called `names`, or all of them.
pub fn unwrap(file: &TextFile, names: &[String]) -> Result<Edited> {
    edit(file, names, |server, edits| {
        if !is_wrapped(server) {
            return Outcome::Left("not wrapped".into());
        }
        let Some(removal) = removal(&file.text, server) else {
            return Outcome::Refused("the entry holds no other command to go back to".into());
        };
        edits.extend(removal);
        Outcome::Changed(Vec::new())
    })
}

fn edit(
    file: &TextFile,
    names: &[String],
    mut change: impl FnMut(&Declared, &mut Edits) -> Outcome,
) -> Result<Edited> {
    let config = Config::parse(file)?;
    let servers = config.servers(file)?;
    let known: Vec<&str> = servers.iter().map(|server| server.name.as_str()).collect();
    if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
        let mut error = Error::usage(format!("{} has no server `{name}`", file.path.display()));
        error.remedy = likely(name, known.iter().copied()).map(|near| format!("`{near}`"));
        return Err(error.detail(format!("it has: {}", known.join(", "))));
    }
    let mut edits = Edits::new();
    let chosen = servers.iter().filter(|server| names.is_empty() || names.contains(&server.name));
    let outcomes = chosen.map(|server| (server.name.clone(), change(server, &mut edits))).collect();
    edits.sort_by_key(|(range, _)| std::cmp::Reverse((range.start, range.end)));
    let mut edited = file.clone();
    for (range, replacement) in edits {
        edited.text.replace_range(range, &replacement);
    }
    Config::parse(&edited).map_err(|error| {
        Error::new("the edit would break the config, so it is unchanged").detail(error.message)
    })?;
    Ok(Edited { text: edited.text, outcomes })
}

fn is_wrapped(server: &Declared) -> bool {
    server.command().is_ok_and(|words| {
        program_name(&words[0]).starts_with("detonate") && words.iter().any(|word| word == "proxy")
    })
}

/// The proxy's flags for `server`, which pass on what the entry gave it, and notes on them.
fn flags_for(server: &Declared, proxy: &Proxy) -> Result<(Vec<String>, Vec<String>), String> {
    let variables = Variables::of(server);
    let command: Vec<_> = server.command()?.iter().map(|it| variables.expand_known(it)).collect();
    let launch = Launch::parse(&command, &variables.cwd(server)).map_err(|error| error.message)?;
    let (mut flags, mut notes) = (Vec::new(), Vec::new());
    let mut add = |flag: &str, value: String| {
        let is_new = !flags.chunks(2).any(|pair: &[String]| pair[1] == value);
        flags.extend([flag.to_owned(), value].into_iter().filter(|_| is_new));
        is_new
    };
    if !proxy.flags.iter().any(|flag| flag.split('=').next() == Some("--out")) {
        let folder = server.name.replace(|c: char| !c.is_alphanumeric() && c != '_', "-");
        let folder = proxy.evidence.join(folder).display().to_string();
        notes.push(format!("evidence goes to {folder}"));
        add("--out", folder);
    }
    // `docker run` names its own variables and mounts, which the proxy reads from it.
    if !launch.is_image() {
        let mut env = server.env()?;
        env.retain(|(name, _)| !paths::describes_the_host(name));
        for (name, _) in &env {
            add("--env", name.clone());
        }
        let args = paths::named_args(&launch.args).map(|(flag, _, value)| (flag, value.to_owned()));
        let values = (env.iter())
            .filter_map(|(name, value)| Some((&**name, variables.expand_known(value.as_ref()?))));
        for (name, path) in args.chain(values) {
            let is_secret = !places(name, &path).is_empty();
            if is_secret || !paths::is_host_path(name, &path) {
                continue;
            }
            let real = Path::new(&path);
            if real.is_relative() || real.parent().is_none() || !real.exists() || path.contains(':')
            {
                notes.push(format!("{path} is not in the sandbox; grant its folder with --mount"));
            } else if add("--mount", format!("{path}:{path}:rw")) {
                notes.push(format!("{path} is mounted, writable"));
            }
        }
    }
    if paths::named_args(&launch.args).any(|(flag, _, value)| !places(flag, value).is_empty()) {
        notes.push(
            "an argument looks like a secret; only those in `env` are masked in reports".into(),
        );
    }
    Ok(([flags, proxy.flags.clone()].concat(), notes))
}

/// An `args` that wrapping has to create starts like this, which tells unwrapping to remove it.
const CREATED_LIST: &str = "[ \"proxy\"";

fn insertion(text: &str, server: &Declared, program: &Path, flags: &[String]) -> Edits {
    let Some(command) = server.node.member("command") else { return Edits::new() };
    // A JSON string is a TOML string too.
    let quote = |word: &str| serde_json::Value::from(word).to_string();
    let words = ["proxy"].into_iter().chain(flags.iter().map(String::as_str)).chain(["--"]);
    let mut words: Vec<String> = words.map(quote).collect();
    words.push(text[command.node.span.clone()].to_owned());
    let at = |offset: usize| offset..offset;
    let args = match server.node.member("args").map(|args| (&args.node, args.node.items())) {
        Some((_, Some([first, ..]))) => {
            let gap = line_start(text, first.span.start).unwrap_or(" ");
            (at(first.span.start), words.iter().map(|word| format!("{word},{gap}")).collect())
        }
        Some((list, Some([]))) => (at(list.span.start + 1), words.join(", ")),
        Some((null, None)) => (null.span.clone(), format!("[{}]", words.join(", "))),
        None => {
            // In TOML the text before the key may be the rest of a dotted one: `files.command`.
            let line = text[..command.key_start].rfind('\n').map_or(0, |newline| newline + 1);
            let before = &text[line..command.key_start];
            let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
            let is_inline = text[server.node.span.clone()].starts_with('{');
            let key = match (server.syntax, line_start(text, command.key_start)) {
                (Syntax::Json, gap) => format!(",{}\"args\":", gap.unwrap_or(" ")),
                (Syntax::Toml, _) if is_inline => ", args =".to_owned(),
                (Syntax::Toml, _) => format!("{newline}{before}args ="),
            };
            (at(command.node.span.end), format!("{key} [ {} ]", words.join(", ")))
        }
    };
    vec![(command.node.span.clone(), quote(&program.to_string_lossy())), args]
}

fn removal(text: &str, server: &Declared) -> Option<Edits> {
    let (command, args) = (server.node.get("command")?, server.node.member("args")?);
    let items = args.node.items()?;
    let dashes = items.iter().position(|item| item.text() == Some("--"))?;
    let names_a_server = |item: &Node| item.text().is_some_and(super::launch::names_a_server);
    let original = items.get(dashes + 1).filter(|_| !items[..dashes].iter().any(names_a_server))?;
    let between = text.get(command.span.end..args.key_start);
    let was_created = text[args.node.span.clone()].starts_with(CREATED_LIST)
        && between.is_some_and(|between| !between.contains(['=', ':', '#', '/']));
    let removed = match items.get(dashes + 2) {
        Some(next) => items[0].span.start..next.span.start,
        None if was_created => command.span.end..args.node.span.end,
        None => {
            let after = text[original.span.end..].trim_start();
            let comma = after.strip_prefix(',').map(|rest| text.len() - rest.len());
            items[0].span.start..comma.unwrap_or(original.span.end)
        }
    };
    Some(vec![
        (command.span.clone(), text[original.span.clone()].to_owned()),
        (removed, String::new()),
    ])
}

/// The line break and indentation before `offset`, if nothing else is before it on its line.
fn line_start(text: &str, offset: usize) -> Option<&str> {
    let before = text[..offset].trim_end_matches([' ', '\t']).strip_suffix('\n')?;
    Some(&text[before.strip_suffix('\r').unwrap_or(before).len()..offset])
}
