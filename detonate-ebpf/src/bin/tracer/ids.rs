//! Reads a task's thread and process IDs. Records carry them as the tracer's own PID namespace
//! numbers them. A fork or an exec also records the ID that the task has inside its sandbox.

use aya_ebpf::helpers::generated as helpers;
use detonate_common::record::{NAMESPACED_TID, NamespacedTid, item};

use crate::kernel::{BtfPtr, offset, read, setting};
use crate::record::Record;

/// `MAX_PID_NS_LEVEL`.
const MAX_PID_LEVEL: u64 = 32;

/// A thread and its process, as the tracer's own PID namespace numbers them.
#[derive(Clone, Copy)]
pub struct Ids {
    pub tid: u32,
    pub pid: u32,
}

impl Ids {
    /// Those of the running task.
    #[inline(always)]
    pub fn current() -> Self {
        let task = BtfPtr::current();
        if setting!(pid_namespace) == 0 {
            return Self { tid: task.get(offset!(task_pid)), pid: task.get(offset!(task_tgid)) };
        }
        // SAFETY: the helper has no precondition.
        Self::of(unsafe { helpers::bpf_get_current_task() })
    }

    /// Those of the task at `task`.
    #[inline(always)]
    pub fn of(task: u64) -> Self {
        if setting!(pid_namespace) == 0 {
            return Self {
                tid: read(task + offset!(task_pid)),
                pid: read(task + offset!(task_tgid)),
            };
        }
        Self { tid: local_number(task), pid: local_number(read(task + offset!(task_leader))) }
    }
}

/// Appends the ID that the task at `task` has in its own PID namespace, unless that is ours.
#[inline(always)]
pub fn push_namespaced_tid(record: &mut Record, task: u64) {
    let pid: u64 = read(task + offset!(task_thread_pid));
    let level = u64::from(read::<u32>(pid + offset!(pid_level)));
    let [number, namespace]: [u64; 2] = read(pid + offset!(pid_numbers) + level * 16);
    let namespace: u32 = read(namespace + offset!(pid_namespace_inode));
    if level != 0 && u64::from(namespace) != setting!(pid_namespace) {
        record.push(NAMESPACED_TID, item::STRUCT, NamespacedTid { namespace, tid: number as u32 });
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn local_number(task: u64) -> u32 {
    let pid: u64 = read(task + offset!(task_thread_pid));
    let deepest: u32 = read(pid + offset!(pid_level));
    for level in 1..=MAX_PID_LEVEL {
        if level > u64::from(deepest) {
            break;
        }
        // A `struct upid`: the number, then the namespace.
        let [number, namespace]: [u64; 2] = read(pid + offset!(pid_numbers) + level * 16);
        if u64::from(read::<u32>(namespace + offset!(pid_namespace_inode)))
            == setting!(pid_namespace)
        {
            return number as u32;
        }
    }
    0
}
