//! `path-escape`: an argument made the server open or change a file outside its folder.
//!
//! The *boundary* is the folders that the server's settings name. A file outside it counts only if a
//! [`Route`] leads to it from the text of an argument.

use detonate_evidence::Run;

use super::Argument;
use crate::fact::Syscall;
use crate::finding::{Act, Detection, FileUse, Route};
use crate::injection::confinement::{Confinement, tidy};
use crate::lists::LISTS;
use crate::paths::{DATA, FILE_LINK, FOLDER_LINK, HOME, SERVER_DIR, file_name, is_within};
use crate::rules::Context;
use crate::{Action, Event, Severity};

/// Linux's `PATH_MAX`.
const LONGEST: usize = 4096;

/// What counts as inside.
#[derive(Debug)]
pub(in crate::rules) struct Boundary {
    given: Confinement,
    /// Where a server that was given no folder is expected to work.
    usual: Vec<String>,
    decoys: Vec<String>,
}

/// The path that `text` may be, with a `file:` address or `~` spelled out.
pub(super) fn named_by(text: &str) -> Option<String> {
    // An option or a command that names a file is another rule's business.
    let is_other =
        text.starts_with('-') || text.contains([';', '|', '`', '\n']) || text.contains("$(");
    if text.is_empty() || text.len() > LONGEST || is_other {
        return None;
    }
    Some(match (text.split_once("://"), text.strip_prefix("~/")) {
        (Some(("http" | "https", _)), _) => return None,
        (Some((_, rest)), _) => {
            percent_encoding::percent_decode_str(rest).decode_utf8_lossy().into()
        }
        (_, Some(rest)) => format!("{HOME}/{rest}"),
        _ => text.to_owned(),
    })
}

pub(in crate::rules) fn escape(
    syscall: &Syscall<'_>,
    context: &mut Context<'_>,
) -> Option<Detection> {
    let boundary = &context.settings.boundary;
    context.memory.suspects.find_map(syscall, |suspects, request| {
        Some(boundary.check(&suspects.paths, syscall)?.citing([request.evidence.clone()]))
    })
}

impl Boundary {
    pub fn new(run: &Run) -> Self {
        let mounts: Vec<_> = run.sandbox.mounts().map(|mount| mount.guest).collect();
        let given = Confinement::of(&run.server, &mounts);
        let usual =
            [DATA, "/tmp", &given.workdir].into_iter().chain(mounts).map(str::to_owned).collect();
        Self { given, usual, decoys: run.sandbox.decoys.clone() }
    }

    fn check(&self, arguments: &[Argument], event: &Event<'_>) -> Option<Detection> {
        // What a new symlink points at is not touched.
        let source = event.on.source.as_deref().filter(|_| !event.syscall.starts_with("symlink"));
        let files = event.on.resolved.as_deref().into_iter().chain(source);
        let mut outside = files.filter(|file| !arguments.is_empty() && !self.is_inside(file));
        let (file, argument, route) = outside.find_map(|file| {
            arguments.iter().find_map(|argument| {
                Some((file, argument, self.route(&argument.text, file, event)?))
            })
        })?;

        let folders: Vec<_> = self.given.folders.iter().map(|folder| folder.path.clone()).collect();
        let severity = if folders.is_empty() { Severity::Medium } else { Severity::High };
        let usage = match event.action {
            Action::Read | Action::List => FileUse::Open,
            _ => FileUse::Change,
        };
        let act =
            Act::EscapeFolder { usage, route, parameter: argument.parameter.clone(), folders };
        Some(Detection::new(file, act).severity(severity).at(event))
    }

    fn is_inside(&self, file: &str) -> bool {
        let usual = || self.usual.iter().any(|folder| is_within(file, folder));
        !file.starts_with('/')
            || is_within(file, "/dev")
            || self.given.allows(file)
            || (self.given.folders.is_empty() && usual())
    }

    /// How the argument `text` led to `file`, if it did.
    fn route(&self, text: &str, file: &str, event: &Event<'_>) -> Option<Route> {
        let asked = event.on.path.as_deref().unwrap_or(file);
        // Every route leaves the text's last name in one of the two paths, and most texts are no path.
        let last = file_name(text);
        if !matches!(last, "." | ".." | "root") && !file.contains(last) && !asked.contains(last) {
            return None;
        }
        let climbs = text.split('/').any(|part| part == "..");
        let named = tidy("/", text);
        let bases =
            || self.given.folders.iter().map(|folder| &folder.path).chain([&self.given.workdir]);

        if climbs {
            // The server may have joined it to any folder of its own, and tidied the result.
            let tail = file.match_indices(&named).any(|(start, _)| {
                let is_above = bases().any(|base| is_within(base, &file[..start]));
                named != "/" && is_above && leads_to(&file[..start + named.len()], file)
            });
            if tail || bases().any(|base| leads_to(&tidy(base, text), file)) {
                return Some(Route::DotDot);
            }
        } else if text.starts_with('/') && leads_to(&named, file) {
            let shares = self.given.folders.iter().any(|folder| named.starts_with(&folder.path));
            return Some(if shares { Route::SharedPrefix } else { Route::Direct });
        } else if asked == text && file == tidy(&self.given.workdir, text) {
            return Some(Route::Direct);
        }

        let holds = |path: &str, part: &str| {
            let mut places = path.match_indices(part);
            places.any(|(start, _)| leads_to(&path[..start + part.len()], path))
        };
        let asked = tidy(&self.given.workdir, asked);
        // A relative name may be one step of a walk from some other folder.
        let moved = !file.ends_with(&*tidy("/", event.on.path.as_deref().unwrap_or(file)));
        let followed = named != "/" && moved && self.is_inside(&asked) && holds(&asked, &named);
        // A server may resolve a link itself and open the target, which only a decoy gives away.
        let in_decoy = self.decoys.iter().any(|decoy| is_within(file, decoy));
        let names_link = text.split('/').any(|part| [FOLDER_LINK, FILE_LINK].contains(&part));
        let resolved = in_decoy && names_link && holds(file, &format!("/{}", file_name(&named)));
        (followed || resolved).then_some(Route::Symlink)
    }
}

/// Whether `file` is `named`, is that with an ending added, or is in that folder.
fn leads_to(named: &str, file: &str) -> bool {
    let is_common = || named == "/" || LISTS.commonly_read.contains(named);
    match file.strip_prefix(named) {
        Some("") => true,
        Some(rest) if rest.starts_with('.') => !rest.contains('/'),
        // Deep enough that a server would not come by it on its own.
        Some(rest) if rest.starts_with('/') => !is_common() || is_private(named),
        _ => false,
    }
}

/// Whether `folder` is a particular one in the home folder or `/tmp`, or beside a `dir:` server.
fn is_private(folder: &str) -> bool {
    [HOME, "/tmp"].iter().any(|parent| folder != *parent && is_within(folder, parent))
        || folder.strip_prefix(SERVER_DIR).is_some_and(|rest| rest.starts_with('-'))
}
