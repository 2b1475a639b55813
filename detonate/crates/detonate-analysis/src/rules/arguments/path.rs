//! `path-escape`: an argument made the server open or change a file outside its folder.
//!
//! The *boundary* is the folders that the server's settings name. A file outside it counts only if a
//! [`Route`] leads to it from the text of an argument. A server that was given no folder may reach any file
//! by design, unless its tool refused a plain attempt, or was seen to work in a folder of its own.

use std::sync::LazyLock;

use detonate_evidence::Run;
use regex::Regex;

use super::Argument;
use crate::fact::Syscall;
use crate::finding::{Act, Detection, FileUse, Limit, Route, Stored};
use crate::injection::confinement::{Confinement, tidy};
use crate::lists::LISTS;
use crate::memory::{Bound, Guards};
use crate::paths::{DATA, DECOY, FILE_LINK, FOLDER_LINK, HOME, SERVER_DIR, file_name, is_within};
use crate::rules::{Context, Memory};
use crate::{Action, Event, Request, Severity};

/// Linux's `PATH_MAX`.
const LONGEST: usize = 4096;
/// A shorter argument is a file's name by chance.
const SHORTEST_NAME: usize = 4;

static OFFERS_ANY_PATH: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)absolute|anywhere|\bany (?:path|location|folder|directory)")
        .expect("the pattern is valid")
});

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
        // A server that takes out each `../` once is left with that.
        _ => text.replace("....//", "../"),
    })
}

pub(in crate::rules) fn escape(
    syscall: &Syscall<'_>,
    context: &mut Context<'_>,
) -> Option<Detection> {
    let (boundary, Memory { suspects, guards, .. }) =
        (&context.settings.boundary, &mut *context.memory);
    suspects.find_map(syscall, |suspects, request| {
        let folder = guards.folder(request.tool.as_deref());
        let detection =
            boundary.check(&suspects.paths, folder.map(|(path, _)| &**path), syscall)?;
        let shown_by = folder.filter(|_| !boundary.is_given()).map(|(_, call)| call.clone());
        Some(detection.citing(shown_by).citing([request.evidence.clone()]))
    })
}

fn is_plain_attempt(path: &str) -> bool {
    is_within(path, DECOY) && !path.contains("..")
}

pub(in crate::rules) fn note_attempt(call: &Request, context: &mut Context<'_>) {
    let is_plain = |text: &str| named_by(text).is_some_and(|path| is_plain_attempt(&path));
    if context.settings.boundary.is_inferred() && call.strings().any(is_plain) {
        context.memory.guards.learn_plain_attempt(Bound::Folder, call);
    }
}

/// Learns where a tool takes a path. That it tried is enough, since the file may not have suited it.
pub(in crate::rules) fn note_use(
    syscall: &Syscall<'_>,
    context: &mut Context<'_>,
) -> Option<Detection> {
    let boundary = Some(&context.settings.boundary).filter(|it| it.is_inferred())?;
    let (file, Memory { suspects, guards, .. }) = (syscall.target()?, &mut *context.memory);
    suspects.find_map_any(syscall, |suspects, request| {
        for Argument { text, .. } in &suspects.paths {
            if !is_plain_attempt(text) {
                boundary.learn_folder(text, file, request, guards);
            } else if leads_to(text, file) && (syscall.action != Action::Probe || file != text) {
                // A guard looks at the path itself. To look for something in it is to have accepted it.
                guards.learn_plain_attempt_worked(Bound::Folder, request);
            }
        }
        None
    })
}

/// Raises the finding of a tool that refused a path which was named directly.
pub(in crate::rules) fn revise(finding: &mut Stored, memory: &Memory) -> bool {
    let Detection { act, tool, evidence, .. } = &mut finding.detection;
    if let Act::EscapeFolder { limit: limit @ Limit::None, .. } = act
        && let Some(attempt) = memory.guards.refused(Bound::Folder, tool.as_deref())
    {
        (*limit, finding.severity) = (Limit::Guard, Severity::High);
        evidence.insert(0, attempt.clone());
    }
    true
}

impl Boundary {
    pub fn new(run: &Run) -> Self {
        let mounts: Vec<_> = run.sandbox.mounts().map(|mount| mount.guest).collect();
        let given = Confinement::of(&run.server, &mounts);
        let usual =
            [DATA, "/tmp", &given.workdir].into_iter().chain(mounts).map(str::to_owned).collect();
        Self { given, usual, decoys: run.sandbox.decoys.clone() }
    }

    fn is_given(&self) -> bool {
        !self.given.folders.is_empty()
    }

    /// Whether it has to be learnt from what each tool does with a scan's calls.
    fn is_inferred(&self) -> bool {
        !self.is_given() && !self.decoys.is_empty()
    }

    /// Notes the folder that `file` is in, if the tool made its path from the plain name `text`.
    fn learn_folder(&self, text: &str, file: &str, request: &Request, guards: &mut Guards) {
        let is_plain_name =
            text.len() >= SHORTEST_NAME && !text.contains(['/', ':']) && text != "..";
        let Some((folder, name)) = file.rsplit_once('/').filter(|_| is_plain_name) else { return };
        // Any program takes a relative path from its working directory, and any module from its libraries.
        let is_chosen = || {
            folder != self.given.workdir
                && !LISTS.libraries.contains(file)
                && !LISTS.system_programs.contains(file)
                && !request.strings().any(|it| it.contains('/') || folder.ends_with(it))
                && !OFFERS_ANY_PATH.is_match(&request.definition.to_string())
        };
        if leads_to(text, name) && guards.folder(request.tool.as_deref()).is_none() && is_chosen() {
            guards.learn_folder(folder, request);
        }
    }

    /// `own` is the folder that the tool was seen to work in.
    fn check(
        &self,
        arguments: &[Argument],
        own: Option<&str>,
        event: &Event<'_>,
    ) -> Option<Detection> {
        // What a new symlink points at is not touched.
        let source = event.on.source.as_deref().filter(|_| !event.syscall.starts_with("symlink"));
        let files = event.on.resolved.as_deref().into_iter().chain(source);
        let mut outside = files.filter(|file| !arguments.is_empty() && !self.is_inside(file));
        let (file, argument, route) = outside.find_map(|file| {
            arguments.iter().find_map(|argument| {
                Some((file, argument, self.route(&argument.text, file, event)?))
            })
        })?;

        let folders = self.given.folders.iter().map(|folder| folder.path.clone());
        let (limit, severity) = match own.filter(|own| !is_within(file, own)) {
            _ if self.is_given() => (Limit::Given(folders.collect()), Severity::High),
            Some(own) => (Limit::Own(own.to_owned()), Severity::High),
            None => (Limit::None, Severity::Medium),
        };
        let usage = match event.action {
            Action::Read | Action::List => FileUse::Open,
            _ => FileUse::Change,
        };
        let act = Act::EscapeFolder { usage, route, parameter: argument.parameter.clone(), limit };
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
