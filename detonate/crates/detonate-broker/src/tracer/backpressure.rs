//! Freezes the traced cgroups while the ring is too full, so that a flood loses nothing.
//!
//! It has a thread of its own, because the reader may be stuck behind a slow disk.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use rustc_hash::FxHashMap;

use super::ring::{Alarm, Ring};

/// The fill that freezes, and the one that thaws, as divisors of the ring's size. The mark is low
/// because the flood goes on until this thread gets to run.
const HIGH_WATER: u64 = 4;
const LOW_WATER: u64 = 16;
const WHILE_FROZEN: Duration = Duration::from_millis(1);
/// Bounds the delay if a wake-up is missed.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

struct Freezer {
    file: File,
    since: Option<Instant>,
    /// The time frozen that is not yet reported.
    paused: Duration,
}

impl Freezer {
    fn set(&mut self, frozen: bool) {
        if frozen != self.since.is_some()
            && self.file.write_at(if frozen { b"1" } else { b"0" }, 0).is_ok()
        {
            let since = mem::replace(&mut self.since, frozen.then(Instant::now));
            self.paused += since.map_or(Duration::ZERO, |since| since.elapsed());
        }
    }
}

pub(super) struct Brake {
    freezers: Mutex<FxHashMap<u32, Freezer>>,
    alarm: Alarm,
    stopped: AtomicBool,
}

impl Brake {
    pub(super) fn new(ring: &Ring) -> io::Result<Self> {
        Ok(Self { freezers: Mutex::default(), alarm: Alarm::new(ring)?, stopped: false.into() })
    }

    /// Takes the `cgroup.freeze` of `scope`.
    pub(super) fn add(&self, scope: u32, file: File) {
        self.freezers().insert(scope, Freezer { file, since: None, paused: Duration::ZERO });
    }

    /// How long `scope` has been frozen since this was last asked. If it is `leaving`, it is thawed
    /// for good.
    pub(super) fn take_paused(&self, scope: u32, leaving: bool) -> Duration {
        let mut freezers = self.freezers();
        if leaving && let Some(mut freezer) = freezers.remove(&scope) {
            freezer.set(false);
            return freezer.paused;
        }
        freezers.get_mut(&scope).map_or(Duration::ZERO, |freezer| mem::take(&mut freezer.paused))
    }

    /// Freezes everything if the ring is past the high-water mark, and tells whether it is. The
    /// reader calls this too: whichever thread gets the CPU first stops the flood.
    pub(super) fn apply(&self, ring: &Ring) -> bool {
        let flooded = ring.fill() >= ring.size / HIGH_WATER;
        if flooded && self.set(true) {
            self.alarm.ring();
        }
        flooded
    }

    /// The thread. `mark` is the fill at which the programs wake it.
    pub(super) fn run(&self, ring: &Ring, mark: &AtomicU64) {
        ask_for_priority();
        while !self.stopped.load(Ordering::Acquire) {
            mark.store(ring.size / HIGH_WATER, Ordering::SeqCst);
            if !self.apply(ring) {
                self.alarm.sleep(LONGEST_SLEEP);
            }
            if self.apply(ring) || self.freezers().values().any(|one| one.since.is_some()) {
                while ring.fill() > ring.size / LOW_WATER && !self.stopped.load(Ordering::Acquire) {
                    thread::sleep(WHILE_FROZEN);
                    self.apply(ring);
                }
                self.set(false);
            }
        }
        self.set(false);
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, Ordering::Release);
        self.alarm.ring();
    }

    /// Tells whether anything was in the other state.
    fn set(&self, frozen: bool) -> bool {
        let mut changed = false;
        for freezer in self.freezers().values_mut() {
            changed |= freezer.since.is_some() != frozen;
            freezer.set(frozen);
        }
        changed
    }

    fn freezers(&self) -> MutexGuard<'_, FxHashMap<u32, Freezer>> {
        self.freezers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Lets this thread run as soon as it is woken: by real-time priority if that is allowed, or else
/// by a short time slice, which anyone may ask for since Linux 6.12.
fn ask_for_priority() {
    let set = |policy: i32, priority: u64, slice_nanos: u64| {
        // A `sched_attr`: size and policy, flags, nice and priority, runtime, deadline, period.
        let attributes = [48 | (policy as u64) << 32, 0, priority << 32, slice_nanos, 0, 0];
        // SAFETY: the kernel only reads the 48 bytes.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, attributes.as_ptr(), 0) == 0 }
    };
    _ = set(libc::SCHED_FIFO, 1, 0) || set(libc::SCHED_OTHER, 0, 100_000);
}
