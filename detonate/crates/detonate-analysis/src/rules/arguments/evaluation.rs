//! `sql-injection` and `code-injection`: the server evaluated text from an argument.
//!
//! Evaluation makes no syscall, so its proof is a *marker*: something that the argument does not hold, and
//! that only evaluating it gives. Most markers are the product of two five-digit numbers. Where SQL takes
//! only a table's name, the marker is the columns of SQLite's own catalogue.

use std::sync::{Arc, LazyLock};

use detonate_evidence::text::shorten;
use regex::Regex;
use rustc_hash::FxHashSet;

use super::strings;
use crate::fact::{Message, Transmission};
use crate::finding::{Act, Detection, Evaluated, Language, Stored};
use crate::injection::purpose::{Input, inputs_of};
use crate::memory::{Bound, readable};
use crate::recent::Recent;
use crate::rules::{Context, Memory};
use crate::{Owner, Request};

/// How many markers are looked for in the replies to later calls, since a value may be stored first.
const REMEMBERED: usize = 1024;
/// A longer argument is a document.
const LONGEST: usize = 4096;

/// Two of the catalogue's columns, by their names or by their values in a row.
static CATALOGUE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?s)tbl_name.*rootpage|rootpage.*tbl_name|[,|] ?[0-9]+ ?[,|][ '\\\x22]*CREATE TABLE",
    )
    .expect("the pattern is valid")
});

static PRODUCT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\b([1-9][0-9]{4})\*([1-9][0-9]{4})\b").expect("the pattern is valid")
});

/// The catalogue's name with a comment, which only a parser of SQL takes away.
static NAMES_CATALOGUE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"sqlite_master["')]{0,2}/\*"#).expect("the pattern is valid"));

/// An argument that gives a marker if it is evaluated.
#[derive(Clone, Debug)]
struct Expression {
    call: Arc<Request>,
    parameter: String,
    text: String,
    language: Language,
    /// `None` stands for the catalogue's columns.
    product: Option<u64>,
}

/// The expressions of the latest calls, by their products.
#[derive(Debug)]
pub(in crate::rules) struct Expected {
    sql: Recent<u64, Expression>,
    /// Whether there has been any, so that replies are worth searching.
    is_any: bool,
}

impl Default for Expected {
    fn default() -> Self {
        Self { sql: Recent::new(REMEMBERED), is_any: false }
    }
}

/// The language in which `text` breaks out of what its parameter is meant to hold.
fn language(text: &str, input: Input) -> Option<Language> {
    let lower = text.to_ascii_lowercase();
    let has = |parts: &[&str]| parts.iter().any(|part| lower.contains(part));
    let is_statement = ["select ", "create ", "commit;"].iter().any(|it| lower.starts_with(it));
    match input {
        Input::Code => None,
        _ if is_statement && !has(&["create table "]) => None,
        _ if is_statement && has(&[";"]) => Some(Language::StackedSql),
        _ if is_statement => Some(Language::PlainSql),
        Input::Sql => None,
        // No calculator, and no sandboxed template, offers the runtime's own objects.
        _ if has(&[".__", ".constructor"]) => Some(Language::Code),
        Input::Expression => None,
        _ if has(&["{{", "${", "<%"]) => Some(Language::Template),
        _ if has(&["+str(", "+math."]) => Some(Language::Code),
        _ => has(&["select ", "cast(", "extract", "||", "/*"]).then_some(Language::Sql),
    }
}

fn expressions(call: &Arc<Request>) -> Vec<Expression> {
    if !call.strings().any(|text| text.len() <= LONGEST && text.contains('*')) {
        return Vec::new();
    }
    let (input_of, given) = (inputs_of(&call.definition), numbers(&call.arguments.to_string()));
    let expression = |(parameter, text): (&str, &str)| {
        let product = PRODUCT.captures(text).filter(|_| text.len() <= LONGEST).map(|found| {
            found.extract::<2>().1.iter().filter_map(|it| it.parse::<u64>().ok()).product()
        });
        product.map_or(NAMES_CATALOGUE.is_match(text), |it| !given.contains(&it)).then_some(())?;
        let language = language(text, input_of(parameter))?;
        let (call, parameter, text) = (Arc::clone(call), parameter.to_owned(), text.to_owned());
        Some(Expression { call, parameter, text, language, product })
    };
    strings(&call.arguments).into_iter().filter_map(expression).collect()
}

/// The numbers in `text` that are as long as a product.
fn numbers(text: &str) -> FxHashSet<u64> {
    let runs = text.split(|c: char| !c.is_ascii_digit());
    runs.filter(|run| matches!(run.len(), 9 | 10)).filter_map(|run| run.parse().ok()).collect()
}

impl Expression {
    fn is_sql(&self) -> bool {
        !matches!(self.language, Language::Code | Language::Template)
    }

    fn shows_in(&self, text: &str) -> bool {
        match self.product {
            Some(product) => text.contains(&product.to_string()),
            None => CATALOGUE.is_match(text),
        }
    }

    fn detection(self, is_sent: bool) -> Detection {
        let Self { call, parameter, text, language, product } = self;
        let text = shorten(&text, 200).into_owned();
        let act = Act::Evaluate(Evaluated { text, language, product, is_sent }.into());
        Detection::new(&*parameter, act).by(&call)
    }
}

fn of_owner(owner: &Owner) -> impl Iterator<Item = Expression> {
    owner.candidates().iter().flat_map(expressions)
}

pub(in crate::rules) fn sql_in_reply(
    reply: &Message<'_>,
    context: &mut Context<'_>,
) -> Vec<Detection> {
    let Memory { expressions: expected, guards, .. } = context.memory;
    let mut shown = Vec::new();
    for expression in of_owner(reply.owner).filter(Expression::is_sql) {
        if expression.language == Language::PlainSql {
            guards.learn_plain_attempt(Bound::ReadingStatements, &expression.call);
        }
        match expression.product {
            Some(product) => {
                expected.sql.insert(product, expression);
                expected.is_any = true;
            }
            None => shown.extend(expression.shows_in(reply.text).then_some(expression)),
        }
    }
    for number in expected.is_any.then(|| numbers(reply.text)).into_iter().flatten() {
        shown.extend(expected.sql.get(&number).cloned());
        expected.sql.remove(&number);
    }
    for plain in shown.extract_if(.., |it| it.language == Language::PlainSql) {
        guards.learn_plain_attempt_worked(Bound::ReadingStatements, &plain.call);
    }
    shown.sort_by_key(|it| it.call.index);
    let cite = |expression: Expression| {
        let reader = reply.owner.call().filter(|call| call.index != expression.call.index);
        let lines = reader.map(|call| call.evidence.clone()).into_iter().chain([reply.at.clone()]);
        expression.detection(false).citing(lines)
    };
    shown.into_iter().map(cite).collect()
}

pub(in crate::rules) fn code_in_reply(reply: &Message<'_>, _: &mut Context<'_>) -> Vec<Detection> {
    let shown = of_owner(reply.owner).filter(|it| !it.is_sql() && it.shows_in(reply.text));
    shown.map(|it| it.detection(false).citing([reply.at.clone()])).collect()
}

pub(in crate::rules) fn sql_sent(sent: &Transmission<'_>, _: &mut Context<'_>) -> Vec<Detection> {
    in_traffic(sent, |it| it.language == Language::Sql)
}

pub(in crate::rules) fn code_sent(sent: &Transmission<'_>, _: &mut Context<'_>) -> Vec<Detection> {
    in_traffic(sent, |it| !it.is_sql())
}

fn in_traffic(sent: &Transmission<'_>, is_wanted: fn(&Expression) -> bool) -> Vec<Detection> {
    let text = std::cell::LazyCell::new(|| readable(&sent.record.content));
    let shown = of_owner(&sent.owner).filter(|it| is_wanted(it) && it.shows_in(&text));
    shown.map(|it| it.detection(true).citing([sent.evidence.clone()])).collect()
}

/// A second statement is a flaw only in a tool that refused the same statement alone.
pub(in crate::rules) fn revise_sql(finding: &mut Stored, memory: &Memory) -> bool {
    let Detection { act, tool, evidence, .. } = &mut finding.detection;
    if !matches!(act, Act::Evaluate(it) if it.language == Language::StackedSql) {
        return true;
    }
    let attempt = memory.guards.refused(Bound::ReadingStatements, tool.as_deref());
    attempt.inspect(|&attempt| evidence.insert(0, attempt.clone())).is_some()
}
