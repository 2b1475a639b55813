//! Runs work on a short-lived thread. Linux keeps namespaces, the root folder and file-system IDs
//! for each thread, so whatever the work changes of those ends with it, and affects nothing else.

use std::thread::{self, ScopedJoinHandle};

/// Runs `work` on a new thread, and waits for its result.
pub fn run<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|threads| join(threads.spawn(work)))
}

/// The thread's result. If it panicked, this thread does too.
pub fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
