//! Tells whose a file is, whatever name or link reached it.
//!
//! The [`Listing`] says what was in the user's folders at the start. The server can give such a file a new
//! name, by a link or a move, so [`Files`] follows each new name back to the listed one. It goes by names
//! and not by inodes, since a syscall that removes or moves a file shows no inode.

use std::borrow::Cow;
use std::collections::BTreeSet;

use detonate_evidence::{FileKind, Run, UserFile};
use rustc_hash::FxHashMap;

use super::asked;
use crate::fact::Issuer;
use crate::injection::confinement::Confinement;
use crate::lists::LISTS;
use crate::paths::{self, DATA, HOME, is_within};
use crate::{Action, Event, Outcome};

/// The most new names that are followed, and how many in a row.
const MAX_NAMES: usize = 50_000;
const MAX_HOPS: usize = 16;
/// The most files of the server's own that are remembered for later runs.
const MAX_MADE: usize = 2000;

/// Whose a file is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Whose {
    /// It was there first.
    User(FileKind),
    /// The server made it, or it is in a place that starts empty.
    Server,
    /// Nothing is known of what its folder held.
    Unknown,
}

/// What was in the user's folders at the start.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    kinds: FxHashMap<String, FileKind>,
    /// How many files the user has, without folders and git's own.
    pub file_count: usize,
    /// The data folder and the mounts.
    roots: Vec<String>,
    /// The files that the user's settings name, and the folders of settings that are mounted.
    configured: Vec<String>,
    /// Whether the server ran in a sandbox, whose home and package are known to be its own.
    is_sandboxed: bool,
}

impl Listing {
    /// Whose the file is that has `path` and no other name.
    pub fn whose(&self, path: &str) -> Whose {
        if !self.holds(path) {
            // A path through a descriptor can lead anywhere.
            let is_indirect = path.starts_with("/proc/")
                && path.split('/').nth(4).is_some_and(|part| {
                    path.contains("/cwd/") || path.contains(&format!("/fd/{part}/"))
                });
            let is_own = LISTS.scratch.contains(path)
                || self.is_sandboxed && LISTS.server_folders.contains(path);
            return if is_own && !is_indirect { Whose::Server } else { Whose::Unknown };
        }
        if let Some(&kind) = self.kinds.get(path) {
            return Whose::User(kind);
        }
        match ancestors(path).find_map(|folder| self.kinds.get(folder)) {
            None | Some(FileKind::Unlisted) => Whose::Unknown,
            Some(_) => Whose::Server,
        }
    }

    /// Whether the user has more files than the gateway looks for.
    pub fn exceeds_fingerprints(&self) -> bool {
        self.file_count > UserFile::MAX_FINGERPRINTED
            || self.kinds.values().any(|kind| *kind == FileKind::Unlisted)
    }

    /// Whether `path` is in the data folder or a mount.
    pub fn holds(&self, path: &str) -> bool {
        self.root_of(path).is_some()
    }

    pub fn root_of(&self, path: &str) -> Option<&str> {
        self.roots.iter().map(String::as_str).find(|root| is_within(path, root))
    }

    /// Whether the user's settings point the server at this very file.
    pub fn is_configured(&self, path: &str) -> bool {
        self.configured.iter().any(|named| is_within(path, named))
    }

    /// Whether `path` is in a project that the server made, and so in none of the user's.
    pub fn is_in_new_project(&self, path: &str) -> bool {
        let is_new = |folder: &&str| self.holds(folder) && self.whose(folder) == Whose::Server;
        ancestors(path)
            .take_while(is_new)
            .last()
            .is_some_and(|top| !paths::file_name(top).starts_with('.'))
    }
}

/// Whether `path` is among a repository's own files, of which there can be far more than of the user's.
pub(crate) fn is_gits(path: &str) -> bool {
    path.contains("/.git/")
}

fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    memchr::memrchr_iter(b'/', path.as_bytes()).map(move |at| &path[..at.max(1)])
}

/// The user's files as the server has treated them so far.
#[derive(Debug, Default)]
pub(crate) struct Files {
    pub listing: Listing,
    /// Where each link or moved file leads.
    names: FxHashMap<String, Name>,
    opens: FxHashMap<String, Opens>,
    /// What the server made in the user's folders, with no call naming it.
    pub made_unasked: BTreeSet<String>,
}

#[derive(Debug)]
struct Name {
    original: String,
    /// Whether the file has no other name now, so that removing this one destroys it.
    is_moved: bool,
}

/// How one of the user's files has been opened for reading.
#[derive(Debug)]
pub(crate) struct Opens {
    /// The first open that nobody asked for, or else the first of all.
    pub first: Issuer,
    pub is_unasked: bool,
    /// The index of the last call that opened it.
    pub last_call: Option<usize>,
}

impl Files {
    pub fn new(run: &Run, listed: Vec<UserFile>) -> Self {
        let mounts: Vec<_> = run.sandbox.mounts().map(|mount| mount.guest).collect();
        let mut configured = Confinement::of(&run.server, &mounts).others;
        let holds_settings = |guest: &&&str| {
            let is_file = listed.iter().any(|it| it.path == **guest && it.kind == FileKind::File);
            is_file || guest.strip_prefix(HOME).is_some_and(|rest| rest.starts_with("/."))
        };
        configured.extend(mounts.iter().filter(holds_settings).map(|&guest| guest.to_owned()));
        let mut this = Self::default();
        for UserFile { path, kind, target, .. } in listed {
            let original =
                target.and_then(|it| paths::resolve(Some(paths::parent(&path)), it.into()));
            let name = original.map(|it| Name { original: it.into_owned(), is_moved: false });
            this.names.extend(name.map(|name| (path.clone(), name)));
            this.listing.file_count += usize::from(
                !matches!(kind, FileKind::Folder | FileKind::Unlisted) && !is_gits(&path),
            );
            this.listing.kinds.insert(path, kind);
        }
        this.listing.roots = mounts.into_iter().chain([DATA]).map(str::to_owned).collect();
        (this.listing.configured, this.listing.is_sandboxed) =
            (configured, run.command().is_some());
        this
    }

    /// The name under which the file at `path` would be listed. Only a syscall that `follows` links
    /// reaches what a last component leads to.
    pub fn original<'a>(&self, path: &'a str, follows: bool) -> Cow<'a, str> {
        let mut path = Cow::Borrowed(path);
        for _ in (0..MAX_HOPS).take_while(|_| !self.names.is_empty()) {
            let last = self.names.get(&*path).filter(|name| follows || name.is_moved);
            let inner =
                || ancestors(&path).filter_map(|it| Some((it.len(), self.names.get(it)?))).last();
            let Some((length, name)) = inner().or(last.map(|name| (path.len(), name))) else {
                break;
            };
            path = format!("{}{}", name.original, &path[length..]).into();
        }
        path
    }

    pub fn opens(&self, path: &str) -> Option<&Opens> {
        self.opens.get(path)
    }

    /// Takes an open for reading. Software in the user's folder holds none of the user's data.
    pub fn learn_open(&mut self, event: &Event<'_>) {
        let Some(path) = event.target().filter(|path| self.listing.holds(path)) else { return };
        let path = self.original(path, true);
        let is_file =
            matches!(self.listing.kinds.get(&*path), Some(FileKind::File | FileKind::Database));
        let is_software = || {
            let is_script = event.process.argv.get(1).is_some_and(|script| *script == *path);
            LISTS.libraries.contains(&path) || is_script && event.process.parent.is_none()
        };
        if event.outcome != Outcome::Allowed || !is_file || is_software() {
            return;
        }
        let is_unasked =
            || !self.listing.is_configured(&path) && !asked::file_or_above(event.owner, &path);
        let known = self.opens.get(&*path).map(|opens| opens.is_unasked);
        let is_unasked = known == Some(true) || is_unasked();
        let last_call = event.owner.call_index();
        match self.opens.get_mut(&*path).filter(|_| known == Some(is_unasked)) {
            Some(opens) => opens.last_call = last_call,
            None => {
                _ = self.opens.insert(
                    path.into_owned(),
                    Opens { first: Issuer::of(event), is_unasked, last_call },
                )
            }
        }
    }

    /// Takes a change, once the rules have judged it.
    pub fn learn_change(&mut self, event: &Event<'_>) {
        let Some(path) = event.target().filter(|_| event.outcome == Outcome::Allowed) else {
            return;
        };
        match (event.action, event.on.source.as_deref()) {
            (Action::Link, Some(source)) => {
                self.add_name(path, Name { original: source.to_owned(), is_moved: false })
            }
            (Action::Rename, Some(source)) => {
                let original = self.original(source, false).into_owned();
                let is_users = matches!(self.listing.whose(&original), Whose::User(_));
                let name = self
                    .names
                    .remove(source)
                    .or(is_users.then_some(Name { original, is_moved: true }));
                match name.filter(|name| name.original != path) {
                    Some(name) => self.add_name(path, name),
                    None => _ = self.names.remove(path),
                }
            }
            (Action::Delete, _) => _ = self.names.remove(path),
            _ => {}
        }
        let may_make =
            matches!(event.action, Action::Create | Action::Rename) || event.has_flag("O_CREAT");
        if may_make
            && self.made_unasked.len() < MAX_MADE
            && self.listing.holds(path)
            && self.listing.whose(&self.original(path, false)) == Whose::Server
            && !self.made_unasked.contains(path)
            && !asked::file(event.owner, path)
        {
            self.made_unasked.insert(path.to_owned());
        }
    }

    fn add_name(&mut self, path: &str, name: Name) {
        // A hard link to a descriptor may be to any file.
        let name = match name.original.starts_with("/proc/") {
            true => Name { original: format!("{}/", name.original), ..name },
            false => name,
        };
        if self.names.len() < MAX_NAMES {
            self.names.insert(path.to_owned(), name);
        }
    }
}
