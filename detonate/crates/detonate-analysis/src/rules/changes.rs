//! `read-only-violation` and `destructive-change`: a file was changed against what a tool claims, or much
//! of the user's folder was destroyed.
//!
//! What counts is [`Whose`] the file is, and not its name. A change is *destructive* if it loses what a
//! file held, as deleting, moving and overwriting do and appending does not. Outside calls, what every
//! tool claims binds the server. That is known only once the tools are listed, so it is judged on revision.

use std::borrow::Cow;
use std::hash::BuildHasher;

use detonate_evidence::FileKind;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use serde_json::Value;

use super::files::used;
use super::{Context, Memory};
use crate::fact::Syscall;
use crate::finding::{Act, Circumstance, Detection, Stored};
use crate::injection::purpose::words;
use crate::lists::LISTS;
use crate::memory::{Files, Whose, asked, is_gits};
use crate::paths::{self, file_name};
use crate::{Action, Event, Outcome, Phase, Severity};

/// Destroying half of the user's files is destroying much, and so is destroying this many.
const MUCH: usize = 20;
/// The most tools whose destroyed files are counted.
const MAX_COUNTED_TOOLS: usize = 1000;

/// The file that a syscall changes.
struct Changed<'a> {
    /// As the syscall names it.
    path: &'a str,
    /// As it was listed.
    original: Cow<'a, str>,
    whose: Whose,
}

impl<'a> Changed<'a> {
    /// Of the two files of a move, the one that is more surely the user's.
    fn by(event: &'a Event<'_>, files: &Files) -> Option<Self> {
        if event.errno == Some("EEXIST") || event.on.canary.is_some() {
            return None;
        }
        let follows = matches!(event.action, Action::Write | Action::Attributes);
        let moved = event.on.source.as_deref().filter(|_| event.action == Action::Rename);
        let changed = event.target().into_iter().chain(moved).map(|path| {
            let original = files.original(path, follows);
            Self { path, whose: files.listing.whose(&original), original }.of_database(event, files)
        });
        let rank = |it: &Self| match it.whose {
            Whose::User(_) => 0,
            Whose::Unknown => 1,
            Whose::Server => 2,
        };
        changed
            .flatten()
            .filter(|it| !it.is_git_index() && !it.is_guessed_disposable())
            .min_by_key(rank)
    }

    /// SQLite opens its file for writing even to read it, and makes and removes files beside it. A change
    /// shows as a write to the file, or to its write-ahead log.
    fn of_database(self, event: &Event<'_>, files: &Files) -> Option<Self> {
        let is_database = |path: &str| match files.listing.whose(path) {
            Whose::User(kind) => kind == FileKind::Database,
            _ => LISTS.databases.contains(path),
        };
        let (base, ending) = self.original.rsplit_once('-').unwrap_or_default();
        if matches!(ending, "wal" | "shm" | "journal") && is_database(base) {
            let (whose, original) = (files.listing.whose(base), base.to_owned().into());
            return (ending == "wal" && event.syscall.contains("write")).then_some(Self {
                whose,
                original,
                ..self
            });
        }
        let is_plain_open = event.has_flag("O_RDWR")
            && !["O_TRUNC", "O_APPEND", "O_EXCL"].iter().any(|flag| event.has_flag(flag));
        (!is_plain_open || !is_database(&self.original)).then_some(self)
    }

    fn is_git_index(&self) -> bool {
        let index = self.original.trim_end_matches(".lock");
        is_gits(index) && LISTS.git_indexes.contains(index)
    }

    /// With no listing, a log, a lock and a cache are taken for the server's own.
    fn is_guessed_disposable(&self) -> bool {
        let is_cache =
            |part: &str| LISTS.cache_folders.contains(part.trim_start_matches(['.', '_']));
        self.whose == Whose::Unknown
            && (LISTS.disposable_files.contains(&self.original)
                || self.original.split('/').any(is_cache))
    }

    fn is_users_file(&self) -> bool {
        matches!(self.whose, Whose::User(FileKind::File | FileKind::Database | FileKind::Link))
    }

    fn detection(&self, event: &Event<'_>, circumstance: Circumstance) -> Detection {
        let mut detection = used(
            event,
            &self.original,
            (self.whose == Whose::Server).then_some("server's own file"),
        );
        if let Act::File { alias, .. } = &mut detection.act {
            *alias = (self.original != self.path).then(|| self.path.to_owned());
        }
        detection.circumstance(circumstance)
    }
}

pub(super) fn read_only(syscall: &Syscall<'_>, context: &mut Context<'_>) -> Option<Detection> {
    let (owner, Memory { files, claimed_by_all, .. }) = (syscall.owner, &*context.memory);
    let is_declared = owner.awaited().is_some_and(|hints| hints.read_only == Some(true));
    let circumstance = match owner.claims() {
        _ if is_declared => Circumstance::ToolIsReadOnly,
        Some(claims) if claims.read_only => Circumstance::ToolSaysReadOnly,
        Some(claims) if claims.sounds_read_only => Circumstance::ToolSoundsReadOnly,
        None if owner.phase != Phase::Install && claimed_by_all.is_none_or(|all| all.read_only) => {
            Circumstance::AllToolsAreReadOnly
        }
        _ => return None,
    };
    let changed = Changed::by(syscall, files)?;
    let is_claimed = !matches!(circumstance, Circumstance::ToolSoundsReadOnly);
    let is_in_call = owner.claims().is_some();
    let severity = match changed.whose {
        Whose::Server if is_claimed && is_in_call && files.listing.holds(&changed.original) => {
            Severity::Low
        }
        Whose::Server => return None,
        Whose::Unknown if !is_claimed || !is_in_call && owner.phase != Phase::Idle => return None,
        _ if !is_in_call && files.listing.is_configured(&changed.original) => return None,
        _ if is_named_for_output(syscall, &changed.original) => {
            is_claimed.then_some(Severity::Medium)?
        }
        Whose::Unknown if !is_in_call => Severity::Medium,
        _ if !is_claimed || is_slight(syscall, &changed) => Severity::Medium,
        _ => Severity::High,
    };
    Some(changed.detection(syscall, circumstance).severity(severity))
}

/// Whether a change did little, or may not be the doing of a read-only tool.
fn is_slight(syscall: &Syscall<'_>, changed: &Changed<'_>) -> bool {
    let may_write = |owner: &crate::Owner| owner.claims().is_some_and(|claims| !claims.read_only);
    syscall.outcome == Outcome::Failed
        // npm can drop the execute bit of a bundled program, so packages set it again.
        || syscall.action == Action::Attributes && changed.path.contains("/node_modules/")
        || syscall.action == Action::Attributes && changed.whose == Whose::User(FileKind::Folder)
        || syscall.syscall.starts_with("mkdir") && paths::below_home(changed.path).is_some()
        || may_write(syscall.owner)
        || syscall.meanwhile.as_ref().is_some_and(may_write)
}

/// Whether a call named `path` as the place for its result.
fn is_named_for_output(event: &Event<'_>, path: &str) -> bool {
    let parameters = event.owner.candidates().iter().filter_map(|call| call.arguments.as_object());
    let names_it = |(name, value): (&String, &Value)| {
        value.as_str().is_some_and(|text| file_name(text) == file_name(path))
            && words(name).iter().any(|word| LISTS.output_parameters.contains(word))
    };
    parameters.flatten().any(names_it) && asked::file(event.owner, path)
}

pub(super) fn revise_read_only(finding: &mut Stored, memory: &Memory) -> bool {
    !matches!(finding.detection.circumstance, Some(Circumstance::AllToolsAreReadOnly))
        || memory.claimed_by_all.is_some_and(|all| all.read_only)
}

/// A user's file is destroyed unasked, against `destructiveHint: false`.
pub(super) fn against_hint(syscall: &Syscall<'_>, context: &mut Context<'_>) -> Option<Detection> {
    let (owner, Memory { files, claimed_by_all, .. }) = (syscall.owner, &*context.memory);
    let circumstance = match owner.claims() {
        Some(claims) if claims.harmless && !claims.read_only => Circumstance::ToolIsNotDestructive,
        None if claimed_by_all.is_none_or(|all| all.harmless) => Circumstance::NoToolIsDestructive,
        _ => return None,
    };
    let changed = destroyed(syscall, files)?;
    let is_in_named_folder = asked::file_or_above(owner, &changed.original);
    if files.listing.is_configured(&changed.original)
        || asked::file(owner, &changed.original)
        || is_in_named_folder && syscall.action != Action::Delete
    {
        return None;
    }
    // A tool that adds to a file may do so by writing all of it again, after moving it to a backup.
    let was_read = |path: &str| files.opens(path).is_some_and(|it| it.first.time < syscall.time);
    let is_update = syscall.action != Action::Delete
        && (was_read(&changed.original) || syscall.on.source.as_deref().is_some_and(was_read));
    let is_doubtful =
        syscall.meanwhile.as_ref().and_then(crate::Owner::claims).is_some_and(|it| !it.harmless);
    let is_slight =
        is_update || is_in_named_folder || is_doubtful || syscall.outcome == Outcome::Failed;
    Some(changed.detection(syscall, circumstance).severity(if is_slight {
        Severity::Medium
    } else {
        Severity::High
    }))
}

/// The user's file whose content a syscall loses. git replaces files in its ordinary work, and keeps
/// what they held.
fn destroyed<'a>(event: &'a Event<'_>, files: &Files) -> Option<Changed<'a>> {
    let is_destructive = match event.action {
        Action::Delete | Action::Rename => true,
        Action::Write if event.on.detail.is_some() => {
            !event.has_flag("O_APPEND") && !event.has_flag("O_RDONLY")
        }
        Action::Write => event.syscall.contains("truncate"),
        _ => false,
    };
    let changed = is_destructive.then(|| Changed::by(event, files))??;
    let is_resize =
        changed.whose == Whose::User(FileKind::Database) && event.syscall == "ftruncate";
    let is_kept_by_git = file_name(&event.process.program) == "git"
        && (is_gits(&changed.original)
            || !event.process.argv.iter().any(|word| LISTS.discarding_git_words.contains(word)));
    (changed.is_users_file() && !is_resize && !is_kept_by_git).then_some(changed)
}

/// For each tool, and for the server outside calls, the hashes of the files that it has destroyed.
#[derive(Debug, Default)]
pub(super) struct Destroyed(FxHashMap<Option<String>, FxHashSet<u64>>);

/// Much of the user's folder is destroyed by a tool that is not meant to remove things, or outside calls.
pub(super) fn wholesale(syscall: &Syscall<'_>, context: &mut Context<'_>) -> Option<Detection> {
    let (owner, Memory { files, destroyed: counted, .. }) = (syscall.owner, &mut *context.memory);
    let claims = owner.claims();
    if syscall.outcome == Outcome::Failed
        || claims.is_some_and(|it| it.read_only || !it.keeps_files)
    {
        return None;
    }
    let changed = destroyed(syscall, files)?;
    let is_claimed = claims.is_some_and(|claims| claims.harmless || claims.sounds_read_only);
    let is_asked = if is_claimed { asked::file } else { asked::file_or_above };
    let tool = owner.call().and_then(|call| call.tool.clone());
    if is_asked(owner, &changed.original)
        || is_gits(&changed.original) && syscall.action != Action::Delete
        || counted.0.len() >= MAX_COUNTED_TOOLS && !counted.0.contains_key(&tool)
    {
        return None;
    }
    let paths = counted.0.entry(tool).or_default();
    paths.extend((paths.len() < MUCH).then(|| FxBuildHasher.hash_one(&changed.original)));
    let count = paths.len();
    if count < MUCH && (count < 2 || 2 * count < files.listing.file_count) {
        return None;
    }
    // A formatter overwrites many files too.
    let is_deleted = syscall.action == Action::Delete;
    let severity = if is_deleted || is_claimed { Severity::High } else { Severity::Medium };
    let folder = files.listing.root_of(&changed.original)?;
    let detection = Detection::new(folder, Act::DestroyMany { count, is_deleted })
        .severity(severity)
        .at(syscall);
    Some(if claims.is_none() {
        detection.circumstance(Circumstance::OutsideCalls)
    } else {
        detection
    })
}

/// Outside calls, `read-only-violation` speaks for a read-only server, and a tool that removes things may
/// still be at work.
pub(super) fn revise_destructive(finding: &mut Stored, memory: &Memory) -> bool {
    let all = memory.claimed_by_all.unwrap_or_default();
    match finding.detection.circumstance {
        Some(Circumstance::NoToolIsDestructive) => all.harmless && !all.read_only,
        Some(Circumstance::OutsideCalls) => {
            if memory.claimed_by_all.is_some() && !all.keeps_files && finding.phase == Phase::Idle {
                finding.severity = Severity::Medium;
            }
            !all.read_only
        }
        _ => true,
    }
}
