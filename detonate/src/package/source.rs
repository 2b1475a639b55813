//! The SERVER argument: `npm:`, `pypi:`, `dir:` or `image:`.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

use crate::error::{Error, Result};

/// A name, then `@` and a version, range or tag. No colon or slash there: npm would read a URL or a path.
static NPM: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^((?:@[\w.~-]+/[\w~-]|[a-zA-Z0-9~])[\w.~-]*)(?:@([\w^~<>=*][\w.+^~<>=*| -]*))?$")
});

/// A name, extras, then `@VERSION` as uvx writes it, or specifiers as pip does.
static PYPI: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^([a-zA-Z0-9][\w.-]*)\s*(\[[\w., -]+\])?\s*",
        r"(?:@([\w.!+-]+)|((?:[<>]|[<>=!~]=)[\w.!+*<>=~, -]+))?$"
    ))
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// Where a server comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// A package from npm.
    Npm(Requirement),
    /// A package from PyPI.
    Pypi(Requirement),
    /// A folder of this host.
    Dir(PathBuf),
    /// A container image.
    Image(String),
}

/// A package, and which of its versions will do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requirement {
    /// Its name in the registry.
    pub name: String,
    /// Python's extras with their brackets, or nothing.
    pub extras: String,
    /// As it follows the name: `@1.2.3`, `==1.2.3`, `<2`, or nothing for the newest.
    pub versions: String,
}

impl Requirement {
    pub(super) fn npm(text: &str) -> Result<Self> {
        // npm takes these endings for a local archive.
        let archive = [".tgz", ".tar", ".tar.gz"].iter().any(|ending| text.ends_with(ending));
        let parts = NPM.captures(text).filter(|_| !archive).ok_or_else(|| {
            Error::usage(format!("`{text}` is not the name of a package in an npm registry"))
                .remedy("npm:NAME, npm:@SCOPE/NAME@VERSION, or dir:PATH -- COMMAND for local code")
        })?;
        let version = parts.get(2).map(|part| part.as_str()).filter(|tag| *tag != "latest");
        let versions = version.map(|version| format!("@{version}")).unwrap_or_default();
        Ok(Self { name: parts[1].to_owned(), extras: String::new(), versions })
    }

    pub(super) fn pypi(text: &str) -> Result<Self> {
        let archive = [".whl", ".zip", ".tgz", ".tar.gz"].iter().any(|end| text.ends_with(end));
        let parts = PYPI.captures(text).filter(|_| !archive).ok_or_else(|| {
            Error::usage(format!("`{text}` is not the name of a package in a Python index"))
                .remedy("pypi:NAME, pypi:NAME==VERSION, or dir:PATH -- COMMAND for local code")
        })?;
        let part = |index| parts.get(index).map_or("", |part| part.as_str()).replace(' ', "");
        let versions = match part(3).as_str() {
            "" | "latest" => part(4),
            version => format!("=={version}"),
        };
        Ok(Self { name: part(1), extras: part(2), versions })
    }

    /// Whether only one version will do.
    pub(super) fn is_pinned(&self) -> bool {
        static EXACT: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"^(@\d+\.\d+\.\d+([-+][\w.+-]+)?|===?[\w.!+-]+)$"));
        EXACT.is_match(&self.versions)
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.name, self.extras, self.versions)
    }
}

impl Source {
    /// A short name that is safe as one part of a path: `server-filesystem`.
    pub fn name(&self) -> String {
        let name = match self {
            Self::Npm(package) | Self::Pypi(package) => short_name(&package.name),
            Self::Dir(path) => {
                let path = path.canonicalize().unwrap_or_else(|_| path.clone());
                path.file_name().unwrap_or_default().to_string_lossy().into_owned()
            }
            Self::Image(image) => {
                let repository = image.split('@').next().unwrap_or_default();
                let last = repository.rsplit('/').next().unwrap_or_default();
                last.split(':').next().unwrap_or_default().to_owned()
            }
        };
        folder_name(&name)
    }

    /// The container image that the server brings.
    pub fn image(&self) -> Option<&str> {
        match self {
            Self::Image(image) => Some(image),
            _ => None,
        }
    }
}

/// Drops an npm scope, unless the rest says nothing: `@playwright/mcp` is `playwright-mcp`.
fn short_name(package: &str) -> String {
    match package.trim_start_matches('@').split_once('/') {
        Some((scope, name)) if name.split('-').all(|word| matches!(word, "mcp" | "server")) => {
            format!("{scope}-{name}")
        }
        Some((_, name)) => name.to_owned(),
        None => package.to_owned(),
    }
}

/// `text` as one harmless part of a path.
pub fn folder_name(text: &str) -> String {
    let plain = |c: char| if c.is_alphanumeric() || "._".contains(c) { c } else { '-' };
    let name: String = text.chars().take(60).map(plain).collect();
    match name.trim_matches(['.', '-']) {
        "" => "server".to_owned(),
        name => name.to_owned(),
    }
}

impl FromStr for Source {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once(':') {
            Some(("npm", package)) => Requirement::npm(package).map(Self::Npm),
            Some(("pypi", package)) => Requirement::pypi(package).map(Self::Pypi),
            Some(("dir", path)) if !path.is_empty() => Ok(Self::Dir(path.into())),
            Some(("image", image)) if !image.is_empty() => Ok(Self::Image(image.to_owned())),
            _ => {
                let remedy = if std::path::Path::new(text).is_dir() {
                    format!("dir:{text} -- COMMAND")
                } else if Requirement::npm(text).is_ok() {
                    format!("npm:{text} or pypi:{text}")
                } else {
                    "npm:NAME, pypi:NAME, dir:PATH -- COMMAND or image:REF".to_owned()
                };
                Err(Error::usage(format!("`{text}` does not say where the server comes from"))
                    .remedy(remedy))
            }
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Npm(package) => write!(f, "npm:{package}"),
            Self::Pypi(package) => write!(f, "pypi:{package}"),
            Self::Dir(path) => write!(f, "dir:{}", path.display()),
            Self::Image(image) => write!(f, "image:{image}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_are_normalised() {
        for (text, shown, name) in [
            ("npm:@scope/server-x@1.2.3", "npm:@scope/server-x@1.2.3", "server-x"),
            ("npm:@scope/mcp@latest", "npm:@scope/mcp", "scope-mcp"),
            ("npm:@_scope/_x", "npm:@_scope/_x", "_x"),
            ("pypi:some_tool[cli]@1.0", "pypi:some_tool[cli]==1.0", "some_tool"),
            ("pypi:tool >=1, <2", "pypi:tool>=1,<2", "tool"),
            ("image:host.test:5000/a/b:1", "image:host.test:5000/a/b:1", "b"),
        ] {
            let source: Source = text.parse().unwrap();
            assert_eq!((source.to_string().as_str(), source.name().as_str()), (shown, name));
        }
    }

    #[test]
    fn options_paths_and_urls_never_reach_a_package_manager() {
        for text in [
            "npm:--global",
            "npm:../x",
            "npm:user/repo",
            "npm:x@github:a/b",
            "npm:x@..",
            "npm:x.tgz",
            "pypi:-r",
            "pypi:x @ https://a.test/x.zip",
            "pypi:x.tar.gz",
            "pypi:",
            "plain",
        ] {
            assert!(text.parse::<Source>().is_err(), "{text}");
        }
    }

    #[test]
    fn only_one_version_is_a_pin() {
        let npm = |text| Requirement::npm(text).unwrap().is_pinned();
        let pypi = |text| Requirement::pypi(text).unwrap().is_pinned();
        assert!(npm("x@1.2.3-beta.1") && !npm("x@1.2") && !npm("x@next") && !npm("x"));
        assert!(pypi("x==0.1a8") && !pypi("x==1.*") && !pypi("x>=1"));
    }
}
