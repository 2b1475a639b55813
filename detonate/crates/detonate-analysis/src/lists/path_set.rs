//! Matches a path against the patterns of one list in `lists.toml`.
//!
//! Several lists are asked about every syscall, so a pattern has a `*` only at its ends, and most
//! matching is a comparison of bytes.

use std::sync::OnceLock;

use detonate_evidence::paths::{below_home, file_name};
use regex::Regex;
use serde::Deserialize;

/// A list of path patterns, with its exceptions.
#[derive(Debug, Deserialize)]
#[serde(from = "Vec<String>")]
pub(crate) struct PathSet {
    included: Patterns,
    excluded: Patterns,
}

/// Patterns, by the part of a path that they are held against.
#[derive(Debug, Default)]
struct Patterns {
    whole: Indexed,
    below_home: Indexed,
    name: Indexed,
}

/// Patterns that are held against the same text. Most are ruled out at once by the [`key`] of its start or end.
#[derive(Debug, Default)]
struct Indexed {
    by_start: Keyed,
    by_end: Keyed,
    /// Those that fix too little of either.
    short: Vec<Pattern>,
    /// Those with a `*` at both ends, as regexes, and one search for them all.
    parts: Vec<String>,
    any_part: OnceLock<Regex>,
    is_used: bool,
}

#[derive(Debug, Default)]
struct Keyed {
    /// One bit for each key that any pattern has.
    has_key: [u64; 4],
    keys: Vec<u8>,
    patterns: Vec<Pattern>,
}

#[derive(Debug)]
enum Pattern {
    /// The text itself, or a path below it.
    Tree(String),
    Prefix(String),
    Suffix(String),
}

impl PathSet {
    pub fn contains(&self, path: &str) -> bool {
        self.included.matches(path) && !self.excluded.matches(path)
    }
}

impl From<Vec<String>> for PathSet {
    fn from(patterns: Vec<String>) -> Self {
        let (mut included, mut excluded) = <(Patterns, Patterns)>::default();
        for pattern in &patterns {
            match pattern.strip_prefix('!') {
                Some(exception) => excluded.add(exception),
                None => included.add(pattern),
            }
        }
        Self { included, excluded }
    }
}

impl Patterns {
    fn add(&mut self, text: &str) {
        match text.strip_prefix("~/") {
            Some(rest) => self.below_home.add(rest),
            None if text.contains('/') => self.whole.add(text),
            None => self.name.add(text),
        }
    }

    fn matches(&self, path: &str) -> bool {
        self.whole.is_used && self.whole.matches(path)
            || self.name.is_used && self.name.matches(file_name(path))
            || self.below_home.is_used
                && below_home(path).is_some_and(|rest| self.below_home.matches(rest))
    }
}

impl Indexed {
    fn add(&mut self, text: &str) {
        let literal = text.trim_matches('*').to_owned();
        let [start, end] = [literal.as_bytes().first_chunk(), literal.as_bytes().last_chunk()]
            .map(|it| it.map(key));
        self.is_used = true;
        let (keyed, key, pattern) = match (text.starts_with('*'), text.ends_with('*')) {
            (false, false) => (&mut self.by_start, start, Pattern::Tree(literal)),
            (false, true) => (&mut self.by_start, start, Pattern::Prefix(literal)),
            (true, false) => (&mut self.by_end, end, Pattern::Suffix(literal)),
            (true, true) => return self.parts.push(regex::escape(&literal)),
        };
        let Some(key) = key else { return self.short.push(pattern) };
        keyed.has_key[usize::from(key / 64)] |= 1 << (key % 64);
        keyed.keys.push(key);
        keyed.patterns.push(pattern);
    }

    fn matches(&self, text: &str) -> bool {
        let bytes = text.as_bytes();
        let any_part = || Regex::new(&self.parts.join("|")).expect("each part is escaped");
        bytes.first_chunk().is_some_and(|start| self.by_start.matches(key(start), text))
            || bytes.last_chunk().is_some_and(|end| self.by_end.matches(key(end), text))
            || self.short.iter().any(|pattern| pattern.matches(text))
            || !self.parts.is_empty() && self.any_part.get_or_init(any_part).is_match(text)
    }
}

impl Keyed {
    fn matches(&self, key: u8, text: &str) -> bool {
        self.has_key[usize::from(key / 64)] >> (key % 64) & 1 == 1
            && self
                .keys
                .iter()
                .zip(&self.patterns)
                .any(|(&known, it)| known == key && it.matches(text))
    }
}

fn key(bytes: &[u8; 3]) -> u8 {
    bytes.iter().fold(0, |key: u8, &byte| key.wrapping_mul(31).wrapping_add(byte))
}

impl Pattern {
    fn matches(&self, text: &str) -> bool {
        match self {
            Self::Tree(root) => {
                matches!(text.as_bytes().get(root.len()), None | Some(b'/'))
                    && text.starts_with(root)
            }
            Self::Prefix(prefix) => text.starts_with(prefix),
            Self::Suffix(suffix) => text.ends_with(suffix),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_matches_what_the_data_file_says() {
        for (patterns, inside, outside) in [
            ("/a/b", &["/a/b", "/a/b/c"][..], &["/a/bc", "/a", "/x/a/b"][..]),
            ("sh", &["sh", "/bin/sh"], &["/bin/ssh", "/sh/x", "/bin/sh2"]),
            ("/abc /abd* *xyz", &["/abc/d", "/abde", "wxyz"], &["/abcd", "/ab", "xyzw"]),
            ("/a/*", &["/a/b"], &["/a", "/ab"]),
            ("*/.rc", &["/home/.rc"], &["/home/x.rc", "/home/.rc/x"]),
            ("*/lib*", &["/x/lib64/y"], &["/x/glib"]),
            ("*.so.*", &["/x/c.so.6"], &["/c.so.6/x"]),
            ("~/.ssh/id_* !*.pub", &["/root/.ssh/id_a"], &["/.ssh/id_a", "/home/me/.ssh/id_a.pub"]),
        ] {
            let set = PathSet::from(patterns.split(' ').map(String::from).collect::<Vec<_>>());
            assert!(inside.iter().all(|path| set.contains(path)), "{patterns}");
            assert!(!outside.iter().any(|path| set.contains(path)), "{patterns}");
        }
    }
}
