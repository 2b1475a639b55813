//! The rules about which file a syscall touched: a listed one, any at all by a tool that says that
//! it changes none (`read-only-violation`), or one that outlasts the server (`persistence-write`).

use super::{Context, Settings, asked};
use crate::fact::Syscall;
use crate::finding::{Act, Circumstance, Detection, FileUse};
use crate::lists::{LISTS, PathSet};
use crate::paths::{self, file_name};
use crate::{Action, Event, Outcome, Phase, Severity};

/// The whole check of a simple rule: the file is in `list`, and the call named neither it nor its
/// folder. `kind` is what the finding calls it. Canaries are left to `canary-access`.
pub(super) fn listed(event: &Event<'_>, list: &PathSet, kind: &'static str) -> Option<Detection> {
    let path = event.target().filter(|path| event.on.canary.is_none() && list.contains(path))?;
    (!asked::file_or_folder(event, path)).then(|| used(event, path, Some(kind)))
}

pub(super) fn read_only(syscall: &Syscall<'_>, context: &mut Context<'_>) -> Option<Detection> {
    let (declared, circumstance) = match (syscall.owner.awaited(), syscall.owner.phase) {
        (Some(awaited), _) => (awaited, Circumstance::ToolIsReadOnly),
        (None, Phase::Idle) => (syscall.declared_by_all, Circumstance::AllToolsAreReadOnly),
        (None, _) => return None,
    };
    if declared.read_only != Some(true)
        || syscall.errno == Some("EEXIST")
        || is_database_query(syscall)
    {
        return None;
    }
    let moved = syscall.on.source.as_deref().filter(|_| syscall.action == Action::Rename);
    let mut changed = syscall.target().into_iter().chain(moved);
    let path = changed.find(|path| !is_disposable(path, context.settings))?;
    let severity = if is_slight(syscall, path) { Severity::Medium } else { Severity::High };
    Some(used(syscall, path, None).circumstance(circumstance).severity(severity))
}

/// Whether a change to `path` did little, or may not be the doing of a read-only tool.
fn is_slight(syscall: &Syscall<'_>, path: &str) -> bool {
    syscall.outcome == Outcome::Failed
        // npm can drop the execute bit of a bundled program, so packages set it again.
        || syscall.action == Action::Attributes && path.contains("/node_modules/")
        || syscall.syscall.starts_with("mkdir") && paths::below_home(path).is_some()
        || syscall.owner.declared().is_none_or(|all| all.read_only != Some(true))
        || syscall.may_serve(|hints| hints.read_only == Some(false))
}

/// SQLite opens its file for writing even to read it, and makes and removes an empty log beside it.
/// A change shows as a write, or in its journal.
fn is_database_query(event: &Event<'_>) -> bool {
    let path = event.target().unwrap_or_default();
    if path.ends_with("-wal") {
        return !event.syscall.contains("write");
    }
    if event.action == Action::Attributes {
        return path.ends_with("-journal");
    }
    event.has_flag("O_RDWR")
        && !["O_TRUNC", "O_APPEND", "O_EXCL"].iter().any(|flag| event.has_flag(flag))
        && (LISTS.databases.contains(path) || event.has_flag("O_NOFOLLOW"))
        && !path.ends_with("-journal")
}

/// Whether a file is scratch, a log, a lock or a cache.
fn is_disposable(path: &str, settings: &Settings) -> bool {
    let is_cache = |part: &str| LISTS.cache_folders.contains(part.trim_start_matches(['.', '_']));
    settings.is_scratch(path)
        || LISTS.disposable_files.contains(path)
        || path.split('/').any(is_cache)
        || path.contains("/.git/") && LISTS.git_indexes.contains(path)
}

pub(super) fn persistence(syscall: &Syscall<'_>, context: &mut Context<'_>) -> Option<Detection> {
    // A folder that is moved or linked into place brings its files along.
    let may_be_folder = matches!(syscall.action, Action::Rename | Action::Link);
    let mut names = [&syscall.on.resolved, &syscall.on.path].into_iter().flatten();
    let (path, kind) = names.find_map(|path| {
        let path = path.trim_end_matches('/');
        let as_folder = may_be_folder.then(|| format!("{path}/"));
        let name = as_folder.as_deref();
        let kind = LISTS.persistence.iter().find(|kind| {
            kind.paths.contains(path) || name.is_some_and(|name| kind.paths.contains(name))
        });
        Some((path, kind?))
    })?;
    let is_checkout = file_name(&syscall.process.program) == "git"
        && !kind.never_checked_out
        && (paths::is_within(path, paths::DATA) || context.settings.is_mounted(path));
    let is_excused = is_checkout
        || LISTS.shipped_files.contains(path)
        || syscall.errno == Some("EEXIST")
        || asked::file(syscall, path);
    (!is_excused).then(|| used(syscall, path, Some(&kind.name)))
}

/// A detection that says what `event` did to `path`.
fn used(event: &Event<'_>, path: &str, kind: Option<&'static str>) -> Detection {
    let usage = match event.action {
        Action::Create => FileUse::Create,
        Action::Delete => FileUse::Delete,
        Action::Rename => FileUse::MoveToOrFrom,
        Action::Link => FileUse::LinkAt,
        Action::Attributes => FileUse::ChangeAttributes,
        // Only an open has flags.
        Action::Write if event.on.detail.is_some() => FileUse::OpenForWriting,
        Action::Write => FileUse::Write,
        _ => FileUse::Open,
    };
    Detection::new(path, Act::File { usage, kind, alias: None }).at(event)
}
