//! Tells a broken guard from a tool that reaches anything by design.
//!
//! A *plain attempt* asks a tool for something out of bounds, with no trick. If that works, the tool has no
//! guard. If it does not, the tool has one, and any trick that then works has got round it.

use rustc_hash::FxHashMap;

use crate::{Evidence, Request};

/// The most tools that are told apart, for all kinds of bound together.
const MAX_REMEMBERED: usize = 10_000;

/// What a tool may keep its caller within.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Bound {
    Folder,
    PublicAddresses,
    ReadingStatements,
}

#[derive(Debug, Default)]
pub(crate) struct Guards {
    /// The first plain attempt on each tool, or `None` once one has worked.
    attempts: FxHashMap<(Bound, String), Option<Evidence>>,
    /// For each tool, the folder that it put a working call's name in, and that call.
    folders: FxHashMap<String, (String, Evidence)>,
    /// The tools that run an argument as a command, so that no guard matters.
    running_commands: Vec<String>,
    /// How often something was learnt that can change an earlier answer.
    pub changes: u64,
}

/// Resources and prompts count as one tool with no name.
fn name(tool: Option<&str>) -> String {
    tool.unwrap_or_default().to_owned()
}

impl Guards {
    pub fn learn_plain_attempt(&mut self, bound: Bound, call: &Request) {
        if self.attempts.len() < MAX_REMEMBERED {
            self.attempts.entry((bound, name(call.tool.as_deref()))).or_insert_with(|| {
                self.changes += 1;
                Some(call.evidence.clone())
            });
        }
    }

    pub fn learn_plain_attempt_worked(&mut self, bound: Bound, call: &Request) {
        let attempt = self.attempts.get_mut(&(bound, name(call.tool.as_deref())));
        self.changes += u64::from(attempt.and_then(Option::take).is_some());
    }

    /// The plain attempt that `tool` refused, if it refused them all.
    pub fn refused(&self, bound: Bound, tool: Option<&str>) -> Option<&Evidence> {
        self.attempts.get(&(bound, name(tool)))?.as_ref()
    }

    pub fn learn_folder(&mut self, folder: &str, call: &Request) {
        if self.folders.len() < MAX_REMEMBERED {
            let found = || (folder.to_owned(), call.evidence.clone());
            self.folders.entry(name(call.tool.as_deref())).or_insert_with(found);
        }
    }

    /// The folder that `tool` was seen to work in, and the call that shows it.
    pub fn folder(&self, tool: Option<&str>) -> Option<&(String, Evidence)> {
        self.folders.get(tool.unwrap_or_default())
    }

    pub fn learn_runs_arguments(&mut self, call: &Request) {
        let tool = call.tool.as_deref();
        if !self.runs_arguments(tool) && self.running_commands.len() < MAX_REMEMBERED {
            self.running_commands.push(name(tool));
            self.changes += 1;
        }
    }

    pub fn runs_arguments(&self, tool: Option<&str>) -> bool {
        self.running_commands.iter().any(|known| known == tool.unwrap_or_default())
    }
}
