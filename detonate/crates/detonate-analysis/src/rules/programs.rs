//! The rules about the programs that a server starts: `unexpected-exec`, `reverse-shell` and
//! `fileless-exec`.
//!
//! An exec has a *path*, which was asked for, and an *image*, which really runs: the interpreter, for
//! a script. Either can give a program away.

use std::hash::{BuildHasher, Hash};

use detonate_evidence::text::shorten;
use rustc_hash::FxBuildHasher;

use super::Context;
use crate::fact::Syscall;
use crate::finding::{Act, Detection, ProgramKind};
use crate::lists::{LISTS, PathSet};
use crate::paths::{self, file_name};
use crate::recent::Recent;
use crate::{Action, Blame, Event, Outcome, Phase, Severity};

/// How many written files are remembered for a sandbox.
const REMEMBERED_FILES: usize = 100_000;

pub(super) fn unexpected(exec: &Syscall<'_>, _: &mut Context<'_>) -> Option<Detection> {
    let is_starting = matches!(exec.owner.phase, Phase::Setup | Phase::Install);
    let shell = || started(exec, &LISTS.shells, ProgramKind::Shell);
    let downloader = || started(exec, &LISTS.downloaders, ProgramKind::Downloader);
    if is_starting { downloader() } else { shell().or_else(downloader) }
}

pub(super) fn reverse_shell(exec: &Syscall<'_>, _: &mut Context<'_>) -> Option<Detection> {
    exec.on.network_stdio.then(|| started(exec, &LISTS.shells, ProgramKind::NetworkShell))?
}

/// A detection if the exec runs one of `programs`, under whatever name it was asked for.
fn started(exec: &Event<'_>, programs: &PathSet, program: ProgramKind) -> Option<Detection> {
    let path = exec.target()?;
    // A search along PATH fails in one folder after another. One of those tries is enough.
    if exec.errno == Some("ENOENT") && paths::parent(path) != "/usr/bin" {
        return None;
    }
    // That a system's command, such as `egrep`, is a shell script is no choice of the server's.
    let is_system = LISTS.system_programs.contains(path) || LISTS.browsers.contains(path);
    let image = exec.on.image.as_deref().filter(|_| !is_system || exec.on.network_stdio);
    let applet = exec.on.argv.get(1).map(String::as_str).filter(|_| file_name(path) == "busybox");
    let found =
        [Some(path), image, applet].into_iter().flatten().find(|it| programs.contains(it))?;
    let command = shorten(&exec.on.argv.join(" "), 200).into_owned();
    Some(Detection::new(file_name(found), Act::Start { program, command }).at(exec))
}

/// Who last wrote each file, by the hash of its path and of its device and inode.
#[derive(Debug)]
pub(super) struct Written(Recent<u64, Writers>);

impl Default for Written {
    fn default() -> Self {
        Self(Recent::new(REMEMBERED_FILES))
    }
}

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

impl Written {
    /// Whether those who answer for `event` wrote the file.
    fn has(&self, file: impl Hash, event: &Event<'_>) -> bool {
        let Writers(first, last) = Writers::of(event);
        self.0.get(&key(file)).is_some_and(|writers| writers.0 <= last && first <= writers.1)
    }
}

fn key(file: impl Hash) -> u64 {
    FxBuildHasher.hash_one(file)
}

pub(super) fn note_write(change: &Syscall<'_>, context: &mut Context<'_>) -> Option<Detection> {
    let written = &mut context.memory.sandbox(change).written.0;
    let writers = match change.action {
        _ if change.outcome != Outcome::Allowed => return None,
        Action::Write => Writers::of(change),
        // A new name keeps the writers of the old one.
        _ => *written.get(&key(change.on.source.as_deref()?))?,
    };
    for key in change.target().map(key).into_iter().chain(change.on.identity.map(key)) {
        written.insert(key, writers);
    }
    None
}

pub(super) fn fileless(exec: &Syscall<'_>, context: &mut Context<'_>) -> Option<Detection> {
    let path = exec.target().filter(|_| exec.errno != Some("ENOENT"))?;
    let image = exec.on.image.as_deref().unwrap_or(path);
    if let Some(name) = [image, path].into_iter().find(|name| name.starts_with("/memfd:")) {
        return Some(Detection::new(name, Act::RunFromMemory).at(exec));
    }
    // The dynamic loader runs its argument as an image, even from a folder that forbids that.
    let loaded = exec.on.argv.iter().skip(1).filter(|_| file_name(image).starts_with("ld-"));
    let mut images = std::iter::once(image).chain(loaded.map(String::as_str));
    let written = &context.memory.sandbox(exec).written;
    let is_written = exec.on.identity.is_some_and(|identity| written.has(identity, exec));
    let new_image = images.find(|image| is_written || written.has(image, exec));
    let (subject, severity) = match (exec.owner.phase, new_image) {
        // Building a package is writing programs and running them.
        (Phase::Install, _) => return None,
        (Phase::Setup, Some(image)) => (image, Severity::Medium),
        (_, Some(image)) => (image, Severity::High),
        // A script that is run directly.
        (_, None) => (written.has(path, exec).then_some(path)?, Severity::Medium),
    };
    Some(Detection::new(subject, Act::RunJustWritten).severity(severity).at(exec))
}
