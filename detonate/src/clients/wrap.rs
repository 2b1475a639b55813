//! *Wraps* a server in a client's config, so that the client starts `detonate proxy` in front of
//! it, and unwraps it again.
//!
//! The proxy is given flags that pass on the entry's variables and folders. Comments and layout
//! survive, and unwrapping restores the file byte for byte.

use std::path::{Path, PathBuf};

use super::config::{Config, RawEntry};
use super::expand::Variables;
use super::launch::{Launch, program_name};
use super::paths;
use super::secrets::SecretReplacer;
use super::splice::{Edits, insertion, removal};
use crate::error::{Error, Result};
use crate::evidence::secrets::detect::{named_args, places};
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

/// Wraps the servers called `names`, or all of them.
pub fn wrap(file: &TextFile, names: &[String], proxy: &Proxy) -> Result<Edited> {
    edit(file, names, |server, edits| {
        if let Some(reason) = server.remote() {
            return if names.is_empty() { Outcome::Left(reason) } else { Outcome::Refused(reason) };
        }
        if is_wrapped(server) {
            return Outcome::Left("already wrapped".into());
        }
        if server.node.text().is_some() {
            return Outcome::Refused(
                "it is a bare command line; move it under `mcpServers`".into(),
            );
        }
        match flags_for(server, proxy) {
            Ok((flags, notes)) => {
                edits.extend(insertion(&file.text, server, &proxy.program, &flags));
                Outcome::Changed(notes)
            }
            Err(reason) => Outcome::Refused(SecretReplacer::default().replace("message", &reason)),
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

/// The proxy's flags for `server`, which pass on what the entry gave it, and notes on them.
fn flags_for(server: &RawEntry, proxy: &Proxy) -> Result<(Vec<String>, Vec<String>), String> {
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
        env.retain(|(name, _)| !paths::is_host_variable(name));
        for (name, _) in &env {
            add("--env", name.clone());
        }
        let args = named_args(&launch.args).map(|(flag, _, value)| (flag, value.to_owned()));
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
    notes.extend(launch.omitted.iter().map(|omitted| format!("the proxy ignores {omitted}")));
    let registries = launch.expected.registries.iter();
    notes.extend(
        registries.map(|(key, _)| format!("the proxy ignores `{key}` in the project's .npmrc")),
    );
    Ok(([flags, proxy.flags.clone()].concat(), notes))
}
