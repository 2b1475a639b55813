//! Maps the ring and the memory that is shared with the kernel programs, and reads records from the
//! ring. Its *fill* is the distance between the producer's position and the consumer's.
//!
//! aya's reader would need the `bpf` syscall, which an unprivileged process may lack. It also hides
//! the two positions, which the backpressure and the ordering of notes depend on.

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use detonate_common::config::Shared;
use memmap2::{MmapOptions, MmapRaw};
use nix::unistd::{SysconfVar, sysconf};

/// `BPF_RINGBUF_HDR_SZ`, and the bits that the kernel sets in the length that starts that header.
const HEADER: u64 = 8;
const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;
/// How many bytes are read before they are given back. Each time costs the writers a cache miss.
const STRIDE: u64 = 64 << 10;

/// How much of the data is mapped a second time: more than any record. All of it counts as
/// resident.
fn overhang(ring_bytes: u64) -> u64 {
    ring_bytes.min(1 << 20)
}

pub(super) fn page_size() -> usize {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, |size| size as usize)
}

/// The position that starts the producer's or the consumer's page.
fn position_in(page: &MmapRaw) -> &AtomicU64 {
    // SAFETY: a mapping is at least a page long and aligned, and the kernel accesses this word
    // atomically too.
    unsafe { &*page.as_ptr().cast() }
}

/// The programs' [`Shared`].
pub(super) struct SharedMemory(MmapRaw);

impl SharedMemory {
    pub(super) fn map(map: BorrowedFd) -> io::Result<Self> {
        MmapOptions::new().len(size_of::<Shared>()).map_raw(&map).map(Self)
    }
}

impl Deref for SharedMemory {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        // SAFETY: the mapping is aligned and long enough, and `Shared` is all atomic integers.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

/// The ring of records. Only one thread may read it.
pub(super) struct Ring {
    map: OwnedFd,
    consumer: MmapRaw,
    /// The producer's page, the data, and the start of the data again, so that no record wraps.
    producer: MmapRaw,
    pub(super) size: u64,
}

impl Ring {
    pub(super) fn map(map: OwnedFd, size: u32) -> io::Result<Self> {
        let (page, data) = (page_size(), (u64::from(size) + overhang(size.into())) as usize);
        let consumer = MmapOptions::new().len(page).map_raw(&map)?;
        let producer =
            MmapOptions::new().offset(page as u64).len(page + data).map_raw_read_only(&map)?;
        Ok(Self { map, consumer, producer, size: size.into() })
    }

    /// The position after the last record that has been begun.
    pub(super) fn end(&self) -> u64 {
        position_in(&self.producer).load(Ordering::Acquire)
    }

    /// The bytes that are not yet read.
    pub(super) fn fill(&self) -> u64 {
        let start = position_in(&self.consumer).load(Ordering::Acquire);
        self.end().wrapping_sub(start)
    }

    /// Calls `each` with the next few records before `end`. Tells whether there may be more.
    pub(super) fn read_some(&self, end: u64, mut each: impl FnMut(&[u8])) -> bool {
        let mut position = position_in(&self.consumer).load(Ordering::Acquire);
        let stop = end.min(position + STRIDE);
        let data = self.producer.len() - (self.size + overhang(self.size)) as usize;
        while position < stop {
            // SAFETY: the offset is inside the first copy of the data, and a multiple of eight.
            let (record, header) = unsafe {
                let record =
                    self.producer.as_ptr().add(data + (position & (self.size - 1)) as usize);
                (record, (*record.cast::<AtomicU32>()).load(Ordering::Acquire))
            };
            if header & BUSY != 0 {
                // Its writer is in the middle of a copy, and may have been preempted.
                std::thread::yield_now();
                break;
            }
            let len = u64::from(header & !DISCARDED).min(overhang(self.size) - HEADER);
            if header & DISCARDED == 0 {
                // SAFETY: the record ends inside the overhang, and the kernel leaves it alone
                // until the position has passed it.
                each(unsafe {
                    std::slice::from_raw_parts(record.add(HEADER as usize), len as usize)
                });
            }
            position += (HEADER + len).next_multiple_of(8);
        }
        position_in(&self.consumer).store(position, Ordering::Release);
        position < end
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}
