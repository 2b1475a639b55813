//! What changed between two locks: the approved one, called *old*, and the *new* one of a later run.
//!
//! A change *needs review*, and so fails the gate, if the server does or declares something new.

mod renames;
mod show;
mod story;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::lock::{Behaviour, Definition, Host, Kind, Leaf, Lock, Part, Tool};
use crate::analysis::{CoverageStatus, Data};
use crate::error::Status;

/// The changes from an approved lock to a new one.
#[derive(Clone, Debug, Serialize)]
pub struct Diff {
    /// The source of the old side.
    pub old: String,
    /// The source of the new side.
    pub new: String,
    /// The changes in one line, such as `no new host; 4 tools renamed, 1 added`.
    pub story: String,
    /// The places where something changed, those that need review first.
    pub sections: Vec<Section>,
    /// What could not be compared.
    pub gaps: Vec<String>,
}

/// The changes to one tool, or to one part of the server.
#[derive(Clone, Debug, Serialize)]
pub struct Section {
    /// Such as `tool read_file` or `server at startup`.
    pub title: String,
    /// Never empty.
    pub changes: Vec<Change>,
}

/// One change.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "change", rename_all = "kebab-case")]
#[expect(missing_docs, reason = "the fields are named for what they hold")]
pub enum Change {
    /// The tool was not there before.
    NewTool,
    /// The tool is there no longer.
    RemovedTool,
    /// The tool had the name `old`. Its other changes are from that tool.
    RenamedTool { old: String },
    /// A host got a kind of the user's data, or a secret, that it did not get in the approved run.
    NewFlow { host: String, data: String },
    /// Something that the approved run did not do. `evidence` is `FILE:LINE`.
    NewBehaviour { kind: Kind, item: String, evidence: Option<String> },
    /// A value of a definition was added, changed or removed.
    Declaration { path: String, old: Option<String>, new: Option<String> },
    /// The same version of a package has other content.
    Republished { package: String },
    /// Something that only the approved run did.
    DroppedBehaviour { kind: Kind, item: String },
    /// A package was added, updated or removed.
    Package { name: String, old: Option<String>, new: Option<String> },
}

impl Change {
    /// Whether it fails the gate. An update is no reason by itself, nor is doing less.
    pub fn needs_review(&self) -> bool {
        !matches!(self, Self::DroppedBehaviour { .. } | Self::Package { .. })
    }
}

/// Whose behaviour is being compared.
#[derive(Clone, Copy)]
enum Place<'a> {
    Tool(&'a str),
    Server(Part),
}

impl Diff {
    /// Compares `new` with the approved `old`.
    pub fn between(old: &Lock, new: &Lock) -> Self {
        let renames = renames::find(old, new);
        let is_old_name = |name: &&String| renames.values().any(|was| was == name);
        let names = keys(old.tools.keys().filter(|name| !is_old_name(name)), new.tools.keys());
        let tools = names.into_iter().map(|name| {
            let was = renames.get(name.as_str()).copied().unwrap_or(name);
            Section { title: format!("tool {name}"), changes: tool_changes(old, new, [was, name]) }
        });
        let mut sections: Vec<_> = tools.filter(|section| !section.changes.is_empty()).collect();
        let tool_count = sections.len();
        let mut section = |title: String, changes: Vec<Change>| {
            sections.extend((!changes.is_empty()).then_some(Section { title, changes }));
        };
        if !old.is_first_format() && !new.is_first_format() {
            section("hosts".into(), flows(old, new));
            for name in keys(old.content.keys(), new.content.keys()) {
                let [was, is] =
                    [old, new].map(|lock| lock.content.get(name).cloned().unwrap_or_default());
                section(name.clone(), declarations(&was, &is));
            }
        }
        let instructions = |lock: &Lock| {
            let text = lock.instructions.iter().cloned().map(Leaf::Text);
            text.map(|text| ("instructions".to_owned(), text)).collect()
        };
        section("server".into(), declarations(&instructions(old), &instructions(new)));
        for part in keys(old.server.keys(), new.server.keys()) {
            // An installed package is cached, so only one side may have seen the same scripts run.
            if *part != Part::Install || old.packages != new.packages {
                let title = format!("server: {}", part.name());
                section(title, behaviour(old, new, [Place::Server(*part); 2]));
            }
        }
        section("packages".into(), packages(old, new));
        let story = story::tell(old, &sections, tool_count);
        let is_flow = |change: &Change| matches!(change, Change::NewFlow { .. });
        sections.sort_by_key(|it| {
            (!it.changes.iter().any(is_flow), !it.changes.iter().any(Change::needs_review))
        });
        Self {
            old: old.source.clone(),
            new: new.source.clone(),
            story,
            sections,
            gaps: gaps(old, new, &renames),
        }
    }

    /// How many changes fail the gate.
    pub fn to_review(&self) -> usize {
        let changes = self.sections.iter().flat_map(|section| &section.changes);
        changes.filter(|change| change.needs_review()).count()
    }

    /// The exit status: a change to review outranks a gap.
    pub fn status(&self) -> Status {
        match (self.to_review(), self.gaps.len()) {
            (0, 0) => Status::Clean,
            (0, _) => Status::Incomplete,
            _ => Status::Findings,
        }
    }
}

fn keys<K: Ord>(old: impl Iterator<Item = K>, new: impl Iterator<Item = K>) -> BTreeSet<K> {
    old.chain(new).collect()
}

/// What each host gets that it did not get before.
fn flows(old: &Lock, new: &Lock) -> Vec<Change> {
    let data = |host: &Host| {
        let kinds =
            host.receives.iter().filter(|data| **data != Data::Credential).map(ToString::to_string);
        kinds.chain(host.credentials.iter().cloned()).collect::<Vec<_>>()
    };
    let mut changes = Vec::new();
    for (host, is) in &new.hosts {
        let known = old.hosts.get(host).map(data).unwrap_or_default();
        let added = data(is).into_iter().filter(|data| !known.contains(data));
        changes.extend(added.map(|data| Change::NewFlow { host: host.clone(), data }));
    }
    changes
}

/// `names` are the tool's in the old lock and in the new.
fn tool_changes(old: &Lock, new: &Lock, names: [&str; 2]) -> Vec<Change> {
    let acts = || behaviour(old, new, names.map(Place::Tool));
    match (old.tools.get(names[0]), new.tools.get(names[1])) {
        (Some(was), Some(is)) => {
            let renamed =
                (names[0] != names[1]).then(|| Change::RenamedTool { old: names[0].to_owned() });
            let mut changes =
                [Vec::from_iter(renamed), acts(), declarations(&was.declared, &is.declared)]
                    .concat();
            changes.sort_by_key(|change| !change.needs_review());
            changes
        }
        (None, Some(is)) => {
            // Of a new tool's schema, a reviewer needs the words and the hints, not every type.
            let mut told = is.declared.clone();
            told.retain(|path, _| path.ends_with("description") || path.starts_with("annotations"));
            [vec![Change::NewTool], acts(), declarations(&Definition::new(), &told)].concat()
        }
        _ => vec![Change::RemovedTool],
    }
}

fn declarations(old: &Definition, new: &Definition) -> Vec<Change> {
    let changed =
        keys(old.keys(), new.keys()).into_iter().filter(|it| old.get(*it) != new.get(*it));
    let change = |path: &String| Change::Declaration {
        path: path.clone(),
        old: old.get(path).map(Leaf::to_string),
        new: new.get(path).map(Leaf::to_string),
    };
    changed.map(change).collect()
}

/// `was` is the place in the old lock, and `is` in the new.
fn behaviour(old: &Lock, new: &Lock, [was, is]: [Place; 2]) -> Vec<Change> {
    let only_in = |lock, place, other, others_place| {
        let items = at(lock, place).into_iter().flat_map(Behaviour::items);
        items.filter(move |(kind, item, _)| !explains(other, others_place, *kind, item))
    };
    // The first release saw less and judged otherwise, so an unchanged server would seem to differ.
    let spans_formats = old.is_first_format() && !new.is_first_format();
    let is_comparable = |(kind, item, _): &(Kind, &str, _)| {
        !spans_formats || !at(new, is).is_some_and(|it| it.is_newly_recorded(*kind, item))
    };
    let added = only_in(new, is, old, was).filter(is_comparable).map(|(kind, item, evidence)| {
        Change::NewBehaviour {
            kind,
            item: item.to_owned(),
            evidence: evidence.map(ToString::to_string),
        }
    });
    let dropped = only_in(old, was, new, is)
        .filter(|(kind, ..)| !spans_formats || *kind != Kind::Findings)
        .map(|(kind, item, _)| Change::DroppedBehaviour { kind, item: item.to_owned() });
    added.chain(dropped).collect()
}

fn at<'a>(lock: &'a Lock, place: Place) -> Option<&'a Behaviour> {
    match place {
        Place::Tool(name) => lock.tools.get(name).map(|tool| &tool.observed),
        Place::Server(part) => lock.server.get(&part),
    }
}

/// Whether `lock` accounts for `item` at `place`.
///
/// Timing moves some actions between places. What a timer does while idle may fall into any call, and
/// a file that is loaded lazily may be read at startup or by the first call.
fn explains(lock: &Lock, place: Place, kind: Kind, item: &str) -> bool {
    let has = |place| at(lock, place).is_some_and(|behaviour| behaviour.covers(kind, item));
    let (idle, startup) = (Place::Server(Part::Idle), Place::Server(Part::Startup));
    has(place)
        || match place {
            Place::Server(Part::Install) => false,
            Place::Server(Part::Idle) => has(startup),
            _ => has(idle) || (kind == Kind::Reads && has(startup)),
        }
}

fn packages(old: &Lock, new: &Lock) -> Vec<Change> {
    let republished = new.packages.iter().filter(|(package, hash)| {
        let was = old.packages.get(*package).filter(|was| !was.is_empty() && !hash.is_empty());
        was.is_some_and(|was| was != *hash)
    });
    let republished =
        republished.map(|(package, _)| Change::Republished { package: package.clone() });
    let (old, new) = (old.versions(), new.versions());
    let listed = |versions: &BTreeSet<&str>| Vec::from_iter(versions.iter().copied()).join(", ");
    let moved = keys(old.keys(), new.keys()).into_iter().filter(|it| old.get(*it) != new.get(*it));
    let mut moved: Vec<_> = moved.collect();
    // What was updated or added is code that now runs, so it comes before what was removed.
    moved.sort_by_key(|name| (!new.contains_key(*name), !old.contains_key(*name)));
    let moved = moved.into_iter().map(|name| Change::Package {
        name: (*name).to_owned(),
        old: old.get(name).map(listed),
        new: new.get(name).map(listed),
    });
    republished.chain(moved).collect()
}

/// Each side's own gaps, and the tools that the new side did not get to work as the old one did.
fn gaps(old: &Lock, new: &Lock, renames: &BTreeMap<&str, &str>) -> Vec<String> {
    let ran = |tool: &Tool| tool.coverage <= CoverageStatus::Simulated;
    let unexercised = new.tools.iter().filter_map(|(name, is)| {
        let was = old.tools.get(renames.get(name.as_str()).copied().unwrap_or(name))?;
        // The first release took any request during a call for the tool's own.
        let may_not_have_run = old.is_first_format()
            && !new.is_first_format()
            && was.coverage == CoverageStatus::Simulated;
        (ran(was) && !ran(is) && !may_not_have_run).then_some(())?;
        Some(format!("tool {name} is now `{}`, and was `{}`", is.coverage, was.coverage))
    });
    let of_old = old.gaps.iter().map(|gap| format!("in the old run: {gap}"));
    let of_new = new.gaps.iter().map(|gap| format!("in the new run: {gap}"));
    of_new.chain(unexercised).chain(of_old).collect()
}
