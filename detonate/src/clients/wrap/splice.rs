//! Computes the text edits that wrap or unwrap one entry, in JSON, TOML or YAML.
//!
//! The command's own literal moves into `args`, after `proxy FLAGS --`, and Codex gets a timeout. No other byte changes.
//! So comments and layout survive, and unwrapping restores the file exactly, with no saved state.

use std::ops::Range;
use std::path::Path;

use crate::clients::document::{Member, Node, Syntax};
use crate::clients::entry::RawEntry;
use crate::clients::launch::{proxy_flags, server_among};
use crate::textfile::TextFile;

/// Replacements for ranges of the text.
pub(super) type Edits = Vec<(Range<usize>, String)>;

/// An `args` that wrapping has to create starts like this, which tells unwrapping to remove it.
const CREATED_LIST: &str = "[ \"proxy\"";

/// A first start may fetch the package or build the image, and Codex waits only 10 s. The spelling is our own,
/// which tells unwrapping to remove it.
const TIMEOUT: &str = "startup_timeout_sec = 300.0";
const ENOUGH_SECONDS: f64 = 60.0;

/// `file` after `edits`, unless two of them overlap.
pub(super) fn apply(file: &TextFile, mut edits: Edits) -> Option<TextFile> {
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut edited, mut done) = (file.clone(), 0);
    edited.text.clear();
    for (range, replacement) in edits {
        edited.text.extend([file.text.get(done..range.start)?, &replacement]);
        done = range.end;
    }
    edited.text += file.text.get(done..)?;
    Some(edited)
}

/// A JSON string is a string in TOML and YAML too.
pub(super) fn quote(word: &str) -> String {
    serde_json::Value::from(word).to_string()
}

/// The edit that gives Codex's `server` time for a first start, if it needs one. Fails with a note if the entry
/// has a short time of its own.
pub(super) fn with_timeout(
    text: &str,
    server: &RawEntry,
) -> Result<Option<(Range<usize>, String)>, String> {
    let seconds =
        |key: &str, unit: f64| Some(server.node.get(key)?.text()?.parse::<f64>().ok()? * unit);
    match seconds("startup_timeout_sec", 1.0).or(seconds("startup_timeout_ms", 0.001)) {
        Some(own) if own < ENOUGH_SECONDS => {
            Err(format!("its timeout of {own} s may be too short for a first start"))
        }
        Some(_) => Ok(None),
        None => Ok(timeout_text(text, server).map(|(at, setting)| (at..at, setting))),
    }
}

/// Where the timeout goes, which is just before `command`, and its text.
fn timeout_text(text: &str, server: &RawEntry) -> Option<(usize, String)> {
    let at =
        server.node.member("command").filter(|_| server.syntax == Syntax::Toml)?.key_span.start;
    Some(match text[server.node.span.clone()].starts_with('{') {
        true => (at, format!("{TIMEOUT}, ")),
        false => (at, format!("{TIMEOUT}{}", like_line_before(text, at))),
    })
}

/// The edits that make `server` start `program proxy FLAGS --`, followed by its own command.
pub(super) fn insertion(text: &str, server: &RawEntry, program: &Path, flags: &[String]) -> Edits {
    let Some(command) = server.program() else { return Edits::new() };
    let program = quote(&program.to_string_lossy());
    let words = ["proxy"].into_iter().chain(flags.iter().map(String::as_str)).chain(["--"]);
    let mut words: Vec<String> = words.map(quote).collect();
    if let Some([first, ..]) = command.node.items() {
        words.insert(0, program);
        return vec![before_item(text, &command.node, first, &words)];
    }
    words.push(text[command.node.span.clone()].to_owned());
    let args = match server.body.member("args").map(|args| (&args.node, args.node.items())) {
        Some((list, Some([first, ..]))) => before_item(text, list, first, &words),
        Some((list, Some([]))) => (list.span.start + 1..list.span.start + 1, words.join(", ")),
        Some((null, None)) => (null.span.clone(), format!("[{}]", words.join(", "))),
        None => {
            let (at, key) = (command.node.span.end, args_key(text, server, command));
            (at..at, format!("{key} [ {} ]", words.join(", ")))
        }
    };
    vec![(command.node.span.clone(), program), args]
}

/// The edit that puts `words` before the `first` item of `list`, laid out as that one is.
fn before_item(text: &str, list: &Node, first: &Node, words: &[String]) -> (Range<usize>, String) {
    let at = first.span.start;
    let gap = match is_bracketed(text, list) {
        true => format!(",{}", line_start(text, at).unwrap_or(" ")),
        false => like_line_before(text, at),
    };
    (at..at, words.iter().map(|word| format!("{word}{gap}")).collect())
}

/// What starts a new `args` just after the value of `member`.
pub(super) fn args_key(text: &str, server: &RawEntry, member: &Member) -> String {
    let (at, is_inline) = (member.key_span.start, text[server.body.span.clone()].starts_with('{'));
    match server.syntax {
        Syntax::Json => format!(",{}\"args\":", line_start(text, at).unwrap_or(" ")),
        Syntax::Toml if is_inline => ", args =".to_owned(),
        Syntax::Yaml if is_inline => ", args:".to_owned(),
        // In TOML the text before the key may be the rest of a dotted one: `files.command`.
        Syntax::Toml => format!("{}args =", like_line_before(text, at)),
        Syntax::Yaml => format!("{}args:", like_line_before(text, at)),
    }
}

/// The edits that undo [`insertion`] and [`with_timeout`]. `None` if no command follows the `--`.
pub(super) fn removal(text: &str, server: &RawEntry) -> Option<Edits> {
    let (command, words) = (&server.program()?.node, server.command().ok()?);
    let args = server.body.member("args");
    let items = command.items().or_else(|| args?.node.items())?;
    let dashes = items.iter().position(|item| item.text() == Some("--"))?;
    let names_server = server_among(proxy_flags(&words)?).is_some();
    let original = items.get(dashes + 1).filter(|_| !names_server)?;
    if command.items().is_some() {
        return Some(vec![(items[0].span.start..original.span.start, String::new())]);
    }
    let args = args?;
    let between = text.get(command.span.end..args.key_span.start);
    let was_created = text[args.node.span.clone()].starts_with(CREATED_LIST)
        && between.is_some_and(|between| !between.contains(['=', ':', '#', '/']));
    let (removed, instead) = match items.get(dashes + 2) {
        Some(next) => (items[0].span.start..next.span.start, ""),
        None if was_created => (command.span.end..args.node.span.end, ""),
        // Goose writes the file anew, with each item on a line.
        None if !is_bracketed(text, &args.node) => (args.key_span.end..original.span.end, ": []"),
        None => {
            let after = text[original.span.end..].trim_start();
            let comma = after.strip_prefix(',').map(|rest| text.len() - rest.len());
            (items[0].span.start..comma.unwrap_or(original.span.end), "")
        }
    };
    let mut edits = vec![
        (command.span.clone(), text[original.span.clone()].to_owned()),
        (removed, instead.to_owned()),
    ];
    let timeout = timeout_text(text, server).filter(|(at, setting)| text[..*at].ends_with(setting));
    edits.extend(timeout.map(|(at, setting)| (at - setting.len()..at, String::new())));
    Some(edits)
}

/// Whether `list` is in brackets. One in YAML may have a dash on each line instead.
fn is_bracketed(text: &str, list: &Node) -> bool {
    text[list.span.start..].starts_with('[')
}

/// A line break, and all that stands before `offset` on its line.
fn like_line_before(text: &str, offset: usize) -> String {
    let line = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    format!("{}{}", if text.contains("\r\n") { "\r\n" } else { "\n" }, &text[line..offset])
}

/// The line break and indentation before `offset`, if nothing else is before it on its line.
fn line_start(text: &str, offset: usize) -> Option<&str> {
    let before = text[..offset].trim_end_matches([' ', '\t']).strip_suffix('\n')?;
    Some(&text[before.strip_suffix('\r').unwrap_or(before).len()..offset])
}
