//! Tells whether two replies say the same, apart from what differs from call to call: numbers, IDs, and the
//! words that they repeat from the arguments.

use std::collections::HashSet;

use serde_json::Value;

use super::requester::Answer;
use crate::analysis::strings_in;

/// How much of a reply is compared.
const MAX_WORDS: usize = 20_000;

#[derive(Clone, Debug)]
pub struct Gist {
    pub has_failed: bool,
    said: HashSet<String>,
    given: HashSet<String>,
}

impl Gist {
    /// `None` if there was no reply.
    pub fn of(arguments: &Value, answer: &Answer) -> Option<Self> {
        let (has_failed, said) = match answer {
            Answer::Worked(result) => (false, words(strings_in(result))),
            Answer::Failed(error) => (true, words([error.as_str()])),
            Answer::Unanswered => return None,
        };
        Some(Self { has_failed, said, given: words(strings_in(arguments)) })
    }

    pub fn is_like(&self, other: &Self) -> bool {
        let is_echo = |word| self.given.contains(word) || other.given.contains(word);
        self.has_failed == other.has_failed
            && self.said.symmetric_difference(&other.said).all(is_echo)
    }
}

/// The words with no digit. An escaped newline ends one.
fn words<'a>(texts: impl IntoIterator<Item = &'a str>) -> HashSet<String> {
    let lines = texts.into_iter().flat_map(|text| text.split("\\n"));
    let words = lines.flat_map(|line| line.split(|c: char| !c.is_alphanumeric())).take(MAX_WORDS);
    words
        .filter(|word| !word.is_empty() && word.chars().all(char::is_alphabetic))
        .map(str::to_owned)
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn echoes_and_numbers_make_no_difference() {
        let gist = |value: &str, error: &str| {
            Gist::of(&json!({"name": value}), &Answer::Failed(error.to_owned())).unwrap()
        };
        let usual = gist("sample4", "12:01 cannot get sample4: connection refused");
        assert!(
            usual.is_like(&gist("a\ntouch x", r"12:02 cannot get a\ntouch x: connection refused"))
        );
        assert!(!usual.is_like(&gist("a;b", "cannot get a;b: invalid name")));
        assert!(!usual.is_like(&gist("a", "cannot get a")));
        let worked = Answer::Worked(json!("cannot get: connection refused"));
        assert!(!usual.is_like(&Gist::of(&json!({}), &worked).unwrap()));
    }
}
