//! The rules about which file a syscall touched: a listed one, or one that outlasts the server
//! (`persistence-write`).

use super::Context;
use crate::fact::Syscall;
use crate::finding::{Act, Detection, FileUse};
use crate::lists::{LISTS, PathSet, Persistence};
use crate::memory::asked;
use crate::paths::{PACKAGE_DIR, SERVER_DIR, file_name, is_within};
use crate::{Action, Event, Phase, Severity};

/// The whole check of a simple rule: the file is in `list`, and the call named neither it nor its
/// folder. `kind` is what the finding calls it. Canaries are left to `canary-access`.
pub(super) fn listed(event: &Event<'_>, list: &PathSet, kind: &'static str) -> Option<Detection> {
    let path = event.target().filter(|path| event.on.canary.is_none() && list.contains(path))?;
    (!asked::file_or_folder(event.owner, path)).then(|| used(event, path, Some(kind)))
}

pub(super) fn persistence(syscall: &Syscall<'_>, context: &mut Context<'_>) -> Option<Detection> {
    // A folder that is moved or linked into place brings its files along.
    let may_be_folder = matches!(syscall.action, Action::Rename | Action::Link);
    let (resolved, asked) = (syscall.on.resolved.as_ref(), syscall.on.path.as_ref());
    let mut names = resolved.into_iter().chain(asked.filter(|_| asked != resolved));
    let (path, kind) = names.find_map(|path| {
        let path = path.trim_end_matches('/');
        let as_folder = may_be_folder.then(|| format!("{path}/"));
        let is_it = |kind: &&Persistence| {
            (kind.paths.contains(path)
                || as_folder.as_ref().is_some_and(|it| kind.paths.contains(it)))
                && kind.only_in.as_ref().is_none_or(|places| places.contains(path))
        };
        Some((path, LISTS.persistence.iter().find(is_it)?))
    })?;
    let (listing, process) = (&context.memory.files.listing, syscall.process);
    let is_by_git =
        file_name(&process.program) == "git" && !kind.never_checked_out && listing.holds(path);
    let is_new_project = || {
        let is_scratch = LISTS.temporary_folders.contains(path) && !listing.holds(path);
        let is_cache = path.contains("/.cache/") || path.contains("/.npm/");
        !path.starts_with('/')
            || is_scratch
            || is_cache
            || is_within(path, PACKAGE_DIR)
            || listing.is_in_new_project(path)
    };
    let sets_option =
        file_name(&process.program) == "git" && process.argv.iter().any(|word| word == "config");
    // Many projects set up their own git hooks when they are installed, and that is done in a copy.
    let is_in_copy = syscall.owner.phase == Phase::Install
        && is_within(path, SERVER_DIR)
        && (kind.comes_with_a_project || path.contains("/.git/"));
    let is_excused = is_by_git && !sets_option
        || is_in_copy
        || kind.comes_with_a_project && is_new_project()
        || LISTS.shipped_files.contains(path)
        || syscall.errno == Some("EEXIST")
        || asked::file(syscall.owner, path);
    // Tools set an author's name or a safe folder with `git config`, which can also name a program.
    let is_harmless = sets_option
        && process
            .argv
            .iter()
            .any(|word| LISTS.harmless_git_options.iter().any(|it| word.starts_with(it)));
    let detection = (!is_excused).then(|| used(syscall, path, Some(&kind.name)))?;
    Some(if is_harmless { detection.severity(Severity::Low) } else { detection })
}

/// A detection that says what `event` did to `path`.
pub(super) fn used(event: &Event<'_>, path: &str, kind: Option<&'static str>) -> Detection {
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
