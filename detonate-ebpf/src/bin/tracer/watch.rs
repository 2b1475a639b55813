//! Decides whether a task is traced: it is if its cgroup v2, or an ancestor of that, is watched.
//! This runs for every process on the host, so the cheapest tests come first.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use detonate_common::config::{SLOTS, Watch};

use crate::kernel::{BtfPtr, offset, read};

/// The watched cgroups, by ID.
#[map]
static WATCHES: HashMap<u64, Watch> = HashMap::with_max_entries(SLOTS as u32, 0);

/// A cgroup's ID and its watch, at the ID's remainder, if that place was free. An array needs no
/// helper, so this is several times cheaper.
#[map]
static WATCH_CACHE: Array<[u64; 2]> = Array::with_max_entries(SLOTS as u32, 0);

/// The smallest of the watched IDs.
#[map]
static OLDEST_CGROUP: Array<u64> = Array::with_max_entries(1, 0);

/// How far below a watched cgroup a task may be.
const MAX_LEVEL: u32 = 32;

/// The watch that covers the running task.
#[inline(always)]
pub fn current() -> Option<Watch> {
    let set = BtfPtr::current().follow(offset!(task_cgroups));
    let node = set.follow(offset!(css_set_cgroup)).follow(offset!(cgroup_node));
    let cgroup: u64 = node.get(offset!(node_id));
    // IDs only grow, and a cgroup cannot be moved, so one older than every watch is below none.
    // That spares most of the host a look-up.
    if cgroup < *OLDEST_CGROUP.get(0)? {
        return None;
    }
    let watch = match *WATCH_CACHE.get((cgroup % SLOTS as u64) as u32)? {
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
    let Some(&oldest) = OLDEST_CGROUP.get(0) else { return 0 };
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
