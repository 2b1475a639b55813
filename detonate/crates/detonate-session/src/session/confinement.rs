//! Narrows a server's sandbox to what its lock approves, and keeps the lock and the held secrets out of its reach.
//!
//! The user's files are protected by read-only mounts. Landlock could not do it: a rule that lets the server
//! write in `/tmp` would reach a folder mounted below that, and it does not cover a file's mode or times.

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::Plan;
use detonate_broker::sandbox::{Mount, Spec};
use detonate_evidence::error::{Context as _, Result};
use detonate_evidence::paths::PACKAGE_DIR;

/// How deep a project is searched for `.env` files and the like, how many of its entries, and how many are taken.
const ENV_DEPTH: usize = 3;
const MAX_SEARCHED: usize = 20_000;
const MAX_SETTINGS: usize = 30;
/// The files of a project that start servers.
const SETTINGS: [&str; 8] = [
    ".mcp.json",
    ".codex/config.toml",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
    ".vscode/settings.json",
    ".gemini/settings.json",
    ".claude/settings.local.json",
    detonate_evidence::POLICY,
];
/// In the evidence folder, what covers a file that holds a real secret.
const EMPTY_FILE: &str = ".empty";

pub(super) fn apply(plan: &Plan, spec: &mut Spec) -> Result<()> {
    let approval = plan.approval.as_ref().filter(|approval| !approval.warn_only);
    let mut covers = Vec::new();
    if let Some(approval) = approval {
        spec.programs = Some(approval.sandbox_programs());
        spec.mounts.iter_mut().for_each(|mount| mount.writable &= approval.may_change_files);
    }
    let is_users = |mount: &&Mount| !mount.ours && mount.guest != Path::new(PACKAGE_DIR);
    for mount in
        spec.mounts.iter().filter(is_users).filter(|_| approval.is_some() || !plan.held.is_empty())
    {
        let lock = approval.and_then(|it| Path::new(&it.lock).strip_prefix(&mount.host).ok());
        for file in settings(&mount.host)
            .iter()
            .map(PathBuf::as_path)
            .chain(lock.and_then(with_other_locks))
        {
            // A server may be asked to edit `.env`.
            if approval.is_some() && mount.writable && !is_env_file(file) {
                covers.extend(pinned(mount, file));
            }
            if holds_secret(plan, &mount.host.join(file)) {
                log::warn!(
                    "{} holds a secret that must stay outside, so the server sees it empty",
                    file.display()
                );
                let empty = plan.out.join(EMPTY_FILE);
                std::fs::write(&empty, "")
                    .context(format_args!("cannot write {}", empty.display()))?;
                covers.push(Mount::read_only(empty, mount.guest.join(file)));
            }
        }
    }
    // A folder on the way to one file may be the locks' own, which must stay read-only.
    covers.sort_by_key(|cover| !cover.writable);
    spec.mounts.extend(covers);
    Ok(())
}

/// The files in `project` that start servers or hold secrets, by their relative paths.
fn settings(project: &Path) -> Vec<PathBuf> {
    let is_searched = |entry: &DirEntry| {
        !["node_modules", ".git", ".venv"].iter().any(|it| entry.file_name() == *it)
    };
    let found = WalkDir::new(project)
        .max_depth(ENV_DEPTH)
        .into_iter()
        .filter_entry(is_searched)
        .take(MAX_SEARCHED);
    let env_files = found.flatten().filter(|entry| is_env_file(entry.path()));
    let env_files =
        env_files.filter_map(|entry| Some(entry.path().strip_prefix(project).ok()?.to_owned()));
    let all = SETTINGS.iter().map(PathBuf::from).chain(env_files);
    all.filter(|file| file.file_name().is_some() && is_plain_file(&project.join(file)))
        .take(MAX_SETTINGS)
        .collect()
}

/// The folder of the relative path `lock`, which has the other servers' locks too. The project's top cannot be spared.
fn with_other_locks(lock: &Path) -> Option<&Path> {
    [lock.parent()?, lock].into_iter().find(|path| path.file_name().is_some())
}

/// Mounts that keep `file` in `mount` as it is. Each folder on the way is one too, so that it cannot be moved aside.
fn pinned(mount: &Mount, file: &Path) -> Vec<Mount> {
    let again = |path: &Path| Mount {
        writable: path != file,
        ..Mount::read_only(mount.host.join(path), mount.guest.join(path))
    };
    file.ancestors().filter(|path| *path != PathBuf::new()).map(again).collect()
}

fn is_env_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"))
}

/// A link may lead out of the folder, to something that the server is not to see.
fn is_plain_file(path: &Path) -> bool {
    path.is_file() && path.canonicalize().is_ok_and(|real| real == path)
}

fn holds_secret(plan: &Plan, file: &Path) -> bool {
    let content = || std::fs::read(file).unwrap_or_default();
    plan.held
        .iter()
        .any(|secret| memchr::memmem::find(&content(), secret.value.as_bytes()).is_some())
}
