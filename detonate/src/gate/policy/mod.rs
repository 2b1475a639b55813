//! Reads the *policy file*, `detonate.toml`: settings for each server, and the exceptions that
//! accept reviewed findings.
//!
//! A *grant* is a setting that hands the server something of the host's, such as a mount or a
//! variable. A file that was only found in the working directory may be a stranger's, so grants
//! count only if `--policy` names the file.

mod settings;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use serde::Deserialize;

pub use self::settings::{Call, Settings};
use crate::error::{Error, Result};
use crate::text::likely;
pub use crate::textfile::POLICY as DEFAULT_FILE;
use crate::textfile::TextFile;

/// A policy file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    defaults: Settings,
    servers: BTreeMap<String, Settings>,
    #[serde(skip)]
    origin: Origin,
}

#[derive(Clone, Debug, Default)]
enum Origin {
    #[default]
    NoFile,
    /// Found in the working directory, which may be a stranger's checkout.
    Found,
    /// Named by `--policy`.
    Named(Box<Path>),
}

impl Policy {
    /// Reads the file that `--policy` names, or else `detonate.toml` if there is one.
    pub fn load(flag: Option<&Path>) -> Result<Self> {
        let (path, origin) = match flag {
            Some(path) => (path, Origin::Named(path.into())),
            None if Path::new(DEFAULT_FILE).is_file() => (Path::new(DEFAULT_FILE), Origin::Found),
            None => return Ok(Self::default()),
        };
        Ok(Self { origin, ..Self::parse(&TextFile::read(path)?)? })
    }

    /// Parses `file`. The result grants nothing, as only [`Policy::load`] knows who named it.
    pub fn parse(file: &TextFile) -> Result<Self> {
        toml::from_str(&file.text).map_err(|error| toml_mistake(file, &error))
    }

    /// The settings of the server called `name`, which the user gave as `source`.
    ///
    /// They are `[defaults]`, then the tables for its name, its source with no version, and its source.
    pub fn server(&self, name: &str, source: &str) -> Settings {
        let package = without_version(source);
        let bare = package.split_once(':').map_or(package, |(_, bare)| bare);
        let mut keys = vec![name, bare, package, source];
        keys.dedup();
        let tables: Vec<_> = keys.iter().filter_map(|key| self.servers.get(*key)).collect();
        if tables.is_empty()
            && let Some(near) = likely(name, self.servers.keys().map(String::as_str))
        {
            log::warn!("the policy has a table for `{near}`, but none for this server, `{name}`");
        }
        let mut settings =
            tables.into_iter().cloned().fold(self.defaults.clone(), Settings::overridden_by);
        settings.drop_expired(&humantime::format_rfc3339(SystemTime::now()).to_string());
        if let Origin::Named(path) = &self.origin {
            settings.resolve_paths(path);
            return settings;
        }
        let dropped = settings.drop_grants();
        if !dropped.is_empty() {
            let keys = dropped.join(", ");
            log::warn!(
                "{DEFAULT_FILE}: ignoring {keys}; to grant them, add --policy {DEFAULT_FILE}"
            );
        }
        if settings != Settings::default() {
            log::info!("using the settings for {name} in {DEFAULT_FILE}");
        }
        settings
    }
}

/// `npm:a@1` as `npm:a`, `pypi:a==1` as `pypi:a`, and `image:a:1` as `image:a`.
pub fn without_version(source: &str) -> &str {
    let Some((kind, rest)) = source.split_once(':') else { return source };
    let last_part = rest.rfind('/').map_or(0, |slash| slash + 1);
    let end = match kind {
        "npm" => rest.rfind('@').filter(|at| *at > 0),
        "pypi" => rest.find(['=', '<', '>', '~', '!', '[', '@']),
        "image" => rest[last_part..].find([':', '@']).map(|at| last_part + at),
        "git" | "mcpb" => rest.find('#'),
        _ => None,
    };
    end.map_or(source, |end| &source[..kind.len() + 1 + end])
}

/// Describes a TOML error, with its line and, for an unknown key or value, the likely one.
pub(super) fn toml_mistake(file: &TextFile, error: &toml::de::Error) -> Error {
    let offset = error.span().map_or(0, |span| span.start);
    let message = error.message();
    // serde gives the choices only as text: "unknown field `x`, expected one of `a`, `b`".
    let unknown = [("unknown field `", "key"), ("unknown variant `", "value")]
        .into_iter()
        .find_map(|(start, noun)| Some((noun, message.strip_prefix(start)?.split_once("`, ")?)));
    let Some((noun, (word, expected))) = unknown else {
        return file.mistake(offset, message.replace("missing field", "missing key"));
    };
    let choices = || expected.split('`').skip(1).step_by(2);
    let error = file.mistake(offset, format_args!("unknown {noun} `{word}`")).detail(expected);
    match likely(word, choices()) {
        Some(choice) => error.remedy(format!("`{choice}` in place of `{word}`")),
        None if choices().eq(["defaults", "servers"]) => {
            error.remedy("put it under [defaults] or [servers.NAME]")
        }
        None => error,
    }
}
