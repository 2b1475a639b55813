//! Joins the results of a list's shards. It only reads their folders.
//!
//! The list is the one that most of the shards are of. Whatever keeps the result from being that of one
//! machine is a *problem*: a shard that is missing, repeated, unfinished, damaged or of another list.
//! A problem is a row of its own, named for the shard, and is incomplete.

mod find;
mod output;
mod released;
mod shard_result;

use std::collections::btree_map::Entry::{Occupied, Vacant};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use self::shard_result::ShardResult;
use super::summary::Summary;
use super::{Outcome, Row, Shard, Table};
use crate::error::{Error, Result};

/// The most missing shards that are named one by one.
const MAX_MISSING: usize = 1000;

/// Merges the shards in or below `folders`, and writes the summary and the servers' reports to `out`.
pub fn merge(folders: &[PathBuf], out: &Path) -> Result<Summary> {
    let mut problems = Problems::default();
    let found = find::shard_folders(folders, out, &mut problems)?;
    let (unnamed, named): (Vec<_>, Vec<_>) = found.iter().partition(|it| it.manifests.is_empty());
    let results = named.iter().flat_map(|folder| ShardResult::all_in(folder, &mut problems));
    let (results, unnamed) = (Vec::from_iter(results), unnamed.iter().map(|it| &*it.path));
    let seen = named.iter().flat_map(|folder| &folder.manifests).map(|(shard, _)| *shard);
    let mut rows = join(results, &seen.collect(), &mut problems);
    released::add(&mut rows, unnamed, !named.is_empty(), &mut problems);

    let summary = Summary::merged(Table(rows), problems.0);
    output::write(&summary, &found, out)?;
    Ok(summary)
}

#[derive(Default)]
struct Problems(Vec<Row>);

impl Problems {
    /// `what` completes a sentence that `subject` begins.
    fn add(&mut self, subject: impl ToString, what: impl ToString) {
        self.0.push(Row::new(&subject.to_string(), Outcome::Incomplete, what.to_string()));
    }

    fn add_shard(&mut self, shard: Shard, what: impl ToString) {
        self.add(format_args!("shard {shard}"), what);
    }
}

/// The rows of the list that most of the `results` are of, in its order. `seen` has the shards of which
/// there is any manifest, even one that cannot be read.
fn join(results: Vec<ShardResult>, seen: &BTreeSet<Shard>, problems: &mut Problems) -> Vec<Row> {
    let mut shards_of = HashMap::<_, HashSet<Shard>>::new();
    results.iter().for_each(|it| _ = shards_of.entry(it.split()).or_default().insert(it.shard()));
    // Of equals, `max_by_key` takes the last.
    let Some(first) = results.iter().rev().max_by_key(|it| shards_of[&it.split()].len()) else {
        return Vec::new();
    };
    let (split, version, home) =
        (first.split(), first.manifest.version.clone(), first.folder.clone());

    let (mut rows, mut folders) = (BTreeMap::<usize, Row>::new(), HashMap::new());
    for result in results {
        let (shard, folder) = (result.shard(), result.folder.display().to_string());
        if result.split() != split {
            let how = if result.manifest.list == split.list {
                format!("is one of {} shards, and not of {}", shard.count, split.count)
            } else if result.manifest.version == version {
                "is of another list".to_owned()
            } else {
                "is of another list or another version of detonate".to_owned()
            };
            let what = format!("in {folder} {how}, unlike the shard in {}", home.display());
            problems.add_shard(shard, format!("{what}, and is left out"));
            continue;
        } else if let Some(other) = folders.insert(shard.index, folder.clone()) {
            problems.add_shard(
                shard,
                format!("is repeated, in {other} and in {folder}; give only one"),
            );
        }
        for (position, row) in result.checked_rows(problems) {
            match rows.entry(position) {
                Vacant(free) => _ = free.insert(row),
                // A repeat must not hide a finding.
                Occupied(mut taken) if row.outcome > taken.get().outcome => _ = taken.insert(row),
                Occupied(_) => {}
            }
        }
    }

    // A shard whose manifest cannot be read has been named already.
    let readable: HashSet<Shard> = shards_of.into_values().flatten().collect();
    let is_missing = |shard: &Shard| {
        !folders.contains_key(&shard.index) && (readable.contains(shard) || !seen.contains(shard))
    };
    let shards = (1..=split.count).map(|index| Shard { index, count: split.count });
    for (number, shard) in shards.filter(is_missing).take(MAX_MISSING + 1).enumerate() {
        let servers = shard.positions(split.list_length).len();
        let what = match number {
            MAX_MISSING => "is missing, and no later one was looked for".to_owned(),
            _ => format!("is missing, with {servers} of the {} servers", split.list_length),
        };
        problems.add_shard(shard, format!("{what}; scan it, or give its folder too"));
    }
    rows.into_values().collect()
}

/// What stands for `row` once its files have proved damaged. Its findings still count.
fn damaged(row: Row, cause: &Error) -> Row {
    let outcome = if row.outcome >= Outcome::Changed { row.outcome } else { Outcome::Incomplete };
    let note = format!("its result is damaged: {}", cause.message);
    Row { declared_at: row.declared_at, ..Row::new(&row.name, outcome, note) }
}
