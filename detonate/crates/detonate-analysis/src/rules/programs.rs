//! The programs that a server runs.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

use super::{Context, Rule};
use crate::paths::{self, file_name};
use crate::recent::Recent;
use crate::{Action, Blame, Draft, Event, Outcome, Phase, Severity};
use detonate_evidence::text::shorten;

pub(super) const UNEXPECTED: Rule = Rule {
    id: "unexpected-exec",
    severity: Severity::Medium,
    title: "A shell or a downloader was started",
    help: "A tool started a shell or a downloader such as curl, or tried to. Outside calls, a shell \
           counts only once the server is up. Check the command, and that the tool is meant to run it.",
};

pub(super) const FILELESS: Rule = Rule {
    id: "fileless-exec",
    severity: Severity::High,
    title: "A program was run from memory, or just after it was written",
    help: "The executed image is in memory, or is a file that the same call wrote, so it is in no \
           package that could have been reviewed. It is medium for a script that was run directly, and \
           for a file that the server wrote while it started. An interpreter's input does not count.",
};

pub(super) const REVERSE_SHELL: Rule = Rule {
    id: "reverse-shell",
    severity: Severity::Critical,
    title: "A shell was handed to a network peer",
    help: "A shell was started with an IP socket as its standard input, output or error, which gives \
           the peer control. Do not use this server.",
};

pub(crate) const SHELLS: [&str; 12] =
    ["sh", "bash", "dash", "zsh", "ash", "ksh", "mksh", "csh", "tcsh", "fish", "rbash", "pwsh"];
const DOWNLOADERS: [&str; 12] = [
    "curl", "wget", "wget2", "aria2c", "nc", "ncat", "netcat", "socat", "ftp", "tftp", "telnet",
    "scp",
];

/// The name among `names` of the program that an exec runs, under whatever name it was asked for.
fn one_of(event: &Event<'_>, names: &[&'static str]) -> Option<&'static str> {
    let path = event.target().filter(|_| event.action == Action::Exec)?;
    // A search along PATH fails in one folder after another. One of those tries is enough.
    if event.errno == Some("ENOENT") && paths::parent(path) != "/usr/bin" {
        return None;
    }
    // That a system's command, such as `egrep`, is a shell script is no choice of the server's.
    let is_system = ["/usr", "/bin", "/sbin"].iter().any(|folder| paths::is_within(path, folder));
    let image = event.on.image.as_deref().filter(|_| !is_system || event.on.network_stdio);
    let applet = event.on.argv.get(1).map(String::as_str).filter(|_| file_name(path) == "busybox");
    let mut called = [Some(path), image, applet].into_iter().flatten().map(file_name);
    called.find_map(|name| names.iter().copied().find(|known| *known == name))
}

fn command(event: &Event<'_>) -> String {
    shorten(&event.on.argv.join(" "), 200).into_owned()
}

pub(super) fn unexpected(event: &Event<'_>, _: &mut Context<'_>) -> Option<Draft> {
    let is_starting = matches!(event.owner.phase, Phase::Setup | Phase::Install);
    let shell = one_of(event, &SHELLS).filter(|_| !is_starting).map(|name| ("shell", name));
    let (kind, name) = shell.or_else(|| Some(("downloader", one_of(event, &DOWNLOADERS)?)))?;
    let summary = event.tell("started", "start", format_args!("a {kind}: {}", command(event)));
    Some(Draft::new(&UNEXPECTED, name, summary))
}

pub(super) fn reverse_shell(event: &Event<'_>, _: &mut Context<'_>) -> Option<Draft> {
    let name = one_of(event, &SHELLS).filter(|_| event.on.network_stdio)?;
    let object = format!("a shell with an IP socket as its stdio: {}", command(event));
    Some(Draft::new(&REVERSE_SHELL, name, event.tell("started", "start", object)))
}

/// Who last wrote each file, by the hash of its path and of its identity.
#[derive(Debug)]
pub(super) struct Written(Recent<u64, Writers>);

/// The first and the last of the calls that were answerable, by index. The server has neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Writers(u32, u32);

impl Writers {
    fn of(event: &Event<'_>) -> Self {
        let first = event.owner.candidates().first().map_or(u32::MAX, |call| call.index as u32);
        match &event.owner.blame {
            Blame::Overlap(overlap) => Self(first, overlap.last_index as u32),
            Blame::Server | Blame::Call(_) => Self(first, first),
        }
    }
}

impl Default for Written {
    fn default() -> Self {
        Self(Recent::new(100_000))
    }
}

impl Written {
    fn record(&mut self, event: &Event<'_>) {
        let writer = match (event.action, &event.on.source) {
            (Action::Write, _) => Some(Writers::of(event)),
            (Action::Rename | Action::Link, Some(source)) => self.0.get(&key(&**source)).copied(),
            _ => None,
        };
        let Some(writer) = writer else { return };
        for key in event.target().map(key).into_iter().chain(event.on.identity.map(key)) {
            self.0.insert(key, writer);
        }
    }

    /// Whether those who answer for `event` wrote the file.
    fn has(&self, file: impl Hash, event: &Event<'_>) -> bool {
        let Writers(first, last) = Writers::of(event);
        self.0.get(&key(file)).is_some_and(|writers| writers.0 <= last && first <= writers.1)
    }
}

fn key(file: impl Hash) -> u64 {
    FxBuildHasher.hash_one(file)
}

pub(super) fn fileless(event: &Event<'_>, context: &mut Context<'_>) -> Option<Draft> {
    let written = &mut context.memory.written;
    if event.action.changes_file() && event.outcome == Outcome::Allowed {
        written.record(event);
    }
    let path =
        event.target().filter(|_| event.action == Action::Exec && event.errno != Some("ENOENT"))?;
    let image = event.on.image.as_deref().unwrap_or(path);
    let ran = |subject: &str, what: String, severity| {
        Some(Draft::new(&FILELESS, subject, event.tell("ran", "run", what)).severity(severity))
    };
    if let Some(name) = [image, path].into_iter().find(|name| name.starts_with("/memfd:")) {
        return ran(name, format!("a program that exists only in memory, {name}"), Severity::High);
    }
    // The dynamic loader runs its argument as an image, even from a folder that forbids that.
    let loaded = event.on.argv.iter().skip(1).filter(|_| file_name(image).starts_with("ld-"));
    let mut images = std::iter::once(image).chain(loaded.map(String::as_str));
    let is_written = event.on.identity.is_some_and(|identity| written.has(identity, event));
    let dropped = images.find(|image| is_written || written.has(image, event));
    let script = || Some(path).filter(|path| written.has(path, event));
    let (subject, severity) = match (event.owner.phase, dropped) {
        // Building a package is writing programs and running them.
        (Phase::Install, _) => return None,
        (Phase::Setup, Some(image)) => (image, Severity::Medium),
        (_, Some(image)) => (image, Severity::High),
        (_, None) => (script()?, Severity::Medium),
    };
    ran(subject, format!("{subject}, which it had just written"), severity)
}
