//! The observations of one call, or of one sandbox outside its calls.
//!
//! An event is *listed*, with identical repeats counted in the first, or else *folded*: only counted,
//! because it is noise or because its sandbox's [`Quota`] is used up.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::noise::Noise;
use crate::{Action, Folded, Observation};

/// How many observations of each class a holder may list even when the quota is used up.
const GUARANTEED: u8 = 2;
/// So many observations are searched sooner than one is made.
const FEW: usize = 8;

/// How many more observations and findings a sandbox may have.
///
/// Each class has its own, so that a flood of one cannot crowd out the others.
#[derive(Debug)]
pub(super) struct Quota {
    /// For files, for other syscalls, and for what the gateway read.
    listed: [usize; 3],
    for_lock: usize,
    pub findings: usize,
}

impl Quota {
    fn new(files: usize) -> Self {
        Self { listed: [files, files / 5, files / 5], for_lock: files, findings: files / 10 }
    }

    /// For a sandbox that serves one call, or for the time between two markers of a forgetful store.
    pub fn small() -> Self {
        Self::new(10_000)
    }
}

impl Default for Quota {
    fn default() -> Self {
        Self::new(100_000)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Observations {
    pub listed: Distinct,
    /// A map would take ten times the memory, in each of a great many calls.
    noise: Vec<(Noise, u64)>,
    unlisted: Vec<(Action, u64)>,
    beyond_quota: [u8; 3],
    /// Most holders have none.
    for_lock: Option<Box<ForLock>>,
}

/// The noise that a lock must see.
#[derive(Clone, Debug, Default)]
struct ForLock {
    kept: Distinct,
    dropped: u64,
}

impl Observations {
    pub fn count_noise(&mut self, noise: Noise) {
        tally(&mut self.noise, (noise, 1));
    }

    /// Lists an observation if the quota allows or a finding cites it, and gives its place.
    pub fn list(&mut self, seen: Observation, quota: &mut Quota, is_cited: bool) -> Option<usize> {
        let hash = match self.listed.count_repeat(&seen) {
            Ok(place) => return Some(place),
            Err(hash) => hash,
        };
        let class = if seen.action.is_file() { 0 } else { 1 + usize::from(seen.wire.is_some()) };
        if !spend(&mut quota.listed[class], &seen) {
            if self.beyond_quota[class] < GUARANTEED {
                self.beyond_quota[class] += 1;
            } else if !is_cited {
                tally(&mut self.unlisted, (seen.action, 1));
                return None;
            }
        }
        Some(self.listed.push(hash, seen))
    }

    /// Counts an event on the file at `path` as unlisted, if it is quick to tell that [`Self::list`] would. Most of
    /// a flood of files ends so, and need not become an observation first.
    pub fn count_if_unlisted(&mut self, action: Action, path: Option<&str>, quota: &Quota) -> bool {
        let items = &self.listed.items;
        let is_unlisted = action.is_file()
            && quota.listed[0] == 0
            && self.beyond_quota[0] >= GUARANTEED
            && items.len() <= FEW
            && items.iter().all(|known| known.path.as_deref() != path);
        if is_unlisted {
            tally(&mut self.unlisted, (action, 1));
        }
        is_unlisted
    }

    pub fn keep_for_lock(&mut self, seen: Observation, quota: &mut Quota) {
        let for_lock = self.for_lock.get_or_insert_default();
        match for_lock.kept.count_repeat(&seen) {
            Ok(_) => {}
            Err(hash) if spend(&mut quota.for_lock, &seen) => _ = for_lock.kept.push(hash, seen),
            Err(_) => for_lock.dropped += 1,
        }
    }

    /// Takes over the lists and counts of `other`, for a report. Repeats are no longer merged.
    pub fn absorb(&mut self, other: Self) {
        self.listed.append(other.listed);
        other.noise.into_iter().for_each(|count| tally(&mut self.noise, count));
        other.unlisted.into_iter().for_each(|count| tally(&mut self.unlisted, count));
        if let Some(theirs) = other.for_lock {
            let ours = self.for_lock.get_or_insert_default();
            ours.kept.append(theirs.kept);
            ours.dropped += theirs.dropped;
        }
    }

    /// The list in order of time, and the counts. A search along PATH that found its program becomes
    /// noise.
    pub fn close(self) -> (Vec<Observation>, Folded) {
        let Self { listed, mut noise, unlisted, for_lock, .. } = self;
        let mut listed = listed.items;
        if listed.iter().any(is_search) {
            let ran = |seen: &&Observation| seen.action == Action::Exec && !is_search(seen);
            let key = |seen: &Observation| (seen.pid, FxBuildHasher.hash_one(&seen.argv));
            let found: FxHashSet<_> = listed.iter().filter(ran).map(key).collect();
            for seen in listed.extract_if(.., |seen| is_search(seen) && found.contains(&key(seen)))
            {
                tally(&mut noise, (Noise::ProgramSearch, seen.count));
            }
        }
        listed.sort_unstable_by(|a, b| (a.time, &a.evidence).cmp(&(b.time, &b.evidence)));
        let for_lock = *for_lock.unwrap_or_default();
        let folded = Folded {
            noise: noise.into_iter().map(|(kind, count)| (kind.name().to_owned(), count)).collect(),
            unlisted: unlisted.into_iter().collect(),
            for_lock: for_lock.kept.items,
            dropped_for_lock: for_lock.dropped,
        };
        (listed, folded)
    }
}

/// A list of observations in which each repeat is counted in the first of its like.
#[derive(Clone, Debug, Default)]
pub(super) struct Distinct {
    items: Vec<Observation>,
    places: FxHashMap<u64, usize>,
}

impl Distinct {
    pub fn get_mut(&mut self, place: usize) -> Option<&mut Observation> {
        self.items.get_mut(place)
    }

    /// If `seen` is a repeat, counts it and gives the first one's place. Else gives its hash.
    fn count_repeat(&mut self, seen: &Observation) -> Result<usize, u64> {
        let hash = FxBuildHasher.hash_one(identity(seen));
        // Two connects that are in progress may yet come out differently.
        let is_repeat = |place: &usize| {
            identity(&self.items[*place]) == identity(seen)
                && seen.errno.as_deref() != Some("EINPROGRESS")
        };
        let place = self.places.get(&hash).copied().filter(is_repeat).ok_or(hash)?;
        self.items[place].count += 1;
        Ok(place)
    }

    fn push(&mut self, hash: u64, seen: Observation) -> usize {
        // A run may hold a great many calls, so the room to grow is a sixteenth and not a half.
        if self.items.len() == self.items.capacity() {
            self.items.reserve_exact(self.items.len() / 16 + 1);
        }
        self.places.insert(hash, self.items.len());
        self.items.push(seen);
        self.items.len() - 1
    }

    fn append(&mut self, mut other: Self) {
        if self.items.len() < other.items.len() {
            std::mem::swap(&mut self.items, &mut other.items);
        }
        self.places.clear();
        self.items.append(&mut other.items);
    }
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

/// Takes the weight of `seen` from what is `left`, and says whether there was any.
fn spend(left: &mut usize, seen: &Observation) -> bool {
    let paths = [&seen.path, &seen.resolved_path, &seen.source].map(Option::as_deref);
    let argv = seen.argv.iter().flatten().map(String::as_str);
    let had_any = *left > 0;
    *left = left.saturating_sub(weight(paths.into_iter().flatten().chain(argv)));
    had_any
}

/// For how many entries of a bounded list one with these `texts` counts: one more for each KiB of
/// their memory, so that long paths and command lines cannot multiply what a report takes.
pub(crate) fn weight<'a>(texts: impl Iterator<Item = &'a str>) -> usize {
    1 + texts.map(|text| size_of::<String>() + text.len()).sum::<usize>() / 1024
}

fn tally<K: PartialEq>(counts: &mut Vec<(K, u64)>, (key, count): (K, u64)) {
    match counts.iter_mut().find(|(known, _)| *known == key) {
        Some((_, sum)) => *sum += count,
        None => counts.push((key, count)),
    }
}
