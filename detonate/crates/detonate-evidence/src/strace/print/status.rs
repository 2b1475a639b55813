//! Prints the structures that `stat`, `statx` and `statfs` fill in, abbreviated as strace does
//! without `-v`.

use std::mem::offset_of;

use detonate_common::plan::when;
use linux_raw_sys::general::{AT_STATX_SYNC_TYPE, STATX_MODE, STATX_SIZE, STATX_TYPE, stat, statx};

use super::arg::{Arguments, Capture, kinds, plain, pointer_to};
use super::file::is_device;
use crate::strace::captured::Item;
use crate::strace::names::file as names;

kinds! {
    STATUS = pointer_to(Capture::Struct(when::SUCCESS, offset_of!(stat, st_size) + 8), status);
    STATX = pointer_to(Capture::Struct(when::SUCCESS, offset_of!(statx, stx_size) + 8), extended);
    STATX_FLAGS = plain(|line, at| {
        let (flags, sync) = (line.value(at) & 0xffff_ffff, u64::from(AT_STATX_SYNC_TYPE));
        line.out.flags(&names::STATX_SYNC, flags & sync).more_flags(&names::AT, flags & !sync);
    });
    FILE_SYSTEM = pointer_to(Capture::Struct(when::SUCCESS, 88), file_system);
}

fn status(line: &mut Arguments, status: Item) {
    let mode = status.at(offset_of!(stat, st_mode));
    let out = line.out.put("{st_mode=").file_mode(mode);
    if is_device(mode) {
        out.put(", st_rdev=").device(status.at(offset_of!(stat, st_rdev)));
    } else {
        out.put(", st_size=").number(status.at::<u64>(offset_of!(stat, st_size)));
    }
    out.put(", ...}");
}

fn extended(line: &mut Arguments, status: Item) {
    let mask: u32 = status.at(offset_of!(statx, stx_mask));
    let attributes = status.at(offset_of!(statx, stx_attributes));
    let out = line.out.put("{stx_mask=").flags(&names::STATX_MASK, mask.into());
    out.put(", stx_attributes=").flags(&names::STATX_ATTRIBUTES, attributes);
    if mask & (STATX_TYPE | STATX_MODE) != 0 {
        out.put(", stx_mode=").file_mode(status.at(offset_of!(statx, stx_mode)));
    }
    if mask & STATX_SIZE != 0 {
        out.put(", stx_size=").number(status.at::<u64>(offset_of!(statx, stx_size)));
    }
    out.put(", ...}");
}

fn file_system(line: &mut Arguments, status: Item) {
    let word = |index: usize| status.at::<u64>(index * 8);
    let out = line.out.put("{f_type=");
    match names::FILE_SYSTEMS.of(word(0)) {
        Some(name) => out.put(name),
        None => out.hex(word(0)),
    };
    let counts = ["bsize", "blocks", "bfree", "bavail", "files", "ffree"];
    for (index, name) in counts.into_iter().enumerate() {
        out.put(", f_").put(name).put("=").number(word(index + 1));
    }
    out.put(", f_fsid={val=[").hex(word(7) & 0xffff_ffff).put(", ").hex(word(7) >> 32);
    out.put("]}, f_namelen=").number(word(8)).put(", f_frsize=").number(word(9));
    out.put(", f_flags=").flags(&names::STATFS, word(10)).put("}");
}
