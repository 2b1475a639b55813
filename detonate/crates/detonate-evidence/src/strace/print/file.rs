//! Prints the arguments of syscalls that open, create and change files: flags, modes, handles,
//! locks and times.

use detonate_common::plan::when;
use linux_raw_sys::general as kernel;

use super::Text;
use super::arg::{Arguments, Capture, custom, kinds, plain, pointer_to};
use crate::strace::captured::Item;
use crate::strace::names::file as names;

const CREATES: u64 = (kernel::O_CREAT | kernel::__O_TMPFILE) as u64;

kinds! {
    OPEN_FLAGS = plain(|line, at| _ = line.out.open_flags(line.call.args[at] & 0xffff_ffff));
    /// The mode that follows the flags of an open, which matters only if they create a file.
    CREATE_MODE = plain(|line, at| {
        if line.value(at - 1) & CREATES != 0 {
            line.out.octal(line.call.args[at] & 0xffff);
        }
    });
    OPEN_HOW = pointer_to(Capture::Sized, open_how);
    HANDLE = pointer_to(Capture::Struct(when::EXIT, 8 + 32), |line, it| handle(line, it, None));
    HANDLE_OUT = custom(Capture::Changed(8 + 32), |line, at| {
        let capacity = line.call.before.of(at).next().map(|before| before.at(0));
        line.follow(at, |line, after| handle(line, after, capacity));
    });
    INT_OUT = pointer_to(Capture::Struct(when::SUCCESS, 4), |line, number| {
        line.out.put("[").number(number.at::<i32>(0)).put("]");
    });
    FILE_MODE = plain(|line, at| _ = line.out.file_mode(line.call.args[at] as u16));
    /// The device that follows a file's mode, which matters only for a device.
    DEVICE = plain(|line, at| {
        if is_device(line.value(at - 1) as u16) {
            line.out.device(line.call.args[at] & 0xffff_ffff);
        }
    });
    OFFSET = custom(Capture::Changed(8), offset);
    FCNTL_ARGUMENT = custom(Capture::Struct(when::EXIT, 32), fcntl);
    WHOLE_TIMES = pointer_to(Capture::Struct(when::EXIT, 16), |line, times| {
        for (name, seconds) in [("{actime=", times.at(0)), (", modtime=", times.at::<i64>(8))] {
            line.out.put(name).number(seconds).date(seconds, 0, 0);
        }
        line.out.put("}");
    });
    MICRO_TIMES = pointer_to(Capture::Struct(when::EXIT, 32), |line, pair| times(line, pair, 6));
    NANO_TIMES = pointer_to(Capture::Struct(when::EXIT, 32), |line, pair| times(line, pair, 9));
}

fn open_how(line: &mut Arguments, how: Item) {
    let [flags, mode, resolve] = how.at::<[u64; 3]>(0);
    line.out.put("{flags=").open_flags(flags);
    if flags & CREATES != 0 || mode != 0 {
        line.out.put(", mode=").octal(mode);
    }
    line.out.put(", resolve=").flags(&names::RESOLVE, resolve).put("}");
}

/// A `file_handle`, whose `handle_bytes` was `capacity` before the syscall.
fn handle(line: &mut Arguments, handle: Item, capacity: Option<u32>) {
    let (len, bytes) = (handle.at::<u32>(0), handle.bytes.get(8..).unwrap_or_default());
    line.out.put("{handle_bytes=");
    if let Some(capacity) = capacity.filter(|&capacity| capacity != len) {
        line.out.number(capacity).put(" => ");
    }
    line.out.number(len).put(", handle_type=").number(handle.at::<i32>(4));
    line.out.put(", f_handle=").quoted_hex(&bytes[..bytes.len().min(len as usize)]);
    line.out.put(if len as usize > bytes.len() { "...}" } else { "}" });
}

fn offset(line: &mut Arguments, at: usize) {
    let Some(before) = line.call.before.of(at).next() else {
        line.out.pointer(line.call.args[at]);
        return;
    };
    line.out.put("[").number(before.at::<u64>(0)).put("]");
    let moved = line.call.syscall.row.name == "sendfile" && line.call.result > Some(0);
    if let Some(after) = line.call.after.of(at).next().filter(|_| moved) {
        line.out.put(" => [").number(after.at::<u64>(0)).put("]");
    }
}

fn fcntl(line: &mut Arguments, at: usize) {
    use kernel::*;
    let value = line.value(at);
    match line.value(at - 1) as u32 {
        F_GETFD | F_GETFL | F_GETOWN | F_GETSIG | F_GETLEASE | F_GETPIPE_SZ | F_GET_SEALS => {}
        F_DUPFD | F_DUPFD_CLOEXEC | F_SETOWN | F_SETPIPE_SZ => _ = line.out.number(value as i32),
        F_SETFD => _ = line.out.flags(&names::DESCRIPTOR, value & 0xffff_ffff),
        F_SETFL => _ = line.out.open_flags(value & 0xffff_ffff),
        F_SETLK | F_SETLKW | F_OFD_SETLK | F_OFD_SETLKW => line.follow(at, |line, lock| {
            file_lock(line.out, lock).put("}");
        }),
        F_GETLK | F_OFD_GETLK => line.follow(at, |line, lock| {
            file_lock(line.out, lock).put(", l_pid=").number(lock.at::<i32>(24)).put("}");
        }),
        _ => _ = line.out.hex(value),
    }
}

fn file_lock<'a>(out: &'a mut Text, lock: Item) -> &'a mut Text {
    out.put("{l_type=").choice(&names::LOCK_TYPES, lock.at::<u16>(0).into());
    out.put(", l_whence=").choice(&names::WHENCE, lock.at::<u16>(2).into());
    out.put(", l_start=").number(lock.at::<i64>(8)).put(", l_len=").number(lock.at::<i64>(16))
}

/// Two times whose fractions have `width` digits.
fn times(line: &mut Arguments, pair: Item, width: usize) {
    let unit = if width == 9 { ", tv_nsec=" } else { ", tv_usec=" };
    for (index, before) in ["[", ", "].into_iter().enumerate() {
        let (seconds, fraction) = (pair.at::<i64>(index * 16), pair.at::<u64>(index * 16 + 8));
        let out = line.out.put(before);
        match (width, u32::try_from(fraction)) {
            (9, Ok(kernel::UTIME_NOW)) => out.put("UTIME_NOW"),
            (9, Ok(kernel::UTIME_OMIT)) => out.put("UTIME_OMIT"),
            _ => {
                out.put("{tv_sec=").number(seconds).put(unit).number(fraction).put("}");
                out.date(seconds, fraction, width)
            }
        };
    }
    line.out.put("]");
}

pub(super) fn is_device(mode: u16) -> bool {
    matches!(u32::from(mode) & kernel::S_IFMT, kernel::S_IFCHR | kernel::S_IFBLK)
}

impl Text {
    pub(super) fn open_flags(&mut self, flags: u64) -> &mut Self {
        self.choice(&names::ACCESS_MODES, flags & 3).more_flags(&names::OPEN, flags & !3)
    }

    /// `S_IFREG|S_ISUID|0755`.
    pub(super) fn file_mode(&mut self, mode: u16) -> &mut Self {
        let (mode, kind) = (u64::from(mode), u64::from(mode) & u64::from(kernel::S_IFMT));
        match names::FILE_TYPES.of(kind) {
            Some(name) => _ = self.put(name).put("|"),
            None if kind != 0 => return self.octal(mode),
            None => {}
        }
        if mode & 0o7000 != 0 {
            self.flags(&names::MODE_BITS, mode & 0o7000).put("|");
        }
        self.octal(mode & 0o777)
    }

    pub(super) fn device(&mut self, device: u64) -> &mut Self {
        let (major, minor) = (libc::major(device), libc::minor(device));
        self.put("makedev(").hex(major.into()).put(", ").hex(minor.into()).put(")")
    }
}
