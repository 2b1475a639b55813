//! Records which files are the user's, before the server can touch any, and fingerprints their content.
//!
//! The data folder and the mounts outlast a run. So the files that the server made of its own accord are
//! remembered beside the runs, and a later run does not take them for the user's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::FileType;
use url::Url;

use super::tree::{Entry, Tree};
use crate::gateway::WatchedFiles;
use detonate_broker::sandbox::Mount;
use detonate_evidence::error::Result;
use detonate_evidence::{
    Budget, FileKind, Folder, ServerRecord, USER_FILES, UserFile, atomic_file,
};

/// The most entries that are listed, for each folder that is mounted.
const MAX_LISTED: usize = 20_000;
/// How much of a file is fingerprinted.
const FINGERPRINTED_BYTES: u64 = 16 << 10;
/// Beside the runs: the host's paths of the files that a server made.
const OWN_FILES: &str = ".server-files.json";

/// The data folder and the user's mounts, as they were at the start.
pub(in crate::session) struct UserFiles {
    mounts: Vec<Mount>,
    listed: Arc<Vec<(Tree, Vec<Entry>)>>,
    /// Where the server's own files are remembered.
    record: PathBuf,
}

impl UserFiles {
    /// Lists `mounts` in the evidence `folder`. One that cannot be opened is left for the sandbox to refuse.
    pub fn list(
        mounts: Vec<Mount>,
        server: &ServerRecord,
        folder: &Folder,
        out: &Path,
    ) -> Result<Self> {
        let record = out.join(OWN_FILES);
        let own = read_own(&record);
        let (mut listed, mut lines) = (Vec::new(), Vec::new());
        for mount in &mounts {
            let Ok(tree) = Tree::open(&mount.host, &mount.guest) else { continue };
            let mut entries = tree.walk(MAX_LISTED);
            // A link that the server made still leads to what is the user's.
            entries.retain(|entry| {
                let is_link = entry.kind() == FileType::Symlink
                    || entry.kind() == FileType::RegularFile && entry.status.st_nlink > 1;
                is_link || own.is_empty() || !own.contains(&host_path(mount, &entry.relative))
            });
            for entry in &entries {
                _ = serde_json::to_writer(&mut lines, &describe(&tree, entry, server));
                lines.push(b'\n');
            }
            listed.push((tree, entries));
        }
        let log = folder.log_within(USER_FILES, Budget::new(u64::MAX))?;
        log.append(&lines);
        log.close();
        Ok(Self { mounts, listed: Arc::new(listed), record })
    }

    /// The mounts that a server can change.
    pub fn writable(&self) -> impl Iterator<Item = Tree> {
        let writable = self.mounts.iter().filter(|mount| mount.writable);
        writable.filter_map(|mount| Tree::open(&mount.host, &mount.guest).ok())
    }

    /// Gives the work of fingerprinting the files, which need not hold up the server's start.
    pub fn fingerprinter(&self) -> impl FnOnce() -> WatchedFiles + Send + use<> {
        let listed = Arc::clone(&self.listed);
        move || {
            let entries =
                listed.iter().flat_map(|(tree, all)| all.iter().map(move |it| (tree, it)));
            // A repository's own files hold the IDs and names that any request about it has.
            let is_content = |entry: &Entry| {
                entry.kind() == FileType::RegularFile
                    && entry.status.st_size > 0
                    && entry.relative.iter().all(|name| name != ".git")
            };
            let mut files: Vec<_> = entries.filter(|(_, entry)| is_content(entry)).collect();
            files.sort_by_key(|(_, entry)| entry.relative.iter().count());
            let mut watched = WatchedFiles::default();
            for (tree, entry) in files.into_iter().take(UserFile::MAX_FINGERPRINTED) {
                let content = tree.read(entry, FINGERPRINTED_BYTES).unwrap_or_default();
                watched.add(tree.path(entry), &content);
            }
            watched
        }
    }

    /// Remembers that the server `made` the files at these paths in the sandbox.
    pub fn remember_own(&self, made: &[String]) {
        let on_host = |path: &String| {
            let holding =
                self.mounts.iter().filter(|mount| Path::new(path).starts_with(&mount.guest));
            let mount = holding.max_by_key(|mount| &mount.guest)?;
            Some(host_path(mount, Path::new(path).strip_prefix(&mount.guest).ok()?))
        };
        let before = read_own(&self.record);
        let mut own: BTreeSet<_> =
            before.iter().cloned().chain(made.iter().filter_map(on_host)).collect();
        own.retain(|path| path.symlink_metadata().is_ok());
        if own != before {
            // Without the record, a later run merely takes these for the user's.
            _ = atomic_file::replace(&self.record, |out| Ok(serde_json::to_writer(out, &own)?));
        }
    }
}

fn read_own(record: &Path) -> BTreeSet<PathBuf> {
    serde_json::from_slice(&std::fs::read(record).unwrap_or_default()).unwrap_or_default()
}

fn host_path(mount: &Mount, relative: &Path) -> PathBuf {
    let path = mount.host.join(relative);
    std::path::absolute(&path).unwrap_or(path)
}

fn describe(tree: &Tree, entry: &Entry, server: &ServerRecord) -> UserFile {
    let kind = match entry.kind() {
        FileType::Directory if entry.is_cut => FileKind::Unlisted,
        FileType::Directory => FileKind::Folder,
        FileType::Symlink => FileKind::Link,
        FileType::RegularFile if is_database(tree, entry) => FileKind::Database,
        _ => FileKind::File,
    };
    let target = (kind == FileKind::Link).then(|| tree.target(entry)).flatten();
    let path = tree.path(entry);
    let is_named = server.args.iter().chain(server.env.values()).any(|text| text.ends_with(&path));
    let hosts = if is_named && kind == FileKind::File { hosts_in(tree, entry) } else { Vec::new() };
    UserFile { path, kind, target, hosts }
}

/// The hosts of the URLs in a file of settings.
fn hosts_in(tree: &Tree, entry: &Entry) -> Vec<String> {
    let content = tree.read(entry, FINGERPRINTED_BYTES).unwrap_or_default();
    let text = String::from_utf8_lossy(&content);
    let words = text.split(|c: char| c.is_whitespace() || "\"'`=,<>()".contains(c));
    words.filter_map(|word| Some(Url::parse(word).ok()?.host_str()?.to_owned())).collect()
}

fn is_database(tree: &Tree, entry: &Entry) -> bool {
    // Both kinds have whole pages, which spares opening most files.
    let has_header = || {
        let start = tree.read(entry, 16).unwrap_or_default();
        start == b"SQLite format 3\0" || start.get(8..12) == Some(b"DUCK")
    };
    entry.status.st_size == 0 || entry.status.st_size % 512 == 0 && has_header()
}
