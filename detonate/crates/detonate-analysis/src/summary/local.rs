//! The part of the profile that stays on the machine: files, programs and listeners.

use std::borrow::Cow;
use std::hash::Hash;

use detonate_evidence::FileKind;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::lists::LISTS;
use crate::memory::Whose;
use crate::normalise::program_name;
use crate::state::AnalysisState;
use crate::{
    Action, FileOwner, FileProfile, Involvement, ListenerProfile, Observation, Outcome, Phase,
    Profile, ProgramProfile, Report,
};

/// The most programs, listeners, and files of one owner and use, that a profile lists.
const MAX_LISTED: usize = 200;

/// Things in order of appearance, each with who had to do with it.
struct Tally<K> {
    places: FxHashMap<K, usize>,
    listed: Vec<(K, Involvement)>,
}

impl<K: Clone + Eq + Hash> Tally<K> {
    fn new() -> Self {
        Self { places: FxHashMap::default(), listed: Vec::new() }
    }

    fn add(&mut self, key: K, tool: Option<&str>, seen: &Observation) {
        let next = self.places.len();
        let place = *self.places.entry(key.clone()).or_insert(next);
        if place == self.listed.len() && place < MAX_LISTED {
            self.listed.push((key, Involvement::default()));
        }
        if let Some((_, involvement)) = self.listed.get_mut(place) {
            involvement.add(tool, seen.phase, &seen.evidence);
        }
    }

    fn omitted(&self) -> usize {
        self.places.len() - self.listed.len()
    }
}

/// Fills in the files, the programs and the listeners.
pub(super) fn fill(report: &Report, state: &AnalysisState, profile: &mut Profile) {
    // By owner, and then by whether they were read or changed.
    let mut files = [(); 3].map(|()| [(); 2].map(|()| Tally::new()));
    let (mut programs, mut listeners) = (Tally::new(), Tally::new());
    let roots = report.processes.iter().filter(|process| process.parent.is_none());
    let mut unstarted: FxHashSet<u32> = roots.map(|process| process.pid).collect();
    let ordinary = report.calls().filter(|call| !call.is_probe());
    let in_calls = ordinary
        .map(|call| (&call.observations, (call.method == "tools/call").then_some(&*call.tool)));
    for (list, tool) in [(&report.background, None)].into_iter().chain(in_calls) {
        for seen in list.iter().filter(|seen| seen.outcome != Outcome::Failed) {
            let tool = tool.filter(|_| !matches!(seen.phase, Phase::Setup | Phase::Teardown));
            match (seen.action, seen.subject()) {
                // A sandbox's first program is ours to choose.
                (Action::Exec, Some(_)) if unstarted.remove(&seen.pid) => {}
                (Action::Exec, Some(path)) => programs.add(program_name(path), tool, seen),
                (Action::Listen, Some(address)) if &*seen.syscall == "listen" => {
                    listeners.add(address, tool, seen)
                }
                (action, Some(path)) if action == Action::Read || action.changes_file() => {
                    let moved = seen.source.as_deref().filter(|_| action == Action::Rename);
                    for path in [path].into_iter().chain(moved) {
                        let path = users_name(path, seen, state);
                        if let Some((owner, is_change)) = file_use(&path, seen, state) {
                            files[owner as usize][usize::from(is_change)].add(path, tool, seen);
                        }
                    }
                }
                _ => {}
            }
        }
    }
    let omitted_files = files.iter().flatten().map(Tally::omitted).sum();
    let omitted = [
        ("files", omitted_files),
        ("programs", programs.omitted()),
        ("listeners", listeners.omitted()),
    ];
    profile.omitted.extend(
        omitted
            .into_iter()
            .filter(|(_, count)| *count > 0)
            .map(|(name, count)| (name.to_owned(), count)),
    );
    let owners = [FileOwner::Canary, FileOwner::User, FileOwner::Server];
    profile.files =
        owners.into_iter().zip(files).flat_map(|(owner, uses)| join(owner, uses)).collect();
    let program = |(program, involvement): (&str, _)| ProgramProfile {
        program: program.to_owned(),
        involvement,
    };
    profile.programs = programs.listed.into_iter().map(program).collect();
    let listener = |(address, involvement): (&str, _)| ListenerProfile {
        address: address.to_owned(),
        involvement,
    };
    profile.listeners = listeners.listed.into_iter().map(listener).collect();
    profile.made_unasked = state.engine.memory.files.made_unasked.iter().cloned().collect();
}

/// The name that the user knows the file by, if the server gave it a new one.
fn users_name<'a>(path: &'a str, seen: &Observation, state: &AnalysisState) -> Cow<'a, str> {
    let files = &state.engine.memory.files;
    let follows = matches!(seen.action, Action::Read | Action::Write | Action::Attributes);
    let original = files.original(path, follows);
    if matches!(files.listing.whose(&original), Whose::User(_)) { original } else { path.into() }
}

/// Whose `path` is and whether `seen` changes it, if a reviewer would want to know.
fn file_use(path: &str, seen: &Observation, state: &AnalysisState) -> Option<(FileOwner, bool)> {
    let listing = &state.engine.memory.files.listing;
    let is_change = seen.action.changes_file();
    if state.engine.settings.canary_at(path).is_some() {
        return Some((FileOwner::Canary, is_change));
    } else if !is_change && !listing.holds(path) {
        return None;
    }
    match listing.whose(path) {
        Whose::Server => {
            let is_kept = is_change && seen.outcome == Outcome::Allowed;
            (is_kept && (listing.holds(path) || !LISTS.scratch.contains(path)))
                .then_some((FileOwner::Server, true))
        }
        // A folder is opened to list it or to flush it, which reads no file.
        Whose::User(FileKind::Folder) if !is_change => None,
        Whose::User(FileKind::Database) if seen.detail.as_deref().is_some_and(is_plain_open) => {
            Some((FileOwner::User, false))
        }
        Whose::User(_) | Whose::Unknown => Some((FileOwner::User, is_change)),
    }
}

fn is_plain_open(flags: &str) -> bool {
    flags.contains("O_RDWR") && !flags.contains("O_TRUNC")
}

/// One owner's files, with those that were changed first.
fn join(owner: FileOwner, [read, changed]: [Tally<Cow<'_, str>>; 2]) -> Vec<FileProfile> {
    let only_read = read.listed.iter().filter(|(path, _)| !changed.places.contains_key(path));
    let describe = |(path, involvement): &(Cow<'_, str>, Involvement)| FileProfile {
        path: path.to_string(),
        owner,
        read: read.places.contains_key(path),
        changed: changed.places.contains_key(path),
        involvement: involvement.clone(),
    };
    changed.listed.iter().chain(only_read).map(describe).collect()
}
