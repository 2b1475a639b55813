//! Readies a list of servers for ConfigMaps: without its comments, with no secret, and in parts that fit.

use std::sync::LazyLock;

use regex::Regex;

use crate::error::{Error, Result};
use crate::evidence::secrets::detect::{argument_name, named_args};
use crate::evidence::secrets::is_secret;
use crate::textfile::TextFile;

/// `kubectl apply` keeps a copy of an object in an annotation, which holds 256 KiB as JSON.
const PART_BYTES: usize = 100 << 10;

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{\w+\}").expect("the pattern is valid"));

pub(super) struct List {
    /// Joined, they are the list. Each server keeps the number of its line.
    pub parts: Vec<String>,
    pub servers: usize,
}

impl List {
    pub fn read(file: &TextFile) -> Result<Self> {
        let mut list = Self { parts: vec![String::new()], servers: 0 };
        for (number, line) in
            (1..).zip(file.text.replace("\r\n", "\n").split_terminator(['\n', '\r']))
        {
            let mistake =
                |what: &str| Error::usage(format!("{}:{number}: {what}", file.path.display()));
            let words = shlex::split(line).ok_or_else(|| mistake("a quote is not closed"))?;
            if let Some(name) = secret_among(&words) {
                return Err(mistake(&format!("the value of {name} looks like a secret, and a manifest must hold none"))
                    .remedy(
                        "--env KEY in the list, with --env-secret NAME; or keep the whole list in a Secret, \
                         with --list-secret NAME",
                    ));
            }
            let line = shlex::try_join(words.iter().map(String::as_str))
                .map_err(|_| mistake("it has a NUL byte"))?;
            if line.len() > PART_BYTES {
                return Err(mistake("the line is over 100 KiB").remedy("--list-secret NAME"));
            }
            match list.parts.last_mut().filter(|part| part.len() + line.len() <= PART_BYTES) {
                Some(part) => part.extend([&line, "\n"]),
                None => list.parts.push(line + "\n"),
            }
            list.servers += usize::from(!words.is_empty());
        }
        if list.servers == 0 {
            return Err(Error::usage(format!("{} names no server", file.path.display()))
                .remedy("a list has one SERVER on each line, such as npm:NAME -- ARGS"));
        }
        Ok(list)
    }
}

/// What to call the first secret that is written out in a command's `words`.
pub(super) fn secret_among(words: &[String]) -> Option<&str> {
    let own = words.iter().position(|word| word == "--").unwrap_or(words.len());
    let mut named = named_args(words).enumerate().filter_map(|(place, (option, _, value))| {
        match option {
            _ if place > own => Some((argument_name(option), value)),
            "--env" => value.split_once('='),
            "--header" => value.split_once(':'),
            "--call" => value.split_once('=').map(|(_, arguments)| ("--call", arguments)),
            // The name of a package, a commit and a digest look random too.
            _ => Some(("the URL", value.split('#').next()?)).filter(|_| value.contains("://")),
        }
    });
    // A variable's value comes only in the Pod.
    let is_written = |&(name, value): &(&str, &str)| {
        let literal = VARIABLE.replace_all(value, "0");
        is_secret(name, literal.trim().trim_start_matches("Bearer ").trim_start_matches("Basic "))
    };
    named.find(is_written).map(|(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_secret_that_is_written_out_counts() {
        for (line, expected) in [
            ("npm:a --env API_KEY=made-up-1", Some("API_KEY")),
            ("npm:a --env=DB=postgres://me:made-up-1@db.test/a", Some("DB")),
            ("npm:a -- --token made-up-1", Some("--token")),
            ("npm:a --call 'login={\"password\": \"made-up-1\"}'", Some("--call")),
            (
                "https://a.test/mcp --header 'Authorization: Bearer made-up-1'",
                Some("Authorization"),
            ),
            ("https://a.test/mcp?api_key=made-up-1", Some("the URL")),
            ("git:https://me:made-up-1@a.test/a.git", Some("the URL")),
            ("npm:a --env API_KEY --env REGION=north -- --port 8000 /sandbox-data", None),
            ("https://a.test/mcp?api_key=${KEY} --header 'Authorization: Bearer ${KEY}'", None),
            ("npm:@a1B2c3D4e5F6g7H8i9/mcp --name a1B2c3D4e5F6g7H8i9", None),
            ("git:https://a.test/a.git#0123456789abcdef0123456789abcdef01234567", None),
            ("--secret API_KEY@api.a.test --idle 2s", None),
        ] {
            assert_eq!(secret_among(&shlex::split(line).unwrap()), expected, "{line}");
        }
    }
}
