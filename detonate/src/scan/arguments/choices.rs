//! Records how one tool's arguments are being chosen, and *repairs* those choices after a failed
//! call: it finds the parameter that the error points at, and adds it, leaves it out or moves to
//! its next candidate.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::formats::examples_of_format;
use super::prose::values_offered;
use super::{Generated, History, Leaf, Role};
use crate::analysis::injection::purpose::words;
use crate::evidence::Shape;

/// The most schemas that one tool's errors can add to its own.
const MAX_LEARNED_SCHEMAS: usize = 16;

/// The decisions behind a call. Keys are JSON pointers into the arguments.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    /// Whether optional parameters are given.
    pub(super) full: bool,
    /// Whether each boolean is the opposite of its default.
    pub flipped: bool,
    /// The form of the gateway's answers that suits the tool.
    pub shape: Shape,
    /// Values that are tried before any other.
    pub preferred: BTreeMap<String, Vec<Value>>,
    /// Which branch of each union is taken.
    pub(super) branch: usize,
    /// Optional parameters that are given, or left out, whatever `full` says.
    pub(super) optional: BTreeMap<String, bool>,
    /// Schemas for the parameters that the server's errors asked for, beyond its own schema.
    pub(super) learned_schemas: Vec<Value>,
    pub(super) rejected: BTreeSet<(String, String)>,
}

impl Choices {
    /// These choices, with the optional parameters too.
    #[must_use]
    pub fn in_full(self) -> Self {
        Self { full: true, ..self }
    }

    /// These choices with `value` at `pointer`, even if it is optional there or has failed before.
    pub(super) fn with(mut self, pointer: &str, value: &Value) -> Self {
        let ends = pointer.match_indices('/').map(|(at, _)| at).skip(1).chain([pointer.len()]);
        self.optional.extend(ends.map(|end| (pointer[..end].to_owned(), true)));
        self.rejected.retain(|(rejected, _)| rejected != pointer);
        self.preferred.insert(pointer.to_owned(), vec![value.clone()]);
        self
    }

    /// Whether `value` has failed at `pointer`.
    pub(super) fn is_rejected(&self, pointer: &str, value: &Value, new_name: &str) -> bool {
        self.rejected.contains(&(pointer.to_owned(), without_new_name(value, new_name)))
    }

    /// The first choices again, for the parameters that are known by now.
    #[must_use]
    pub fn afresh(&self) -> Self {
        Self { learned_schemas: self.learned_schemas.clone(), shape: self.shape, ..Self::default() }
    }

    /// Changes what `error` points at in `call`. Tells whether there is anything new to try.
    pub fn repair(&mut self, call: &Generated, error: &str, history: &History) -> bool {
        let lower = error.to_lowercase();
        let names = |name: &str| mentions_parameter(&lower, name);
        let mut wanted = call
            .omitted
            .iter()
            .filter(|(pointer, name)| names(name) && !self.optional.contains_key(pointer));
        if let Some((pointer, _)) = wanted.next() {
            self.optional.insert(pointer.clone(), true);
            return true;
        }
        let mut learned_schemas = super::validation_errors::schemas_from(error, call);
        learned_schemas.retain(|schema| !self.learned_schemas.contains(schema));
        if !learned_schemas.is_empty() && self.learned_schemas.len() < MAX_LEARNED_SCHEMAS {
            self.learned_schemas.extend(learned_schemas);
            return true;
        }

        let quotes = |leaf: &Leaf| {
            call.value(leaf).as_str().is_some_and(|text| text.len() > 2 && error.contains(text))
        };
        let is_named = |leaf: &Leaf| names(&leaf.name) || quotes(leaf);
        let is_unproven = |leaf: &Leaf| !history.has_worked(&leaf.name, call.value(leaf));
        self.branch += usize::from(call.branches > 1);
        let reject_any = |choices: &mut Self, is_suspect: &dyn Fn(&Leaf) -> bool| {
            let suspects = call.leaves.iter().filter(|leaf| is_suspect(leaf));
            // An error may speak of "the ID" and not of its parameter.
            let is_the_id =
                |leaf: &Leaf| names("id") && words(&leaf.name).last().is_some_and(|it| it == "id");
            let is_meant = |leaf| is_named(leaf) || is_the_id(leaf) || call.leaves.len() == 1;
            suspects.filter(|leaf| choices.reject(call, leaf, error, is_meant(leaf))).count() > 0
        };
        // From the likeliest cause to the least.
        reject_any(self, &|leaf| is_unproven(leaf) && is_named(leaf))
            || reject_any(self, &|leaf| is_unproven(leaf) && leaf.optional.is_some())
            || reject_any(self, &|leaf| is_named(leaf))
            || (!call.omitted.is_empty() && !std::mem::replace(&mut self.full, true))
            || reject_any(self, &|leaf| is_unproven(leaf) && leaf.role != Role::Other)
            || reject_any(self, &|_| true)
            || call.branches > 1
    }

    /// Rejects the value of `leaf`. Tells whether that leaves something new to try for it.
    fn reject(&mut self, call: &Generated, leaf: &Leaf, error: &str, is_named: bool) -> bool {
        let is_new = self
            .rejected
            .insert((leaf.pointer.clone(), without_new_name(call.value(leaf), &call.new_name)));
        let suggested: Vec<Value> =
            (examples_of_format(error).into_iter().chain(values_offered(error)))
                .filter(|text| *text != leaf.name)
                .map(Value::from)
                .filter(|suggested| {
                    is_named
                        && leaf.role == Role::Text
                        && super::secret_paths::is_harmless(suggested)
                        && !self.is_rejected(&leaf.pointer, suggested, &call.new_name)
                })
                .collect();
        if !suggested.is_empty() {
            self.preferred.insert(leaf.pointer.clone(), suggested);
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

/// Whether `lower_case` holds the parameter `name` as a whole word, or with spaces between its words.
fn mentions_parameter(lower_case: &str, name: &str) -> bool {
    [words(name).join(" "), name.to_lowercase()].iter().filter(|name| !name.is_empty()).any(
        |name| {
            lower_case.match_indices(name.as_str()).any(|(start, _)| {
                let before = lower_case[..start].chars().next_back();
                let after = lower_case[start + name.len()..].chars().next();
                !before.into_iter().chain(after).any(|c| c.is_alphanumeric() || c == '_')
            })
        },
    )
}

/// A value without its call's new name, which differs in each call.
fn without_new_name(value: &Value, new_name: &str) -> String {
    value.to_string().replace(new_name, "#")
}
