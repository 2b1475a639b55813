//! How one tool's arguments are being chosen, and how a failure changes that.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::slot::offered;
use super::{Generated, Leaf, Memory, Role};

const MOST_DEMANDS: usize = 16;

/// The decisions behind a call. Keys are JSON pointers into the arguments.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    /// Whether optional parameters are given.
    pub(super) full: bool,
    /// Whether each boolean is the opposite of its default.
    pub flipped: bool,
    /// Values that are tried before any other.
    pub preferred: BTreeMap<String, Vec<Value>>,
    /// Which branch of each union is taken.
    pub(super) branch: usize,
    /// Optional parameters that are given, or left out, whatever `full` says.
    pub(super) optional: BTreeMap<String, bool>,
    /// Schemas for what the server demanded beyond its own.
    pub(super) demanded: Vec<Value>,
    rejected: BTreeSet<(String, String)>,
}

impl Choices {
    /// These choices, with the optional parameters too.
    #[must_use]
    pub fn in_full(self) -> Self {
        Self { full: true, ..self }
    }

    /// Whether `value` has failed at `pointer`.
    pub(super) fn is_rejected(&self, pointer: &str, value: &Value, new_name: &str) -> bool {
        self.rejected.contains(&(pointer.to_owned(), shape(value, new_name)))
    }

    /// The first choices again, for the parameters that are known by now.
    #[must_use]
    pub fn afresh(&self) -> Self {
        Self { demanded: self.demanded.clone(), ..Self::default() }
    }

    /// Changes what `error` points at in `call`. Tells whether there is anything new to try.
    pub fn repair(&mut self, call: &Generated, error: &str, memory: &Memory) -> bool {
        let lower = error.to_lowercase();
        let names = |name: &str| {
            let name = name.to_lowercase();
            let spellings = [name.replace('_', " "), name];
            spellings.iter().any(|name| {
                lower.match_indices(name.as_str()).any(|(start, _)| {
                    let around = [
                        lower[..start].chars().next_back(),
                        lower[start + name.len()..].chars().next(),
                    ];
                    !around.into_iter().flatten().any(|c| c.is_alphanumeric() || c == '_')
                })
            })
        };
        let mut wanted = call
            .omitted
            .iter()
            .filter(|(pointer, name)| names(name) && !self.optional.contains_key(pointer));
        if let Some((pointer, _)) = wanted.next() {
            self.optional.insert(pointer.clone(), true);
            return true;
        }
        let mut demanded = super::demands::of(error, call);
        demanded.retain(|schema| !self.demanded.contains(schema));
        if !demanded.is_empty() && self.demanded.len() < MOST_DEMANDS {
            self.demanded.extend(demanded);
            return true;
        }

        let quotes = |leaf: &Leaf| {
            call.value(leaf).as_str().is_some_and(|text| text.len() > 2 && error.contains(text))
        };
        let is_named = |leaf: &Leaf| names(&leaf.name) || quotes(leaf);
        let is_doubtful = |leaf: &Leaf| !memory.has_worked(&leaf.name, call.value(leaf));
        self.branch += usize::from(call.has_union);
        let blame_any = |choices: &mut Self, is_suspect: &dyn Fn(&Leaf) -> bool| {
            let suspects = call.leaves.iter().filter(|leaf| is_suspect(leaf));
            let is_meant = |leaf| is_named(leaf) || call.leaves.len() == 1;
            suspects.filter(|leaf| choices.blame(call, leaf, error, is_meant(leaf))).count() > 0
        };
        // From the likeliest cause to the least.
        blame_any(self, &|leaf| is_doubtful(leaf) && is_named(leaf))
            || blame_any(self, &|leaf| is_doubtful(leaf) && leaf.optional.is_some())
            || blame_any(self, &|leaf| is_named(leaf))
            || (!call.omitted.is_empty() && !std::mem::replace(&mut self.full, true))
            || blame_any(self, &|leaf| is_doubtful(leaf) && leaf.role != Role::Other)
            || blame_any(self, &|_| true)
            || call.has_union
    }

    fn blame(&mut self, call: &Generated, leaf: &Leaf, error: &str, is_named: bool) -> bool {
        let is_new =
            self.rejected.insert((leaf.pointer.clone(), shape(call.value(leaf), &call.new_name)));
        let told: Vec<Value> = (offered(error).into_iter().filter(|text| *text != leaf.name))
            .map(Value::from)
            .filter(|told| {
                is_named
                    && leaf.role == Role::Text
                    && super::bait::is_harmless(told)
                    && !self.is_rejected(&leaf.pointer, told, &call.new_name)
            })
            .collect();
        if !told.is_empty() {
            self.preferred.insert(leaf.pointer.clone(), told);
            return true;
        }
        match &leaf.optional {
            Some(pointer)
                if self.optional.get(pointer) != Some(&true) && !(is_named && leaf.has_more) =>
            {
                self.optional.insert(pointer.clone(), false);
                true
            }
            _ => is_new && leaf.has_more,
        }
    }
}

/// A value without its call's new name, which differs in each call.
fn shape(value: &Value, new_name: &str) -> String {
    value.to_string().replace(new_name, "#")
}
