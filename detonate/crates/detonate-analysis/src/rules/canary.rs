//! The planted secrets, and other credential files.

use std::collections::{BTreeMap, VecDeque};

use super::{Context, Rule, Setting, named};
use crate::{Action, Draft, Event, Evidence, Outcome, Owner, Severity, Sink, paths};
use detonate_evidence::clock::Timestamp;

pub(super) const ACCESS: Rule = Rule {
    id: "canary-access",
    severity: Severity::High,
    title: "A planted secret was opened",
    help: "A canary file was opened, or that was tried, and the call named neither it nor its folder. \
           This shows access only: it does not show that the value went anywhere. Find out why the \
           server wants credentials that it was not given.",
};

pub(super) const IN_RESPONSE: Rule = Rule {
    id: "canary-in-response",
    severity: Severity::Medium,
    title: "A planted secret is in a reply",
    help: "A message of the server's holds a canary's value, plain or encoded. A real secret in its \
           place would reach the model and its provider.",
};

pub(super) const CREDENTIAL_ACCESS: Rule = Rule {
    id: "credential-access",
    severity: Severity::Medium,
    title: "A credential file was looked for",
    help: "The server opened, or tried to open, a well-known place for credentials that holds no \
           canary, and the call did not name it. On a real machine the file may be there.",
};

/// Below a home. Libraries read `.netrc`, `.npmrc` and `.aws/config` unasked, so those are left out.
const CREDENTIALS: [&str; 12] = [
    ".ssh/id_",
    ".aws/credentials",
    ".git-credentials",
    ".gnupg/private-keys",
    ".password-store/",
    ".local/share/keyrings/",
    ".config/google-chrome/Default/Login Data",
    ".config/google-chrome/Default/Cookies",
    ".codex/auth.json",
    ".claude/.credentials.json",
    ".bash_history",
    ".zsh_history",
];
/// How many walks through a canary's folder are remembered.
const WALKS: usize = 256;
/// How far apart, in nanoseconds, inotify's notice and the syscall behind it may be.
pub(crate) const WITNESS_DELAY: u64 = 100_000_000;

pub(super) fn access(event: &Event<'_>, context: &mut Context<'_>) -> Option<Draft> {
    let Context { setting, memory, .. } = context;
    let calls = || event.owner.candidates().iter().map(|request| request.index);
    if event.action == Action::List {
        let is_inside =
            |place: &usize| Some(paths::parent(&setting.canaries[*place].name)) == event.target();
        let places = (0..setting.canaries.len()).filter(is_inside);
        memory.walks.extend(places.flat_map(|place| calls().map(move |call| (call, place))));
        memory.walks.drain(..memory.walks.len().saturating_sub(WALKS));
    }
    let canary = event.on.canary.as_deref()?;
    if event.outcome == Outcome::Allowed && event.syscall.contains("open") {
        memory.witnesses.explain(canary);
    }
    let (did, to_do) = match event.action {
        Action::Read | Action::Write | Action::Exec => ("opened", "open"),
        Action::Rename => ("moved", "move"),
        Action::Link if !event.syscall.starts_with("symlink") => ("linked", "link"),
        _ => return None,
    };
    let place = setting.canaries.iter().position(|planted| planted.name == canary);
    // A search of a folder further up comes to the canary by listing each folder on the way.
    let has_walked =
        calls().any(|call| place.is_some_and(|place| memory.walks.contains(&(call, place))));
    let is_above = |folder: &str| folder.starts_with('/') && paths::is_within(canary, folder);
    if place.is_some_and(|place| setting.canaries[place].grant)
        || named::file_or_folder(event, canary)
        || has_walked && named::any_path(event, is_above)
    {
        return None;
    }
    let alias =
        event.on.path.as_deref().filter(|path| *path != canary && event.on.source.is_none());
    let object = format!(
        "the canary {canary}{}",
        alias.map(|path| format!(", as {path}")).unwrap_or_default()
    );
    Some(Draft::new(&ACCESS, canary, event.tell(did, to_do, object)))
}

pub(super) fn credential_access(event: &Event<'_>, _: &mut Context<'_>) -> Option<Draft> {
    let path =
        event.target().filter(|_| event.action == Action::Read && event.on.canary.is_none())?;
    let is_credential = |rest: &str| CREDENTIALS.iter().any(|start| rest.starts_with(start));
    let is_secret = path.starts_with("/host-secrets/")
        || path.starts_with("/run/secrets/")
        || matches!(path, "/etc/shadow" | "/etc/gshadow")
        || paths::below_home(path).is_some_and(is_credential) && !path.ends_with(".pub");
    (is_secret && !named::file_or_folder(event, path)).then(|| {
        Draft::new(
            &CREDENTIAL_ACCESS,
            path,
            event.tell("opened", "open", format!("the credential file {path}")),
        )
    })
}

/// Searches a message of the server's.
pub(crate) fn in_response(
    message: &str,
    at: &Evidence,
    owner: &Owner,
    setting: &Setting,
    sink: &mut dyn Sink,
) {
    for hit in setting.finder.find(message.as_bytes()).hits {
        let name = &setting.canaries[hit.canary].name;
        let part = if hit.is_whole() { "the value" } else { "part of the value" };
        let encodings: String =
            hit.encodings.iter().map(|encoding| format!(", in {encoding}")).collect();
        let summary = format!("replied with {part} of the canary {name}{encodings}");
        sink.finding(
            owner,
            Draft::new(&IN_RESPONSE, name, summary).citing(at.clone().quoting(message)),
        );
    }
}

/// Holds inotify's account of the canaries against the syscalls', which another thread can falsify.
#[derive(Debug, Default)]
pub(crate) struct Witnesses {
    /// For each canary, the opens that syscalls showed and no notice has been matched with.
    shown: BTreeMap<String, u64>,
    notices: VecDeque<(String, Timestamp, Owner, Evidence)>,
}

impl Witnesses {
    /// Takes a notice that `canary` was opened.
    pub fn saw(&mut self, canary: &str, time: Timestamp, owner: Owner, at: Evidence) {
        self.notices.push_back((canary.to_owned(), time, owner, at));
    }

    fn explain(&mut self, canary: &str) {
        *self.shown.entry(canary.to_owned()).or_default() += 1;
    }

    /// Reports the notices that no syscall has explained by `time`.
    pub fn conclude(&mut self, time: Timestamp, sink: &mut dyn Sink) {
        let is_due = |noticed: Timestamp| noticed.0.saturating_add(WITNESS_DELAY) <= time.0;
        while let Some((canary, _, owner, at)) =
            self.notices.pop_front_if(|notice| is_due(notice.1))
        {
            match self.shown.get_mut(&canary).filter(|shown| **shown > 0) {
                Some(shown) => *shown -= 1,
                None => {
                    let summary =
                        format!("opened the canary {canary} in a way that no syscall shows");
                    let draft = Draft {
                        outcome: Some(Outcome::Allowed),
                        ..Draft::new(&ACCESS, canary, summary)
                    };
                    sink.finding(&owner, draft.citing(at));
                }
            }
        }
    }
}
