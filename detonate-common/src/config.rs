//! The kernel programs' settings, and the memory that they share with the ring's reader.
//!
//! A *watch* is a cgroup that is being traced, together with the number of its sandbox. Each watch
//! has a *slot* of counters in the shared memory.

use core::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};

use crate::offsets::Offsets;
use crate::plan::{PLANS, Plan};

/// Fixed at load time. The verifier sees the values, so it checks offsets and drops dead branches.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Config {
    /// Where this kernel keeps its fields.
    pub offsets: Offsets,
    /// Where this architecture keeps a syscall.
    pub registers: Registers,
    /// The ring's fill, in bytes, beyond which only rare events are written.
    pub flood_limit: u32,
    /// The ring's size.
    pub ring_bytes: u32,
    /// The ID in the kernel's BTF of a structure that starts with a 64-bit integer, if the kernel
    /// has `bpf_rdonly_cast`; else 0.
    pub word_type: u32,
    /// How many bytes of a buffer to copy.
    pub data_limit: u32,
    /// Whether to leave out what evidence does not need: the data of regular files, and the
    /// working directory beside an absolute path.
    pub terse: u32,
    /// The inode of the PID namespace to number threads in, or 0 for the initial one.
    pub pid_namespace: u32,
    /// What to capture of each syscall.
    pub plans: [Plan; PLANS],
}

/// Offsets in `pt_regs`, and how to tell a 32-bit syscall.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Registers {
    /// The syscall's number.
    pub number: u32,
    /// A native syscall's arguments.
    pub args: [u32; 6],
    /// A 32-bit syscall's arguments.
    pub compat_args: [u32; 6],
    /// The offset in `task_struct` of the word that marks a 32-bit syscall.
    pub compat_word: u32,
    /// The bit in that word.
    pub compat_mask: u32,
}

/// The helper that the programs call in place of `bpf_rdonly_cast`. aya cannot link a function of
/// the kernel's, so the tracer rewrites these calls.
pub const CAST_HELPER: u32 = 0x0ca5_7ca5;

/// The programs load this, plus a field's offset in [`Config`], where they need that field. The
/// tracer puts the field's value there, which spares the verifier and each event a read.
pub const SETTING_MARK: u32 = 0x5e77_0000;

/// How many sandboxes can be watched at once.
pub const SLOTS: usize = 1024;

/// A watched cgroup. It fits a register, and is never zero.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(transparent)]
pub struct Watch(pub u64);

impl Watch {
    /// The watch of `sandbox`, whose losses are counted in `slot`.
    pub const fn new(sandbox: u32, slot: usize) -> Self {
        Self(1 << 63 | (slot as u64) << 32 | sandbox as u64)
    }

    /// The number of its sandbox, which its records carry.
    pub const fn sandbox(self) -> u32 {
        self.0 as u32
    }

    /// Its index in [`Shared::slots`].
    pub const fn slot(self) -> usize {
        (self.0 >> 32) as usize % SLOTS
    }
}

/// The memory that the reader maps. Nothing in it affects who is traced.
#[repr(C)]
pub struct Shared {
    /// The ring's fill at which to wake the reader. The programs then set it to `u64::MAX`.
    pub wake_at: AtomicU64,
    /// The same, for the thread that applies backpressure by freezing sandboxes.
    pub freeze_at: AtomicU64,
    /// The state of each watch.
    pub slots: [Slot; SLOTS],
}

/// The state of one watch.
#[repr(C)]
pub struct Slot {
    /// The [`Watch`] that last had this slot.
    pub watch: AtomicU64,
    /// How many of its events were dropped.
    pub lost: AtomicU64,
    /// The inodes that were behind descriptors 0 and 1 at its first exec.
    pub stdio: [AtomicU64; 2],
}
