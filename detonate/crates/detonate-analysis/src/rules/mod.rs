//! The rules. To add one, write a [`Rule`] and its check, and list them in `RULES` and `CHECKS`.

pub(super) mod canary;
mod escape;
mod files;
mod named;
mod network;
pub(super) mod poisoning;
mod programs;
pub(super) mod tool_list;

pub(super) use self::programs::SHELLS;
use super::ledger::Ledger;
use super::{Declared, Draft, Event, Owner, Phase, Severity, Sink, paths};
use detonate_evidence::leak::Finder;
use detonate_evidence::{Canary, CanaryKind, Run};

const RULES: &[&Rule] = &[
    &canary::ACCESS,
    &canary::IN_RESPONSE,
    &canary::CREDENTIAL_ACCESS,
    &network::UNDECLARED,
    &network::BACKGROUND,
    &files::READ_ONLY,
    &files::PERSISTENCE,
    &programs::UNEXPECTED,
    &programs::FILELESS,
    &programs::REVERSE_SHELL,
    &escape::RULE,
    &tool_list::RULE,
    &poisoning::RULE,
];

/// The checks that see every syscall.
const CHECKS: &[fn(&Event<'_>, &mut Context<'_>) -> Option<Draft>] = &[
    canary::access,
    canary::credential_access,
    network::undeclared,
    files::read_only,
    files::persistence,
    programs::unexpected,
    programs::fileless,
    programs::reverse_shell,
    escape::check,
];

/// A rule's identity and its help.
#[derive(Debug)]
pub struct Rule {
    /// The stable ID.
    pub id: &'static str,
    /// The usual severity.
    pub severity: Severity,
    /// What it means, in a few words.
    pub title: &'static str,
    /// When it fires, and what to do about it, in plain text.
    pub help: &'static str,
}

/// Every rule.
pub fn all() -> impl Iterator<Item = &'static Rule> {
    [RULES, super::traffic::RULES, super::injection::RULES].into_iter().flatten().copied()
}

/// The rule with this ID.
pub fn find(id: &str) -> Option<&'static Rule> {
    all().find(|rule| rule.id == id)
}

/// What the rules know of the run.
#[derive(Debug)]
pub(super) struct Setting {
    canaries: Vec<Canary>,
    finder: Finder,
    /// Where the user's folders are mounted. They are no scratch space, wherever that is.
    mounts: Vec<String>,
}

impl Setting {
    pub fn new(run: &Run) -> Self {
        let guest = |mount: &String| mount.rsplit(':').nth(1).map(str::to_owned);
        let mounts = run.sandbox.mounts.iter().filter_map(guest).collect();
        Self { canaries: run.canaries.clone(), finder: Finder::new(&run.canaries), mounts }
    }

    /// The canary file that is planted at `path`.
    pub fn canary_at(&self, path: &str) -> Option<&str> {
        let is_there = |canary: &&Canary| canary.kind == CanaryKind::File && canary.name == path;
        self.canaries.iter().find(is_there).map(|canary| canary.name.as_str())
    }

    fn is_scratch(&self, path: &str) -> bool {
        let mut folders = ["/tmp", "/var/tmp", "/dev", "/proc", "/run"].into_iter();
        path.starts_with("/memfd:")
            || folders.any(|folder| paths::is_within(path, folder)) && !self.is_mounted(path)
    }

    fn is_mounted(&self, path: &str) -> bool {
        self.mounts.iter().any(|mount| paths::is_within(path, mount))
    }
}

/// What the rules remember of one sandbox.
#[derive(Debug, Default)]
pub(super) struct Memory {
    pub witnesses: canary::Witnesses,
    written: programs::Written,
    /// The last calls that listed a canary's folder, with that canary's place.
    walks: Vec<(usize, usize)>,
}

/// What a check may consult besides the event.
struct Context<'a> {
    setting: &'a Setting,
    memory: &'a mut Memory,
    /// What every tool of the server declares.
    promised: Declared,
    /// Who is in flight while a process acts whose own call has ended. It may be a worker that now
    /// serves them.
    meanwhile: Option<Owner>,
}

impl Context<'_> {
    /// Whether a call that the process may be serving declares what it does.
    fn may_serve(&self, declares: fn(Declared) -> bool) -> bool {
        self.meanwhile.iter().flat_map(Owner::candidates).any(|call| declares(call.declared))
    }
}

/// Applies every check to `event`.
pub(super) fn judge(
    event: &Event<'_>,
    setting: &Setting,
    memory: &mut Memory,
    ledger: &mut Ledger,
) {
    let is_late = event.owner.phase == Phase::Idle && !event.owner.candidates().is_empty();
    let meanwhile = is_late.then(|| ledger.owner_at(event.owner.scope, event.time));
    let mut context =
        Context { setting, memory, promised: ledger.promised_at(event.time), meanwhile };
    for check in CHECKS {
        if let Some(draft) = check(event, &mut context) {
            ledger.finding(event.owner, draft.at(event));
        }
    }
}
