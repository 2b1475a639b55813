//! Freezes the traced cgroups while the ring is too full, so that a flood of syscalls loses
//! nothing. They are thawed once the reader has caught up.
//!
//! This has a thread of its own, because the reader may be blocked on a slow disk.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use rustc_hash::FxHashMap;

use super::ring::Ring;
use super::waker::Waker;
use detonate_evidence::SandboxId;

/// The fill that freezes, and the one that thaws, as divisors of the ring's size. The mark is low
/// because the flood goes on until this thread gets to run.
const HIGH_WATER: u64 = 4;
const LOW_WATER: u64 = 16;
/// How often the fill is checked while the cgroups are frozen.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// Bounds the delay if a wake-up is missed.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// One sandbox's `cgroup.freeze`.
struct Freezer {
    file: File,
    frozen_since: Option<Instant>,
    /// The time frozen that is not yet reported.
    paused: Duration,
}

impl Freezer {
    fn set(&mut self, frozen: bool) {
        if frozen != self.frozen_since.is_some()
            && self.file.write_at(if frozen { b"1" } else { b"0" }, 0).is_ok()
        {
            let since = mem::replace(&mut self.frozen_since, frozen.then(Instant::now));
            self.paused += since.map_or(Duration::ZERO, |since| since.elapsed());
        }
    }
}

pub(super) struct Backpressure {
    freezers: Mutex<FxHashMap<SandboxId, Freezer>>,
    waker: Waker,
    stopped: AtomicBool,
}

impl Backpressure {
    pub(super) fn new(ring: &Ring) -> io::Result<Self> {
        Ok(Self { freezers: Mutex::default(), waker: Waker::new(ring)?, stopped: false.into() })
    }

    /// Takes the `cgroup.freeze` of `sandbox`.
    pub(super) fn add(&self, sandbox: SandboxId, file: File) {
        self.freezers()
            .insert(sandbox, Freezer { file, frozen_since: None, paused: Duration::ZERO });
    }

    /// How long `sandbox` has been frozen since this was last asked. If it is `closing`, it is
    /// thawed for good.
    pub(super) fn take_paused(&self, sandbox: SandboxId, closing: bool) -> Duration {
        let mut freezers = self.freezers();
        if closing && let Some(mut freezer) = freezers.remove(&sandbox) {
            freezer.set(false);
            return freezer.paused;
        }
        freezers.get_mut(&sandbox).map_or(Duration::ZERO, |freezer| mem::take(&mut freezer.paused))
    }

    /// Freezes everything if the ring is past the high-water mark, and tells whether it is. The
    /// reader calls this too: whichever thread gets the CPU first stops the flood.
    pub(super) fn apply(&self, ring: &Ring) -> bool {
        let flooded = ring.fill() >= ring.size / HIGH_WATER;
        if flooded && self.set_all(true) {
            self.waker.wake();
        }
        flooded
    }

    /// The body of the thread. `mark` is the fill at which the programs wake it.
    pub(super) fn run(&self, ring: &Ring, mark: &AtomicU64) {
        ask_for_priority();
        while !self.stopped.load(Ordering::Acquire) {
            mark.store(ring.size / HIGH_WATER, Ordering::SeqCst);
            if !self.apply(ring) {
                self.waker.sleep(LONGEST_SLEEP);
            }
            if self.apply(ring) || self.freezers().values().any(|one| one.frozen_since.is_some()) {
                while ring.fill() > ring.size / LOW_WATER && !self.stopped.load(Ordering::Acquire) {
                    thread::sleep(POLL_INTERVAL);
                    self.apply(ring);
                }
                self.set_all(false);
            }
        }
        self.set_all(false);
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, Ordering::Release);
        self.waker.wake();
    }

    /// Freezes or thaws every cgroup, and tells whether any was in the other state.
    fn set_all(&self, frozen: bool) -> bool {
        let mut changed = false;
        for freezer in self.freezers().values_mut() {
            changed |= freezer.frozen_since.is_some() != frozen;
            freezer.set(frozen);
        }
        changed
    }

    fn freezers(&self) -> MutexGuard<'_, FxHashMap<SandboxId, Freezer>> {
        self.freezers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Lets this thread run as soon as it is woken: by real-time priority if that is allowed, or else
/// by a short time slice, which anyone may ask for since Linux 6.12.
fn ask_for_priority() {
    /// `SCHED_ATTR_SIZE_VER0`.
    const SIZE: u64 = 48;
    /// The shortest that the kernel grants.
    const SLICE_NANOS: u64 = 100_000;
    let set = |policy: i32, priority: u64, slice_nanos: u64| {
        // A `sched_attr`: size and policy, flags, nice and priority, runtime, deadline, period.
        let attributes = [SIZE | (policy as u64) << 32, 0, priority << 32, slice_nanos, 0, 0];
        // SAFETY: the kernel only reads the `SIZE` bytes of the array.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, attributes.as_ptr(), 0) == 0 }
    };
    _ = set(libc::SCHED_FIFO, 1, 0) || set(libc::SCHED_OTHER, 0, SLICE_NANOS);
}
