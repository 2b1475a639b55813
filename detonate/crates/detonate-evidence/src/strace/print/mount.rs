//! Prints the arguments of `mount` and `mount_setattr`. Some of `mount`'s arguments mean nothing
//! with certain flags, and are then shown as bare addresses.

use detonate_common::plan::when;
use linux_raw_sys::general::{
    MS_BIND, MS_MGC_MSK, MS_MGC_VAL, MS_MOVE, MS_PRIVATE, MS_REMOUNT, MS_SHARED, MS_SLAVE,
    MS_UNBINDABLE,
};

use super::arg::{Arguments, Capture, custom, kinds, plain, pointer_to};
use crate::strace::names::file as names;

/// With any of these, the kernel ignores the type and the data.
const NOT_NEW: u32 = MS_BIND | MS_MOVE | MS_SHARED | MS_PRIVATE | MS_SLAVE | MS_UNBINDABLE;

kinds! {
    MOUNT_TYPE = custom(Capture::String(when::EXIT), |line, at| {
        text_unless(line, at, NOT_NEW | MS_REMOUNT);
    });
    MOUNT_DATA = custom(Capture::String(when::EXIT), |line, at| {
        text_unless(line, at, if mount_flags(line) & MS_REMOUNT == 0 { NOT_NEW } else { 0 });
    });
    MOUNT_FLAGS = plain(|line, at| {
        let flags = mount_flags(line);
        if flags == line.value(at) as u32 {
            line.out.flags(&names::MOUNT, flags.into());
        } else {
            line.out.put("MS_MGC_VAL").more_flags(&names::MOUNT, flags.into());
        }
    });
    MOUNT_ATTRIBUTES = pointer_to(Capture::Sized, |line, attributes| {
        let [set, clear, propagation, namespace] = attributes.at::<[u64; 4]>(0);
        line.out.put("{attr_set=").flags(&names::MOUNT_ATTRIBUTES, set);
        line.out.put(", attr_clr=").flags(&names::MOUNT_ATTRIBUTES, clear);
        line.out.put(", propagation=").flags(&names::MOUNT, propagation);
        line.out.put(", userns_fd=").number(namespace).put("}");
    });
}

/// The flags, without the magic number that old programs add.
fn mount_flags(line: &Arguments) -> u32 {
    let flags = line.value(3) as u32;
    if flags & MS_MGC_MSK == MS_MGC_VAL { flags & !MS_MGC_MSK } else { flags }
}

fn text_unless(line: &mut Arguments, at: usize, ignoring: u32) {
    if mount_flags(line) & ignoring == 0 {
        line.follow(at, Arguments::data);
    } else {
        line.out.pointer(line.call.args[at]);
    }
}
