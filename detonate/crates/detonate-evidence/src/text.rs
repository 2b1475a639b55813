//! Makes text from a server safe to show, and has a few other helpers for messages. Such text may
//! hold characters that a terminal acts on or a reader cannot see, and commands that a CI runner
//! obeys.

use std::borrow::Cow;
use std::fmt::Write as _;

/// The Jaro-Winkler similarity above which a word counts as a misspelling of another.
const MIN_SIMILARITY: f64 = 0.78;

/// Whether a reader would not see `c`, or a terminal would act on it.
#[inline]
pub fn is_hidden(c: char) -> bool {
    c.is_control()
        || !c.is_ascii()
            && matches!(c,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
            | '\u{ffa0}' | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}'
            | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

/// `text` on one line, with each hidden character spelled out as `\n` or `\u{200b}`.
///
/// `##[`, which CI runners obey anywhere in a line, is broken up too.
pub fn visible(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_hidden) && !text.contains("##[") {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => shown.extend(c.escape_default()),
            '[' if shown.ends_with("##") => shown.push_str("\\u{5b}"),
            c if is_hidden(c) => _ = write!(shown, "{}", c.escape_unicode()),
            c => shown.push(c),
        }
    }
    Cow::Owned(shown)
}

/// [`visible`] text that may start a line of a CI log, where a leading `::` is a command.
pub fn log_line(text: &str) -> Cow<'_, str> {
    let shown = visible(text);
    if shown.trim_start().starts_with("::") {
        return Cow::Owned(shown.replacen(':', "\\u{3a}", 1));
    }
    shown
}

/// JSON with the same value, in which nothing is hidden from a reader or obeyed by a CI runner.
pub fn inert_json(json: &str) -> String {
    let mut inert = String::with_capacity(json.len());
    let mut rest = json;
    while !rest.is_empty() {
        let plain = rest.bytes().position(|byte| !matches!(byte, b' '..=b'~') || byte == b'[');
        let (plain, others) = rest.split_at(plain.unwrap_or(rest.len()));
        inert.push_str(plain);
        let Some(c) = others.chars().next() else { break };
        rest = &others[c.len_utf8()..];
        // The first two can only be between values, and the others only inside a string.
        if matches!(c, '\t' | '\r') {
            inert.push(' ');
        } else if c != '\n' && is_hidden(c) || c == '[' && inert.ends_with("##") {
            c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| _ = write!(inert, "\\u{unit:04x}"));
        } else {
            inert.push(c);
        }
    }
    inert
}

/// The candidate that `word` is most likely a misspelling of.
pub fn likely<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, &candidate.to_lowercase()), candidate))
        .filter(|(similarity, _)| *similarity > MIN_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// How `value` is spelled on the command line.
pub fn word(value: &impl clap::ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// `text` cut to at most `limit` characters, with an ellipsis where it was cut.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return Cow::Borrowed(text);
    }
    if text.as_bytes()[..=limit].is_ascii() {
        return Cow::Owned(format!("{}…", &text[..limit]));
    }
    match text.char_indices().nth(limit) {
        Some((end, _)) => Cow::Owned(format!("{}…", &text[..end])),
        None => Cow::Borrowed(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_characters_are_spelled_out() {
        assert_eq!(visible("a\u{1b}[2J\nb\u{202e}é"), "a\\u{1b}[2J\\nb\\u{202e}é");
    }

    #[test]
    fn ci_commands_are_defused() {
        assert_eq!(log_line(" ::error::x ##[group]"), " \\u{3a}:error::x ##\\u{5b}group]");
    }

    #[test]
    fn inert_json_is_still_json() {
        assert_eq!(inert_json("[\t\"\u{200b}\",\r\n1]"), "[ \"\\u200b\", \n1]");
    }

    #[test]
    fn shortening_respects_characters() {
        assert_eq!(shorten("héllo", 2), "hé…");
        assert_eq!(shorten("hé", 2), "hé");
    }
}
