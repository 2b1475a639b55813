//! Maps the ring and the memory that is shared with the kernel programs.
//!
//! aya's reader would need the `bpf` syscall, which an unprivileged process may lack. It also hides
//! the two positions, and the brake and the drain depend on those.

use std::io;
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use detonate_common::config::Shared;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::unistd::{SysconfVar, sysconf};

const HEADER: u64 = 8;
const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;
/// How many bytes are read before they are given back. Each time costs the writers a cache miss.
const STRIDE: u64 = 64 << 10;

/// How much of the data is mapped a second time: more than any record. All of it counts as resident.
fn overhang(ring_bytes: u64) -> u64 {
    ring_bytes.min(1 << 20)
}

pub(super) fn page_size() -> usize {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, |size| size as usize)
}

struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the memory belongs to no thread, and whatever changes in it is accessed atomically.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(map: BorrowedFd, offset: usize, len: usize, access: ProtFlags) -> io::Result<Self> {
        let size = NonZeroUsize::new(len).ok_or(io::ErrorKind::InvalidInput)?;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mmap(None, size, access, MapFlags::MAP_SHARED, map, offset as i64) }?;
        Ok(Self { start: start.cast(), len })
    }

    /// The position that starts a page of the ring.
    fn position(&self) -> &AtomicU64 {
        // SAFETY: a mapping is at least a page long, and aligned.
        unsafe { self.start.cast().as_ref() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every reference into the mapping borrows `self`.
        _ = unsafe { munmap(self.start.cast(), self.len) };
    }
}

/// The programs' [`Shared`].
pub(super) struct SharedMemory(Mapping);

impl SharedMemory {
    pub(super) fn map(map: BorrowedFd) -> io::Result<Self> {
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        Mapping::new(map, 0, size_of::<Shared>(), access).map(Self)
    }
}

impl Deref for SharedMemory {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        // SAFETY: the mapping is aligned and long enough, and `Shared` is all atomic integers.
        unsafe { self.0.start.cast().as_ref() }
    }
}

/// The ring of records. Only one thread may read it.
pub(super) struct Ring {
    map: OwnedFd,
    consumer: Mapping,
    /// The producer's page, the data, and the start of the data again, so that no record wraps.
    producer: Mapping,
    pub(super) size: u64,
}

impl Ring {
    pub(super) fn map(map: OwnedFd, size: u32) -> io::Result<Self> {
        let (page, read) = (page_size(), ProtFlags::PROT_READ);
        let consumer = Mapping::new(map.as_fd(), 0, page, read | ProtFlags::PROT_WRITE)?;
        let producer = Mapping::new(
            map.as_fd(),
            page,
            page + (u64::from(size) + overhang(size.into())) as usize,
            read,
        )?;
        Ok(Self { map, consumer, producer, size: size.into() })
    }

    /// The position after the last record that has been begun.
    pub(super) fn end(&self) -> u64 {
        self.producer.position().load(Ordering::Acquire)
    }

    /// The bytes that are not yet read.
    pub(super) fn fill(&self) -> u64 {
        let start = self.consumer.position().load(Ordering::Acquire);
        self.end().wrapping_sub(start)
    }

    /// Hands over the next few records before `end`. Tells whether there may be more.
    pub(super) fn read_some(&self, end: u64, mut each: impl FnMut(&[u8])) -> bool {
        let mut position = self.consumer.position().load(Ordering::Acquire);
        let stop = end.min(position + STRIDE);
        let data = self.producer.len - (self.size + overhang(self.size)) as usize;
        while position < stop {
            // SAFETY: the offset is inside the first copy of the data, and a multiple of eight.
            let (record, header) = unsafe {
                let record = self.producer.start.add(data + (position & (self.size - 1)) as usize);
                (record, record.cast::<AtomicU32>().as_ref().load(Ordering::Acquire))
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
                    std::slice::from_raw_parts(record.add(HEADER as usize).as_ptr(), len as usize)
                });
            }
            position += (HEADER + len).next_multiple_of(8);
        }
        self.consumer.position().store(position, Ordering::Release);
        position < end
    }
}

/// Lets a thread sleep until the programs or another thread wake it.
pub(super) struct Alarm {
    epoll: Epoll,
    bell: EventFd,
}

impl Alarm {
    pub(super) fn new(ring: &Ring) -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        // On edges only: records that are waiting must not end the sleep.
        for source in [ring.map.as_fd(), bell.as_fd()] {
            epoll.add(source, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
        }
        Ok(Self { epoll, bell })
    }

    pub(super) fn ring(&self) {
        _ = self.bell.write(1);
    }

    pub(super) fn sleep(&self, at_most: Duration) {
        let timeout = EpollTimeout::try_from(at_most).unwrap_or(EpollTimeout::NONE);
        _ = self.epoll.wait(&mut [EpollEvent::empty(); 2], timeout);
    }
}
