//! *Wraps* a server in a client's config, so that the client starts `detonate proxy` in front of
//! it, and unwraps it again.
//!
//! The proxy is given flags that pass on the entry's variables and folders. Comments and layout
//! survive, and unwrapping restores the file byte for byte.

mod flags;
mod mounts;
mod secrets;

use std::path::PathBuf;

use self::flags::Flags;
use super::config::{Config, RawEntry};
use super::launch::program_name;
use super::secrets::SecretReplacer;
use super::splice::{Edits, insertion, removal, with_timeout};
use crate::error::{Error, Result};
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

/// The choices that [`Proxy`] does not hold.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    /// The folder of locks, or the one server's lock.
    pub locks: Option<PathBuf>,
    /// Whether a team may commit the config, so that its paths must be relative.
    pub is_shared: bool,
    /// Whether [`Proxy::evidence`] is the user's state folder, which the proxy can find by itself.
    pub is_default_evidence: bool,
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

/// Wraps the servers called `names`, or all of them. One that is wrapped already gets its flags anew.
pub fn wrap(file: &TextFile, names: &[String], proxy: &Proxy) -> Result<Edited> {
    wrap_with(file, names, proxy, &Options::default())
}

pub(crate) fn wrap_with(
    file: &TextFile,
    names: &[String],
    proxy: &Proxy,
    options: &Options,
) -> Result<Edited> {
    let config = Config::parse(file)?;
    let servers = config.servers(file)?;
    let earlier =
        |name: &str| servers.iter().find(|it| it.name == name).and_then(Flags::of_wrapped);
    // What cannot be wrapped again must stay as it is, so each entry is tried before any is changed.
    let attempt = |names: &[String]| {
        let mut plain = file.clone();
        plain.text = unwrap(file, names)?.text;
        edit(&plain, names, |server, edits| {
            wrap_entry(
                &plain.text,
                server,
                earlier(&server.name),
                (proxy, options),
                !names.is_empty(),
                edits,
            )
        })
    };
    let Edited { mut outcomes, .. } = attempt(names)?;
    let changed = outcomes.iter().filter(|(_, outcome)| matches!(outcome, Outcome::Changed(_)));
    let changed: Vec<String> = changed.map(|(name, _)| name.clone()).collect();
    let text = if changed.is_empty() { file.text.clone() } else { attempt(&changed)?.text };
    if text == file.text {
        let unchanged = outcomes.iter_mut().filter(|(name, _)| changed.contains(name));
        unchanged.for_each(|(_, outcome)| *outcome = Outcome::Left("already wrapped".into()));
    }
    Ok(Edited { text, outcomes })
}

fn wrap_entry(
    text: &str,
    server: &RawEntry,
    earlier: Option<Flags>,
    (proxy, options): (&Proxy, &Options),
    is_named: bool,
    edits: &mut Edits,
) -> Outcome {
    if let Some(reason) = server.remote() {
        return if is_named { Outcome::Refused(reason) } else { Outcome::Left(reason) };
    } else if is_wrapped(server) {
        return Outcome::Left(
            "it names its server to the proxy itself, so its flags are yours to edit".into(),
        );
    } else if server.node.text().is_some() {
        return Outcome::Refused("it is a bare command line; move it under `mcpServers`".into());
    }
    match Flags::for_entry(server, earlier, proxy, options) {
        Ok(Flags { words, mut notes }) => {
            edits.extend(insertion(text, server, &proxy.program, &words));
            match with_timeout(text, server) {
                Ok(edit) => edits.extend(edit),
                Err(note) => notes.push(note),
            }
            Outcome::Changed(notes)
        }
        Err(reason) => Outcome::Refused(SecretReplacer::default().replace("message", &reason)),
    }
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
    mut change: impl FnMut(&RawEntry, &mut Edits) -> Outcome,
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

fn is_wrapped(server: &RawEntry) -> bool {
    server.command().is_ok_and(|words| {
        program_name(&words[0]).starts_with("detonate") && words.iter().any(|word| word == "proxy")
    })
}
