//! Finds the shards' folders among and below those that the user named.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::Problems;
use crate::error::{Error, Result};
use crate::evidence::RUN;
use crate::scan::batch::summary::{JSON, MERGED};
use crate::scan::batch::{Shard, manifest};

/// How far below a named folder a shard's may lie, as in `artifacts/shard-1/trace-output/servers-scan`.
const MAX_DEPTH: usize = 3;

/// The `--out` folder of one shard, or of several.
pub struct ShardFolder {
    pub path: PathBuf,
    /// A folder of the first release has none.
    pub manifests: Vec<(Shard, PathBuf)>,
}

/// A named folder that holds no shard is a problem, unless it is `out`.
pub fn shard_folders(
    named: &[PathBuf],
    out: &Path,
    problems: &mut Problems,
) -> Result<Vec<ShardFolder>> {
    if is_evidence(out) || shard_folder(out).is_ok_and(|folder| folder.is_some()) {
        return Err(Error::usage(format!("--out: {} holds the result of a scan", out.display()))
            .remedy("--out with a new folder, or with that of an earlier merge"));
    }
    let (mut found, out) = (Vec::new(), out.canonicalize().ok());
    for folder in named {
        let before = (found.len(), problems.0.len());
        search(folder, 0, &mut found, problems);
        if (found.len(), problems.0.len()) == before && folder.canonicalize().ok() != out {
            problems.add(folder.display(), "holds no shard's result");
        }
    }
    if found.is_empty() {
        let mut error = Error::usage("no shard's result was found").remedy(
            "the --out folders of `detonate scan --list FILE --shard I/N`, or their parent",
        );
        error.details.extend(problems.0.iter().map(|row| format!("{} {}", row.name, row.note)));
        return Err(error);
    }
    Ok(found)
}

fn search(folder: &Path, depth: usize, found: &mut Vec<ShardFolder>, problems: &mut Problems) {
    let below = match shard_folder(folder) {
        Ok(Some(shard)) => return found.push(shard),
        Ok(None) if depth == MAX_DEPTH || is_evidence(folder) => return,
        Ok(None) => subfolders(folder),
        Err(cause) => Err(cause),
    };
    match below {
        Ok(below) => below.iter().for_each(|folder| search(folder, depth + 1, found, problems)),
        Err(cause) => problems.add(folder.display(), format_args!("cannot be read: {cause}")),
    }
}

fn shard_folder(path: &Path) -> io::Result<Option<ShardFolder>> {
    let manifests = manifest::all_in(path)?;
    let has_summary = path.join(JSON).exists() && !path.join(MERGED).exists();
    let is_shards = !manifests.is_empty() || has_summary && !is_evidence(path);
    Ok(is_shards.then(|| ShardFolder { path: path.to_owned(), manifests }))
}

/// Whether `folder` is one server's. The server may have left any file below it.
fn is_evidence(folder: &Path) -> bool {
    let mut runs = fs::read_dir(folder.join("runs")).into_iter().flatten().flatten();
    folder.join(RUN).exists() || runs.any(|run| run.path().join(RUN).exists())
}

fn subfolders(folder: &Path) -> io::Result<Vec<PathBuf>> {
    // A volume's `lost+found` is root's alone, and its hidden folders may be snapshots.
    let is_ordinary = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        name != "lost+found" && !name.as_encoded_bytes().starts_with(b".")
    };
    let entries = fs::read_dir(folder)?.flatten().filter(is_ordinary);
    let mut folders: Vec<_> = entries.map(|entry| entry.path()).filter(|it| it.is_dir()).collect();
    folders.sort();
    Ok(folders)
}
