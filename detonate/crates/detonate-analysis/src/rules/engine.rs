//! Gives each fact to the checks that read it. The [`Memory`] learns from the fact first, but for a change
//! of a file, which is judged by how things stood before it.

use detonate_evidence::{Run, UserFile};

use super::{Context, Entry, Memory, REGISTRY, Reads, Settings, SyscallCheck};
use crate::fact::Fact;
use crate::finding::{Detection, Stored};
use crate::{Action, Owner};

/// The rules, and what they know of one run.
#[derive(Debug)]
pub(crate) struct Engine {
    pub settings: Settings,
    pub memory: Memory,
    /// The checks of each [`Action`]. A run can have millions of syscalls, and few other facts.
    by_action: Vec<Vec<(&'static Entry, SyscallCheck)>>,
}

impl Engine {
    pub fn new(run: &Run, user_files: Vec<UserFile>) -> Self {
        let mut by_action = vec![Vec::new(); Action::ALL.len()];
        for (entry, reads) in every_check() {
            if let Reads::Syscalls(actions, check) = reads {
                actions.iter().for_each(|&action| by_action[action as usize].push((entry, *check)));
            }
        }
        Self { settings: Settings::new(run), memory: Memory::new(run, user_files), by_action }
    }

    /// What the rules find in `fact`, each with who is answerable for it.
    pub fn judge(&mut self, fact: Fact<'_>) -> Vec<(Stored, Owner)> {
        self.memory.learn(fact, &self.settings);
        let mut context = Context { settings: &self.settings, memory: &mut self.memory };
        let mut found = Vec::new();
        match fact {
            Fact::Syscall(syscall) => {
                for (entry, check) in &self.by_action[syscall.action as usize] {
                    if let Some(detection) = check(syscall, &mut context) {
                        found.push(charge(entry, detection, syscall.owner));
                    }
                }
                if syscall.action.changes_file() {
                    context.memory.files.learn_change(syscall);
                }
            }
            Fact::Handshake(_) | Fact::CaughtUp(..) | Fact::SandboxEnded(_) => {}
            _ => {
                for (entry, reads) in every_check() {
                    found.extend(apply(entry, reads, fact, &mut context));
                }
            }
        }
        found
    }
}

fn every_check() -> impl Iterator<Item = (&'static Entry, &'static Reads)> {
    REGISTRY.iter().flat_map(|entry| entry.reads.iter().map(move |reads| (entry, reads)))
}

/// Runs the check of `reads`, if that is for this kind of fact.
fn apply(
    entry: &'static Entry,
    reads: &Reads,
    fact: Fact<'_>,
    context: &mut Context<'_>,
) -> Vec<(Stored, Owner)> {
    let (owner, detections) = match (reads, fact) {
        (Reads::UnexplainedOpens(check), Fact::UnexplainedOpen(open)) => {
            (&open.owner, vec![check(open)])
        }
        (Reads::Messages(check), Fact::Message(message)) => {
            (message.owner, check(message, context))
        }
        (Reads::Definitions(check), Fact::Definition(definition)) => {
            (definition.owner, Vec::from_iter(check(definition)))
        }
        (Reads::ToolChanges(check), Fact::ToolChange(change)) => {
            (change.owner, Vec::from_iter(check(change, context)))
        }
        (Reads::Contents(check), Fact::Content(content)) => {
            (content.owner, Vec::from_iter(check(content, context)))
        }
        (Reads::Copies(check), Fact::CanaryCopy(copy)) => {
            (&copy.owner, Vec::from_iter(check(copy, context)))
        }
        (Reads::ForeignOrigins(check), Fact::ForeignOrigin(served)) => {
            (&served.owner, vec![check(served)])
        }
        (Reads::Traffic(check), Fact::Traffic(sent)) => (&sent.owner, check(sent, context)),
        (Reads::Calls(learn), Fact::Call(request)) => {
            learn(request, context);
            return Vec::new();
        }
        _ => return Vec::new(),
    };
    detections.into_iter().map(|detection| charge(entry, detection, owner)).collect()
}

/// A detection is charged to the owner that it names, or else to that of its fact.
fn charge(entry: &'static Entry, mut detection: Detection, facts_owner: &Owner) -> (Stored, Owner) {
    let owner = detection.owner.take().map_or_else(|| facts_owner.clone(), |owner| *owner);
    (Stored::new(entry, detection, &owner), owner)
}
