//! Splits a launcher's own options from the command that follows them. An option that is not known to be
//! harmless is named, so that nothing is dropped in silence.

use crate::error::{Error, Result};
use crate::text::shorten;

/// The options before the first operand, and the words from that operand on.
pub(super) struct Options<'a> {
    given: Vec<(&'a str, &'a str)>,
    pub rest: &'a [String],
}

impl<'a> Options<'a> {
    /// `takes_value` tells which options use up the next word.
    pub fn parse(mut words: &'a [String], takes_value: impl Fn(&str) -> bool) -> Self {
        let mut given = Vec::new();
        while let [word, rest @ ..] = words
            && word.starts_with('-')
        {
            words = rest;
            if word == "--" {
                break;
            }
            let attached = word
                .split_at_checked(2)
                .filter(|(flag, value)| *flag != "--" && !value.is_empty() && takes_value(flag));
            given.push(match (attached, word.split_once('='), rest) {
                (Some((flag, value)), ..) => (flag, value.trim_start_matches('=')),
                (None, Some(pair), _) => pair,
                (None, None, [value, rest @ ..]) if takes_value(word) => {
                    words = rest;
                    (word.as_str(), value.as_str())
                }
                _ => (word.as_str(), ""),
            });
        }
        Self { given, rest: words }
    }

    /// The values given for any of `flags`.
    pub fn values(&self, flags: &[&str]) -> Vec<&'a str> {
        let wanted = self.given.iter().filter(|(flag, _)| flags.contains(flag));
        wanted.map(|(_, value)| *value).collect()
    }

    /// Whether any of `flags` was given.
    pub fn has(&self, flags: &[&str]) -> bool {
        !self.values(flags).is_empty()
    }

    /// A phrase for each option that was given, and for which `is_known` does not hold.
    pub fn unknown(&self, is_known: impl Fn(&str) -> bool) -> Vec<String> {
        let unknown = self.given.iter().filter(|(flag, _)| !is_known(flag));
        unknown.map(|(flag, _)| format!("the option `{}`", shorten(flag, 40))).collect()
    }

    /// Refuses options that bring in code which a run of the package would lack.
    pub fn refuse_extra_code(&self, flags: &[&str]) -> Result<()> {
        match self.given.iter().find(|(flag, _)| flags.contains(flag)) {
            Some((flag, _)) => Err(Error::usage(format!("`{flag}` changes what is installed"))
                .remedy("name each package with --with, or use dir:FOLDER -- COMMAND")),
            None => Ok(()),
        }
    }

    /// Refuses options that choose a registry. Ignoring one would fetch another package of that name.
    pub fn refuse_registry(&self, flags: &[&str], setting: &str) -> Result<()> {
        // npm also takes one for a scope: `--@SCOPE:registry`.
        let chooses = |flag: &str| flags.contains(&flag) || flag.ends_with(":registry");
        match self.given.iter().find(|(flag, _)| chooses(flag)) {
            Some((flag, _)) => Err(Error::usage(format!("`{flag}` chooses another registry"))
                .remedy(format!("remove the option, and name the registry in {setting}"))),
            None => Ok(()),
        }
    }
}

/// Whether `word` is one of the space-separated `list`, in which `*` stands for any beginning or ending.
pub(super) fn is_among(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|one| match (one.strip_prefix('*'), one.strip_suffix('*')) {
        (Some(ending), _) => word.ends_with(ending),
        (_, Some(beginning)) => word.starts_with(beginning),
        _ => one == word,
    })
}

/// The error for a package that comes from a URL or a repository.
pub(super) fn not_from_a_registry() -> Error {
    Error::usage("the package comes from a URL, a repository or a folder, not from a registry")
        .remedy("install it in a folder, and use dir:FOLDER -- COMMAND")
}
