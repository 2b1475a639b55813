//! Parses the command line's SERVER argument, which says where a server comes from: `npm:`,
//! `pypi:`, `git:`, `mcpb:`, `manifest:`, `dir:` or `image:`. It also derives the short name that
//! the server's output folder gets.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::{Bundle, Manifest, Repository, Requirement};
use detonate_evidence::error::{Error, Result};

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
    /// A git repository.
    Git(Repository),
    /// An MCP bundle.
    Bundle(Bundle),
    /// An entry in the MCP registry's format.
    Manifest(Manifest),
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
            Self::Git(repository) => repository.name(),
            Self::Bundle(bundle) => bundle.name(),
            Self::Manifest(manifest) => manifest.name(),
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
            Self::Manifest(manifest) => manifest.source().image(),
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

/// A manifest's file is read here.
impl FromStr for Source {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once(':') {
            Some(("npm", package)) => Requirement::npm(package).map(Self::Npm),
            Some(("pypi", package)) => Requirement::pypi(package).map(Self::Pypi),
            Some(("dir", path)) if !path.is_empty() => Ok(Self::Dir(path.into())),
            Some(("image", image)) if !image.is_empty() => Ok(Self::Image(image.to_owned())),
            Some(("git", rest)) if rest.starts_with("//") => Repository::parse(text).map(Self::Git),
            Some(("git", repository)) => Repository::parse(repository).map(Self::Git),
            Some(("mcpb", bundle)) => Bundle::parse(bundle).map(Self::Bundle),
            Some(("manifest", file)) if !file.is_empty() => {
                Manifest::read(file).map(Self::Manifest)
            }
            _ => {
                let remedy = if std::path::Path::new(text).is_dir() {
                    format!("dir:{text} -- COMMAND")
                } else if text.ends_with(".mcpb") || text.ends_with(".dxt") {
                    format!("mcpb:{text}")
                } else if text.ends_with(".json") {
                    format!("manifest:{text}, or --config {text}")
                } else if text.ends_with(".git")
                    || text.starts_with("git") && text.contains([':', '/'])
                {
                    format!("git:{text}")
                } else if Requirement::npm(text).is_ok() {
                    format!("npm:{text} or pypi:{text}")
                } else {
                    "npm:NAME, pypi:NAME, git:URL, mcpb:FILE, manifest:FILE, dir:PATH -- COMMAND or image:REF".to_owned()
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
            Self::Git(repository) => write!(f, "git:{repository}"),
            Self::Bundle(bundle) => write!(f, "mcpb:{bundle}"),
            Self::Manifest(manifest) => write!(f, "manifest:{manifest}"),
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
    fn a_source_must_name_its_kind() {
        for text in ["plain", "npm:", "pypi:", "dir:", "image:", "git:", "mcpb:", "manifest:"] {
            assert!(text.parse::<Source>().is_err(), "{text}");
        }
    }
}
