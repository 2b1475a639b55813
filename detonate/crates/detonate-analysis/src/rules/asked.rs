//! Whether a call's own arguments asked for a file.
//!
//! What the user or the agent asked for is no finding, however sensitive the file. A path may be a whole
//! argument or a word inside one, and may be relative, begin with `~`, or be a `file:` address.

use crate::{Event, paths};

/// How many words of a call are looked at, which bounds the work for each event.
const WORDS: usize = 4096;

/// Whether `wanted` holds for a path that a call behind `event` may have meant. A relative one is
/// given as it stands too.
pub(super) fn any_path(event: &Event<'_>, wanted: impl Fn(&str) -> bool) -> bool {
    let is_separator = |c: char| c.is_whitespace() || "\"'`=,;:|&<>()".contains(c);
    event.owner.candidates().iter().any(|request| {
        let words = request.strings().flat_map(|text| {
            // Inside a text, `/` and `..` are punctuation.
            std::iter::once(text)
                .chain(text.split(is_separator).filter(|word| word.contains(char::is_alphanumeric)))
        });
        let words = words.filter(|word| (1..4096).contains(&word.len()));
        words.take(WORDS).any(|word| wanted(word) || wanted(&absolute(word)))
    })
}

fn absolute(word: &str) -> String {
    let decoded = percent_encoding::percent_decode_str(word).decode_utf8_lossy();
    let word = decoded.strip_prefix("file://").unwrap_or(&decoded);
    let in_home = ["~", "$HOME", "${HOME}"].iter().find_map(|home| word.strip_prefix(home));
    let path = in_home.map_or(word.into(), |rest| format!("{}/{rest}", paths::HOME).into());
    paths::resolve(Some(paths::DATA), path).unwrap_or_default().into_owned()
}

/// Whether a call named `file`, in full or by its last components.
pub(super) fn file(event: &Event<'_>, file: &str) -> bool {
    any_path(event, |path| {
        let relative = path.trim_start_matches("./").trim_start_matches("../");
        path == file
            || file
                .strip_suffix(relative)
                .is_some_and(|folder| folder.ends_with('/') && !relative.is_empty())
    })
}

/// Whether a call named `file` or the folder that holds it. A bare name, such as `credentials`, is
/// too common a word to count.
pub(super) fn file_or_folder(event: &Event<'_>, file: &str) -> bool {
    let in_home = paths::below_home(file);
    any_path(event, |path| {
        let path = if path.len() > 1 { path.trim_end_matches("/*") } else { path };
        path == file
            || path == paths::parent(file)
            || in_home.is_some_and(|rest| path == rest || path == paths::parent(rest))
    })
}
