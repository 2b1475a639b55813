//! Sums a diff up in one line, in the profile's terms and with what matters most first:
//! `no new host; 4 tools renamed, 1 added`.

use std::collections::BTreeSet;

use super::{Change, Section};
use crate::gate::lock::{Behaviour, Kind, Lock};
use crate::text::shorten;

/// The most things that one clause names, and characters of each.
const NAMED: usize = 3;
const MAX_NAME: usize = 60;

/// The first `tool_count` of `sections` are those of tools.
pub(super) fn tell(old: &Lock, sections: &[Section], tool_count: usize) -> String {
    let changes = || sections.iter().flat_map(|section| &section.changes);
    let behaviours = || old.server.values().chain(old.tools.values().map(|tool| &tool.observed));
    let new_of = |wanted: Kind| {
        let items = changes().filter_map(|change| match change {
            Change::NewBehaviour { kind, item, .. } if *kind == wanted => Some(item.as_str()),
            _ => None,
        });
        let is_known =
            |item: &str| behaviours().any(|known: &Behaviour| known.covers(wanted, item));
        items.filter(|item| !is_known(item)).collect::<BTreeSet<_>>()
    };
    let flows = changes().filter_map(|change| match change {
        Change::NewFlow { host, data } => Some(format!("{data} to {host}")),
        _ => None,
    });
    let flows: BTreeSet<_> = flows.collect();
    let (of_tools, others) = sections.split_at(tool_count);
    let clauses = [
        named("new host", new_of(Kind::Hosts)).or(Some("no new host".to_owned())),
        named("new flow", flows.iter().map(String::as_str).collect()),
        named("new finding", new_of(Kind::Findings)),
        named("new recipient", new_of(Kind::Recipients)),
        named("new program", new_of(Kind::Programs)),
        named("new listener", new_of(Kind::Listens)),
        counted(new_of(Kind::Writes).len(), "new file", "changed"),
        counted(new_of(Kind::Reads).len(), "new file", "read"),
        tools(of_tools),
        counted(others.iter().filter(|it| is_redefined(it)).count(), "other text", "changed"),
    ];
    clauses.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn named(noun: &str, names: BTreeSet<&str>) -> Option<String> {
    let first: Vec<_> = names.iter().take(NAMED).map(|name| shorten(name, MAX_NAME)).collect();
    let more = if names.len() > NAMED { ", …" } else { "" };
    counted(names.len(), noun, &format!("({}{more})", first.join(", ")))
}

fn counted(count: usize, noun: &str, rest: &str) -> Option<String> {
    (count > 0).then(|| format!("{count} {noun}{} {rest}", if count == 1 { "" } else { "s" }))
}

fn is_redefined(section: &Section) -> bool {
    section.changes.iter().any(|change| matches!(change, Change::Declaration { .. }))
}

fn tools(sections: &[Section]) -> Option<String> {
    let fate = |section: &Section| {
        section.changes.iter().find_map(|change| match change {
            Change::RenamedTool { .. } => Some("renamed"),
            Change::NewTool => Some("added"),
            Change::RemovedTool => Some("removed"),
            _ => None,
        })
    };
    let fates: Vec<_> = sections
        .iter()
        .filter_map(|it| fate(it).or(is_redefined(it).then_some("redefined")))
        .collect();
    let mut counts = ["renamed", "added", "removed", "redefined"]
        .map(|verb| (fates.iter().filter(|fate| **fate == verb).count(), verb))
        .into_iter()
        .filter(|(count, _)| *count > 0);
    let (count, verb) = counts.next()?;
    let rest: String = counts.map(|(count, verb)| format!(", {count} {verb}")).collect();
    counted(count, "tool", &format!("{verb}{rest}"))
}
