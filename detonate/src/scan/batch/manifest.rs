//! A shard's *manifest*, `shard-I-of-N.json`, says which shard of which list a folder holds. It has a
//! *checksum* of each server's result, by which `merge` finds damage. It holds no path.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use detonate_session::stamp;
use serde::{Deserialize, Serialize};

use super::summary::{REPORTS, SARIF};
use super::{Row, Shard, digest};
use crate::error::{Context, Error, Result};
use crate::textfile::replace;

const FORMAT: &str = "detonate-shard/1";

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: String,
    /// That of detonate.
    pub version: String,
    pub shard: Shard,
    /// The digest of the list's entries.
    pub list: String,
    /// How many entries the whole list has.
    pub list_length: usize,
    /// Those of this shard, in the list's order.
    pub servers: Vec<Server>,
}

#[derive(Serialize, Deserialize)]
pub struct Server {
    pub name: String,
    /// Absent until the server has been scanned.
    pub checksum: Option<String>,
}

impl Manifest {
    /// Each of the `rows` comes with whether it is done.
    pub fn new<'a>(
        shard: Shard,
        list: &str,
        list_length: usize,
        rows: impl Iterator<Item = (&'a Row, bool)>,
    ) -> Result<Self> {
        let server = |(row, is_done): (&Row, bool)| {
            Ok(Server {
                name: row.name.clone(),
                checksum: is_done.then(|| checksum(row)).transpose()?,
            })
        };
        Ok(Self {
            format: FORMAT.to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            shard,
            list: list.to_owned(),
            list_length,
            servers: rows.map(server).collect::<Result<_>>()?,
        })
    }

    /// It takes the place of the manifests of another N, whose rows the folder's summary is losing.
    pub fn write(&self, out: &Path) -> Result<()> {
        let Shard { index, count } = self.shard;
        let json = serde_json::to_string_pretty(self).context("cannot write the manifest")?;
        replace(
            &out.join(format!("shard-{index}-of-{count}.json")),
            (json + "\n").as_bytes(),
            0o600,
        )?;
        let others = all_in(out).context(format_args!("cannot read {}", out.display()))?;
        for (_, path) in others.iter().filter(|(shard, _)| shard.count != count) {
            fs::remove_file(path).context(format_args!("cannot remove {}", path.display()))?;
        }
        Ok(())
    }

    /// Reads the file that is named for `shard`.
    pub fn read(shard: Shard, path: &Path) -> Result<Self> {
        let read = || io::Result::Ok(serde_json::from_slice::<Self>(&fs::read(path)?)?);
        let manifest = read().context(format_args!("cannot read {}", path.display()))?;
        let cause = if manifest.format != FORMAT {
            "has a format that this version of detonate does not know"
        } else if manifest.shard != shard
            || manifest.servers.len() != shard.positions(manifest.list_length).len()
        {
            "does not hold the servers of that shard"
        } else {
            return Ok(manifest);
        };
        Err(Error::new(format!("{} {cause}", path.display())))
    }
}

/// The shard whose manifest has this file name.
pub fn shard_named(name: &str) -> Option<Shard> {
    name.strip_prefix("shard-")?.strip_suffix(".json")?.replace("-of-", "/").parse().ok()
}

/// The manifests in `folder`, in the order of their shards.
pub fn all_in(folder: &Path) -> io::Result<Vec<(Shard, PathBuf)>> {
    let named =
        |entry: fs::DirEntry| Some((shard_named(entry.file_name().to_str()?)?, entry.path()));
    let mut all: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(named).collect();
    all.sort();
    Ok(all)
}

/// Covers what `merge` takes from a row and from its SARIF file, and the lengths of its other reports.
pub fn checksum(row: &Row) -> Result<String> {
    let mut files = Vec::new();
    if let Some(run) = &row.evidence {
        let unreadable = |name: &str| format!("cannot read {}", run.join(name).display());
        for name in REPORTS {
            files.push(
                run.join(name).symlink_metadata().context(unreadable(name))?.len().to_string(),
            );
        }
        files.push(stamp::file_digest(&run.join(SARIF)).context(unreadable(SARIF))?);
    }
    let profile = row.profile.as_ref().map(|profile| {
        let hosts = Vec::from_iter(profile.hosts.iter().map(|it| &it.host));
        let programs = Vec::from_iter(profile.programs.iter().map(|it| &it.program));
        (profile.coverage.simulated, hosts, programs)
    });
    let Row { outcome, tools, failing, lesser, note, markdown, is_refused, .. } = row;
    Ok(digest(&(outcome, tools, failing, lesser, note, markdown, is_refused, profile, files)))
}
