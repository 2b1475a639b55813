//! Reads the servers in an MCP client's config, so that they can be scanned, and puts the proxy in
//! front of them.
//!
//! An *entry* is one server of a config. A config may be a stranger's, and holds real secrets. So
//! before an entry is scanned, its secrets are replaced with canaries and the host's paths with the
//! sandbox's.

mod config;
pub(crate) mod discover;
mod document;
mod entry;
mod expand;
pub(crate) mod hosted;
mod launch;
mod paths;
mod secrets;
mod state;
#[cfg(test)]
mod tests;
pub mod wrap;

use std::collections::BTreeMap;
use std::path::Path;

use self::config::Config;
pub(crate) use self::config::project_of;
use self::entry::RawEntry;
use self::expand::Variables;
pub use self::hosted::Hosted;
pub use self::launch::Launch;
pub(crate) use self::paths::is_too_wide;
pub(crate) use self::secrets::SecretReplacer;
pub(crate) use self::state::state_folder;
use crate::error::{Error, Result};
use crate::evidence::Canary;
use crate::evidence::paths::SERVER_DIR;
use crate::package::Expected;
use crate::textfile::TextFile;

/// One server of a config.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its name, made unique within the file.
    pub name: String,
    /// The line that names it.
    pub line: usize,
    /// Whether the client runs it on this machine. Not scanning such a server is a gap.
    pub is_local: bool,
    /// How to scan it, or why that cannot be done. The reason holds no secret.
    pub server: Result<Server, String>,
    /// If the client contacts it over HTTP: how, or what is wrong with the entry.
    pub hosted: Option<Result<Hosted, String>>,
}

/// A server as a scan runs it. It holds no real secret, and no path of the host's but those of its code.
#[derive(Clone, Debug, Default)]
pub struct Server {
    /// `npm:`, `pypi:`, `image:` or `dir:`, as on the command line.
    pub source: String,
    /// What follows `--`.
    pub args: Vec<String>,
    /// The package's executable.
    pub bin: Option<String>,
    /// Further dependencies.
    pub with: Vec<String>,
    /// Whether a folder's dependencies are to be installed.
    pub install: bool,
    /// `HOST:GUEST` for a virtual environment that lies outside its folder.
    pub mounts: Vec<String>,
    /// The Python and the registries that its launcher would use.
    pub expected: Expected,
    /// Its variables.
    pub env: BTreeMap<String, String>,
    /// The canaries that took the place of secrets in `env` and `args`.
    pub canaries: Vec<Canary>,
    /// How this differs from what the client would run.
    pub notes: Vec<String>,
}

/// The servers of the config at `path`, in the file's order.
pub fn read(path: &Path) -> Result<Vec<Entry>> {
    parse(&TextFile::read(path)?)
}

/// The servers of a config that has been read already.
pub fn parse(file: &TextFile) -> Result<Vec<Entry>> {
    Ok(Config::parse(file)?.servers(file)?.iter().map(entry).collect())
}

/// As [`read`], for a file that need not list any server.
pub(crate) fn read_any(path: &Path) -> Result<Vec<Entry>> {
    // Opening a FIFO would block.
    if path.metadata().is_ok_and(|status| !status.is_file() && !status.is_dir()) {
        return Err(Error::usage(format!("{} is not a file", path.display())));
    }
    let file = TextFile::read(path)?;
    // In a file of settings, a table with a `command` or a `url` may be anything.
    Ok(Config::parse(&file)?
        .entries(&file, path.ends_with(".mcp.json"))?
        .iter()
        .map(entry)
        .collect())
}

fn entry(raw: &RawEntry) -> Entry {
    let hosted = Hosted::of(raw).filter(|_| !raw.is_disabled() && raw.helper().is_none());
    let server = match hosted {
        Some(_) => Err(format!(
            "{}: its code does not run on this machine; --remote checks what it tells a model",
            raw.remote().unwrap_or("remote server".to_owned())
        )),
        None => for_scan(raw),
    };
    let is_local = !raw.is_disabled() && hosted.is_none();
    Entry { name: raw.name.clone(), line: raw.line, is_local, server, hosted }
}

fn for_scan(raw: &RawEntry) -> Result<Server, String> {
    if raw.is_disabled() {
        return Err("disabled in the config".into());
    } else if let Some(key) = raw.helper() {
        return Err(format!(
            "the client runs its `{key}` on this machine, and that is no MCP server; \
             try: review that command, or run it under `detonate strace`"
        ));
    }
    let mut secrets = SecretReplacer::default();
    let variables = Variables::of(raw);
    let mut expand = |text: &str| variables.expand(text, &mut |name| secrets.for_unknown(name));
    let command: Vec<String> = raw.command()?.iter().map(|word| expand(word)).collect();
    let configured: BTreeMap<String, Option<String>> = (raw.env()?.into_iter())
        .map(|(name, value)| (name, value.as_deref().map(&mut expand)))
        .collect();
    let cwd = variables.cwd(raw);
    let set = configured.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
    let launch = Launch::parse_in(&command, &cwd, set.collect()).and_then(|mut launch| {
        // What Codex passes on from its own environment is the user's.
        let is_set = |(name, value): &(String, Option<String>)| {
            value.is_some() || !raw.passed_on().any(|it| it == name)
        };
        for (name, written) in raw.env().unwrap_or_default().into_iter().filter(is_set) {
            let value = written.map(|text| variables.expand_known(&text));
            launch.take_variable(&name, value.as_deref(), &cwd);
        }
        if [&launch.source].into_iter().chain(&launch.with).any(|it| secrets.stands_in(it)) {
            return Err(Error::usage("a variable with no default chooses the package")
                .remedy("name the package in the config"));
        } else if hosted::is_url(&launch.source) {
            return Err(Error::usage("another command starts the proxy for a hosted server")
                .remedy("scan that server by its URL"));
        }
        launch.check_whole().map(|()| launch)
    });
    let launch = launch.map_err(|error| {
        let remedy = error.remedy.map(|remedy| format!("; try: {remedy}")).unwrap_or_default();
        secrets.replace("message", &(error.message + &remedy))
    })?;

    // A container gets only the variables that its `docker run` names.
    let mut env = if launch.is_image() { BTreeMap::new() } else { configured.clone() };
    for setting in &launch.env {
        match setting.split_once('=') {
            Some((name, value)) => env.insert(name.into(), Some(value.into())),
            None => env.insert(setting.clone(), configured.get(setting).cloned().flatten()),
        };
    }
    let mut paths = paths::PathRewriter::new(&launch);
    let is_translated =
        |value: &Option<String>| value.as_ref().is_some_and(|it| it.starts_with(SERVER_DIR));
    let env = (env
        .into_iter()
        .filter(|(name, value)| !paths::is_host_variable(name) || is_translated(value)))
    .map(|(name, value)| {
        let value = match value {
            Some(value) => paths.value(&name, &secrets.replace(&name, &value)),
            None => secrets.for_unknown(&name),
        };
        (name, value)
    })
    .collect();
    let args = paths.args(&secrets.replace_in_args(&launch.args));
    let mut notes = paths.notes();
    let canaries = secrets.used_in(args.iter().chain(BTreeMap::values(&env)));
    notes.extend(canaries.iter().map(|canary| format!("a canary stands in for {}", canary.name)));
    notes.extend(
        raw.is_marked_disabled()
            .then(|| "it is marked as disabled, which some clients ignore".to_owned()),
    );
    let is_venv = |mount: &&String| {
        let host = mount.strip_suffix(&format!(":{}", launch::VENV_DIR));
        launch.folder().is_some()
            && host.is_some_and(|host| launch::Venv::at(host.as_ref()).is_some())
    };
    let mounts = launch.mounts.iter().filter(is_venv).cloned().collect();
    let Launch { source, bin, with, install, expected, .. } = launch;
    Ok(Server { source, args, bin, with, install, mounts, expected, env, canaries, notes })
}
