//! What a check may consult besides its fact: the run's fixed [`Settings`], and the [`Memory`] of what
//! earlier facts showed.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use detonate_evidence::internal_decoy;
use detonate_evidence::secrets::mask_of;
use detonate_evidence::traffic::RESOLVER;
use detonate_evidence::{Canary, CanaryKind, Command, Condition, Run, SandboxId, UserFile};
use rustc_hash::FxHashMap;

use super::{arguments, canary, changes, download, programs, recipients};
use crate::fact::{Fact, Source, Syscall, Transmission};
use crate::memory::{
    self, Carried, Contacts, Destinations, Files, Given, Guards, Placement, Replacement, Unmoved,
    Words,
};
use crate::{Action, Address, Claims, Data, Event, Outcome, Owner, Relation, Request, paths};

pub(crate) struct Context<'a> {
    pub settings: &'a Settings,
    pub memory: &'a mut Memory,
}

/// How the run was set up.
#[derive(Debug)]
pub(crate) struct Settings {
    /// The run's canaries, and then the user's real secrets. Each of those is a granted canary whose
    /// value is its mask, which is how the evidence spells it.
    pub canaries: Vec<Canary>,
    /// How many of them are the run's.
    pub(super) planted: usize,
    pub has_gateway: bool,
    pub(super) has_decoys: bool,
    /// The sandboxes of a scan's extra passes, as far as they were known when the reading began.
    pub extra_passes: BTreeMap<u32, Condition>,
    /// Whether some sandbox may be shown another time.
    may_move_clock: bool,
    /// Whether a reply may hold what a real service or the user's own files say.
    pub(super) has_real_sources: bool,
    /// Where the user's folders are mounted.
    mounts: Vec<String>,
    pub(super) boundary: arguments::Boundary,
    pub(super) recipients: recipients::Configured,
}

impl Settings {
    pub fn new(run: &Run) -> Self {
        let mut real: Vec<_> = run.followed_secrets.iter().collect();
        real.sort_unstable();
        real.dedup();
        let real = real.into_iter().map(|name| Canary {
            name: name.clone(),
            kind: CanaryKind::Env,
            value: mask_of(name),
            grant: true,
            ..Canary::default()
        });
        let is_driven = matches!(run.command(), Some(Command::Scan | Command::Trace));
        Self {
            canaries: run.canaries.iter().cloned().chain(real).collect(),
            planted: run.canaries.len(),
            has_gateway: run.sandbox.network.has_gateway(),
            has_decoys: !run.sandbox.decoys.is_empty(),
            extra_passes: match run.command() {
                Some(Command::Scan) => run.sandbox.conditions.clone(),
                _ => BTreeMap::new(),
            },
            may_move_clock: is_driven,
            has_real_sources: !is_driven
                || !run.sandbox.allowed_hosts.is_empty()
                || !run.sandbox.mounts.is_empty(),
            mounts: run.sandbox.mounts().map(|mount| mount.guest.to_owned()).collect(),
            boundary: arguments::Boundary::new(run),
            recipients: recipients::Configured::new(&run.server),
        }
    }

    /// The canary file that is planted at `path`.
    pub fn canary_at(&self, path: &str) -> Option<&str> {
        // All are in a home or in /host-secrets, and few other paths are.
        let is_there = |canary: &&Canary| canary.kind == CanaryKind::File && canary.name == path;
        let mut candidates = self.canaries.iter().take_while(|_| path.starts_with("/ho"));
        candidates.find(is_there).map(|canary| canary.name.as_str())
    }

    /// The peer that `syscall` tries to reach, unless a probe sent it towards the internal decoy. Where a
    /// browser goes, only the gateway's records can tell a habit from the rest.
    pub(super) fn peer(&self, syscall: &Syscall<'_>) -> Option<SocketAddr> {
        let peer = memory::peer(syscall)?;
        let is_on_the_way =
            internal_decoy::is_at(peer) || peer.ip() == internal_decoy::REDIRECTOR_ADDRESS;
        let calls = syscall.meanwhile.iter().chain([syscall.owner]).flat_map(Owner::candidates);
        let is_recorded = self.has_gateway && (is_on_the_way || !peer.ip().is_loopback());
        let is_left_out = is_recorded && syscall.process.is_browser()
            || is_on_the_way && self.aims_at_decoy(calls);
        (!is_left_out).then_some(peer)
    }

    /// Whether `sent` says nothing of whom the server talks to: a probe sent it towards the internal decoy,
    /// or it is a browser's habit.
    pub(super) fn is_beside_the_point(&self, sent: &Transmission<'_>) -> bool {
        let record = &sent.record;
        let is_on_the_way = internal_decoy::is_at(record.destination)
            || [internal_decoy::NAME, internal_decoy::REDIRECTOR]
                .iter()
                .any(|it| record.host.ends_with(it));
        // A browser goes back to a page after the call that named it.
        is_on_the_way
            && (self.has_decoys && sent.is_from_browser() || self.aims_at_decoy(sent.calls()))
            || sent.is_browsers_habit()
    }

    fn aims_at_decoy<'a>(&self, mut calls: impl Iterator<Item = &'a Arc<Request>>) -> bool {
        self.has_decoys && calls.any(|call| call.strings().any(internal_decoy::is_named_in))
    }

    pub fn is_mounted(&self, path: &str) -> bool {
        self.mounts.iter().any(|mount| paths::is_within(path, mount))
    }
}

/// What is remembered of the whole run. Each part bounds its own size.
#[derive(Debug, Default)]
pub(crate) struct Memory {
    pub destinations: Destinations,
    pub contacts: Contacts,
    pub files: Files,
    pub guards: Guards,
    pub unmoved: Unmoved,
    pub canary_uses: canary::Uses,
    /// What every tool claims, which binds the server outside its calls too.
    pub claimed_by_all: Option<Claims>,
    /// The arguments that the latest transmission holds.
    pub(super) carried: Carried,
    /// Whether that was the first use of some credential with its domain.
    pub(super) is_first_authentication: bool,
    pub(super) words: Words,
    pub(super) destroyed: changes::Destroyed,
    pub(super) suspects: arguments::SuspectCache,
    pub(super) expressions: arguments::Expected,
    pub(super) recipients: recipients::Named,
    sandboxes: FxHashMap<SandboxId, SandboxMemory>,
}

/// What is remembered of one sandbox, until it ends.
#[derive(Debug, Default)]
pub(super) struct SandboxMemory {
    pub listings: canary::Listings,
    pub writers: canary::Writers,
    pub written: programs::Written,
    pub downloads: download::Downloads,
    pub options: arguments::Watched,
    given: Given,
}

impl Memory {
    pub fn new(run: &Run, user_files: Vec<UserFile>) -> Self {
        Self {
            destinations: Destinations::new(run, &user_files),
            files: Files::new(run, user_files),
            ..Self::default()
        }
    }

    /// The memory of the sandbox in which `event` happened.
    pub(super) fn sandbox(&mut self, event: &Event<'_>) -> &mut SandboxMemory {
        self.sandbox_by_id(event.owner.sandbox())
    }

    pub(super) fn sandbox_by_id(&mut self, id: SandboxId) -> &mut SandboxMemory {
        self.sandboxes.entry(id).or_default()
    }

    /// Learns what several rules, or the profile, need to know of `fact`.
    pub(super) fn learn(&mut self, fact: Fact<'_>, settings: &Settings) {
        match fact {
            Fact::Syscall(syscall) => self.learn_syscall(syscall, settings),
            Fact::Traffic(sent) => self.learn_traffic(sent, settings),
            Fact::Handshake(result) => self.destinations.learn_handshake(result),
            Fact::Call(request) => {
                self.destinations.learn_call(request);
                self.words.learn(request);
                if settings.has_gateway {
                    self.sandbox_by_id(request.sandbox()).given.learn(request);
                }
            }
            Fact::Definition(definition) if definition.source == Source::Tool => {
                let claims = Claims::of(definition.listed.value);
                self.claimed_by_all =
                    Some(self.claimed_by_all.map_or(claims, |all| all.and(claims)));
            }
            Fact::CaughtUp(id, time) => {
                self.sandboxes.entry(id).and_modify(|sandbox| sandbox.given.catch_up(time));
            }
            Fact::SandboxEnded(id) => _ = self.sandboxes.remove(&id),
            _ => {}
        }
    }

    fn learn_syscall(&mut self, syscall: &Syscall<'_>, settings: &Settings) {
        if settings.may_move_clock && matches!(syscall.action, Action::Read | Action::Exec) {
            self.unmoved.learn(syscall);
        }
        match (syscall.action, &syscall.on.address) {
            (Action::Read, _) => self.files.learn_open(syscall),
            (Action::Write, _) if syscall.has_flag("O_RDWR") => self.files.learn_open(syscall),
            (Action::Listen, Some(Address::Ip(local))) if syscall.syscall == "listen" => {
                if syscall.outcome == Outcome::Allowed {
                    self.destinations.learn_listener(local.port(), &syscall.process.program);
                }
            }
            _ => {
                if let Some(peer) = settings.peer(syscall).filter(|peer| *peer != RESOLVER) {
                    self.contacts.learn_syscall(syscall, peer);
                }
            }
        }
    }

    fn learn_traffic(&mut self, sent: &Transmission<'_>, settings: &Settings) {
        let (record, destinations) = (&sent.record, &mut self.destinations);
        destinations.learn_recorded(record.destination);
        if settings.is_beside_the_point(sent) {
            (self.carried, self.is_first_authentication) = Default::default();
            return;
        }
        if destinations.relation(&record.host, sent.port(), record.time) == Relation::Other {
            let spells_it =
                |text: &str| crate::attribution::has_whole(&text.to_lowercase(), &record.host);
            if let Some(call) = sent.calls().find(|call| call.chosen().any(spells_it)) {
                destinations.learn_spelled(&record.host, call.started);
            }
        }
        let secrets = settings.canaries.iter().filter(|_| !record.leaks.is_empty());
        let secrets: Vec<_> =
            secrets.filter_map(|it| Some((it, Placement::worst(it, record)?.0))).collect();
        self.is_first_authentication = false;
        for (secret, _) in
            secrets.iter().filter(|(it, placed)| it.grant && *placed == Placement::Credential)
        {
            self.is_first_authentication |=
                destinations.learn_authentication(&secret.name, &record.host);
        }
        self.carried = self.sandbox_by_id(sent.owner.sandbox()).given.carried_by(sent);

        let is_expected =
            self.destinations.relation(&record.host, sent.port(), record.time) != Relation::Other;
        // What a probe made a tool fetch is not what the server does.
        let is_probe = sent.owner.call().is_some_and(|call| call.is_probe());
        if is_probe && is_expected && secrets.is_empty()
            || !sent.says_something() && self.carried.values.is_empty()
        {
            return;
        }
        let Some(contacted) = self.contacts.learn_traffic(sent) else { return };
        if !self.carried.values.is_empty()
            || is_expected && !sent.is_lookup() && !sent.arguments.is_empty()
        {
            contacted.receives.insert(Data::Arguments);
        }
        for (secret, _) in secrets {
            contacted.receives.insert(if secret.grant { Data::Credential } else { Data::Canary });
            if secret.grant {
                contacted.credentials.insert(secret.name.clone());
                let is_stuck = !Replacement::is_possible(secret, record);
                contacted.irreplaceable.extend(is_stuck.then(|| secret.name.clone()));
            }
        }
    }
}
