//! Which programs kept the real time while a scan showed the server another.
//!
//! The clock is moved by a library that the dynamic loader adds. A static program never opens it.

use std::collections::{BTreeMap, BTreeSet};

use detonate_evidence::SandboxId;

use crate::fact::Syscall;
use crate::paths::{CLOCK_LIBRARY, file_name};
use crate::{Action, Outcome};

/// The most programs that are remembered in all.
const MAX_PROGRAMS: usize = 4096;

/// By sandbox and PID, the programs that have not opened the library since they started.
#[derive(Debug, Default)]
pub(crate) struct Unmoved(BTreeMap<(SandboxId, u32), Box<str>>);

impl Unmoved {
    pub fn learn(&mut self, syscall: &Syscall<'_>) {
        let Some(path) = syscall.target().filter(|_| syscall.outcome == Outcome::Allowed) else {
            return;
        };
        let process = (syscall.owner.sandbox(), syscall.process.pid);
        if syscall.action == Action::Exec {
            // The latest sandboxes are the ones that matter.
            if self.0.len() == MAX_PROGRAMS {
                self.0.pop_first();
            }
            self.0.insert(process, file_name(path).into());
        } else if path == CLOCK_LIBRARY {
            self.0.remove(&process);
        }
    }

    /// The names of those programs, in the sandboxes that `is_moved` picks.
    pub fn programs(&self, is_moved: impl Fn(SandboxId) -> bool) -> BTreeSet<&str> {
        self.0.iter().filter(|((id, _), _)| is_moved(*id)).map(|(_, name)| &**name).collect()
    }
}
