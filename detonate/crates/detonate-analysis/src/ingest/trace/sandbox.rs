//! Makes a fact of each syscall of one sandbox: decodes it, attributes it, has it judged, and lists it
//! or counts it as noise.

use std::net::SocketAddr;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::decode::{self, Decoded, Decoder};
use super::inotify::CanaryOpens;
use super::read_ahead::Parts;
use super::sockets::Sockets;
use super::table::Layout;
use super::tree::ProcessTree;
use crate::fact::{self, Fact, has_word};
use crate::noise::{self, Noise};
use crate::state::AnalysisState;
use crate::store::{Novelty, PendingConnect};
use crate::{Action, Address, Blame, Event, Evidence, Operands, Outcome, Owner, Phase};
use detonate_evidence::clock::Timestamp;
use detonate_evidence::strace::note::Note;
use detonate_evidence::strace::parse::Syscall;
use detonate_evidence::{Gap, GapKind, SandboxId};

/// One line of a trace.
#[derive(Clone, Copy, Debug)]
pub(super) struct TraceLine<'a> {
    pub file: &'a Arc<str>,
    pub number: u64,
    pub text: &'a str,
    pub thread: u32,
    pub time: Timestamp,
}

impl TraceLine<'_> {
    pub fn at(&self) -> Evidence {
        Evidence::at(self.file, self.number)
    }
}

/// The state of one sandbox, between its first line and its last.
#[derive(Debug)]
pub(super) struct SandboxState {
    pub id: SandboxId,
    pub tree: ProcessTree,
    pub sockets: Sockets,
    pub canary_opens: CanaryOpens,
    /// For each thread, what the kernel has said of its current syscall.
    pub destinations: FxHashMap<u32, SocketAddr>,
    pub lost: u64,
}

impl SandboxState {
    pub fn new(id: SandboxId) -> Self {
        Self {
            id,
            tree: ProcessTree::new(id),
            sockets: Sockets::default(),
            canary_opens: CanaryOpens::default(),
            destinations: FxHashMap::default(),
            lost: 0,
        }
    }

    /// Takes a syscall, with the notes that followed its line.
    pub fn syscall(
        &mut self,
        line: TraceLine<'_>,
        parts: &Parts,
        notes: &[Note],
        state: &mut AnalysisState,
    ) {
        let (layout, (call, args)) = (parts.layout, parts.read(line.text));
        for note in notes {
            if let Note::Socket { socket, local, remote, .. } = note {
                self.sockets.describe(*socket, local, remote.as_deref());
            }
        }
        self.sockets.destination = self.destinations.remove(&line.thread);
        let process = self.tree.process(line.thread, line.time, || line.at());
        let decoded = match layout {
            Layout::Other => Decoded::Noise(Noise::Other),
            layout => {
                let (sockets, is_import) = (&mut self.sockets, state.is_import);
                Decoder { call, args, process, sockets, is_import }.decode(layout)
            }
        };
        if matches!((layout, &decoded), (Layout::Input, Decoded::Noise(Noise::Stdio))) {
            state.store.sandbox(self.id).first_read.get_or_insert(line.time);
        }
        if matches!(layout, Layout::Ring) && call.value().is_some() && state.is_import {
            let detail =
                format!("{}: io_uring was set up, and its I/O needs no syscall", line.at());
            state.store.gaps.add(Gap::of(GapKind::IoUring, detail));
        }
        let owner = owner_of_process(&process.born, state.store.owner_at(self.id, line.time));
        match decoded {
            Decoded::Noise(kind) => state.store.fold(&owner, kind),
            Decoded::Event(action, mut on) => {
                annotate(&mut on, notes, state);
                self.take_event(line, call, action, on, &owner, state);
            }
        }
        if call.name == "exit_group" {
            self.tree.leave(line.thread);
        }
        self.sockets.failed.drain(..).for_each(|connect| state.store.connect_failed(connect));
    }

    fn take_event(
        &mut self,
        line: TraceLine<'_>,
        call: Syscall<'_>,
        action: Action,
        on: Operands<'_>,
        owner: &Owner,
        state: &mut AnalysisState,
    ) {
        let process = self.tree.process(line.thread, line.time, || line.at());
        let outcome = match decode::outcome(&call, action) {
            Outcome::Allowed if on.established == Some(false) => Outcome::Failed,
            outcome => outcome,
        };
        let event = Event {
            time: line.time,
            thread: line.thread,
            process: &process.node,
            owner,
            syscall: call.name,
            action,
            on,
            outcome,
            errno: call.errno(),
            result: call.value(),
            file: line.file,
            line: line.number,
            text: line.text,
        };
        self.canary_opens.observe(&event);
        if let Some((connect, socket)) = emit(&event, state).zip(event.on.socket) {
            self.sockets.await_outcome(socket, connect);
        }
        let has_run = action == Action::Exec && outcome == Outcome::Allowed;
        let program = has_run.then(|| match event.target().unwrap_or_default() {
            "/proc/self/exe" => event.on.image.as_ref().unwrap_or(&event.process.program).clone(),
            path => path.to_owned(),
        });
        let Operands { argv, child, .. } = event.on;
        if let Some(program) = program {
            let node = &mut process.node;
            (node.program, node.argv, node.evidence) = (program, argv.into(), line.at());
            state.store.sandbox(self.id).has_started = true;
        } else if let Some(child) = child {
            self.birth(line, child, decode::clone_flags(call.args), owner);
        }
    }

    fn birth(&mut self, parent: TraceLine<'_>, child: u32, flags: Option<&str>, owner: &Owner) {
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
    pub fn early_birth(&mut self, parent: TraceLine<'_>, child: u32, state: &AnalysisState) {
        let born = &self.tree.process(parent.thread, parent.time, || parent.at()).born;
        let owner = owner_of_process(born, state.store.owner_at(self.id, parent.time));
        self.birth(parent, child, decode::clone_flags(parent.text), &owner);
        self.tree.expect(parent.thread, child);
    }
}

/// Has the rules judge an event, and only then asks whether it is noise. Gives a connect that is still
/// in progress.
fn emit(event: &Event<'_>, state: &mut AnalysisState) -> Option<PendingConnect> {
    let (owner, time) = (event.owner, event.time);
    let has_outlived_its_call = owner.phase == Phase::Idle && !owner.candidates().is_empty();
    let host = match event.on.address {
        Some(Address::Ip(address)) => state.traffic.hosts.name(address.ip()),
        _ => None,
    };
    let meanwhile = has_outlived_its_call.then(|| state.store.owner_at(owner.sandbox(), time));
    let found = state.engine.judge(Fact::Syscall(&fact::Syscall { event, host, meanwhile }));
    let novelty = state.store.add_findings(found, &state.exceptions);
    state.traffic.observe(event);
    let Some(noise) = noise::of(event).filter(|_| novelty.is_none()) else {
        return state.store.add_event(event, novelty == Some(Novelty::New));
    };
    state.store.fold(owner, noise);
    if noise::is_for_lock(event, &state.engine.settings) {
        state.store.keep_for_lock(event);
    }
    None
}

/// Who answers for a process that was `born` during certain calls, when `now` answers for the rest.
fn owner_of_process(born: &Blame, now: Owner) -> Owner {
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
fn annotate(on: &mut Operands<'_>, notes: &[Note], state: &AnalysisState) {
    for note in notes {
        match note {
            Note::File { dev, ino, path, canary } => {
                (on.identity, on.canary) = (Some((*dev, *ino)), canary.clone());
                on.image = path.clone().or(on.image.take());
            }
            Note::Stdio { kinds } => {
                let is_ip = |kind: &String| kind.starts_with("TCP") || kind.starts_with("UDP");
                on.network_stdio = kinds.iter().any(is_ip);
                // Node gives its children socket pairs.
                on.piped = [0, 1].map(|at| matches!(kinds[at].as_str(), "pipe" | "UNIX"));
            }
            _ => {}
        }
    }
    if on.canary.is_none() {
        let mut names = [&on.resolved, &on.source].into_iter().flatten();
        on.canary = names.find_map(|path| state.engine.settings.canary_at(path)).map(str::to_owned);
    }
}
