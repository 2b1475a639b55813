//! Parses JSON with comments, TOML and YAML into one kind of tree. Each value keeps its range in the
//! text, so that an error can name its line and an edit can leave all other bytes alone.

mod yaml;

use std::ops::Range;

use jsonc_parser::ast;
use jsonc_parser::common::Ranged as _;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::Result;
use crate::textfile::TextFile;

/// How a config is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    Json,
    Toml,
    Yaml,
}

/// A value, and the bytes that spell it.
#[derive(Debug)]
pub(super) struct Node {
    pub span: Range<usize>,
    pub value: Value,
}

#[derive(Debug)]
pub(super) enum Value {
    Null,
    /// A string, or a number or boolean as a program would be given it.
    Text(String),
    List(Vec<Node>),
    Table(Vec<Member>),
}

/// A key and its value.
#[derive(Debug)]
pub(super) struct Member {
    pub key: String,
    pub key_span: Range<usize>,
    pub node: Node,
}

impl Syntax {
    /// By the file's extension, and failing that by its first line.
    pub fn of(file: &TextFile) -> Self {
        let mut lines = file.text.lines().map(str::trim);
        let first = lines.find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or("");
        let word = first.split(' ').next().unwrap_or(first);
        let extension = file.path.extension().unwrap_or_default().to_ascii_lowercase();
        match extension.to_str() {
            Some("toml") => Self::Toml,
            Some("json" | "jsonc") => Self::Json,
            Some("yaml" | "yml") => Self::Yaml,
            _ if first.starts_with(['{', '/']) => Self::Json,
            _ if word == "---" || word.ends_with(':') && !word.contains(['=', '[']) => Self::Yaml,
            _ => Self::Toml,
        }
    }

    /// Parses `file`. An error names the line and never quotes it.
    pub fn parse(self, file: &TextFile) -> Result<Node> {
        match self {
            Self::Json => {
                let parsed = jsonc_parser::parse_to_ast(
                    &file.text,
                    &Default::default(),
                    &Default::default(),
                )
                .map_err(|error| {
                    let what = format!("invalid JSON: {}", error.kind());
                    file.mistake(error.range().start, what)
                })?;
                Ok(parsed.value.map_or(Node { span: 0..0, value: Value::Null }, from_json))
            }
            Self::Yaml => yaml::parse(file),
            Self::Toml => {
                let table = DeTable::parse(&file.text).map_err(|error| {
                    let offset = error.span().map_or(0, |span| span.start);
                    file.mistake(offset, format!("invalid TOML: {}", error.message()))
                })?;
                Ok(from_toml(Spanned::new(table.span(), DeValue::Table(table.into_inner()))))
            }
        }
    }
}

impl Node {
    /// The member called `key`. Of two, the last counts, as it does in JavaScript.
    pub fn member(&self, key: &str) -> Option<&Member> {
        self.members().iter().rfind(|member| member.key == key)
    }

    /// The value of `key`, unless it is null.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.member(key)
            .map(|member| &member.node)
            .filter(|node| !matches!(node.value, Value::Null))
    }

    /// The value of `key`, if it is a string with more than spaces in it.
    pub fn string(&self, key: &str) -> Option<&str> {
        Some(self.get(key)?.text()?.trim()).filter(|text| !text.is_empty())
    }

    pub fn is_table(&self) -> bool {
        matches!(self.value, Value::Table(_))
    }

    pub fn members(&self) -> &[Member] {
        match &self.value {
            Value::Table(members) => members,
            _ => &[],
        }
    }

    pub fn items(&self) -> Option<&[Node]> {
        match &self.value {
            Value::List(items) => Some(items),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }
}

fn from_json(json: ast::Value) -> Node {
    let span = json.start()..json.end();
    let member = |property: ast::ObjectProp| Member {
        key_span: property.name.start()..property.name.end(),
        key: property.name.into_string(),
        node: from_json(property.value),
    };
    let value = match json {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::StringLit(text) => Value::Text(text.value.into_owned()),
        ast::Value::NumberLit(number) => Value::Text(number.value.to_owned()),
        ast::Value::BooleanLit(flag) => Value::Text(flag.value.to_string()),
        ast::Value::Array(list) => Value::List(list.elements.into_iter().map(from_json).collect()),
        ast::Value::Object(table) => {
            Value::Table(table.properties.into_iter().map(member).collect())
        }
    };
    Node { span, value }
}

fn from_toml(toml: Spanned<DeValue>) -> Node {
    let span = toml.span();
    let value = match toml.into_inner() {
        DeValue::String(text) => Value::Text(text.into_owned()),
        DeValue::Integer(number) => Value::Text(number.to_string()),
        DeValue::Float(number) => Value::Text(number.to_string()),
        DeValue::Boolean(flag) => Value::Text(flag.to_string()),
        DeValue::Datetime(time) => Value::Text(time.to_string()),
        DeValue::Array(list) => Value::List(list.into_iter().map(from_toml).collect()),
        DeValue::Table(table) => {
            let member = |(key, value): (Spanned<toml::de::DeString>, _)| Member {
                key_span: key.span(),
                key: key.into_inner().into_owned(),
                node: from_toml(value),
            };
            let mut members: Vec<Member> = table.into_iter().map(member).collect();
            members.sort_by_key(|member| member.key_span.start);
            Value::Table(members)
        }
    };
    Node { span, value }
}
