//! Computes the text edits that wrap or unwrap one entry, in JSON or TOML.
//!
//! The command's own literal moves into `args`, after `proxy FLAGS --`, and Codex gets a timeout. No other byte changes.
//! So comments and layout survive, and unwrapping restores the file exactly, with no saved state.

use std::ops::Range;
use std::path::Path;

use super::config::RawEntry;
use super::document::{Node, Syntax};

/// Replacements for ranges of the text.
pub(super) type Edits = Vec<(Range<usize>, String)>;

/// An `args` that wrapping has to create starts like this, which tells unwrapping to remove it.
const CREATED_LIST: &str = "[ \"proxy\"";

/// A first start may fetch the package or build the image, and Codex waits only 10 s. The spelling is our own,
/// which tells unwrapping to remove it.
const TIMEOUT: &str = "startup_timeout_sec = 300.0";
const ENOUGH_SECONDS: f64 = 60.0;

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
    let at = server.node.member("command").filter(|_| server.syntax == Syntax::Toml)?.key_start;
    let line = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    Some(match text[server.node.span.clone()].starts_with('{') {
        true => (at, format!("{TIMEOUT}, ")),
        false => (at, format!("{TIMEOUT}{newline}{}", &text[line..at])),
    })
}

/// The edits that make `server` start `program proxy FLAGS --`, followed by its own command.
pub(super) fn insertion(text: &str, server: &RawEntry, program: &Path, flags: &[String]) -> Edits {
    let Some(command) = server.node.member("command") else { return Edits::new() };
    // A JSON string is a TOML string too.
    let quote = |word: &str| serde_json::Value::from(word).to_string();
    let words = ["proxy"].into_iter().chain(flags.iter().map(String::as_str)).chain(["--"]);
    let mut words: Vec<String> = words.map(quote).collect();
    words.push(text[command.node.span.clone()].to_owned());
    let at = |offset: usize| offset..offset;
    let args = match server.node.member("args").map(|args| (&args.node, args.node.items())) {
        Some((_, Some([first, ..]))) => {
            let gap = line_start(text, first.span.start).unwrap_or(" ");
            (at(first.span.start), words.iter().map(|word| format!("{word},{gap}")).collect())
        }
        Some((list, Some([]))) => (at(list.span.start + 1), words.join(", ")),
        Some((null, None)) => (null.span.clone(), format!("[{}]", words.join(", "))),
        None => {
            // In TOML the text before the key may be the rest of a dotted one: `files.command`.
            let line = text[..command.key_start].rfind('\n').map_or(0, |newline| newline + 1);
            let before = &text[line..command.key_start];
            let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
            let is_inline = text[server.node.span.clone()].starts_with('{');
            let key = match (server.syntax, line_start(text, command.key_start)) {
                (Syntax::Json, gap) => format!(",{}\"args\":", gap.unwrap_or(" ")),
                (Syntax::Toml, _) if is_inline => ", args =".to_owned(),
                (Syntax::Toml, _) => format!("{newline}{before}args ="),
            };
            (at(command.node.span.end), format!("{key} [ {} ]", words.join(", ")))
        }
    };
    vec![(command.node.span.clone(), quote(&program.to_string_lossy())), args]
}

/// The edits that undo [`insertion`] and [`with_timeout`]. `None` if no command follows the `--`.
pub(super) fn removal(text: &str, server: &RawEntry) -> Option<Edits> {
    let (command, args) = (server.node.get("command")?, server.node.member("args")?);
    let items = args.node.items()?;
    let dashes = items.iter().position(|item| item.text() == Some("--"))?;
    let words = items[..dashes].iter().filter_map(Node::text).map(String::from);
    let flags: Vec<_> = words.skip_while(|word| word != "proxy").skip(1).collect();
    let original =
        items.get(dashes + 1).filter(|_| super::launch::server_among(&flags).is_none())?;
    let between = text.get(command.span.end..args.key_start);
    let was_created = text[args.node.span.clone()].starts_with(CREATED_LIST)
        && between.is_some_and(|between| !between.contains(['=', ':', '#', '/']));
    let removed = match items.get(dashes + 2) {
        Some(next) => items[0].span.start..next.span.start,
        None if was_created => command.span.end..args.node.span.end,
        None => {
            let after = text[original.span.end..].trim_start();
            let comma = after.strip_prefix(',').map(|rest| text.len() - rest.len());
            items[0].span.start..comma.unwrap_or(original.span.end)
        }
    };
    let mut edits = vec![
        (command.span.clone(), text[original.span.clone()].to_owned()),
        (removed, String::new()),
    ];
    let timeout = timeout_text(text, server).filter(|(at, setting)| text[..*at].ends_with(setting));
    edits.extend(timeout.map(|(at, setting)| (at - setting.len()..at, String::new())));
    Some(edits)
}

/// The line break and indentation before `offset`, if nothing else is before it on its line.
fn line_start(text: &str, offset: usize) -> Option<&str> {
    let before = text[..offset].trim_end_matches([' ', '\t']).strip_suffix('\n')?;
    Some(&text[before.strip_suffix('\r').unwrap_or(before).len()..offset])
}
