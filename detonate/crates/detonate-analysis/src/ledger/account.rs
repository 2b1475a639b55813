//! What one call, or one sandbox outside its calls, is charged with.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{Action, Finding, Folded, Observation, Outcome};

/// The most lines that a finding's repeats add up to.
const CITED: usize = 5;

/// How many more observations and findings a sandbox may list.
///
/// Files, what the gateway read, and all else have separate room, so that a flood of one cannot
/// crowd out the others.
#[derive(Debug)]
pub(super) struct Room {
    observations: [usize; 3],
    findings: usize,
}

impl Room {
    /// What each account may list of each class when the room is used up.
    const GUARANTEED: u8 = 2;

    pub fn new(files: usize) -> Self {
        Self { observations: [files, files / 5, files / 5], findings: files / 10 }
    }
}

/// Observations and findings, with repeats merged.
#[derive(Clone, Debug, Default)]
pub(super) struct Account {
    pub observations: Vec<Observation>,
    /// A map would take ten times the memory, in each of a great many calls.
    noise: Vec<(&'static str, u64)>,
    unlisted: Vec<(Action, u64)>,
    pub findings: Vec<Finding>,
    by_hash: FxHashMap<u64, usize>,
    beyond_room: [u8; 3],
}

/// What makes two observations the same.
fn identity(seen: &Observation) -> impl Hash + PartialEq {
    // A search along PATH fails in one folder after another.
    let paths = (!is_search(seen)).then_some((&seen.path, &seen.resolved_path, &seen.source));
    let overlap = seen.candidates.as_ref().map(|ids| ids.as_ptr());
    let operands = (paths, &seen.argv, &seen.address, &seen.host, &seen.detail, &seen.wire);
    (seen.phase, seen.pid, &seen.syscall, operands, seen.outcome, &seen.errno, overlap)
}

fn is_search(seen: &Observation) -> bool {
    seen.action == Action::Exec && seen.errno.as_deref() == Some("ENOENT")
}

impl Account {
    /// Counts runtime noise.
    pub fn fold(&mut self, kind: &'static str) {
        tally(&mut self.noise, (kind, 1));
    }

    /// Lists an observation if there is room or a finding cites it, and gives its place.
    pub fn list(&mut self, seen: Observation, room: &mut Room, cited: bool) -> Option<usize> {
        let hash = FxBuildHasher.hash_one(identity(&seen));
        if let Some(&at) = self.by_hash.get(&hash)
            && identity(&self.observations[at]) == identity(&seen)
            && seen.errno.as_deref() != Some("EINPROGRESS")
        {
            self.observations[at].count += 1;
            return Some(at);
        }
        let class = if seen.action.is_file() { 0 } else { 1 + usize::from(seen.wire.is_some()) };
        let left = &mut room.observations[class];
        if *left > 0 {
            let paths = [&seen.path, &seen.resolved_path, &seen.source].map(Option::as_deref);
            let argv = seen.argv.iter().flatten().map(String::as_str);
            *left = left.saturating_sub(weight(paths.into_iter().flatten().chain(argv)));
        } else if self.beyond_room[class] < Room::GUARANTEED {
            self.beyond_room[class] += 1;
        } else if !cited {
            tally(&mut self.unlisted, (seen.action, 1));
            return None;
        }
        // A run may hold a great many calls, so the room to grow is a sixteenth and not a half.
        if self.observations.len() == self.observations.capacity() {
            self.observations.reserve_exact(self.observations.len() / 16 + 1);
        }
        self.by_hash.insert(hash, self.observations.len());
        self.observations.push(seen);
        Some(self.observations.len() - 1)
    }

    /// Adds a finding, or merges it into its like. Gives it back if it says something new.
    pub fn charge(&mut self, mut new: Finding, room: &mut Room) -> Option<&Finding> {
        let is_kin = |old: &Finding, new: &Finding| {
            (old.severity, old.phase, &old.rule, &old.accepted, old.candidates.is_empty())
                == (new.severity, new.phase, &new.rule, &new.accepted, new.candidates.is_empty())
        };
        let (mut kin, mut same, mut rest) = (0, None, None);
        for (at, old) in self.findings.iter().enumerate().filter(|(_, old)| is_kin(old, &new)) {
            kin += 1;
            if old.subject.is_none() {
                rest = Some(at);
            } else if old.subject == new.subject {
                same = Some(at);
            }
        }
        if let Some(at) = same.or(rest) {
            let old = &mut self.findings[at];
            return merge(old, new).then_some(old);
        }
        if kin >= if room.findings > 0 { 25 } else { 1 } {
            new.subject = None;
            new.summary =
                format!("did more of the same to other subjects; first it {}", new.summary);
        }
        room.findings = room.findings.saturating_sub(1);
        self.findings.push(new);
        self.findings.last()
    }

    /// Takes over the lists and counts of `other`, for a report. Repeats are no longer merged.
    pub fn absorb(&mut self, mut other: Self) {
        if self.observations.len() < other.observations.len() {
            std::mem::swap(&mut self.observations, &mut other.observations);
        }
        self.by_hash.clear();
        self.observations.append(&mut other.observations);
        self.findings.append(&mut other.findings);
        other.noise.into_iter().for_each(|count| tally(&mut self.noise, count));
        other.unlisted.into_iter().for_each(|count| tally(&mut self.unlisted, count));
    }

    /// The observations in order of time, and the counts. A search along PATH that found its
    /// program becomes noise.
    pub fn close(self) -> (Vec<Observation>, Folded) {
        let Self { mut observations, mut noise, unlisted, .. } = self;
        if observations.iter().any(is_search) {
            let ran = |seen: &&Observation| seen.action == Action::Exec && !is_search(seen);
            let key = |seen: &Observation| (seen.pid, FxBuildHasher.hash_one(&seen.argv));
            let found: rustc_hash::FxHashSet<_> =
                observations.iter().filter(ran).map(key).collect();
            for seen in
                observations.extract_if(.., |seen| is_search(seen) && found.contains(&key(seen)))
            {
                tally(&mut noise, ("program search", seen.count));
            }
        }
        observations.sort_unstable_by(|a, b| (a.time, &a.evidence).cmp(&(b.time, &b.evidence)));
        let noise = noise.into_iter().map(|(kind, count)| (kind.to_owned(), count)).collect();
        (observations, Folded { noise, unlisted: unlisted.into_iter().collect() })
    }
}

fn tally<K: PartialEq>(counts: &mut Vec<(K, u64)>, (key, count): (K, u64)) {
    match counts.iter_mut().find(|(known, _)| *known == key) {
        Some((_, sum)) => *sum += count,
        None => counts.push((key, count)),
    }
}

/// For how many entries of a bounded list one with these `texts` counts: one more for each KiB of
/// their memory, so that long paths and command lines cannot multiply what a report takes.
pub(crate) fn weight<'a>(texts: impl Iterator<Item = &'a str>) -> usize {
    1 + texts.map(|text| size_of::<String>() + text.len()).sum::<usize>() / 1024
}

/// Counts `new` in `old`. Says whether what was only tried has now taken effect.
pub(crate) fn merge(old: &mut Finding, mut new: Finding) -> bool {
    let succeeded = new.outcome == Some(Outcome::Allowed) && old.outcome != new.outcome;
    old.count += new.count;
    for id in new.candidates {
        if old.candidates.len() < 2 * crate::Overlap::LISTED && !old.candidates.contains(&id) {
            old.candidates.push(id);
        }
    }
    if succeeded && old.subject.is_some() {
        std::mem::swap(&mut old.evidence, &mut new.evidence);
        (old.summary, old.outcome) = (new.summary, new.outcome);
    }
    for line in new.evidence {
        if old.evidence.len() < CITED && !old.evidence.contains(&line) {
            old.evidence.push(line);
        }
    }
    succeeded && old.subject.is_some()
}
