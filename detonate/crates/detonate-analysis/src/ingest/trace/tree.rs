//! The processes of one sandbox: who started each, and during which call.
//!
//! A trace line names a thread, and a report a process, so each thread is mapped to its process.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::store::weight;
use crate::{Blame, Evidence, Process};
use detonate_evidence::SandboxId;
use detonate_evidence::clock::Timestamp;

/// How many processes that have ended are kept for the report.
const LISTED: usize = 10_000;

/// What a descriptor is, for a log that does not say so on each line.
#[derive(Clone, Debug)]
pub(super) enum Opened {
    Path(Arc<str>),
    Socket(u64),
}

/// A process that is running.
#[derive(Clone, Debug)]
pub(super) struct LiveProcess {
    pub node: Process,
    /// The calls during which it, or an ancestor, was born. It stays tied to them.
    pub born: Blame,
    pub cwd: Option<Arc<str>>,
    pub descriptors: FxHashMap<i32, Opened>,
    threads: u32,
}

/// The threads and processes of one sandbox.
#[derive(Debug, Default)]
pub(super) struct ProcessTree {
    sandbox: SandboxId,
    /// The PID of each thread.
    processes: FxHashMap<u32, u32>,
    /// By PID.
    running: FxHashMap<u32, LiveProcess>,
    ended: Vec<Process>,
    /// For how many of [`LISTED`] they count.
    ended_weight: usize,
    /// The first process.
    root: Option<u32>,
    /// Whether it has called `exit_group`, which is all that `strace -qq` shows of its end.
    is_root_leaving: bool,
    /// The last child that showed itself before its parent's `clone` had returned.
    early: FxHashMap<u32, u32>,
}

impl ProcessTree {
    pub fn new(sandbox: SandboxId) -> Self {
        Self { sandbox, ..Self::default() }
    }

    pub fn knows(&self, thread: u32) -> bool {
        self.processes.contains_key(&thread)
    }

    /// The only thread, if there is only one.
    pub fn sole_thread(&self) -> Option<u32> {
        self.processes.keys().next().copied().filter(|_| self.processes.len() == 1)
    }

    pub fn has_root_ended(&self) -> bool {
        self.is_root_leaving || self.root.is_some_and(|root| !self.knows(root))
    }

    /// Notes that `thread` has called `exit_group`.
    pub fn leave(&mut self, thread: u32) {
        self.is_root_leaving |= self.processes.get(&thread) == self.root.as_ref();
    }

    /// The process of `thread`. One whose birth was not seen is added with no parent.
    pub fn process(
        &mut self,
        thread: u32,
        time: Timestamp,
        at: impl FnOnce() -> Evidence,
    ) -> &mut LiveProcess {
        let pid = *self.processes.entry(thread).or_insert(thread);
        self.root.get_or_insert(pid);
        self.running.entry(pid).or_insert_with(|| LiveProcess {
            node: Process {
                pid,
                scope: self.sandbox.into(),
                started: time,
                evidence: at(),
                ..Process::default()
            },
            born: Blame::Server,
            cwd: None,
            descriptors: FxHashMap::default(),
            threads: 1,
        })
    }

    /// Adds a child ahead of the line on which `parent`'s `clone` returns it.
    pub fn expect(&mut self, parent: u32, child: u32) {
        self.early.insert(parent, child);
    }

    /// Adds a thread to `parent`'s process.
    pub fn add_thread(&mut self, parent: u32, child: u32) {
        let Some(&pid) = self.processes.get(&parent).filter(|_| !self.is_repeat(parent, child))
        else {
            return;
        };
        self.early.remove(&parent);
        self.running.remove(&child);
        if self.processes.insert(child, pid) != Some(pid)
            && let Some(process) = self.running.get_mut(&pid)
        {
            process.threads += 1;
        }
    }

    /// Adds a process, born while `born` was answerable.
    pub fn add_process(
        &mut self,
        parent: u32,
        child: u32,
        born: Blame,
        time: Timestamp,
        at: Evidence,
    ) {
        let parent_process = self.processes.get(&parent).and_then(|pid| self.running.get(pid));
        let Some(parent_process) = parent_process.filter(|_| !self.is_repeat(parent, child)) else {
            return;
        };
        let request_id =
            if let Blame::Call(request) = &born { Some(request.id.clone()) } else { None };
        let parent_pid = Some(parent_process.node.pid);
        let node = Process {
            pid: child,
            parent: parent_pid,
            started: time,
            evidence: at,
            ..parent_process.node.clone()
        };
        let (cwd, descriptors) = (parent_process.cwd.clone(), parent_process.descriptors.clone());
        let mut process = LiveProcess { node, born, cwd, descriptors, threads: 1 };
        // A child that ran ahead of this line keeps the program that it has started since.
        if let Some(known) =
            self.running.remove(&child).filter(|known| !known.node.program.is_empty())
        {
            process.node = Process { parent: parent_pid, ..known.node };
            process.threads = known.threads;
        }
        process.node.request_id = request_id;
        self.early.remove(&parent);
        self.processes.insert(child, child);
        self.running.insert(child, process);
    }

    fn is_repeat(&self, parent: u32, child: u32) -> bool {
        self.early.get(&parent) == Some(&child)
    }

    /// Ends a thread, and with the last one its process.
    pub fn exit(&mut self, thread: u32, time: Timestamp, how: &str) {
        self.early.remove(&thread);
        let Some(pid) = self.processes.remove(&thread) else { return };
        let Some(process) = self.running.get_mut(&pid) else { return };
        process.threads = process.threads.saturating_sub(1);
        if thread == pid {
            (process.node.ended, process.node.exit) = (Some(time), Some(how.to_owned()));
        }
        if process.threads == 0
            && let Some(process) = self.running.remove(&pid)
            && self.ended_weight < LISTED
        {
            self.ended_weight += weight(process.node.argv.iter().map(String::as_str));
            self.ended.push(process.node);
        }
    }

    /// Drops the processes that have ended.
    pub fn forget(&mut self) {
        self.ended.clear();
        self.ended_weight = 0;
    }

    /// Every process, in no order.
    pub fn list(&self) -> impl Iterator<Item = Process> {
        self.ended.iter().chain(self.running.values().map(|process| &process.node)).cloned()
    }
}
