//! The programs on syscall entry and exit.
//!
//! A record is made on exit, from the saved registers: a syscall that seccomp refuses has no entry,
//! and by then the kernel has faulted the arguments in. Entry only notes the time, and copies what
//! the syscall is about to destroy. Both run for every process on the host, so they leave early.

use core::ptr;

use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_LOCAL_STORAGE_GET_F_CREATE, bpf_map_type};
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::{btf_map, raw_tracepoint};
use aya_ebpf::programs::RawTracePointContext;
use detonate_common::config::Watch;
use detonate_common::plan::{self, NUMBERS, OUT_OF_RANGE, PLANS, Plan, guard};
use detonate_common::record::{Header, flag, kind};

use crate::capture::{run_entry_plan, run_exit_plan};
use crate::file::is_recorded_descriptor;
use crate::ids::Ids;
use crate::kernel::{
    BtfPtr, CAN_CAST, CONFIG, bounded, checked, now, offset, opaque, read, setting, volatile,
};
use crate::record::{Priority, emit};
use crate::watch;

const EINTR: i64 = 4;
/// `ERESTART_RESTARTBLOCK` to `ERESTARTSYS`.
const RESTART_CODES: core::ops::RangeInclusive<i64> = -516..=-512;
/// Bits of a `sigset_t`, which counts from signal 1.
const SIGKILL_PENDING: u64 = 1 << 8;
const SIGSYS_PENDING: u64 = 1 << 30;

/// What entry leaves for exit.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pending {
    /// When the syscall began, or 0 if the thread is in none.
    pub entered: u64,
    pub number: u32,
    /// The thread's ID then: an exec can change it.
    pub tid: u32,
    /// The record's flags.
    pub flags: u64,
}

/// The definition of a task storage map, which aya lacks. The kernel frees a value with its task.
#[repr(C)]
pub struct TaskStorage {
    r#type: *const [i32; bpf_map_type::BPF_MAP_TYPE_TASK_STORAGE as usize],
    key: *const i32,
    value: *const Pending,
    map_flags: *const [i32; BPF_F_NO_PREALLOC as usize],
}

// SAFETY: the pointers only carry types to the loader, and are never followed.
unsafe impl Sync for TaskStorage {}

#[btf_map]
static THREADS: TaskStorage = TaskStorage {
    r#type: ptr::null(),
    key: ptr::null(),
    value: ptr::null(),
    map_flags: ptr::null(),
};

#[inline(always)]
fn pending(flags: u32) -> Option<&'static mut Pending> {
    let (map, task) = (ptr::from_ref(&THREADS).cast_mut().cast(), BtfPtr::current().address());
    // SAFETY: only the running task touches its value.
    unsafe {
        let value = helpers::bpf_task_storage_get(map, task as _, ptr::null_mut(), flags.into());
        value.cast::<Pending>().as_mut()
    }
}

/// The syscall that the running thread was seen to enter, which is over from now on.
#[inline(always)]
pub fn take_pending() -> Option<Pending> {
    let pending = pending(0).filter(|pending| pending.entered != 0)?;
    let taken = *pending;
    pending.entered = 0;
    Some(taken)
}

/// Whether the running thread is in a syscall that will be recorded.
#[inline(always)]
pub fn is_in_syscall() -> bool {
    pending(0).is_some_and(|pending| pending.entered != 0)
}

/// A syscall of the running thread.
#[derive(Clone, Copy)]
pub struct Syscall {
    number: u32,
    compat: bool,
}

impl Syscall {
    /// The syscall with `number`. A 64-bit process can make 32-bit ones, so each one is checked.
    #[inline(always)]
    fn numbered(number: u32) -> Self {
        let word: u32 = BtfPtr::current().get(setting!(registers.compat_word));
        Self { number, compat: u64::from(word) & setting!(registers.compat_mask) != 0 }
    }

    /// The syscall that the saved registers hold.
    #[inline(always)]
    pub fn current() -> Self {
        Self::numbered(BtfPtr::current().registers().get(setting!(registers.number)))
    }

    /// The index of its plan.
    #[inline(always)]
    pub fn index(self) -> usize {
        match self.number as usize {
            number @ ..NUMBERS => number + usize::from(self.compat) * NUMBERS,
            _ => OUT_OF_RANGE,
        }
    }

    #[inline(always)]
    pub fn plan(self) -> &'static Plan {
        &CONFIG.plans[opaque(self.index()) % PLANS]
    }

    /// Writes the syscall into `header`.
    #[inline(always)]
    pub fn describe(self, header: &mut Header, pending: Option<Pending>) {
        header.number = self.number;
        header.flags = if self.compat { flag::COMPAT } else { 0 };
        if let Some(pending) = pending {
            header.entered = pending.entered;
            header.flags |= pending.flags as u8;
        }
        load_arguments(&mut header.args, self.compat.into());
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn load_arguments(args: &mut [u64; 6], compat: u32) -> u32 {
    let Some(args) = checked(args) else { return 0 };
    let registers = BtfPtr::current().registers();
    macro_rules! load {
        ($offsets:ident, $word:ty, $($index:literal)*) => {
            $(args[$index] = registers.get::<$word>(setting!(registers.$offsets; $index)).into();)*
        };
    }
    if compat == 0 {
        load!(args, u64, 0 1 2 3 4 5);
    } else {
        load!(compat_args, u32, 0 1 2 3 4 5);
    }
    0
}

/// Whether the guard of its plan lets `syscall` be recorded.
#[inline(always)]
fn passes_guard(watch: Watch, syscall: Syscall) -> bool {
    volatile(&syscall.plan().guard) == guard::ALWAYS
        || passes_descriptor(watch.0, syscall.index() as u64) != 0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn passes_descriptor(watch: u64, index: u64) -> u32 {
    let plan = &CONFIG.plans[index as usize % PLANS];
    // A plain 0 would become a call to `memset`.
    let mut args = [opaque(0) as u64; 6];
    load_arguments(&mut args, (index >= NUMBERS as u64).into());
    let Some(at) = bounded(volatile(&plan.guard_arg).into(), args.len() - 1) else { return 0 };
    // SAFETY: the index was just checked.
    let descriptor = unsafe { *args.get_unchecked(at) };
    match (volatile(&plan.guard), descriptor as u32) {
        (guard::STDIN, 0) | (guard::OUTPUT, 1) => 1,
        (kind, descriptor) => {
            is_recorded_descriptor(Watch(watch), descriptor, kind == guard::OUTPUT).into()
        }
    }
}

/// The watch that wants `syscall`. The number is checked first, since that is cheapest.
#[inline(always)]
fn wanted(syscall: Syscall) -> Option<Watch> {
    if volatile(&syscall.plan().guard) == guard::NEVER { None } else { watch::current() }
}

#[raw_tracepoint(tracepoint = "sys_enter")]
fn sys_enter(context: RawTracePointContext) -> u32 {
    let syscall = Syscall::numbered(context.arg::<u64>(1) as u32);
    wanted(syscall).map_or(0, |watch| on_enter(watch.0, syscall.number, syscall.compat.into()))
}

#[raw_tracepoint(tracepoint = "sys_exit")]
fn sys_exit(context: RawTracePointContext) -> u32 {
    let syscall = match CAN_CAST {
        true => Syscall::numbered(read(context.arg::<u64>(0) + setting!(registers.number))),
        false => Syscall::current(),
    };
    wanted(syscall)
        .map_or(0, |watch| on_exit(watch.0, syscall.number, syscall.compat.into(), context.arg(1)))
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn on_enter(watch: u64, number: u32, compat: u32) -> u32 {
    let (watch, syscall) = (Watch(watch), Syscall { number, compat: compat != 0 });
    if !passes_guard(watch, syscall) {
        return 0;
    }
    let (flags, ids) = (volatile(&syscall.plan().flags), Ids::current());
    let mut entry_flags = 0;
    if flags & (plan::flag::FINAL | plan::flag::ON_ENTRY) != 0 {
        let last = flags & plan::flag::FINAL != 0;
        let (kind, priority) =
            if last { (kind::SYSCALL, Priority::Rare) } else { (kind::ENTRY, Priority::Detail) };
        let sent = emit(watch, kind, ids, priority, |record| {
            syscall.describe(&mut record.header, None);
            record.header.flags |= flag::NO_RETURN;
            run_entry_plan(record, syscall.index() as u64);
        });
        entry_flags = if sent { flag::HAS_ENTRY } else { 0 };
    }
    if let Some(pending) = pending(BPF_LOCAL_STORAGE_GET_F_CREATE) {
        *pending = Pending { entered: now(), number, tid: ids.tid, flags: entry_flags.into() };
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn on_exit(watch: u64, number: u32, compat: u32, result: i64) -> u32 {
    let mut syscall = Syscall { number, compat: compat != 0 };
    let pending = take_pending();
    match pending {
        // A return from a signal handler wipes the number in the registers.
        Some(pending) => syscall.number = pending.number,
        None if number == u32::MAX || !passes_guard(Watch(watch), syscall) => return 0,
        None => {}
    }
    let flags = volatile(&syscall.plan().flags);
    if flags & plan::flag::SCHEDULER != 0 && result >= 0 {
        return 0;
    }
    let priority = if flags & plan::flag::RARE != 0 { Priority::Rare } else { Priority::Common };
    emit(Watch(watch), kind::SYSCALL, Ids::current(), priority, |record| {
        syscall.describe(&mut record.header, pending);
        record.header.result = result;
        if was_killed(result, pending.is_some()) {
            record.header.flags |= flag::NO_RETURN;
        }
        run_exit_plan(record, syscall.index() as u64);
    });
    0
}

/// Whether `result` means nothing: the syscall gave up because its thread is dying, or seccomp
/// answered it with a signal and left a register's old value there.
#[inline(always)]
fn was_killed(result: i64, entered: bool) -> bool {
    let interrupted = result == -EINTR || RESTART_CODES.contains(&result);
    let signals = BtfPtr::current().get::<u64>(offset!(task_pending));
    (interrupted && signals & SIGKILL_PENDING != 0) || (!entered && signals & SIGSYS_PENDING != 0)
}
