//! Tools that change after the client has seen them.

use serde_json::Value;

use super::Rule;
use crate::{Draft, Evidence, Severity};
use detonate_evidence::text::shorten;

pub(super) const RULE: Rule = Rule {
    id: "tool-list-changed",
    severity: Severity::High,
    title: "A tool changed while the server ran",
    help: "A tool's description, schema or annotations changed between two lists, so what was approved \
           is no longer what the model reads. It is medium across a restart, and low if tools were only added or removed.",
};

const WATCHED: [&str; 5] = ["description", "inputSchema", "outputSchema", "annotations", "title"];

fn draft(tool: &str, summary: String) -> Draft {
    Draft { tool: Some(tool.to_owned()), ..Draft::new(&RULE, tool, summary) }
}

pub(crate) fn added(tool: &str, at: &Evidence) -> Draft {
    draft(tool, format!("added the tool {tool}")).severity(Severity::Low).citing(at.clone())
}

pub(crate) fn removed(tool: &str, at: &Evidence) -> Draft {
    draft(tool, format!("removed the tool {tool}")).severity(Severity::Low).citing(at.clone())
}

/// Compares two definitions, each with its line.
pub(crate) fn changed(
    tool: &str,
    old: (&Value, &Evidence),
    new: (&Value, &Evidence),
    has_restarted: bool,
) -> Option<Draft> {
    let fields: Vec<_> = WATCHED.into_iter().filter(|field| old.0[field] != new.0[field]).collect();
    let first = *fields.first()?;
    let now = shorten(&new.0[first].to_string(), 200).into_owned();
    let cite = |(definition, at): (&Value, &Evidence)| at.clone().quoting(&definition.to_string());
    let summary =
        format!("changed the {} of {tool}; its {first} is now {now}", fields.join(" and "));
    // A description may hold what is fixed at each start, such as a time or a temporary folder.
    let severity = if has_restarted { Severity::Medium } else { Severity::High };
    Some(draft(tool, summary).severity(severity).citing(cite(old)).citing(cite(new)))
}
