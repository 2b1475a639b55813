//! Runs the steps of a syscall's plan. Each step copies what one argument points to, such as a
//! string, a buffer or an `iovec` array, and appends it to the record as items.

use core::ffi::c_void;

use aya_ebpf::helpers::generated as helpers;
use detonate_common::plan::{PLANS, Plan, op, when};
use detonate_common::record::{CWD, MAX_DATA, MAX_ELEMENTS, MAX_STRING, RESULT, item};

use crate::file::{push_cwd, push_descriptor};
use crate::kernel::{CONFIG, bounded, checked, read_user, setting, up_to, volatile};
use crate::record::Record;

const AT_FDCWD: i32 = -100;
const MAX_ERRNO: i64 = 4095;
/// Room for any socket address, and for the control data of a message.
const MAX_STRUCT: u64 = 256;
/// The strings of a failed exec that are copied, and the variables that are counted.
const MAX_STRINGS: u64 = 64;
const MAX_COUNT: u64 = 512;
/// The sizes of `msghdr` and `mmsghdr` on a 64-bit ABI.
const MESSAGE_SIZE: u64 = 56;
const MULTI_MESSAGE_SIZE: u64 = 64;

/// Runs the steps of plan `index` that are due on entry. Each program carries its own copy of what
/// it calls, and the verifier's time follows its size, so this knows only [`op::ON_ENTRY`].
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn run_entry_plan(record: &mut Record, index: u64) -> u32 {
    let Some(record) = checked(record) else { return 0 };
    each_step(index, 1 << when::ENTRY, |op, slot, aux| entry_step(record, op, slot, aux))
}

/// Runs those that are due on exit.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn run_exit_plan(record: &mut Record, index: u64) -> u32 {
    let Some(record) = checked(record) else { return 0 };
    let failed = (-MAX_ERRNO..0).contains(&record.header.result);
    let due = 1 << when::EXIT | u32::from(!failed) << when::SUCCESS;
    each_step(index, due, |op, slot, aux| exit_step(record, op, slot, aux))
}

/// Runs those of a syscall that has forked. It has at most one, which is [`op::SIZED`].
#[inline(always)]
pub fn run_fork_plan(record: &mut Record, plan: &Plan) {
    if volatile(&plan.len) != 0 {
        let (slot, aux) = (volatile(&plan.steps[0].arg).into(), volatile(&plan.steps[0].aux));
        push_sized(record, slot, argument(record, slot), argument(record, aux.into()));
    }
}

/// `due` has a bit for each value of [`when`].
#[inline(always)]
fn each_step(index: u64, due: u32, mut run: impl FnMut(u32, u32, u32) -> u32) -> u32 {
    let plan = &CONFIG.plans[index as usize % PLANS];
    let len = usize::from(volatile(&plan.len));
    for position in up_to(plan.steps.len() as u64) {
        let Some(step) = plan.steps.get(position as usize).filter(|_| position < len as u64) else {
            break;
        };
        if due >> (volatile(&step.when) & 3) & 1 != 0 {
            run(volatile(&step.op).into(), volatile(&step.arg).into(), volatile(&step.aux).into());
        }
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn entry_step(record: &mut Record, op: u32, slot: u32, aux: u32) -> u32 {
    let Some(record) = checked(record) else { return 0 };
    let value = argument(record, slot);
    match op as u8 {
        op::STRINGS => push_element(record, slot, value),
        op => common_step(record, op, slot, value, aux),
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn exit_step(record: &mut Record, op: u32, slot: u32, aux: u32) -> u32 {
    let Some(record) = checked(record) else { return 0 };
    let (value, other) = (argument(record, slot), argument(record, aux));
    match op as u8 {
        op::STRING => push_string(record, slot, value, 1),
        op::BUFFER => push_data(record, slot, value, other),
        op::SIZED => push_sized(record, slot, value, other),
        op::SIZED_INDIRECTLY => {
            read_user::<u32>(other).map_or(0, |len| push_sized(record, slot, value, len.into()))
        }
        op::FILE_PAIR => read_user::<[u32; 2]>(value).map_or(0, |[first, second]| {
            record.push(slot as u8, item::STRUCT, [first, second]);
            push_descriptor(record, slot, first);
            push_descriptor(record, slot, second)
        }),
        op::IDS => {
            copy(record, tag(slot, item::STRUCT), value, u64::from(other as u32) * 4, MAX_STRUCT)
        }
        op::STRINGS => push_strings(record, slot, value, aux.into()),
        op::COUNT => push_count(record, slot, value),
        op::VECTORS => push_vectors(record, slot, value, other),
        op::MESSAGE => push_message(record, slot, value, MESSAGE_SIZE),
        op::MESSAGES => push_messages(record, slot, value, u64::from(other as u32)),
        op => common_step(record, op, slot, value, aux),
    }
}

#[inline(always)]
fn common_step(record: &mut Record, op: u8, slot: u32, value: u64, aux: u32) -> u32 {
    let relative = record.relative != 0;
    match op {
        op::WORDS => {
            copy(record, tag(slot, item::STRUCT), value, u64::from(aux) * 4, MAX_DATA as u64)
        }
        op::DIRECTORY if value as i32 == AT_FDCWD && (relative || setting!(terse) == 0) => {
            push_cwd(record, slot)
        }
        op::FILE | op::DIRECTORY => push_descriptor(record, slot, value as u32),
        op::CWD if relative => push_cwd(record, CWD.into()),
        _ => 0,
    }
}

#[inline(always)]
fn push_sized(record: &mut Record, slot: u32, from: u64, len: u64) -> u32 {
    copy(record, tag(slot, item::STRUCT), from, u64::from(len as u32), MAX_STRUCT)
}

#[inline(always)]
fn argument(record: &Record, index: u32) -> u64 {
    match bounded(index as usize, usize::from(RESULT) - 1) {
        // SAFETY: the index is one of an argument.
        Some(index) => unsafe { record.header.args.as_ptr().add(index).read_volatile() },
        None => record.header.result as u64,
    }
}

/// An item's slot and kind in one register.
#[inline(always)]
pub fn tag(slot: u32, kind: u8) -> u32 {
    slot | u32::from(kind) << 8
}

#[inline(always)]
fn push_data(record: &mut Record, slot: u32, from: u64, len: u64) -> u32 {
    let wanted = record.regular == 0 || setting!(terse) == 0;
    copy(record, tag(slot, item::DATA), from, len, if wanted { setting!(data_limit) } else { 0 })
}

/// Appends up to `most` of the `len` bytes at the user's address `from`. Gives 1 if it could.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn copy(record: &mut Record, tag: u32, from: u64, len: u64, most: u64) -> u32 {
    let Some(record) = checked(record).filter(|_| from != 0) else { return 0 };
    let Some(to) = record.reserve(MAX_DATA) else { return 0 };
    let kind = (tag >> 8) as u8 | if len > most { item::CUT } else { 0 };
    let Some(len) = bounded(len.min(most) as usize, MAX_DATA) else { return 0 };
    // SAFETY: `reserve` checked the bounds.
    if unsafe { helpers::bpf_probe_read_user(to.cast(), len as u32, from as *const c_void) } != 0 {
        return 0;
    }
    record.commit(tag as u8, kind, len);
    1
}

/// Appends the string at `from`, an address of the user's or else the kernel's. Gives 1 if it
/// could.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn push_string(record: &mut Record, slot: u32, from: u64, user: u32) -> u32 {
    const SIZE: u32 = MAX_STRING as u32 + 1;
    let Some(record) = checked(record) else { return 0 };
    record.relative = 1;
    let Some(to) = record.reserve(SIZE as usize).filter(|_| from != 0) else { return 0 };
    let from = from as *const c_void;
    // SAFETY: `reserve` checked the bounds.
    let (size, first) = unsafe {
        let size = match user {
            0 => helpers::bpf_probe_read_kernel_str(to.cast(), SIZE, from),
            _ => helpers::bpf_probe_read_user_str(to.cast(), SIZE, from),
        };
        (size, *to)
    };
    if size < 0 {
        return 0;
    }
    // The size counts the NUL, but older kernels give 0 for an empty string of the user's.
    let size = size.max(1);
    record.relative = (first != b'/').into();
    let cut = if size == SIZE.into() { item::CUT } else { 0 };
    record.commit(slot as u8, item::DATA | cut, size as usize - 1);
    1
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn push_strings(record: &mut Record, slot: u32, array: u64, most: u64) -> u32 {
    let Some(record) = checked(record) else { return 0 };
    for index in up_to(MAX_STRINGS) {
        if push_element(record, slot, array + index * 8) == 0 || index + 1 == most {
            break;
        }
    }
    0
}

/// Appends the string that the pointer at `element` leads to. Gives 0 at the array's end.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn push_element(record: &mut Record, slot: u32, element: u64) -> u32 {
    let (Some(record), Some(string)) = (checked(record), read_user::<u64>(element)) else {
        return 0;
    };
    if string == 0 {
        record.push(slot as u8, item::END, ());
        return 0;
    }
    if push_string(record, slot, string, 1) == 0 {
        record.push(slot as u8, item::NUMBER, string);
    }
    1
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn push_count(record: &mut Record, slot: u32, array: u64) -> u32 {
    let Some(record) = checked(record) else { return 0 };
    for block in up_to(MAX_COUNT / 16) {
        let len = count_sixteen(array + block * 16 * 8);
        if len < 16 {
            record.push(slot as u8, item::NUMBER, block * 16 + len);
        }
        if len != 16 {
            break;
        }
    }
    0
}

/// How many of 16 pointers come before a null one, or `u64::MAX` if they cannot be read.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn count_sixteen(array: u64) -> u64 {
    for index in up_to(16) {
        match read_user::<u64>(array + index * 8) {
            None => return u64::MAX,
            Some(0) => return index,
            Some(_) => {}
        }
    }
    16
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn push_vectors(record: &mut Record, slot: u32, array: u64, len: u64) -> u32 {
    let Some(record) = checked(record) else { return 0 };
    for index in up_to(MAX_ELEMENTS as u64) {
        if index >= len || push_vector(record, slot, array + index * 16) == 0 {
            break;
        }
    }
    0
}

/// Inlined, or `sendmmsg` would need nine frames, and older kernels allow eight.
#[inline(always)]
fn push_vector(record: &mut Record, slot: u32, vector: u64) -> u32 {
    let (Some(record), Some([base, len])) = (checked(record), read_user::<[u64; 2]>(vector)) else {
        return 0;
    };
    record.push(slot as u8, item::VECTOR, [base, len]);
    push_data(record, slot, base, len);
    1
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn push_messages(record: &mut Record, slot: u32, array: u64, len: u64) -> u32 {
    let Some(record) = checked(record) else { return 0 };
    for index in up_to(MAX_ELEMENTS as u64) {
        let message = array + index * MULTI_MESSAGE_SIZE;
        if index >= len || push_message(record, slot, message, MULTI_MESSAGE_SIZE) == 0 {
            break;
        }
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn push_message(record: &mut Record, slot: u32, at: u64, size: u64) -> u32 {
    let (Some(record), Some(message)) = (checked(record), read_user::<[u64; 6]>(at)) else {
        return 0;
    };
    let [name, name_len, vectors, vectors_len, control, control_len] = message;
    if copy(record, tag(slot, item::MESSAGE), at, size, size) == 0 {
        return 0;
    }
    copy(record, tag(slot, item::ADDRESS), name, u64::from(name_len as u32), MAX_STRUCT);
    copy(record, tag(slot, item::CONTROL), control, control_len, MAX_STRUCT);
    push_vectors(record, slot, vectors, vectors_len);
    1
}
