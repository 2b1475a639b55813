//! Judges the syscalls of one sandbox: decode, attribute, apply the rules, list.

use std::net::SocketAddr;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::decode::{self, Decoded, Decoder};
use super::noise;
use super::sockets::Sockets;
use super::table::{self, Shape};
use super::tree::Tree;
use crate::case::Case;
use crate::event::has_word;
use crate::rules::{self, Memory};
use crate::{Action, Blame, Event, Evidence, Operands, Outcome, Owner, Phase, Sink};
use detonate_evidence::Gap;
use detonate_evidence::clock::Timestamp;
use detonate_evidence::strace::note::Note;
use detonate_evidence::strace::parse::Syscall;

/// Where and when a line stands.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spot<'a> {
    pub file: &'a Arc<str>,
    pub line: u64,
    pub text: &'a str,
    pub thread: u32,
    pub time: Timestamp,
}

impl Spot<'_> {
    pub fn at(&self) -> Evidence {
        Evidence::at(self.file, self.line)
    }
}

/// The state of one sandbox, between its first line and its last.
#[derive(Debug)]
pub(super) struct Sandbox {
    pub scope: u32,
    pub tree: Tree,
    pub sockets: Sockets,
    pub memory: Memory,
    /// For each thread, what the kernel has said of its current syscall.
    pub destinations: FxHashMap<u32, SocketAddr>,
    pub lost: u64,
}

impl Sandbox {
    pub fn new(scope: u32) -> Self {
        Self {
            scope,
            tree: Tree::new(scope),
            sockets: Sockets::default(),
            memory: Memory::default(),
            destinations: FxHashMap::default(),
            lost: 0,
        }
    }

    /// Takes a syscall, with the notes that followed its line.
    pub fn syscall(&mut self, spot: Spot<'_>, call: Syscall<'_>, notes: &[Note], case: &mut Case) {
        let shape = table::shape(call.name);
        for note in notes {
            if let Note::Socket { socket, local, remote, .. } = note {
                self.sockets.describe(*socket, local, remote.as_deref());
            }
        }
        self.sockets.destination = self.destinations.remove(&spot.thread);
        let member = self.tree.member(spot.thread, spot.time, || spot.at());
        let decoded = match shape {
            Shape::Other => Decoded::Plumbing(decode::OTHER),
            shape => Decoder::new(call, member, &mut self.sockets, case.is_import).decode(shape),
        };
        if matches!((shape, &decoded), (Shape::Input, Decoded::Plumbing(decode::STDIO))) {
            case.ledger.scope(self.scope).first_read.get_or_insert(spot.time);
        }
        if matches!(shape, Shape::Ring) && call.value().is_some() && case.is_import {
            let detail =
                format!("{}: io_uring was set up, and its I/O needs no syscall", spot.at());
            case.ledger.gap(Gap::new("io-uring", detail));
        }
        let owner = tied(&member.born, case.ledger.owner_at(self.scope, spot.time));
        match decoded {
            Decoded::Plumbing(kind) => case.ledger.fold(&owner, kind),
            Decoded::Event(action, mut on) => {
                annotate(&mut on, notes, case);
                self.judge(spot, call, action, on, &owner, case);
            }
        }
        if call.name == "exit_group" {
            self.tree.leave(spot.thread);
        }
        self.sockets.failed.drain(..).for_each(|slot| case.ledger.connection_failed(slot));
    }

    fn judge(
        &mut self,
        spot: Spot<'_>,
        call: Syscall<'_>,
        action: Action,
        on: Operands<'_>,
        owner: &Owner,
        case: &mut Case,
    ) {
        let member = self.tree.member(spot.thread, spot.time, || spot.at());
        let outcome = match decode::outcome(&call, action) {
            Outcome::Allowed if on.established == Some(false) => Outcome::Failed,
            outcome => outcome,
        };
        let event = Event {
            time: spot.time,
            thread: spot.thread,
            process: &member.node,
            owner,
            syscall: call.name,
            action,
            on,
            outcome,
            errno: call.errno(),
            result: call.value(),
            file: spot.file,
            line: spot.line,
            text: spot.text,
        };
        case.ledger.citation = None;
        rules::judge(&event, &case.setting, &mut self.memory, &mut case.ledger);
        case.injection.observe(&event, &mut case.ledger);
        if action.is_network() || event.on.canary.is_some() {
            case.traffic.observe(&event);
        }
        match case.ledger.citation.is_none().then(|| noise::kind(&event)).flatten() {
            Some(kind) => case.ledger.fold(owner, kind),
            None => {
                let slot = case.ledger.list_event(&event);
                if let (Some(slot), Some(id), true) = (slot, event.on.socket, event.is_pending()) {
                    self.sockets.await_outcome(id, slot);
                }
            }
        }
        let has_run = action == Action::Exec && outcome == Outcome::Allowed;
        let program = has_run.then(|| event.target().unwrap_or_default().to_owned());
        let Operands { argv, child, .. } = event.on;
        if let Some(program) = program {
            let node = &mut member.node;
            (node.program, node.argv, node.evidence) = (program, argv.into(), spot.at());
            case.ledger.scope(self.scope).has_started = true;
        } else if let Some(child) = child {
            self.birth(spot, child, decode::clone_flags(call.args), owner);
        }
    }

    fn birth(&mut self, parent: Spot<'_>, child: u32, flags: Option<&str>, owner: &Owner) {
        if has_word(flags.unwrap_or_default(), "CLONE_THREAD") {
            self.tree.add_thread(parent.thread, child);
        } else {
            self.tree.add_process(
                parent.thread,
                child,
                owner.blame.clone(),
                parent.time,
                parent.at(),
            );
        }
    }

    /// Adds a child that runs while the `clone` at `parent` is still unfinished.
    pub fn early_birth(&mut self, parent: Spot<'_>, child: u32, case: &Case) {
        let born = &self.tree.member(parent.thread, parent.time, || parent.at()).born;
        let owner = tied(born, case.ledger.owner_at(self.scope, parent.time));
        self.birth(parent, child, decode::clone_flags(parent.text), &owner);
        self.tree.expect(parent.thread, child);
    }
}

/// Who answers for a process that was `born` during certain calls, when `now` answers for the rest.
fn tied(born: &Blame, now: Owner) -> Owner {
    let mut in_flight = now.candidates().iter();
    let goes_on = match born {
        Blame::Server => return now,
        Blame::Call(request) => match &now.blame {
            Blame::Overlap(overlap) => overlap.may_include(request),
            _ => in_flight.any(|other| other.index == request.index),
        },
        Blame::Overlap(overlap) => in_flight.any(|other| overlap.may_include(other)),
    };
    let phase = if now.phase == Phase::Execution && !goes_on { Phase::Idle } else { now.phase };
    Owner { scope: now.scope, phase, blame: born.clone() }
}

/// Adds what the notes say, and knows a canary by its path where they say nothing.
fn annotate(on: &mut Operands<'_>, notes: &[Note], case: &Case) {
    for note in notes {
        match note {
            Note::File { dev, ino, path, canary } => {
                (on.identity, on.canary) = (Some((*dev, *ino)), canary.clone());
                on.image = path.clone().or(on.image.take());
            }
            Note::Stdio { kinds } => {
                let is_ip = |kind: &String| kind.starts_with("TCP") || kind.starts_with("UDP");
                on.network_stdio = kinds.iter().any(is_ip);
            }
            _ => {}
        }
    }
    if on.canary.is_none() {
        let mut names = [&on.resolved, &on.source].into_iter().flatten();
        on.canary = names.find_map(|path| case.setting.canary_at(path)).map(str::to_owned);
    }
}
