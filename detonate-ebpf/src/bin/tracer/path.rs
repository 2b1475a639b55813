//! Spells out a path from the kernel's own directory entries, as `d_path` does. A *walk* goes from
//! an entry up to the task's root, across mounts, and writes each name that it passes.

use aya_ebpf::helpers::generated as helpers;
use detonate_common::record::MAX_STRING;

use crate::kernel::{BtfPtr, CAN_CAST, bounded, cast, checked, offset, opaque, read};
use crate::record::Record;

/// `NAME_MAX` and a NUL.
const MAX_NAME: usize = 256;
/// A directory entry has room for at least this much of a name, and a longer name is elsewhere.
const SHORT_NAME: usize = 32;
/// The steps that one call takes. More would save calls, but make the verifier slower.
const STEPS: u32 = 4;
/// Two nested loops of this many calls reach the deepest path that fits `PATH_MAX`.
const ROUNDS: u32 = 24;

/// How a walk ended.
pub const UNFINISHED: u32 = 0;
pub const AT_ROOT: u32 = 1;
/// At an entry that is in no mounted directory: a pipe's or a memfd's, for example.
pub const DETACHED: u32 = 2;
pub const TOO_LONG: u32 = 3;

/// The state of a walk towards the root.
#[repr(C)]
pub struct Walk {
    mount: u64,
    dentry: u64,
    mount_root: u64,
    /// The task's root, as a `struct path`.
    root: [u64; 2],
    /// Where in the record the next name goes, and where the names must end.
    pub position: usize,
    limit: usize,
}

/// Writes the names in the `struct path` given, last first, from `position` on.
#[inline(always)]
pub fn write(record: &mut Record, [mount, dentry]: [u64; 2], position: usize) -> u32 {
    let fs = BtfPtr::current().follow(offset!(task_fs));
    record.walk = Walk {
        mount,
        dentry,
        mount_root: read(mount + offset!(vfsmount_root)),
        root: [fs.get(offset!(fs_root)), fs.get(offset!(fs_root) + 8)],
        position,
        limit: position + MAX_STRING,
    };
    match walk_some(record) {
        UNFINISHED => repeat(record, ROUNDS, |record| walk_many(record)),
        end => end,
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_many(record: &mut Record) -> u32 {
    repeat(record, ROUNDS, |record| walk_some(record))
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_some(record: &mut Record) -> u32 {
    repeat(record, STEPS, walk_one)
}

#[inline(always)]
fn repeat(record: &mut Record, rounds: u32, step: impl Fn(&mut Record) -> u32) -> u32 {
    let Some(record) = checked(record) else { return TOO_LONG };
    for _ in 0..opaque(rounds as usize) {
        let state = step(record);
        if state != UNFINISHED {
            return state;
        }
    }
    UNFINISHED
}

#[inline(always)]
fn walk_one(record: &mut Record) -> u32 {
    let walk = &mut record.walk;
    let dentry = walk.dentry;
    if walk.mount == walk.root[0] && dentry == walk.root[1] {
        return AT_ROOT;
    }
    if dentry == walk.mount_root {
        let mount = walk.mount - offset!(mount_vfsmount);
        let parent: u64 = read(mount + offset!(mount_parent));
        if parent == mount {
            return AT_ROOT;
        }
        walk.dentry = read(mount + offset!(mount_point));
        walk.mount = parent + offset!(mount_vfsmount);
        walk.mount_root = read(walk.mount + offset!(vfsmount_root));
        return UNFINISHED;
    }
    let position = walk.position;
    if position >= walk.limit {
        return TOO_LONG;
    }
    let name: u64 = read(dentry + offset!(dentry_name));
    let Some(to) = record.at(position, MAX_NAME) else { return TOO_LONG };
    let short = if CAN_CAST { read::<u32>(dentry + offset!(dentry_name_len)) } else { u32::MAX };
    // SAFETY: `at` checked the bounds, and both architectures allow unaligned stores.
    let len = unsafe {
        if let Some(short) = bounded(short as usize, SHORT_NAME - 1) {
            for word in 0..SHORT_NAME / 8 {
                to.cast::<u64>()
                    .add(word)
                    .write_volatile(cast(name + word as u64 * 8).read_volatile());
            }
            to.add(short).write_volatile(0);
            short as i64 + 1
        } else {
            helpers::bpf_probe_read_kernel_str(to.cast(), MAX_NAME as u32, name as *const _)
        }
    };
    if len <= 0 {
        return TOO_LONG;
    }
    record.walk.position += len as usize;
    record.walk.dentry = read(dentry + offset!(dentry_parent));
    if record.walk.dentry == dentry { DETACHED } else { UNFINISHED }
}
