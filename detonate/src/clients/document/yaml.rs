//! Builds the tree from a YAML parser's events.
//!
//! An alias becomes a copy of what it names, and every part of the copy has the alias's own range.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use saphyr_parser::{Event, Parser, ScalarStyle, Span, StrInput};

use super::{Member, Node, Value};
use crate::error::{Error, Result};
use crate::textfile::TextFile;

const MAX_DEPTH: usize = 64;
/// Aliases of aliases multiply, so a few lines could otherwise fill the memory.
const MAX_COPIED_BYTES: usize = 16 << 20;

/// A string in quotes. The parser's range for one runs on over the comment that follows it.
static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)\A(?:"(?:[^"\\]|\\.)*"|'(?:[^']|'')*')"#).expect("the pattern is valid")
});

struct Reader<'a> {
    file: &'a TextFile,
    parser: Parser<'a, StrInput<'a>>,
    /// The parser counts characters. For each wider one: the count after it, and the extra bytes so far.
    wide: Vec<(usize, usize)>,
    anchors: HashMap<usize, Node>,
    copied_bytes: usize,
}

pub(super) fn parse(file: &TextFile) -> Result<Node> {
    let ends = file.text.char_indices().map(|(at, c)| (at + c.len_utf8(), c)).zip(1..);
    let wide = ends.filter(|((_, c), _)| !c.is_ascii()).map(|((end, _), nth)| (nth, end - nth));
    let mut reader = Reader {
        file,
        parser: Parser::new_from_str(&file.text),
        wide: wide.collect(),
        anchors: HashMap::new(),
        copied_bytes: 0,
    };
    let mut root = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd, span) => {
                return Ok(root.unwrap_or(Node { span, value: Value::Null }));
            }
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (_, span) if root.is_some() => {
                return Err(reader.invalid(span.start, "there is a second document"));
            }
            (event, span) => root = Some(reader.node(event, span, 0)?),
        }
    }
}

impl<'a> Reader<'a> {
    fn offset(&self, characters: usize) -> usize {
        let before = self.wide.partition_point(|(count, _)| *count <= characters);
        let extra = self.wide[..before].last().map_or(0, |(_, extra)| *extra);
        self.file.text.floor_char_boundary(characters + extra)
    }

    fn invalid(&self, offset: usize, what: &str) -> Error {
        self.file.mistake(offset, format_args!("invalid YAML: {what}"))
    }

    fn next(&mut self) -> Result<(Event<'a>, Range<usize>)> {
        match self.parser.next_event().unwrap_or(Ok((Event::StreamEnd, Span::default()))) {
            Ok((event, Span { start, end })) => {
                Ok((event, self.offset(start.index())..self.offset(end.index())))
            }
            Err(error) => Err(self.invalid(self.offset(error.marker().index()), error.info())),
        }
    }

    /// The value that begins with `event`.
    fn node(&mut self, event: Event, mut span: Range<usize>, depth: usize) -> Result<Node> {
        let (value, anchor) = match event {
            Event::Scalar(text, ScalarStyle::Plain, anchor, None)
                if matches!(&*text, "" | "~" | "null" | "Null" | "NULL") =>
            {
                (Value::Null, anchor)
            }
            Event::Scalar(text, _, anchor, _) => {
                let quoted = QUOTED.find(self.file.text.get(span.clone()).unwrap_or_default());
                span.end = quoted.map_or(span.end, |quoted| span.start + quoted.end());
                (Value::Text(text.into_owned()), anchor)
            }
            Event::SequenceStart(anchor, _) => (Value::List(self.items(&mut span, depth)?), anchor),
            Event::MappingStart(anchor, _) => {
                (Value::Table(members(self.items(&mut span, depth)?)), anchor)
            }
            Event::Alias(anchor) if let Some(named) = self.anchors.get(&anchor) => {
                let copy = copy(named, &span, depth, &mut self.copied_bytes);
                return copy.ok_or_else(|| self.invalid(span.start, "its aliases are too large"));
            }
            _ => return Err(self.invalid(span.start, "a value is missing, or holds itself")),
        };
        let node = Node { span, value };
        if anchor != 0 {
            let copy = copy(&node, &node.span, depth, &mut self.copied_bytes);
            let too_large = || self.invalid(node.span.start, "its anchors are too large");
            self.anchors.insert(anchor, copy.ok_or_else(too_large)?);
        }
        Ok(node)
    }

    /// The values up to the end of the list or table that starts at `span`, which grows to cover them.
    fn items(&mut self, span: &mut Range<usize>, depth: usize) -> Result<Vec<Node>> {
        if depth >= MAX_DEPTH {
            return Err(self.invalid(span.start, "it is nested too deeply"));
        }
        let mut items: Vec<Node> = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, end) => {
                    // A block has no closing bracket, and the parser ends it where the next one starts.
                    let is_block = !self.file.text[span.start..].starts_with(['[', '{']);
                    let last = items.last().filter(|_| is_block);
                    span.end = last.map_or(end.start + 1, |last| last.span.end);
                    span.end = self.file.text.floor_char_boundary(span.end.max(span.start));
                    return Ok(items);
                }
                (event, span) => items.push(self.node(event, span, depth + 1)?),
            }
        }
    }
}

/// Pairs keys with values. What `<<` merges comes first, so that a table's own keys win.
fn members(items: Vec<Node>) -> Vec<Member> {
    let (mut merged, mut own, mut items) = (Vec::new(), Vec::new(), items.into_iter());
    while let (Some(key), Some(node)) = (items.next(), items.next()) {
        match (key.value, node.value) {
            (Value::Text(name), Value::Table(members)) if name == "<<" => merged.extend(members),
            (Value::Text(name), value) => {
                own.push(Member { key: name, key_span: key.span, node: Node { value, ..node } })
            }
            _ => {}
        }
    }
    merged.extend(own);
    merged
}

/// `node` with `span` throughout, unless that passes a limit. `bytes` counts all that was copied.
fn copy(node: &Node, span: &Range<usize>, depth: usize, bytes: &mut usize) -> Option<Node> {
    let keys = node.members().iter().map(|member| member.key.len());
    *bytes += size_of::<Member>() + node.text().map_or(keys.sum(), str::len);
    if *bytes > MAX_COPIED_BYTES || depth > MAX_DEPTH {
        return None;
    }
    let mut inner = |node: &Node| copy(node, span, depth + 1, bytes);
    let value = match &node.value {
        Value::Null => Value::Null,
        Value::Text(text) => Value::Text(text.clone()),
        Value::List(items) => Value::List(items.iter().map(inner).collect::<Option<_>>()?),
        Value::Table(members) => {
            let member = |Member { key, node, .. }: &Member| {
                Some(Member { key: key.clone(), key_span: span.clone(), node: inner(node)? })
            };
            Value::Table(members.iter().map(member).collect::<Option<_>>()?)
        }
    };
    Some(Node { span: span.clone(), value })
}
