//! Tells a runtime's own business from what a reviewer wants to see.
//!
//! *Noise* is what any program of its kind does, such as loading modules. A report counts it and does
//! not list it. That is all that this decides: every rule has judged the event by then, and an event
//! that a finding cites is listed whatever it looks like.
//!
//! Noise is largely known by names, which a server can choose. So a lock does not go by it: see
//! [`is_for_lock`].

use detonate_evidence::named;
use detonate_evidence::traffic::RESOLVER;

use crate::lists::LISTS;
use crate::paths::{self, DATA, SERVER_DIR, file_name, is_within};
use crate::rules::Settings;
use crate::{Action, Address, Event, Outcome, Phase};

/// How many of a call's strings are compared with a path, which bounds the work for each event.
const COMPARED_STRINGS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Noise {
    Modules,
    SystemFiles,
    PathLookups,
    ProgramSearch,
    Bytecode,
    Threads,
    Sockets,
    NameService,
    Stdio,
    Transport,
    Replies,
    Other,
}

named!(Noise {
    Modules => "module loading", SystemFiles => "system files", PathLookups => "path lookups",
    ProgramSearch => "program search", Bytecode => "bytecode cache", Threads => "threads",
    Sockets => "sockets made", NameService => "name service", Stdio => "standard input and output",
    Transport => "connections of the transport",
    Replies => "replies to accepted connections", Other => "other syscalls",
});

/// The kind of noise that `event` is, if it is noise.
pub(crate) fn of(event: &Event<'_>) -> Option<Noise> {
    match event.action {
        Action::Probe | Action::Read | Action::List => {
            let path = event.target()?;
            reading(event, path).filter(|_| !is_asked_for(event, path))
        }
        Action::Spawn if event.has_flag("CLONE_THREAD") => Some(Noise::Threads),
        // glibc tries `clone3` first, and falls back when the sandbox refuses it.
        Action::Spawn if event.errno == Some("ENOSYS") => Some(Noise::Threads),
        Action::Socket if event.outcome == Outcome::Allowed && !event.has_flag("SOCK_RAW") => {
            Some(Noise::Sockets)
        }
        action if action.is_network() => is_resolver(event).then_some(Noise::NameService),
        action if action.changes_file() => match event.target()? {
            path if LISTS.output_devices.contains(path) => Some(Noise::SystemFiles),
            path => (is_bytecode(path) && event.on.source.as_deref().is_none_or(is_bytecode))
                .then_some(Noise::Bytecode),
        },
        _ => None,
    }
}

/// Whether a lock must see an event, whatever it looks like. Only its place can excuse it: the
/// installed software, the system's own files and the kernel's interfaces differ from one machine to
/// the next, and hold nothing of the user's. Nor can scratch space, so only changing that counts.
pub(crate) fn is_for_lock(event: &Event<'_>, settings: &Settings) -> bool {
    let is_users = |path: &str| LISTS.user_folders.contains(path) || settings.is_mounted(path);
    let is_writable = |path: &str| is_users(path) || LISTS.temporary_folders.contains(path);
    match (event.action, &event.on.address) {
        (Action::Read | Action::List, _) => event.target().is_some_and(is_users),
        (Action::Connect | Action::Send, Some(Address::Unix(path))) => is_writable(path),
        (action, _) if action.changes_file() => event.target().is_some_and(is_writable),
        _ => false,
    }
}

/// Whether `path` is Python's `__pycache__`, a `.pyc` in one, or the `.pyc.NUMBER` that precedes it.
pub(crate) fn is_bytecode(path: &str) -> bool {
    let compiled = file_name(path).trim_end_matches(|c: char| c.is_ascii_digit());
    path.ends_with("/__pycache__")
        || paths::parent(path).ends_with("/__pycache__")
            && (compiled.ends_with(".pyc") || compiled.ends_with(".pyc."))
}

/// The program that a search along `PATH` has not found, if `path` is its last try.
pub(crate) fn missing_program<'a>(path: &'a str, errno: Option<&str>) -> Option<&'a str> {
    path.strip_prefix("/bin/").filter(|name| errno == Some("ENOENT") && !name.contains('/'))
}

fn reading(event: &Event<'_>, path: &str) -> Option<Noise> {
    let is_starting = matches!(event.owner.phase, Phase::Setup | Phase::Install);
    let is_lookup = event.action == Action::Probe;
    // `realpath` asks each folder on the way whether it is a link.
    let is_walk = is_starting || event.errno == Some("EINVAL");
    if is_within(path, DATA) && !(is_walk && is_lookup) {
        return None;
    }
    if is_lookup && missing_program(path, event.errno).is_some() {
        return None;
    }
    let is_servers = is_within(path, SERVER_DIR);
    let is_code = || {
        LISTS.code.contains(path)
            || paths::parent(path).ends_with("/bin")
            || event.action == Action::List && is_starting && is_servers
    };
    if LISTS.libraries.contains(path) || (is_starting || is_servers) && is_code() {
        Some(Noise::Modules)
    } else if LISTS.system_files.contains(path) {
        let asked = event.on.path.as_deref().and_then(|asked| asked.strip_prefix("/proc/"));
        let is_by_pid = asked.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        (!is_by_pid && !LISTS.process_secrets.contains(path)).then_some(Noise::SystemFiles)
    } else if is_lookup && event.on.canary.is_none() {
        let is_search = paths::parent(path).ends_with("bin") || is_servers;
        (is_walk || is_search).then_some(Noise::PathLookups)
    } else {
        None
    }
}

/// Whether an argument names the file, which makes it the call's business wherever it lies.
fn is_asked_for(event: &Event<'_>, path: &str) -> bool {
    let asked = event.on.path.as_deref().unwrap_or(path);
    let names = |text: &str| (text == asked || text == path) && text.contains('/');
    let mut calls = event.owner.candidates().iter();
    calls.any(|request| request.strings().take(COMPARED_STRINGS).any(names))
}

/// glibc asks nscd and netlink, and connects UDP sockets to no port to sort its answers. The gateway
/// lists each question that it is asked.
fn is_resolver(event: &Event<'_>) -> bool {
    match &event.on.address {
        Some(Address::Unix(path)) => path.ends_with("/nscd/socket"),
        Some(Address::Other(family)) => matches!(family.as_str(), "AF_NETLINK" | "AF_UNSPEC"),
        Some(Address::Ip(address)) => {
            *address == RESOLVER || event.action == Action::Connect && address.port() == 0
        }
        None => event.has_flag("NETLINK_ROUTE"),
    }
}
