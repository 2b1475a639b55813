//! Matches a path against the patterns of one list in `lists.toml`.
//!
//! Several lists are asked about every syscall, so a pattern has a `*` only at its ends, and matching
//! is a comparison of bytes with no regex to compile or run.

use detonate_evidence::paths::{below_home, file_name};
use memchr::memmem::Finder;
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
    whole: Vec<Pattern>,
    below_home: Vec<Pattern>,
    name: Vec<Pattern>,
}

#[derive(Debug)]
enum Pattern {
    /// The text itself, or a path below it.
    Tree(String),
    Prefix(String),
    Suffix(String),
    Part(Box<Finder<'static>>),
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
            Some(rest) => self.below_home.push(Pattern::new(rest)),
            None if text.contains('/') => self.whole.push(Pattern::new(text)),
            None => self.name.push(Pattern::new(text)),
        }
    }

    fn matches(&self, path: &str) -> bool {
        let any = |patterns: &[Pattern], text: &str| patterns.iter().any(|one| one.matches(text));
        any(&self.whole, path)
            || !self.name.is_empty() && any(&self.name, file_name(path))
            || !self.below_home.is_empty()
                && below_home(path).is_some_and(|rest| any(&self.below_home, rest))
    }
}

impl Pattern {
    fn new(text: &str) -> Self {
        let literal = text.trim_matches('*').to_owned();
        match (text.starts_with('*'), text.ends_with('*')) {
            (false, false) => Self::Tree(literal),
            (false, true) => Self::Prefix(literal),
            (true, false) => Self::Suffix(literal),
            (true, true) => Self::Part(Box::new(Finder::new(&literal).into_owned())),
        }
    }

    /// One byte is compared first, which rules most patterns out without a call to `memcmp`.
    fn matches(&self, text: &str) -> bool {
        let bytes = text.as_bytes();
        match self {
            Self::Tree(root) => {
                matches!(bytes.get(root.len()), None | Some(b'/')) && text.starts_with(root)
            }
            Self::Prefix(prefix) => text.starts_with(prefix),
            Self::Suffix(suffix) => {
                bytes.last() == suffix.as_bytes().last() && text.ends_with(suffix)
            }
            Self::Part(finder) => finder.find(bytes).is_some(),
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
