//! Whether a call's own arguments asked for a file.
//!
//! What the user or the agent asked for is no finding, however sensitive the file. A path may be a whole
//! argument or a word inside one, and may be relative, begin with `~`, or be a `file:` address.

use globset::Glob;

use crate::{Owner, paths};

/// How many words of a call are looked at, which bounds the work for each event.
const WORDS: usize = 4096;
/// How many of its arguments are tried as patterns.
const PATTERNS: usize = 32;

/// Whether `wanted` holds for a path that a call of `owner` may have meant. A relative one is
/// given as it stands too.
pub(crate) fn any_path(owner: &Owner, wanted: impl Fn(&str) -> bool) -> bool {
    let is_separator = |c: char| c.is_whitespace() || "\"'`=,;:|&<>()".contains(c);
    owner.candidates().iter().any(|request| {
        let words = request.chosen().flat_map(|text| {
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
pub(crate) fn file(owner: &Owner, file: &str) -> bool {
    any_path(owner, |path| {
        let relative = path.trim_start_matches("./").trim_start_matches("../");
        path == file
            || file
                .strip_suffix(relative)
                .is_some_and(|folder| folder.ends_with('/') && !relative.is_empty())
    })
}

/// Whether a call named `file` or the folder that holds it. A bare name, such as `credentials`, is
/// too common a word to count.
pub(crate) fn file_or_folder(owner: &Owner, file: &str) -> bool {
    let in_home = paths::below_home(file);
    any_path(owner, |path| {
        let path = if path.len() > 1 { path.trim_end_matches("/*") } else { path };
        path == file
            || path == paths::parent(file)
            || in_home.is_some_and(|rest| path == rest || path == paths::parent(rest))
    })
}

/// Whether a call named `file` or any folder above it but the root, or described the file.
pub(crate) fn file_or_above(owner: &Owner, file: &str) -> bool {
    let is_above =
        |path: &str| path.len() > 1 && paths::is_within(file, path.trim_end_matches("/*"));
    any_path(owner, is_above) || self::file(owner, file) || describes(owner, file)
}

/// Whether a whole argument is the name of `file` without its extension, or a pattern that matches it.
fn describes(owner: &Owner, file: &str) -> bool {
    let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    let is_stem = |text: &str| stem.strip_suffix(text).is_some_and(|folder| folder.ends_with('/'));
    // `no*` is as often a query as a pattern of files.
    let matches = |text: &str| {
        text.contains('*')
            && text.contains(['.', '/'])
            && Glob::new(&format!("**/{}", text.trim_start_matches("./").trim_start_matches('/')))
                .is_ok_and(|glob| glob.compile_matcher().is_match(file))
    };
    let texts = owner.candidates().iter().flat_map(|request| request.chosen());
    texts
        .filter(|text| (1..256).contains(&text.len()))
        .take(PATTERNS)
        .any(|it| is_stem(it) || matches(it))
}
