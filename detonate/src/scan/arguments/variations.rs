//! The further ways to call a tool that its schema spells out: each branch of its unions, and each value
//! of its enums. One of them often selects what the tool does, so a scan tries them all, one at a time.

use std::collections::HashSet;

use serde_json::Value;

use super::{Choices, Generated, History, Role};
use crate::scan::tool::Tool;

/// The most branches whose enums are looked for.
const MAX_BRANCHES: usize = 200;

/// The values of enums that a tool has been given, each with its pointer.
#[derive(Clone, Debug, Default)]
pub struct Chosen(HashSet<(String, Value)>);

impl Chosen {
    pub fn add(&mut self, call: &Generated) {
        let choices = call.leaves.iter().filter(|leaf| matches!(leaf.role, Role::Choice(_)));
        self.0.extend(choices.map(|leaf| (leaf.pointer.clone(), call.value(leaf).clone())));
    }
}

/// What is left to try of one tool.
pub struct Variations {
    pub choices: Vec<Choices>,
    /// Why some of its schema cannot be tried.
    pub shortfall: Option<&'static str>,
}

impl Variations {
    /// Each differs from `base` in one thing. The values that are `chosen` already are left out.
    pub fn of(tool: &Tool, base: &Choices, history: &History, mut chosen: Chosen) -> Self {
        let (mut choices, mut shortfall) = (Vec::new(), None);
        let (mut step, mut branches) = (0, 1);
        while step < branches {
            let branch = base.branch + step;
            let whole =
                Generated::new(tool, &Choices { branch, ..base.afresh().in_full() }, history);
            let in_branch = Choices { branch, ..base.clone() };
            choices.extend((step > 0).then(|| in_branch.clone()));
            for leaf in &whole.leaves {
                let Role::Choice(values) = &leaf.role else { continue };
                let is_new =
                    |value: &&Value| chosen.0.insert((leaf.pointer.clone(), (*value).clone()));
                let with = |value| in_branch.clone().with(&leaf.pointer, value);
                choices.extend(values.iter().filter(is_new).map(with));
            }
            if whole.is_cut || whole.branches > MAX_BRANCHES {
                let shortfall = Some("its schema is too large to be tried in full");
                return Self { choices, shortfall };
            } else if whole.has_withheld_choice {
                shortfall = Some("a choice that names a secret's file is never given");
            }
            (step, branches) = (step + 1, branches.max(whole.branches));
        }
        Self { choices, shortfall }
    }
}
