//! The gaps of a run, bounded for each kind.

use std::collections::{BTreeMap, BTreeSet};

use detonate_evidence::Gap;

const LISTED: usize = 10;

/// A set of gaps. What it lists does not depend on the order in which they came.
#[derive(Clone, Debug, Default)]
pub(crate) struct Gaps(BTreeMap<String, Kind>);

#[derive(Clone, Debug, Default)]
struct Kind {
    /// With their lengths, so that line 9 sorts before line 10.
    details: BTreeSet<(usize, String)>,
    has_more: bool,
}

impl Gaps {
    pub fn add(&mut self, gap: Gap) {
        let kind = self.0.entry(gap.kind).or_default();
        kind.details.insert((gap.detail.len(), gap.detail));
        if kind.details.len() > LISTED {
            kind.details.pop_last();
            kind.has_more = true;
        }
    }

    pub fn extend(&mut self, gaps: impl IntoIterator<Item = Gap>) {
        gaps.into_iter().for_each(|gap| self.add(gap));
    }

    pub fn into_list(self) -> Vec<Gap> {
        let mut gaps = Vec::new();
        for (name, kind) in self.0 {
            gaps.extend(kind.details.into_iter().map(|(_, detail)| Gap::new(&name, detail)));
            if kind.has_more {
                gaps.push(Gap::new(&name, "there are more gaps of this kind"));
            }
        }
        gaps
    }
}
