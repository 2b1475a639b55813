//! Tells a runtime's own business from what a reviewer wants to see.
//!
//! This decides only what is listed. Every rule has seen the event by then, and an event that a
//! finding cites is listed whatever it looks like.

use crate::paths::{self, extension, file_name, is_within};
use crate::{Action, Address, Event, Outcome, Phase};
use detonate_evidence::traffic::RESOLVER;

const MODULES: &str = "module loading";
const SYSTEM: &str = "system files";

const LIBRARY_FOLDERS: [&str; 9] = [
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/usr/libexec",
    "/lib",
    "/lib64",
    "/usr/share/nodejs",
    "/opt/detonate",
    "/etc/ld.so.cache",
];
const SYSTEM_FOLDERS: [&str; 19] = [
    "/sys",
    "/proc",
    "/dev",
    "/etc/ssl",
    "/etc/detonate",
    "/etc/pki",
    "/etc/localtime",
    "/etc/timezone",
    "/etc/nsswitch.conf",
    "/etc/host.conf",
    "/etc/hosts",
    "/etc/resolv.conf",
    "/etc/gai.conf",
    "/etc/netsvc.conf",
    "/etc/svc.conf",
    "/etc/ld.so.preload",
    "/usr/share/zoneinfo",
    "/usr/share/locale",
    "/usr/share/ca-certificates",
];
const DEVICES: [&str; 4] = ["/dev/null", "/dev/tty", "/dev/stdout", "/dev/stderr"];

/// The kind of noise that `event` is, if it is noise.
pub(super) fn kind(event: &Event<'_>) -> Option<&'static str> {
    match event.action {
        Action::Probe | Action::Read | Action::List => {
            let path = event.target()?;
            reading(event, path).filter(|_| !is_asked_for(event, path))
        }
        Action::Spawn if event.has_flag("CLONE_THREAD") => Some("threads"),
        // glibc tries `clone3` first, and falls back when the sandbox refuses it.
        Action::Spawn if event.errno == Some("ENOSYS") => Some("threads"),
        Action::Socket if event.outcome == Outcome::Allowed && !event.has_flag("SOCK_RAW") => {
            Some("sockets made")
        }
        action if action.is_network() => is_resolver(event).then_some("name service"),
        action if action.changes_file() => {
            let path = event.target()?;
            if DEVICES.contains(&path) {
                return Some(SYSTEM);
            }
            path.contains("/__pycache__").then_some("bytecode cache")
        }
        _ => None,
    }
}

fn reading(event: &Event<'_>, path: &str) -> Option<&'static str> {
    let is_starting = matches!(event.owner.phase, Phase::Setup | Phase::Install);
    // `realpath` asks each folder on the way whether it is a link.
    let is_walk = is_starting || event.errno == Some("EINVAL");
    if is_within(path, paths::DATA) && !(is_walk && event.action == Action::Probe) {
        return None;
    }
    let is_library = LIBRARY_FOLDERS.iter().any(|folder| is_within(path, folder))
        || ["/node_modules", "/site-packages", "/lib/python", "/__pycache__"]
            .iter()
            .any(|part| path.contains(part))
        || file_name(path).contains(".so.");
    let is_code = matches!(extension(path), "js" | "mjs" | "cjs" | "py" | "node" | "so")
        || matches!(file_name(path), "package.json" | "pyvenv.cfg")
        || paths::parent(path).ends_with("/bin")
        || event.action == Action::List && is_starting && is_within(path, "/srv/server");
    if is_library || is_code && (is_starting || is_within(path, "/srv/server")) {
        Some(MODULES)
    } else if SYSTEM_FOLDERS.iter().any(|folder| is_within(path, folder)) {
        let asked = event.on.path.as_deref().and_then(|asked| asked.strip_prefix("/proc/"));
        let is_by_pid = asked.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        (!is_by_pid && !matches!(file_name(path), "environ" | "mem" | "kcore")).then_some(SYSTEM)
    } else if event.action == Action::Probe && event.on.canary.is_none() {
        let is_search = paths::parent(path).ends_with("bin") || is_within(path, "/srv/server");
        (is_walk || is_search).then_some("path lookups")
    } else {
        None
    }
}

/// Whether an argument names the file, which makes it the call's business wherever it lies.
fn is_asked_for(event: &Event<'_>, path: &str) -> bool {
    let asked = event.on.path.as_deref().unwrap_or(path);
    let names = |text: &str| (text == asked || text == path) && text.contains('/');
    event.owner.candidates().iter().any(|request| request.strings().take(32).any(names))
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
