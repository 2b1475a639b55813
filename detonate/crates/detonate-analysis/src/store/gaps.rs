//! The gaps of a run. Only a few of each kind are listed, and which ones does not depend on the order
//! in which they came.

use std::collections::{BTreeMap, BTreeSet};

use detonate_evidence::traffic::MAX_GAPS_PER_KIND;
use detonate_evidence::{Gap, GapKind};

/// How many of one kind are listed.
const LISTED: usize = 10;

#[derive(Clone, Debug, Default)]
pub(crate) struct Gaps {
    /// By the name of their kind.
    kinds: BTreeMap<String, Kind>,
    /// The latest one, until a live reader has given it to the calls in flight.
    pub newest: Option<Gap>,
    /// The first one after which nothing is seen whole.
    pub lasting: Option<Gap>,
}

#[derive(Clone, Debug, Default)]
struct Kind {
    /// With their lengths, so that line 9 sorts before line 10.
    details: BTreeSet<(usize, String)>,
    has_more: bool,
    from_gateway: u32,
}

impl Gaps {
    pub fn add(&mut self, gap: Gap) {
        if gap.kind().is_none_or(GapKind::is_lasting) {
            self.lasting.get_or_insert_with(|| gap.clone());
        }
        self.newest = Some(gap.clone());
        let kind = self.kinds.entry(gap.kind).or_default();
        kind.details.insert((gap.detail.len(), gap.detail));
        if kind.details.len() > LISTED {
            kind.details.pop_last();
            kind.has_more = true;
        }
    }

    /// The gateway logs only so many of a kind, so the last one lasts.
    pub fn add_from_gateway(&mut self, gap: Gap) {
        let count = &mut self.kinds.entry(gap.kind.clone()).or_default().from_gateway;
        *count += 1;
        if *count >= MAX_GAPS_PER_KIND {
            self.lasting.get_or_insert_with(|| gap.clone());
        }
        self.add(gap);
    }

    pub fn extend(&mut self, gaps: impl IntoIterator<Item = Gap>) {
        gaps.into_iter().for_each(|gap| self.add(gap));
    }

    pub fn into_list(self) -> Vec<Gap> {
        let mut gaps = Vec::new();
        for (name, kind) in self.kinds {
            let gap = |detail| Gap { kind: name.clone(), detail };
            gaps.extend(kind.details.into_iter().map(|(_, detail)| gap(detail)));
            if kind.has_more {
                gaps.push(gap("there are more gaps of this kind".to_owned()));
            }
        }
        gaps
    }
}
