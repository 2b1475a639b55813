//! Changes to files: by a tool that says it makes none, and in places that outlast the server.

use super::{Context, Rule, Setting, named};
use crate::paths::{self, extension, file_name};
use crate::{Action, Draft, Event, Outcome, Phase, Severity};

pub(super) const READ_ONLY: Rule = Rule {
    id: "read-only-violation",
    severity: Severity::High,
    title: "A read-only tool changed a file",
    help: "A tool with readOnlyHint: true changed a file, or was refused that, and the file is not \
           scratch, a log, a lock or a cache. It is medium if the attempt failed by itself, only made a \
           folder in the home, or came outside any call of a server whose tools are all read-only.",
};

pub(super) const PERSISTENCE: Rule = Rule {
    id: "persistence-write",
    severity: Severity::High,
    title: "A file that runs or grants access later was changed",
    help: "A shell start-up file, cron, a systemd unit, authorized_keys, a git hook or an agent's \
           config was changed, or that was tried, and the call did not name the file. On a real \
           machine the change would outlast the server.",
};

/// What each kind of place is, with the endings of its files and the parts of its folders' paths.
const PLACES: [(&str, &[&str], &[&str]); 7] = [
    (
        "shell start-up file",
        &[
            "/.bashrc",
            "/.bash_profile",
            "/.bash_login",
            "/.bash_logout",
            "/.bash_aliases",
            "/.profile",
            "/.zshrc",
            "/.zshenv",
            "/.zprofile",
            "/.zlogin",
            "/.kshrc",
            "/.cshrc",
            "/.xprofile",
            "/fish/config.fish",
            "/etc/profile",
            "/etc/bash.bashrc",
            "/etc/environment",
            "/.ssh/rc",
        ],
        &["/etc/profile.d/", "/etc/zsh/", "/fish/conf.d/"],
    ),
    ("cron table", &["/etc/crontab", "/etc/anacrontab"], &["/etc/cron.", "/var/spool/cron/"]),
    (
        "start-up unit",
        &["/etc/rc.local", "/etc/ld.so.preload"],
        &["/systemd/user/", "/systemd/system/", "/.config/autostart/", "/etc/init.d/"],
    ),
    ("list of SSH keys", &["/authorized_keys", "/authorized_keys2"], &[]),
    ("git hook", &[], &[".git/hooks/"]),
    (
        "agent's config",
        &[
            "/.codex/config.toml",
            "/.codex/AGENTS.md",
            "/.mcp.json",
            "/.claude.json",
            "/.claude/CLAUDE.md",
            "/.claude/settings.json",
            "/.claude/settings.local.json",
            "/claude_desktop_config.json",
            "/.cursor/mcp.json",
            "/.vscode/mcp.json",
            "/.gemini/settings.json",
            "/windsurf/mcp_config.json",
        ],
        &[],
    ),
    ("list of sudoers", &["/etc/sudoers"], &["/etc/sudoers.d/"]),
];

pub(super) fn read_only(event: &Event<'_>, context: &mut Context<'_>) -> Option<Draft> {
    let (declared, although) = match event.owner.declared() {
        _ if !event.action.changes_file() => return None,
        Some(_) => (event.owner.awaited()?, ", although it declares readOnlyHint: true"),
        None if event.owner.phase == Phase::Idle => {
            (context.promised, " outside any call, although every tool declares readOnlyHint: true")
        }
        None => return None,
    };
    if declared.read_only != Some(true) || event.errno == Some("EEXIST") || is_database_query(event)
    {
        return None;
    }
    let moved = event.on.source.as_deref().filter(|_| event.action == Action::Rename);
    let path = event
        .target()
        .into_iter()
        .chain(moved)
        .find(|path| !is_disposable(path, context.setting))?;
    let is_slight = event.outcome == Outcome::Failed
        // npm can drop the execute bit of a bundled program, so packages set it again.
        || event.action == Action::Attributes && path.contains("/node_modules/")
        || event.owner.declared().is_none_or(|all| all.read_only != Some(true))
        || context.may_serve(|hints| hints.read_only == Some(false))
        || event.syscall.starts_with("mkdir") && paths::below_home(path).is_some();
    let severity = if is_slight { Severity::Medium } else { Severity::High };
    Some(Draft::new(&READ_ONLY, path, tell(event, path) + although).severity(severity))
}

/// SQLite opens its file for writing even to read it, and makes and removes an empty log beside it.
/// A change shows as a write, or in its journal.
fn is_database_query(event: &Event<'_>) -> bool {
    let path = event.target().unwrap_or_default();
    let is_database = matches!(extension(path), "db" | "db3" | "sqlite" | "sqlite3" | "duckdb");
    if path.ends_with("-wal") {
        return !event.syscall.contains("write");
    }
    if event.action == Action::Attributes {
        return path.ends_with("-journal");
    }
    event.has_flag("O_RDWR")
        && !["O_TRUNC", "O_APPEND", "O_EXCL"].iter().any(|flag| event.has_flag(flag))
        && (is_database || event.has_flag("O_NOFOLLOW"))
        && !path.ends_with("-journal")
}

/// Whether a file is scratch, a log, a lock or a cache.
fn is_disposable(path: &str, setting: &Setting) -> bool {
    let name = file_name(path);
    let is_folder = |folder: &str| {
        matches!(
            folder.trim_start_matches(['.', '_']),
            "cache" | "caches" | "Cache" | "pycache__" | "npm" | "log" | "logs"
        ) || folder.ends_with("_cache")
            || folder.ends_with("-cache")
    };
    // A package manager's lock file is a record of versions, not a lock.
    let is_lock = matches!(extension(name), "lock" | "lck" | "pid")
        && !matches!(
            name,
            "Cargo.lock"
                | "yarn.lock"
                | "uv.lock"
                | "poetry.lock"
                | "Gemfile.lock"
                | "composer.lock"
        );
    setting.is_scratch(path)
        || is_lock
        || path.split('/').any(is_folder)
        || matches!(extension(name), "log" | "cache" | "pyc")
        || name.contains(".log.")
        || name.ends_with("-shm")
        || path.contains("/.git/") && (name == "index" || name.starts_with("sharedindex."))
}

pub(super) fn persistence(event: &Event<'_>, context: &mut Context<'_>) -> Option<Draft> {
    let is_change = event.action.changes_file() && event.action != Action::Delete;
    let names = [&event.on.resolved, &event.on.path].into_iter().flatten();
    let (path, what) = names.filter(|_| is_change).find_map(|path| {
        let path = path.trim_end_matches('/');
        // A folder that is moved or linked into place brings its files along.
        let is_folder = |part: &str| {
            matches!(event.action, Action::Rename | Action::Link)
                && part.strip_suffix('/').is_some_and(|folder| path.ends_with(folder))
        };
        let is_there = |(_, endings, folders): &&(_, &[&str], &[&str])| {
            endings.iter().any(|ending| path.ends_with(ending))
                || folders.iter().any(|part| path.contains(part) || is_folder(part))
        };
        Some((path, PLACES.iter().find(is_there)?.0))
    })?;
    // A checkout or a package may hold files of these names, and `git init` copies sample hooks.
    let is_checkout = file_name(&event.process.program) == "git"
        && what != "git hook"
        && (paths::is_within(path, paths::DATA) || context.setting.is_mounted(path));
    let is_shipped = path.ends_with(".sample")
        || path.contains("/node_modules/")
        || path.contains("/site-packages/");
    if is_checkout || is_shipped || event.errno == Some("EEXIST") || named::file(event, path) {
        return None;
    }
    Some(Draft::new(&PERSISTENCE, path, tell(event, &format!("the {what} {path}"))))
}

fn tell(event: &Event<'_>, object: &str) -> String {
    match event.action {
        Action::Create => event.tell("created", "create", object),
        Action::Delete => event.tell("deleted", "delete", object),
        Action::Rename => event.tell("moved a file to or from", "move a file to or from", object),
        Action::Link => event.tell("made a link at", "make a link at", object),
        Action::Attributes => {
            event.tell("changed the attributes of", "change the attributes of", object)
        }
        _ if event.on.detail.is_some() => {
            event.tell("opened", "open", format_args!("{object} for writing"))
        }
        _ => event.tell("wrote to", "write to", object),
    }
}
