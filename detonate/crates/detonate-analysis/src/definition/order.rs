//! Puts the choices of a schema in a fixed order, so that a lock does not depend on the order in which
//! a server lists them. It works on flattened definitions, so that locks which were written in the
//! server's order still compare equal.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{Definition, Leaf};
use crate::schema::{SETS, sorted};

/// A path that detonate wrote has fewer steps than this.
const MAX_STEPS: usize = 128;

/// The first step of a path: a key, plain or quoted, or an index.
static STEP: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^(?:\.?(?:[A-Za-z0-9_$-]+|"(?:[^"\\]|\\.)*")|\[[0-9]+\])"#)
        .expect("the pattern is valid")
});

/// Values by what is left of their paths.
type Subtree = Vec<(String, Leaf)>;

/// Sorts the choices of `definition`.
pub fn sort(definition: &mut Definition) {
    let entries = std::mem::take(definition).into_iter().collect();
    definition.extend(sort_subtree(entries, "", 0));
}

/// `last` is the step that led to `entries`.
fn sort_subtree(entries: Subtree, last: &str, steps: usize) -> Subtree {
    let is_set = SETS.contains(&last.trim_start_matches('.'));
    let (mut done, mut below) = (Subtree::new(), BTreeMap::<String, Subtree>::new());
    for (path, leaf) in entries {
        match STEP.find(&path).filter(|_| steps < MAX_STEPS) {
            Some(step) => below
                .entry(step.as_str().into())
                .or_default()
                .push((path[step.end()..].into(), leaf)),
            None => done.push((path, sort_leaf(leaf, last))),
        }
    }
    let mut below: Vec<(String, Subtree)> = (below.into_iter())
        .map(|(step, entries)| (step.clone(), sort_subtree(entries, &step, steps + 1)))
        .collect();
    if is_set && below.iter().all(|(step, _)| step.starts_with('[')) {
        below.sort_by_cached_key(|(_, entries)| format!("{entries:?}"));
        below.iter_mut().enumerate().for_each(|(index, (step, _))| *step = format!("[{index}]"));
    }
    for (step, entries) in below {
        done.extend(entries.into_iter().map(|(rest, leaf)| (format!("{step}{rest}"), leaf)));
    }
    done
}

fn sort_leaf(leaf: Leaf, last: &str) -> Leaf {
    let key = last.trim_start_matches('.');
    match leaf {
        Leaf::Words(mut words) if SETS.contains(&key) => {
            words.sort();
            Leaf::Words(words)
        }
        Leaf::Other { json }
            if json.starts_with(['[', '{'])
                && let Ok(value) = json.parse::<Value>() =>
        {
            Leaf::Other { json: sorted(&serde_json::json!({ key: value }))[key].to_string() }
        }
        leaf => leaf,
    }
}
