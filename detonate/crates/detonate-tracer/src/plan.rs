//! Turns the table of syscalls into the plans that the kernel programs follow. A [`Selection`] is
//! one plan for each syscall: whether to record it, and what to copy of its arguments.

use bytemuck::Zeroable;
use detonate_common::plan::{OUT_OF_RANGE, PLANS, Plan, Step, flag, guard, op, when};
use detonate_common::record::{CWD, MAX_DATA, RESULT};

use detonate_evidence::strace::print::arg::Capture;
use detonate_evidence::strace::table::{Returns, Syscall, class};

/// How much of an MCP message the trace shows. `messages.jsonl` has all of it.
const EVIDENCE_DATA: u32 = 4096;

/// What the kernel programs are to record.
pub(super) struct Selection {
    pub(super) plans: Box<[Plan; PLANS]>,
    pub(super) data_limit: u32,
    pub(super) terse: bool,
}

impl Selection {
    /// What a report needs.
    pub(super) fn evidence() -> Self {
        let guard = |syscall: Syscall| {
            // A sandbox refuses other ABIs, so any use of one is worth a line. So is a syscall
            // that is newer than the table.
            if syscall.is(class::EVIDENCE | class::RARE) || syscall.compat || syscall.name.is_none()
            {
                guard::ALWAYS
            } else if syscall.is(class::INPUT) {
                guard::STDIN
            } else if syscall.is(class::OUTPUT) {
                guard::OUTPUT
            } else {
                guard::NEVER
            }
        };
        Self { plans: plans(guard, |_| true), data_limit: EVIDENCE_DATA, terse: true }
    }

    /// The syscalls that `wanted` accepts, with the files behind descriptors if `paths`.
    pub(super) fn chosen(wanted: impl Fn(Syscall) -> bool, paths: bool, limit: usize) -> Self {
        let useful = |step: &Step| match step.op {
            op::FILE | op::DIRECTORY => paths,
            op => op != op::CWD,
        };
        Self {
            plans: plans(only(wanted), useful),
            data_limit: limit.min(MAX_DATA) as u32,
            terse: false,
        }
    }

    /// The syscalls that `wanted` accepts, with only their registers.
    pub(super) fn registers_only(wanted: impl Fn(Syscall) -> bool) -> Self {
        Self { plans: plans(only(wanted), |_| false), data_limit: 0, terse: false }
    }
}

fn only(wanted: impl Fn(Syscall) -> bool) -> impl Fn(Syscall) -> u8 {
    move |syscall| if wanted(syscall) { guard::ALWAYS } else { guard::NEVER }
}

fn plans(guard: impl Fn(Syscall) -> u8, useful: impl Fn(&Step) -> bool) -> Box<[Plan; PLANS]> {
    let mut plans = Box::new([Plan::zeroed(); PLANS]);
    for (plan, &syscall) in plans.iter_mut().zip(Syscall::all()) {
        plan.guard = guard(syscall);
        let target = syscall.row.args.iter().position(|arg| arg.capture == Capture::Target);
        plan.guard_arg = target.unwrap_or(0) as u8;
        let properties = [
            (class::RARE, flag::RARE),
            (class::SCHEDULER, flag::SCHEDULER),
            (class::FINAL, flag::FINAL),
        ];
        for (_, flag) in properties.into_iter().filter(|(class, _)| syscall.is(*class)) {
            plan.flags |= flag;
        }
        let steps = steps(syscall).into_iter().filter(&useful);
        // The structures of the 32-bit ABI have other layouts, so only their addresses are shown.
        for step in steps.filter(|step| !syscall.compat || is_abi_independent(step.op)) {
            plan.flags |= if step.when == when::ENTRY { flag::ON_ENTRY } else { 0 };
            plan.steps[usize::from(plan.len)] = step;
            plan.len += 1;
        }
    }
    // `rt_sigreturn` leaves an invalid number behind, and its exit must still be looked at.
    plans[OUT_OF_RANGE].guard = guard::ALWAYS;
    plans
}

fn is_abi_independent(op: u8) -> bool {
    !matches!(op, op::WORDS | op::STRINGS | op::COUNT | op::VECTORS | op::MESSAGE | op::MESSAGES)
}

fn steps(syscall: Syscall) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut previous = Capture::Nothing;
    for (arg, capture) in (0u8..).zip(syscall.row.args.iter().map(|arg| arg.capture)) {
        let step = |op, when, aux| Step { op, when, arg, aux };
        let words = |when, bytes: usize| step(op::WORDS, when, bytes.div_ceil(4) as u8);
        let string = step(op::STRING, when::EXIT, 0);
        // What a path is relative to comes after it, so that the programs know whether it matters.
        let base = |when| match previous {
            Capture::Directory | Capture::ProgramDirectory => {
                Step { op: op::DIRECTORY, when, arg: arg - 1, aux: 0 }
            }
            _ => Step { op: op::CWD, when, arg: CWD, aux: 0 },
        };
        let next = arg + 1;
        steps.extend(match capture {
            Capture::Nothing | Capture::Directory | Capture::ProgramDirectory => vec![],
            Capture::File(when) => vec![step(op::FILE, when, 0)],
            Capture::Target => vec![step(op::FILE, when::EXIT, 0)],
            Capture::FilePair => vec![step(op::FILE_PAIR, when::SUCCESS, 0)],
            Capture::String(when) => vec![step(op::STRING, when, 0)],
            Capture::NewBase => vec![base(when::ENTRY), string],
            // A successful exec may close the descriptor.
            Capture::Program if previous == Capture::ProgramDirectory => {
                vec![base(when::ENTRY), string]
            }
            Capture::Path | Capture::Program => vec![string, base(when::EXIT)],
            Capture::DataIn => vec![step(op::BUFFER, when::EXIT, next)],
            Capture::DataOut => vec![step(op::BUFFER, when::SUCCESS, RESULT)],
            Capture::Sized => vec![step(op::SIZED, when::EXIT, next)],
            Capture::SizedOut => vec![step(op::SIZED_INDIRECTLY, when::SUCCESS, next)],
            Capture::Struct(when, bytes) => vec![words(when, bytes)],
            Capture::Changed(bytes) => vec![words(when::ENTRY, bytes), words(when::SUCCESS, bytes)],
            Capture::Ids(when::SUCCESS) => vec![step(op::IDS, when::SUCCESS, RESULT)],
            Capture::Ids(when) => vec![step(op::IDS, when, arg - 1)],
            // For a script, the kernel drops the first argument.
            Capture::Strings => {
                vec![step(op::STRINGS, when::ENTRY, 1), step(op::STRINGS, when::EXIT, 0)]
            }
            Capture::Count => vec![step(op::COUNT, when::EXIT, 0)],
            Capture::Vectors(when) => vec![step(op::VECTORS, when, next)],
            Capture::Message(when::SUCCESS) => {
                // Up to `msg_namelen`, which the syscall overwrites.
                vec![words(when::ENTRY, 12), step(op::MESSAGE, when::SUCCESS, 0)]
            }
            Capture::Message(when) => vec![step(op::MESSAGE, when, 0)],
            Capture::Messages(when::SUCCESS) => vec![step(op::MESSAGES, when::SUCCESS, RESULT)],
            Capture::Messages(when) => vec![step(op::MESSAGES, when, next)],
        });
        previous = capture;
    }
    if matches!(syscall.row.returns, Returns::Fd | Returns::Fcntl) {
        steps.push(Step { op: op::FILE, when: when::SUCCESS, arg: RESULT, aux: 0 });
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entry_and_fork_programs_get_only_steps_that_they_know() {
        let mut forks = 0;
        for &syscall in Syscall::all() {
            let (name, steps) = (syscall.name.unwrap_or_default(), steps(syscall));
            for step in steps.iter().filter(|step| step.when == when::ENTRY) {
                assert!(op::ON_ENTRY.contains(&step.op), "{name}: {step:?}");
                assert!(step.op != op::STRINGS || step.aux == 1, "{name}: {step:?}");
            }
            if syscall.is(class::SCHEDULER) && !name.starts_with("exec") {
                assert!(
                    matches!(steps[..], [] | [Step { op: op::SIZED, .. }]),
                    "{name}: {steps:?}"
                );
                forks += 1;
            }
        }
        assert!(forks >= 2);
    }
}
