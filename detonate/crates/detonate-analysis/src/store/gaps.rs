//! The gaps of a run. Only a few of each kind are listed, and which ones does not depend on the order
//! in which they came.

use std::collections::{BTreeMap, BTreeSet};

use detonate_evidence::Gap;

/// How many of one kind are listed.
const LISTED: usize = 10;

/// The gaps by the name of their kind.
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
            let gap = |detail| Gap { kind: name.clone(), detail };
            gaps.extend(kind.details.into_iter().map(|(_, detail)| gap(detail)));
            if kind.has_more {
                gaps.push(gap("there are more gaps of this kind".to_owned()));
            }
        }
        gaps
    }
}
