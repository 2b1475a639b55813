//! Splits a shell command, such as the argument of `sh -c`, into words. A script that does more
//! than start one program is refused, since a scan would leave the rest of it out.

use std::sync::LazyLock;

use regex::Regex;

use crate::error::{Error, Result};

/// Whether `word` is `NAME=VALUE`.
pub(super) fn is_assignment(word: &str) -> bool {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    word.split_once('=').is_some_and(|(name, _)| !name.is_empty() && is_name(name))
}

/// The words of a shell command that runs one program, perhaps after `cd FOLDER &&`.
pub(super) fn split(script: &str) -> Result<Vec<String>> {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"\\.|'[^']*'|"(?:[^"\\]|\\.)*""#).expect("the pattern is valid")
    });
    // shlex knows no operators, and one needs no space around it, so they are looked for first.
    let unquoted = QUOTED.replace_all(script.trim(), "x");
    let unquoted = if unquoted.starts_with("cd ") {
        unquoted.replacen(" && ", " ", 1)
    } else {
        unquoted.into()
    };
    let substitutes = ["$(", "`", "\n"].iter().any(|mark| script.trim().contains(mark));
    let is_simple = !substitutes && !unquoted.contains([';', '&', '|', '<', '>']);
    shlex::split(script).filter(|_| is_simple).ok_or_else(not_one_program)
}

pub(super) fn not_one_program() -> Error {
    Error::usage("the command is a shell script that does more than start one program")
        .remedy("put it in a file in the server's folder, and use dir:FOLDER -- sh FILE")
}
