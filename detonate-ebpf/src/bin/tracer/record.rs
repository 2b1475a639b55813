//! Builds a record in per-CPU scratch space, and sends it through the ring. A record that does not
//! fit is counted as lost in its watch's slot, so that the reader can report a gap.

use core::arch::asm;
use core::sync::atomic::AtomicU64;

use aya_ebpf::bindings::{
    BPF_F_MMAPABLE, BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP,
};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerCpuArray, RingBuf};
use detonate_common::config::{Shared, Slot, Watch};
use detonate_common::record::{Header, Item};

use crate::ids::Ids;
use crate::kernel::{bounded, checked, now, setting, up_to};
use crate::path::Walk;

/// The loader sets its size.
#[map]
static RING: RingBuf = RingBuf::with_byte_size(4096, 0);

#[map]
static SHARED: Array<Shared> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Several for each CPU: an interrupt can run one program inside another, and newer kernels
/// preempt programs too.
#[map]
static SCRATCH: PerCpuArray<Record> = PerCpuArray::with_max_entries(MAX_NESTING, 0);

const MAX_NESTING: u32 = 4;
/// A per-CPU value may take 32 KiB.
const CAPACITY: usize = 32_400;
const ITEM_SIZE: usize = size_of::<Item>();

/// A record under construction.
#[repr(C)]
pub struct Record {
    /// How many programs hold this space, or are finding out that they cannot.
    users: u64,
    /// The bytes of `items` in use.
    pub len: usize,
    /// Whether the last string was not an absolute path.
    pub relative: u64,
    /// Whether the last file was a regular one.
    pub regular: u64,
    pub walk: Walk,
    pub header: Header,
    items: [u8; CAPACITY],
}

/// Which part of the ring a record may use, and whether to count it if there is no room.
#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    /// It only adds detail to an event, which is counted itself.
    Detail,
    /// It stays out of the ring's last part, so that a flood cannot hide a rare event.
    Common,
    Rare,
}

/// Sends a record of `kind` about the thread `ids`, once `fill` has completed it. Tells whether
/// there was room.
#[inline(always)]
pub fn emit(
    watch: Watch,
    kind: u8,
    ids: Ids,
    priority: Priority,
    fill: impl FnOnce(&mut Record),
) -> bool {
    let sent = acquire_scratch().is_some_and(|record| {
        let time = now();
        let header = &mut record.header;
        (header.kind, header.flags, header.number) = (kind, 0, 0);
        (header.sandbox, header.tid, header.pid) = (watch.sandbox(), ids.tid, ids.pid);
        (header.entered, header.time, header.result) = (time, time, 0);
        for arg in &mut header.args {
            // SAFETY: a reference is valid for writes. A plain loop would become a call to
            // `memset`.
            unsafe { core::ptr::write_volatile(arg, 0) };
        }
        (record.len, record.relative, record.regular) = (0, 1, 0);
        fill(record);
        let sent = send(record, u32::from(priority == Priority::Rare));
        add(&raw mut record.users, -1);
        sent != 0
    });
    if !sent && priority != Priority::Detail {
        count_loss(watch);
    }
    sent
}

/// Counts one event of `watch` as lost.
#[inline(always)]
pub fn count_loss(watch: Watch) {
    if let Some(slot) = slot_of(watch) {
        add(slot.lost.as_ptr(), 1);
    }
}

#[inline(always)]
pub fn slot_of(watch: Watch) -> Option<&'static Slot> {
    SHARED.get(0).map(|shared| &shared.slots[watch.slot()])
}

#[inline(always)]
fn acquire_scratch() -> Option<&'static mut Record> {
    // SAFETY: `try_acquire` made this program the space's only user.
    up_to(MAX_NESTING.into())
        .find_map(|index| try_acquire(index as u32))
        .map(|at| unsafe { &mut *at })
}

#[inline(always)]
fn try_acquire(index: u32) -> Option<*mut Record> {
    let record = SCRATCH.get_ptr_mut(index)?;
    // SAFETY: the map's values live as long as the program.
    let users = unsafe { &raw mut (*record).users };
    add(users, 1);
    // SAFETY: as above.
    if unsafe { users.read_volatile() } == 1 {
        return Some(record);
    }
    add(users, -1);
    None
}

/// An atomic add that fetches nothing: the only kind that arm64 has in Linux 5.15.
#[inline(always)]
fn add(counter: *mut u64, amount: i64) {
    // SAFETY: every caller passes an aligned word of a map's value.
    unsafe { asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) counter, in(reg) amount) }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send(record: &mut Record, rare: u32) -> u32 {
    let (Some(record), Some(shared)) = (checked(record), SHARED.get(0)) else { return 0 };
    let fill = RING.query(BPF_RB_AVAIL_DATA.into());
    let Some(len) = bounded(record.len, CAPACITY) else { return 0 };
    // A reader that claims to be ahead makes the fill huge. Older kernels would believe it.
    let limit = if rare == 0 { setting!(flood_limit) } else { setting!(ring_bytes) };
    if fill > limit {
        return 0;
    }
    // A wake-up costs many times what a record does, so the readers say when they want one.
    let wake = reached(&shared.wake_at, fill) | reached(&shared.freeze_at, fill);
    let flags = if wake { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    let start = (&raw const record.header).cast::<u8>();
    // SAFETY: the items follow the header, and `len` is within them.
    let bytes = unsafe { core::slice::from_raw_parts(start, size_of::<Header>() + len) };
    RING.output::<[u8]>(bytes, flags.into()).is_ok().into()
}

/// Whether `fill` has reached the mark. It is then cleared, so that its reader is woken only once.
#[inline(always)]
fn reached(mark: &AtomicU64, fill: u64) -> bool {
    // SAFETY: the word is aligned, and a lost update only costs a spare wake-up.
    unsafe {
        let due = fill >= mark.as_ptr().read_volatile();
        if due {
            mark.as_ptr().write_volatile(u64::MAX);
        }
        due
    }
}

impl Record {
    /// Where the next item's bytes go, if `most` of them fit.
    #[inline(always)]
    pub fn reserve(&mut self, most: usize) -> Option<*mut u8> {
        self.at(self.len + ITEM_SIZE, most)
    }

    /// The `most` bytes from `position` on, if they are inside the record.
    #[inline(always)]
    pub fn at(&mut self, position: usize, most: usize) -> Option<*mut u8> {
        bounded(position, CAPACITY - most).map(|at| self.items.as_mut_ptr().wrapping_add(at))
    }

    /// Completes the item whose `len` bytes were written at [`Self::reserve`].
    #[inline(always)]
    pub fn commit(&mut self, slot: u8, kind: u8, len: usize) {
        if let Some(start) = self.at(self.len, ITEM_SIZE) {
            // SAFETY: `at` checked the bounds.
            unsafe { start.cast::<Item>().write_unaligned(Item { slot, kind, len: len as u16 }) };
            self.len += ITEM_SIZE + len;
        }
    }

    /// Appends `value` as an item.
    #[inline(always)]
    pub fn push<T>(&mut self, slot: u8, kind: u8, value: T) {
        if let Some(start) = self.reserve(size_of::<T>()) {
            // SAFETY: `reserve` checked the bounds, and both architectures allow unaligned stores.
            unsafe { start.cast::<T>().write(value) };
            self.commit(slot, kind, size_of::<T>());
        }
    }
}
