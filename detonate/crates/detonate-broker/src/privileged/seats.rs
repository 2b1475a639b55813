//! Bounds how many brokers one granted user has at once. Each one's probe slows the whole host.

use std::fs::File;

use nix::fcntl::{FcntlArg, fcntl};

use crate::sandbox::residue;
use detonate_evidence::error::{Context as _, Error, Result};

const SEATS: i64 = 128;

/// Takes one of `user`'s seats until this process ends. A seat is a locked byte of one empty file.
pub(super) fn take(user: u32) -> Result<()> {
    let path = residue::folder()?.join("seats.lock");
    let file = File::create(&path).context(format!("cannot write to {}", path.display()))?;
    let is_taken_now = |seat: i64| {
        let lock = libc::flock {
            l_type: libc::F_WRLCK as libc::c_short,
            l_whence: libc::SEEK_SET as libc::c_short,
            l_start: i64::from(user) * SEATS + seat,
            l_len: 1,
            l_pid: 0,
        };
        // A lock of the process would end when a sweep opened and closed this file.
        fcntl(&file, FcntlArg::F_OFD_SETLK(&lock)).is_ok()
    };
    if !(0..SEATS).any(is_taken_now) {
        return Err(Error::new(format!("this user already runs detonate {SEATS} times"))
            .remedy("stop some of those runs, or use sudo"));
    }
    // Closing it would give the seat up.
    std::mem::forget(file);
    Ok(())
}
