//! Reads one shard's result, and checks it against its manifest.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::find::ShardFolder;
use super::{Problems, damaged};
use crate::error::{Context, Error, Result};
use crate::evidence::{RUN, Run};
use crate::scan::batch::manifest::{Manifest, checksum};
use crate::scan::batch::summary::{JSON, read_rows};
use crate::scan::batch::{Row, Shard};

pub struct ShardResult {
    pub folder: PathBuf,
    pub manifest: Manifest,
    /// One for each server of the manifest.
    rows: Vec<Result<Row>>,
}

/// A list and the number of its shards. Results can be merged if theirs are the same.
#[derive(PartialEq, Eq, Hash)]
pub struct Split {
    pub list: String,
    pub list_length: usize,
    pub count: usize,
}

impl ShardResult {
    /// Those whose manifests can be read.
    pub fn all_in(folder: &ShardFolder, problems: &mut Problems) -> Vec<Self> {
        let by_name = |row: Row| (row.name.clone(), row.moved_to(&folder.path));
        let rows: Result<HashMap<_, _>> =
            read_rows(&folder.path).map(|rows| rows.into_iter().map(by_name).collect());
        let row = |name: &str| {
            let row = rows.as_ref().map_err(Error::clone)?.get(name).cloned();
            row.ok_or_else(|| Error::new(format!("{JSON} has no row for {name}")))
        };
        let mut results = Vec::new();
        for (shard, path) in &folder.manifests {
            match Manifest::read(*shard, path) {
                Ok(manifest) => {
                    let rows = manifest.servers.iter().map(|server| row(&server.name)).collect();
                    results.push(Self { folder: folder.path.clone(), manifest, rows });
                }
                Err(error) => problems.add_shard(*shard, is_damaged(&folder.path, &error)),
            }
        }
        results
    }

    pub fn shard(&self) -> Shard {
        self.manifest.shard
    }

    pub fn split(&self) -> Split {
        let Manifest { list, list_length, shard, .. } = &self.manifest;
        Split { list: list.clone(), list_length: *list_length, count: shard.count }
    }

    /// Each row with its position in the list. One that is damaged or not done says so.
    pub fn checked_rows(self, problems: &mut Problems) -> Vec<(usize, Row)> {
        let Manifest { shard, list_length, servers, .. } = self.manifest;
        let (mut damage, mut rows) = (None, Vec::new());
        for (server, row) in servers.iter().zip(self.rows) {
            let waiting = Row::waiting(&server.name);
            let (row, checked) = match (&server.checksum, row) {
                (None, row) => {
                    (Row { declared_at: row.ok().and_then(|it| it.declared_at), ..waiting }, Ok(()))
                }
                (Some(_), Err(cause)) => (waiting, Err(cause)),
                (Some(expected), Ok(row)) => {
                    let checked = check(&row, expected);
                    (row, checked)
                }
            };
            rows.push(match checked {
                Ok(()) => row,
                Err(cause) => {
                    let row = damaged(row, &cause);
                    damage.get_or_insert(cause);
                    row
                }
            });
        }
        if let Some(cause) = damage {
            problems.add_shard(shard, is_damaged(&self.folder, &cause));
        }
        let (done, all) =
            (servers.iter().filter(|it| it.checksum.is_some()).count(), servers.len());
        if done < all {
            let what = format!("is unfinished, with {done} of its {all} servers done");
            problems.add_shard(shard, format!("in {} {what}; resume it", self.folder.display()));
        }
        shard.positions(list_length).zip(rows).collect()
    }
}

fn is_damaged(folder: &Path, cause: &Error) -> String {
    format!("in {} is damaged: {}; copy it or scan it again", folder.display(), cause.message)
}

fn check(row: &Row, expected: &str) -> Result<()> {
    if checksum(row)? != expected {
        return Err(Error::new(format!("the row or a report of {} has changed", row.name)));
    }
    row.evidence.as_deref().map_or(Ok(()), check_logs)
}

/// Fails if a log has not the length that it was sealed with. A copy of the reports alone has no `run.json`.
fn check_logs(run: &Path) -> Result<()> {
    let path = run.join(RUN);
    if !path.exists() {
        return Ok(());
    }
    let read = || io::Result::Ok(serde_json::from_slice::<Run>(&fs::read(&path)?)?);
    let ending = read().context(format_args!("cannot read {}", path.display()))?.ending;
    for (name, seal) in ending.iter().flat_map(|ending| &ending.files) {
        let log = run.join(name);
        if !log.metadata().is_ok_and(|status| status.len() == seal.bytes) {
            return Err(Error::new(format!("{} is missing or has changed", log.display())));
        }
    }
    Ok(())
}
