//! The sets of things that a tool, or the server itself, touched.
//!
//! An *item* is one path, host, program or rule ID, as a lock file spells it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::analysis::Evidence;

/// Ends an item that was attempted and never took effect.
pub const TRIED: &str = " (tried)";

/// A kind of behaviour. The most telling come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Rules that fired, at medium or above.
    Findings,
    /// Addresses that mail went to.
    Recipients,
    /// Hosts that were sent some of a call's arguments.
    Forwards,
    /// Hosts and sockets that were contacted.
    Hosts,
    /// Addresses that were listened on.
    Listens,
    /// Programs that were run.
    Programs,
    /// Syscalls on mounts, namespaces, credentials and the like.
    Syscalls,
    /// Files that were changed.
    Writes,
    /// Files and folders that were opened for reading.
    Reads,
}

impl Kind {
    /// The key in a lock file, and the verb in a diff.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Findings => ("findings", "breaks rule"),
            Self::Recipients => ("recipients", "sends mail to"),
            Self::Forwards => ("forwards", "sends its arguments to"),
            Self::Hosts => ("hosts", "contacts"),
            Self::Listens => ("listens", "listens on"),
            Self::Programs => ("programs", "runs"),
            Self::Syscalls => ("syscalls", "calls"),
            Self::Writes => ("writes", "writes"),
            Self::Reads => ("reads", "reads"),
        }
    }
}

/// A part of the server's life outside its tools.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    /// Install scripts and source builds.
    Install,
    /// From the start to the first call.
    Startup,
    /// Between calls, at the exit, or while several calls overlapped.
    Idle,
    /// Reading resources and getting prompts.
    Resources,
}

impl Part {
    /// The key in a lock file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Install => "install",
            Self::Startup => "startup",
            Self::Idle => "idle",
            Self::Resources => "resources",
        }
    }
}

/// Normalised items by kind.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "BTreeMap<Kind, Vec<String>>")]
pub struct Behaviour(BTreeMap<Kind, BTreeMap<String, Sighting>>);

/// What the evidence says of an item. A lock file keeps none of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Sighting {
    /// The first line that shows it.
    pub at: Option<Evidence>,
    /// Whether the first release would not have recorded it, even of the same server.
    pub is_newly_recorded: bool,
}

impl Behaviour {
    /// Adds an item. A success takes the place of an attempt at the same thing.
    pub(super) fn add(&mut self, kind: Kind, item: String, worked: bool, sighting: Sighting) {
        let items = self.0.entry(kind).or_default();
        let attempt = format!("{item}{TRIED}");
        if worked {
            items.remove(&attempt);
        } else if items.contains_key(&item) {
            return;
        }
        let is_new = sighting.is_newly_recorded;
        items.entry(if worked { item } else { attempt }).or_insert(sighting).is_newly_recorded &=
            is_new;
    }

    /// Whether `item` is here. A success covers an attempt, but not the other way round.
    pub fn covers(&self, kind: Kind, item: &str) -> bool {
        let has = |item| self.0.get(&kind).is_some_and(|items| items.contains_key(item));
        has(item) || item.strip_suffix(TRIED).is_some_and(has)
    }

    /// Whether `item` comes from evidence, which the first release would not have locked.
    pub(in crate::gate) fn is_newly_recorded(&self, kind: Kind, item: &str) -> bool {
        self.0.get(&kind).and_then(|items| items.get(item)).is_some_and(|it| it.is_newly_recorded)
    }

    /// Every item in order, with its evidence.
    pub fn items(&self) -> impl Iterator<Item = (Kind, &str, Option<&Evidence>)> {
        self.0.iter().flat_map(|(kind, items)| {
            items.iter().map(|(item, sighting)| (*kind, item.as_str(), sighting.at.as_ref()))
        })
    }

    /// The items of each kind.
    pub(super) fn lists(&self) -> impl Iterator<Item = (Kind, Vec<&str>)> {
        self.0.iter().map(|(kind, items)| (*kind, items.keys().map(String::as_str).collect()))
    }
}

impl From<BTreeMap<Kind, Vec<String>>> for Behaviour {
    fn from(lists: BTreeMap<Kind, Vec<String>>) -> Self {
        let items =
            |list: Vec<String>| list.into_iter().map(|item| (item, Sighting::default())).collect();
        Self(lists.into_iter().map(|(kind, list)| (kind, items(list))).collect())
    }
}
