//! Walks through the named text fields of a body of any length, in bounded memory.
//!
//! A parser would hold an attachment whole, and would give up at the first mistake.

use std::io::{BufRead, Read};

use encoding_rs::UTF_8;

/// How much of a value is kept.
const MAX_VALUE_BYTES: usize = 64 << 10;
/// How deep names are followed, and how much of each is kept.
const MAX_DEPTH: usize = 32;
const MAX_NAME_CHARS: usize = 100;

/// Is given each value, after its name and those of the fields around it.
pub(super) type Visitor<'a> = &'a mut dyn FnMut(&[String], &str);

enum Format {
    Json,
    Multipart,
    /// A whole mail, as it is or in base64.
    Message,
    Form,
}

/// Walks through a body in any of the known formats.
pub(super) fn walk_body(content_type: &str, mut body: impl BufRead, visit: Visitor) {
    match guess_format(content_type, body.fill_buf().unwrap_or_default()) {
        Some(Format::Json) => walk_json(body, visit),
        Some(Format::Multipart) => walk_multipart(body, visit),
        Some(Format::Message) => {
            let mut message = Vec::new();
            _ = body.take(MAX_VALUE_BYTES as u64).read_to_end(&mut message);
            visit(&["message".into()], &String::from_utf8_lossy(&message));
        }
        Some(Format::Form) => walk_form(body, visit),
        None => {}
    }
}

/// Programs often leave out or misstate the type, so the `start` of the body counts too.
fn guess_format(content_type: &str, start: &[u8]) -> Option<Format> {
    let content_type = content_type.to_ascii_lowercase();
    let (start, _) = UTF_8.decode_with_bom_removal(start);
    let start = start.trim_ascii();
    // Microsoft Graph takes a whole message so. Its padding would make it look like a form.
    let is_base64_digit = |c: char| c.is_ascii_alphanumeric() || "+/-_\r\n".contains(c);
    let is_base64 = start.trim_end_matches('=').chars().all(is_base64_digit);
    if start.starts_with(['{', '[']) || content_type.contains("json") {
        Some(Format::Json)
    } else if content_type.starts_with("multipart/") {
        Some(Format::Multipart)
    } else if content_type.starts_with("message/")
        || (content_type.starts_with("text/plain") && is_base64)
    {
        Some(Format::Message)
    } else {
        let is_form = start.chars().find(|&c| !c.is_ascii_graphic() || c == '=') == Some('=');
        is_form.then_some(Format::Form)
    }
}

/// Walks through `a=b&c=d`.
pub(super) fn walk_form(mut form: impl BufRead, visit: Visitor) {
    let mut pair = Vec::new();
    while read_piece(&mut form, b'&', &mut pair) {
        for (name, value) in url::form_urlencoded::parse(&pair) {
            visit_form_field(&name, &value, visit);
        }
    }
}

/// Visits a form's field, whose name may be a path and whose value may be JSON.
fn visit_form_field(name: &str, value: &str, visit: Visitor) {
    let names = name.split(['.', '[', ']', ':']).filter(|name| !name.is_empty()).take(MAX_DEPTH);
    visit(&names.map(str::to_owned).collect::<Vec<_>>(), value);
    if value.starts_with('{') {
        walk_json(value.as_bytes(), visit);
    }
}

fn walk_multipart(mut body: impl BufRead, visit: Visitor) {
    let (mut line, mut boundary) = (Vec::new(), Vec::new());
    let (mut name, mut value) = (String::new(), None::<Vec<u8>>);
    while read_piece(&mut body, b'\n', &mut line) {
        if boundary.is_empty() && line.starts_with(b"--") {
            boundary = line.trim_ascii_end().to_vec();
        }
        if !boundary.is_empty() && line.starts_with(&boundary) {
            visit_form_field(
                &name,
                &String::from_utf8_lossy(&value.take().unwrap_or_default()),
                visit,
            );
            name = "message".into();
        } else if let Some(value) = &mut value {
            value.extend(line.iter().take(MAX_VALUE_BYTES - value.len()));
        } else if line.trim_ascii().is_empty() {
            value = Some(Vec::new());
        } else if let Some((_, header)) = String::from_utf8_lossy(&line).split_once(':')
            && let Some(given) = mailparse::parse_content_disposition(header).params.remove("name")
        {
            name = given;
        }
    }
}

fn walk_json(mut json: impl BufRead, visit: Visitor) {
    // The current name in each open object.
    let (mut names, mut depth) = (Vec::<String>::new(), 0usize);
    let (mut literal, mut piece, mut last) = (Vec::new(), Vec::new(), None::<String>);
    while let Some(Ok(byte)) = json.by_ref().bytes().next() {
        if byte.is_ascii_whitespace() {
            continue;
        }
        match (last.take(), byte, names.last_mut()) {
            (Some(name), b':', Some(current)) if depth <= MAX_DEPTH => {
                *current = name.chars().take(MAX_NAME_CHARS).collect()
            }
            (Some(_), b':', _) | (None, ..) => {}
            (Some(value), ..) => visit(&names, &value),
        }
        match byte {
            b'{' | b'}' => {
                depth = if byte == b'{' { depth + 1 } else { depth.saturating_sub(1) };
                names.resize(depth.min(MAX_DEPTH), String::new());
            }
            b'"' => {
                read_string(&mut json, &mut literal, &mut piece);
                let unescaped = serde_json::from_slice(&literal);
                let verbatim =
                    || String::from_utf8_lossy(&literal[1..literal.len() - 1]).into_owned();
                last = Some(unescaped.unwrap_or_else(|_| verbatim()));
            }
            _ => {}
        }
    }
}

/// Reads the rest of a JSON string, and leaves its start in `literal`, with both quotes.
fn read_string(json: &mut impl BufRead, literal: &mut Vec<u8>, piece: &mut Vec<u8>) {
    literal.clear();
    literal.push(b'"');
    let mut backslashes = 0;
    loop {
        piece.clear();
        _ = json.take(MAX_VALUE_BYTES as u64).read_until(b'"', piece);
        let (text, has_quote) =
            piece.strip_suffix(b"\"").map_or((&piece[..], false), |text| (text, true));
        let trailing = text.iter().rev().take_while(|&&byte| byte == b'\\').count();
        backslashes = if trailing == text.len() { backslashes + trailing } else { trailing };
        let is_end = piece.is_empty() || (has_quote && backslashes % 2 == 0);
        let kept = if is_end { text } else { &piece[..] };
        literal.extend(kept.iter().take(MAX_VALUE_BYTES - literal.len()));
        if is_end {
            return literal.push(b'"');
        }
        backslashes *= usize::from(!has_quote);
    }
}

/// Reads up to the next `end` and keeps the start in `piece`. Says whether there was anything.
fn read_piece(from: &mut impl BufRead, end: u8, piece: &mut Vec<u8>) -> bool {
    piece.clear();
    _ = from.take(MAX_VALUE_BYTES as u64).read_until(end, piece);
    if piece.last().is_some_and(|&last| last != end) {
        _ = from.skip_until(end);
    }
    !piece.is_empty()
}
