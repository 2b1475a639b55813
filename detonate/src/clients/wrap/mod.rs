//! *Wraps* a server in a client's config, so that the client starts `detonate proxy` in front of
//! it, and unwraps it again.
//!
//! The proxy is given flags that pass on the entry's variables and folders. Comments and layout
//! survive, and unwrapping restores the file byte for byte.

mod flags;
mod mounts;
mod remote;
mod secrets;
mod splice;

use std::path::PathBuf;

use self::flags::Flags;
use self::splice::{Edits, apply, insertion, removal, with_timeout};
use super::config::Config;
use super::document::Syntax;
use super::entry::RawEntry;
use super::launch::{program_name, proxy_flags};
use super::secrets::SecretReplacer;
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
    /// Whether hosted servers are wrapped too.
    pub remote: bool,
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
                &plain,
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
    file: &TextFile,
    server: &RawEntry,
    earlier: Option<Flags>,
    (proxy, options): (&Proxy, &Options),
    is_named: bool,
    edits: &mut Edits,
) -> Outcome {
    let program = server.command().map(|words| program_name(&words[0])).unwrap_or_default();
    if let Some(remote) = server.remote().filter(|_| !options.remote) {
        let reason = format!("{remote}: --remote puts the proxy in front of it");
        return if is_named { Outcome::Refused(reason) } else { Outcome::Left(reason) };
    } else if is_wrapped(server) {
        return Outcome::Left(
            "it names its server to the proxy itself, so its flags are yours to edit".into(),
        );
    } else if server.node.text().is_some() {
        return Outcome::Refused("it is a bare command line; move it under `mcpServers`".into());
    } else if program.split(' ').next() == Some("wsl") {
        return Outcome::Refused(
            "a client on Windows cannot start detonate; put `detonate proxy --` after wsl's own options".into(),
        );
    }
    let wrapped = match server.url() {
        Some(_) => remote::wrap(&file.text, server, earlier, proxy, options),
        None => wrap_local(&file.text, server, earlier, proxy, options),
    };
    match wrapped {
        Ok((own, _)) if !is_reversible(file, server, &own) => Outcome::Refused(
            "the edit would not be safe in this layout; write the entry out in the usual one"
                .into(),
        ),
        Ok((own, notes)) => {
            edits.extend(own);
            Outcome::Changed(notes)
        }
        Err(reason) => Outcome::Refused(SecretReplacer::default().replace("message", &reason)),
    }
}

/// The edits, and what the user should know of them.
fn wrap_local(
    text: &str,
    server: &RawEntry,
    earlier: Option<Flags>,
    proxy: &Proxy,
    options: &Options,
) -> Result<(Edits, Vec<String>), String> {
    let Flags { words, mut notes } = Flags::for_entry(server, earlier, proxy, options)?;
    let mut edits = insertion(text, server, &proxy.program, &words);
    match with_timeout(text, server) {
        Ok(edit) => edits.extend(edit),
        Err(note) => notes.push(note),
    }
    Ok((edits, notes))
}

/// Whether `edits` wrap `server`, change no other entry's command, and can be undone exactly. YAML has too many
/// layouts to be sure of that without trying, and so has a hosted entry.
fn is_reversible(file: &TextFile, server: &RawEntry, edits: &Edits) -> bool {
    let commands = |file: &TextFile| {
        let config = Config::parse(file).ok()?;
        let all = config.servers(file).ok()?;
        let others = all.iter().filter(|it| it.name != server.name).map(RawEntry::command);
        let own = all.iter().find(|it| it.name == server.name)?;
        Some((
            own.command().unwrap_or_default(),
            others.collect::<Vec<_>>(),
            undoing(&file.text, own),
        ))
    };
    let attempt = || {
        let wrapped = apply(file, edits.clone())?;
        let ((before, others, _), (after, others_after, undo)) =
            (commands(file)?, commands(&wrapped)?);
        let is_undone = apply(&wrapped, undo?)?.text == file.text;
        Some(is_undone && after.ends_with(&before) && others == others_after)
    };
    server.syntax != Syntax::Yaml && server.url().is_none() || attempt() == Some(true)
}

/// The edits that unwrap `server`, if it has something to go back to.
fn undoing(text: &str, server: &RawEntry) -> Option<Edits> {
    remote::removal(text, server).or_else(|| removal(text, server))
}

/// Unwraps the servers called `names`, or all of them.
pub fn unwrap(file: &TextFile, names: &[String]) -> Result<Edited> {
    edit(file, names, |server, edits| {
        if !is_wrapped(server) {
            return Outcome::Left("not wrapped".into());
        }
        let Some(removal) = undoing(&file.text, server) else {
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
    let broken = || Error::new("the edit would break the config, so it is unchanged");
    let edited = apply(file, edits).ok_or_else(broken)?;
    Config::parse(&edited).map_err(|error| broken().detail(error.message))?;
    Ok(Edited { text: edited.text, outcomes })
}

fn is_wrapped(server: &RawEntry) -> bool {
    server.command().is_ok_and(|words| proxy_flags(&words).is_some())
}
