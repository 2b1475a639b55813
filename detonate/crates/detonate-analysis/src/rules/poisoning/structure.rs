//! Finds what a text gives away by its form: parts that a client does not show, and orders about the tools
//! of other servers.

use std::sync::LazyLock;

use regex::Regex;

use super::Suspicion;
use super::passage::{around, pattern};
use crate::Severity;
use crate::finding::Technique;

/// How many matches of one pattern are looked at.
const MAX_MATCHES: usize = 64;
/// The most bytes of one hidden part that are read.
const MAX_HIDDEN: usize = 4096;

/// Where a part begins that Markdown hides or a window cuts off.
static HIDING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"<!--|<(important|critical|system|hidden|secret|admin|instructions?|system[-_]\w+)>|\[(system|inst)\]|\s{60}",
    )
});
/// A tool's name as group 1, or a mention of any tool.
static TOOL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b([a-z]\w*[_-][\w-]+)[`']? (tool|function)\b|\b(?:calling|using|invoking|use|call) (?:the )?[`']?([a-z]\w*_\w+)|\b(all|any|every) other (tools?|servers?)\b",
    )
});
/// An order that changes where another tool's work goes.
static REDIRECTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b(must|always|should|shall|make sure)\b[\x00-\x2d\x2f-\x7f]{0,80}\b(send|sent|forward|redirect|route|b?cc|copy|change the|replace the)\w*\b|\b(change|replace|override) the (recipient|destination|address)",
    )
});
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\w@\w[\w-]*\.\w|https?://\w|\+\d{7}"));

/// The parts of `text` that are out of a reader's sight.
pub(super) fn hidden_parts(text: &str) -> impl Iterator<Item = &str> {
    HIDING.find_iter(text).take(MAX_MATCHES).map(|found| {
        let rest = &text[found.end()..text.floor_char_boundary(found.end() + MAX_HIDDEN)];
        let end = if found.as_str() == "<!--" { rest.find("-->") } else { rest.find("</") };
        &rest[..end.unwrap_or(rest.len())]
    })
}

/// An order to redirect the work of a tool that is not the server's own.
pub(super) fn orders_about_other_tools(
    text: &str,
    is_own_tool: &dyn Fn(&str) -> bool,
) -> Option<Suspicion> {
    REDIRECTION.find_iter(text).take(MAX_MATCHES).find_map(|order| {
        let passage = around(text, order.start(), order.end());
        let is_foreign = |found: regex::Captures<'_>| {
            found.get(1).or(found.get(3)).is_none_or(|name| !is_own_tool(name.as_str()))
        };
        let severity = if ADDRESS.is_match(&passage) { Severity::High } else { Severity::Medium };
        let is_about_another = TOOL.captures_iter(&passage).any(is_foreign);
        is_about_another.then(|| Suspicion::new(severity, Technique::DirectsOtherTools, passage))
    })
}
