//! Bounds how many brokers one granted user has at once, since each one's tracer slows the whole
//! host. Each user has a range of bytes in one empty file, and each broker locks one of them. The
//! kernel frees it however the broker ends.

use std::fs::File;

use nix::fcntl::{FcntlArg, fcntl};

use crate::sandbox::cleanup;
use detonate_evidence::error::{Context as _, Error, Result};

const MAX_BROKERS: i64 = 128;

/// Counts this process against the quota of `user` until it ends.
pub(super) fn acquire(user: u32) -> Result<()> {
    let path = cleanup::folder()?.join("quota.lock");
    let file = File::create(&path).context(format!("cannot write to {}", path.display()))?;
    let try_lock = |index: i64| {
        let lock = libc::flock {
            l_type: libc::F_WRLCK as libc::c_short,
            l_whence: libc::SEEK_SET as libc::c_short,
            l_start: i64::from(user) * MAX_BROKERS + index,
            l_len: 1,
            l_pid: 0,
        };
        // A classic POSIX lock would end when a clean-up in this process opened and closed the
        // file.
        fcntl(&file, FcntlArg::F_OFD_SETLK(&lock)).is_ok()
    };
    if !(0..MAX_BROKERS).any(try_lock) {
        return Err(Error::new(format!("this user already runs detonate {MAX_BROKERS} times"))
            .remedy("stop some of those runs, or use sudo"));
    }
    // Closing it would free the lock.
    std::mem::forget(file);
    Ok(())
}
