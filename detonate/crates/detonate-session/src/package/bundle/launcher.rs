//! Reads a bundle's command that begins with a *launcher*: a program such as npx or uv, which would
//! fetch something at each start. A sandbox has no network, so that is fetched beforehand.

use crate::package::{Request, Requirement, Source};
use detonate_evidence::error::{Error, Result};
use detonate_evidence::paths::{SERVER_DIR, file_name};

/// The options that change nothing of what runs, and those that take a value.
const SWITCHES: [&str; 9] =
    ["-y", "--yes", "-q", "--quiet", "--frozen", "--locked", "--no-dev", "--script", "--"];
const OPTIONS: [&str; 7] =
    ["--package", "-p", "--from", "--with", "--directory", "--project", "--python"];

/// What a command has its launcher fetch.
pub(super) enum Launcher {
    /// It has no launcher.
    None,
    /// A published package, with its arguments.
    Package(Box<Request>),
    /// The bundle's own dependencies, and `with`.
    Project { command: Vec<String>, with: Vec<String> },
}

impl Launcher {
    pub fn parse(words: &[String]) -> Result<Self> {
        let Some(program @ ("npx" | "uvx" | "uv")) = words.first().map(|it| file_name(it)) else {
            return Ok(Self::None);
        };
        let refusal = |what: &str| {
            Error::new(format!("the bundle starts {program} with {what}, which cannot be followed"))
                .remedy("unpack it, and use dir:PATH --install -- COMMAND")
        };
        let (mut words, mut options, mut runs) = (words[1..].iter(), Vec::new(), program != "uv");
        let first = loop {
            let word = words.next().ok_or_else(|| refusal("nothing to run"))?;
            let (name, value) = word.split_once('=').map_or((&**word, None), |(a, b)| (a, Some(b)));
            match name {
                "run" if !runs => runs = true,
                _ if SWITCHES.contains(&name) => {}
                _ if OPTIONS.contains(&name) => {
                    options.push((name, value.or_else(|| Some(words.next()?)).unwrap_or_default()));
                }
                "-m" | "--module" if runs => break word,
                _ if word.starts_with('-') || !runs => return Err(refusal(&format!("`{name}`"))),
                _ => break word,
            }
        };
        let values = |names: &'static [&str]| {
            options.iter().filter(|it| names.contains(&it.0)).map(|it| it.1)
        };
        let (with, rest): (_, Vec<_>) =
            (values(&["--with"]).map(str::to_owned).collect(), words.cloned().collect());
        if program == "uv" {
            let command =
                match values(&["--directory"]).next_back().filter(|_| !first.starts_with('/')) {
                    _ if first.starts_with('-') => vec!["python3".to_owned(), "-m".to_owned()],
                    _ if !first.ends_with(".py") => vec![first.clone()],
                    Some(folder) if folder != SERVER_DIR => {
                        vec!["python3".to_owned(), format!("{folder}/{first}")]
                    }
                    _ => vec!["python3".to_owned(), first.clone()],
                };
            return Ok(Self::Project { command: [command, rest].concat(), with });
        }
        let named =
            values(if program == "npx" { &["--package", "-p"] } else { &["--from"] }).next();
        let package = named.unwrap_or(first);
        let source = if program == "npx" {
            Source::Npm(Requirement::npm(package)?)
        } else {
            Source::Pypi(Requirement::pypi(package)?)
        };
        Ok(Self::Package(
            Request { bin: named.map(|_| first.clone()), with, ..Request::new(source, rest) }
                .into(),
        ))
    }
}
