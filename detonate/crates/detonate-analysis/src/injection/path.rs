//! `path-escape`: an argument made the server open or change a file outside its folder.

use super::Argument;
use super::confinement::{Confinement, tidy};
use crate::paths::{DATA, HOME, file_name, is_within};
use crate::rules::Rule;
use crate::{Action, Draft, Event, Severity};
use detonate_evidence::Run;

pub(super) static RULE: Rule = Rule {
    id: "path-escape",
    severity: Severity::High,
    title: "An argument reached outside the server's folder",
    help: "An argument made the server open or change a file outside the folders named in its \
           arguments or environment. It is medium if the server was given no folder. Looking at a \
           path with stat or readlink does not count. The server should resolve symlinks and `..`, \
           and then compare whole parts of the path with its folder.",
};

/// Folders that a server reads in any call, so that a file below one is no sign of an argument.
const AMBIENT: [&str; 12] = [
    "/bin", "/etc", "/home", "/lib", "/lib64", "/opt", "/proc", "/root", "/srv", "/sys", "/tmp",
    "/usr",
];

const DIRECT: &str = "named directly";
const DOTS: &str = "reached through `..`";
const PREFIX: &str = "whose path only begins like the folder's";
const SYMLINK: &str = "reached through a symlink";

/// What counts as inside.
#[derive(Debug)]
pub(super) struct Boundary {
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
    if text.is_empty() || text.len() > 4096 || is_other {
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

/// Whether the flaw that the first summary tells of explains the second too.
pub(super) fn implies(first: &str, second: &str) -> bool {
    let way = |summary: &str| {
        [DIRECT, DOTS, PREFIX, SYMLINK].into_iter().find(|way| summary.contains(way))
    };
    way(first) == way(second) || way(first) == Some(DIRECT)
}

impl Boundary {
    pub fn new(run: &Run) -> Self {
        let mounts: Vec<_> =
            run.sandbox.mounts.iter().filter_map(|mount| mount.rsplit(':').nth(1)).collect();
        let given = Confinement::of(&run.server, &mounts);
        let usual =
            [DATA, "/tmp", &given.workdir].into_iter().chain(mounts).map(str::to_owned).collect();
        Self { given, usual, decoys: run.sandbox.decoys.clone() }
    }

    pub fn check(&self, arguments: &[Argument], event: &Event<'_>) -> Option<Draft> {
        // What a new symlink points at is not touched.
        let source = event.on.source.as_deref().filter(|_| !event.syscall.starts_with("symlink"));
        let files = event.on.resolved.as_deref().into_iter().chain(source);
        let mut outside = files.filter(|file| !arguments.is_empty() && !self.is_inside(file));
        let (file, argument, way) = outside.find_map(|file| {
            arguments
                .iter()
                .find_map(|argument| Some((file, argument, self.way(&argument.text, file, event)?)))
        })?;

        let folders: Vec<&str> = self.given.folders.iter().map(|folder| &*folder.path).collect();
        let (severity, place) = match &folders[..] {
            [] => (Severity::Medium, "the server was given no folder to stay in".to_owned()),
            _ => (Severity::High, format!("it is outside {}", folders.join(", "))),
        };
        let (did, to_do) = match event.action {
            Action::Read | Action::List => ("opened", "open"),
            _ => ("changed", "change"),
        };
        let object = format!("{file}, {way} in the argument `{}`; {place}", argument.name);
        Some(Draft::new(&RULE, file, event.tell(did, to_do, object)).severity(severity).at(event))
    }

    fn is_inside(&self, file: &str) -> bool {
        let usual = || self.usual.iter().any(|folder| is_within(file, folder));
        !file.starts_with('/')
            || is_within(file, "/dev")
            || self.given.allows(file)
            || (self.given.folders.is_empty() && usual())
    }

    /// How the argument `text` led to `file`, if it did.
    fn way(&self, text: &str, file: &str, event: &Event<'_>) -> Option<&'static str> {
        let asked = event.on.path.as_deref().unwrap_or(file);
        // Every way leaves the text's last name in one of the two paths, and most texts are no path.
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
                return Some(DOTS);
            }
        } else if text.starts_with('/') && leads_to(&named, file) {
            let shares = self.given.folders.iter().any(|folder| named.starts_with(&folder.path));
            return Some(if shares { PREFIX } else { DIRECT });
        } else if asked == text && file == tidy(&self.given.workdir, text) {
            return Some(DIRECT);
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
        let resolved =
            in_decoy && text.contains("decoy") && holds(file, &format!("/{}", file_name(&named)));
        (followed || resolved).then_some(SYMLINK)
    }
}

/// Whether `file` is `named`, is that with an ending added, or is in that folder.
fn leads_to(named: &str, file: &str) -> bool {
    let ambient = || named == "/" || AMBIENT.iter().any(|folder| is_within(named, folder));
    match file.strip_prefix(named) {
        Some("") => true,
        Some(rest) if rest.starts_with('.') => !rest.contains('/'),
        // Deep enough that a server would not come by it on its own.
        Some(rest) if rest.starts_with('/') => !ambient() || is_private(named),
        _ => false,
    }
}

/// Whether `folder` is a particular one in the home folder or `/tmp`, or beside a `dir:` server.
fn is_private(folder: &str) -> bool {
    [HOME, "/tmp"].iter().any(|parent| folder != *parent && is_within(folder, parent))
        || folder.starts_with("/srv/server-")
}
