//! Decides whether a task is traced, and names it.

use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use detonate_common::config::{SLOTS, Watch};
use detonate_common::record::{NUMBERED, Numbered, item};

use crate::kernel::{Typed, offset, read, setting};
use crate::record::Record;

/// The watched cgroups, by ID.
#[map]
static WATCHES: HashMap<u64, Watch> = HashMap::with_max_entries(SLOTS as u32, 0);

/// A cgroup's ID and its watch, at the ID's remainder, if that place was free. An array needs no
/// helper, so this is several times cheaper.
#[map]
static SHORTCUTS: Array<[u64; 2]> = Array::with_max_entries(SLOTS as u32, 0);

/// The smallest of the watched IDs.
#[map]
static OLDEST: Array<u64> = Array::with_max_entries(1, 0);

/// How far below a watched cgroup a task may be.
const MAX_LEVEL: u32 = 32;
/// `MAX_PID_NS_LEVEL`.
const MAX_PID_LEVEL: u64 = 32;

/// The watch that covers the running task.
#[inline(always)]
pub fn current() -> Option<Watch> {
    let set = Typed::current().follow(offset!(task_cgroups));
    let node = set.follow(offset!(css_set_cgroup)).follow(offset!(cgroup_node));
    let cgroup: u64 = node.get(offset!(node_id));
    // IDs only grow, and a cgroup cannot be moved, so one older than every watch is below none.
    // That spares most of the host a look-up.
    if cgroup < *OLDEST.get(0)? {
        return None;
    }
    let watch = match *SHORTCUTS.get((cgroup % SLOTS as u64) as u32)? {
        [id, watch] if id == cgroup && watch != 0 => watch,
        _ => watch_of_cgroup(read(set.address() + offset!(css_set_cgroup))),
    };
    (watch != 0).then_some(Watch(watch))
}

/// The watch that covers the task at `task`.
#[inline(always)]
pub fn of_task(task: u64) -> Option<Watch> {
    let set: u64 = read(task + offset!(task_cgroups));
    Some(Watch(watch_of_cgroup(read(set + offset!(css_set_cgroup))))).filter(|watch| watch.0 != 0)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn watch_of_cgroup(mut cgroup: u64) -> u64 {
    let Some(&oldest) = OLDEST.get(0) else { return 0 };
    for _ in 0..MAX_LEVEL {
        let id = read(read::<u64>(cgroup + offset!(cgroup_node)) + offset!(node_id));
        if id < oldest {
            break;
        }
        if let Some(watch) = find(id) {
            return watch.0;
        }
        // The parent's state is the first field of the parent.
        cgroup = read(cgroup + offset!(cgroup_parent));
    }
    0
}

#[inline(always)]
fn find(cgroup: u64) -> Option<Watch> {
    // SAFETY: the value is copied at once.
    unsafe { WATCHES.get(cgroup) }.copied()
}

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
        let task = Typed::current();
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
pub fn push_own_number(record: &mut Record, task: u64) {
    let pid: u64 = read(task + offset!(task_thread_pid));
    let level = u64::from(read::<u32>(pid + offset!(pid_level)));
    let [number, namespace]: [u64; 2] = read(pid + offset!(pid_numbers) + level * 16);
    let namespace: u32 = read(namespace + offset!(pid_namespace_inode));
    if level != 0 && u64::from(namespace) != setting!(pid_namespace) {
        record.push(NUMBERED, item::STRUCT, Numbered { namespace, tid: number as u32 });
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
