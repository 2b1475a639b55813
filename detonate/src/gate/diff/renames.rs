//! Tells a tool that was renamed from one that was removed and another that was added.
//!
//! Two tools are paired by their *likeness*, from 0 to 1: mostly that of their schemas and descriptions,
//! and a little that of their names. A wrong guess hides nothing, since every difference within a pair
//! still needs review.

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::injection::purpose::words;
use crate::gate::lock::{Lock, Tool};

/// The most tools on either side that are compared, each with each.
const MAX_COMPARED: usize = 300;
const MIN_LIKENESS: f64 = 0.6;

/// The parts of a tool that are compared, each as a set.
struct Parts {
    name: BTreeSet<String>,
    description: BTreeSet<String>,
    rest: BTreeSet<String>,
}

impl Parts {
    fn of(name: &str, tool: &Tool) -> Self {
        let description =
            tool.declared.get("description").map(ToString::to_string).unwrap_or_default();
        let rest = tool
            .declared
            .iter()
            .filter(|(path, _)| !matches!(path.as_str(), "description" | "title"));
        Self {
            name: words(name).into_iter().collect(),
            description: words(&description).into_iter().collect(),
            rest: rest.map(|(path, leaf)| format!("{path}={leaf}")).collect(),
        }
    }

    fn likeness(&self, other: &Self) -> f64 {
        let shared = |a: &BTreeSet<String>, b| match a.union(b).count() {
            0 => 1.0,
            all => a.intersection(b).count() as f64 / all as f64,
        };
        0.4 * shared(&self.rest, &other.rest)
            + 0.45 * shared(&self.description, &other.description)
            + 0.15 * shared(&self.name, &other.name)
    }
}

/// The old name of each renamed tool, by its new name.
pub(super) fn find<'a>(old: &'a Lock, new: &'a Lock) -> BTreeMap<&'a str, &'a str> {
    let only_in = |lock: &'a Lock, other: &Lock| {
        let tools = lock
            .tools
            .iter()
            .filter(|(name, _)| !other.tools.contains_key(*name))
            .take(MAX_COMPARED);
        tools.map(|(name, tool)| (name.as_str(), Parts::of(name, tool))).collect::<Vec<_>>()
    };
    let (removed, added) = (only_in(old, new), only_in(new, old));
    let pairs = added
        .iter()
        .flat_map(|(is, a)| removed.iter().map(move |(was, b)| (a.likeness(b), *is, *was)));
    let mut pairs: Vec<_> = pairs.filter(|(likeness, ..)| *likeness >= MIN_LIKENESS).collect();
    pairs.sort_by(|a, b| b.0.total_cmp(&a.0));
    let (mut renames, mut taken) = (BTreeMap::new(), BTreeSet::new());
    for (_, is, was) in pairs {
        if !renames.contains_key(is) && taken.insert(was) {
            renames.insert(is, was);
        }
    }
    renames
}
