//! `tool-list-changed`: a tool is no longer what the client was first told.

use detonate_evidence::text::shorten;

use crate::Severity;
use crate::fact::{Change, Listed, ToolChange};
use crate::finding::{Act, Detection};

/// The parts of a definition that the model reads or that a client acts on.
const WATCHED: [&str; 5] = ["description", "inputSchema", "outputSchema", "annotations", "title"];

pub(super) fn changed(fact: &ToolChange<'_>) -> Option<Detection> {
    let (act, severity, lines) = match fact.change {
        Change::Added(at) => (Act::AddTool, Severity::Low, vec![at.clone()]),
        Change::Removed(at) => (Act::RemoveTool, Severity::Low, vec![at.clone()]),
        Change::Redefined { old, new, across_restart } => {
            // A description may hold what is fixed at each start, such as a time or a temporary folder.
            let severity = if across_restart { Severity::Medium } else { Severity::High };
            (redefinition(old, new)?, severity, vec![old.evidence(), new.evidence()])
        }
    };
    Some(
        Detection::new(fact.tool, act).about_tool(Some(fact.tool)).severity(severity).citing(lines),
    )
}

fn redefinition(old: Listed<'_>, new: Listed<'_>) -> Option<Act> {
    let fields: Vec<_> =
        WATCHED.into_iter().filter(|field| old.value[field] != new.value[field]).collect();
    let now = shorten(&new.value[fields.first()?].to_string(), 200).into_owned();
    Some(Act::RedefineTool { fields, now })
}
