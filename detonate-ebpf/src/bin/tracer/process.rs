//! The programs that follow processes: fork, exec, exit and signals. They use the scheduler's and
//! the signal code's tracepoints, which see the new task or the new image, as a syscall's exit
//! cannot.

use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::debug;
use detonate_common::config::Watch;
use detonate_common::record::{CWD, MAX_DATA, RESULT, exec, flag, item, kind};

use crate::capture::{copy, push_string, run_fork_plan, tag};
use crate::file::{push_cwd, push_descriptor, push_file, remember_stdio};
use crate::ids::{Ids, push_namespaced_tid};
use crate::kernel::{BtfPtr, offset, read};
use crate::record::{Priority, emit, slot_of};
use crate::syscall::{Syscall, is_in_syscall, take_pending};
use crate::watch;

const SIGKILL: u32 = 9;
/// In place of a `siginfo`: the running process sent the signal.
const SEND_SIG_NOINFO: u64 = 0;
const SIGNAL_GROUP_EXIT: u32 = 4;
const TRACE_SIGNAL_IGNORED: u32 = 1;

/// Runs in the parent before the child can, so this record precedes all of the child's.
#[raw_tracepoint(tracepoint = "sched_process_fork")]
fn sched_process_fork(context: RawTracePointContext) -> u32 {
    let Some(watch) = watch::current() else { return 0 };
    let (ids, child, syscall) = (Ids::current(), Ids::of(context.arg(1)), Syscall::current());
    emit(watch, kind::FORK, ids, Priority::Rare, |record| {
        syscall.describe(&mut record.header, take_pending());
        record.header.result = child.tid.into();
        if child.pid == ids.pid {
            record.header.flags |= flag::THREAD;
        }
        push_namespaced_tid(record, context.arg(1));
        run_fork_plan(record, syscall.plan());
    });
    0
}

/// Everything comes from the kernel's own copy, which no other thread can change.
#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn sched_process_exec(context: RawTracePointContext) -> u32 {
    let Some(watch) = watch::current() else { return 0 };
    let (ids, binprm) = (Ids::current(), context.arg::<u64>(2));
    remember_stdio(watch);
    emit(watch, kind::EXEC, ids, Priority::Rare, |record| {
        let header = &mut record.header;
        header.args[0] = ids.tid.into();
        if let Some(pending) = take_pending() {
            (header.entered, header.flags) = (pending.entered, pending.flags as u8);
            header.args[0] = pending.tid.into();
        }
        let path: u64 = read(binprm + offset!(binprm_filename));
        header.args[1] = read::<u32>(binprm + offset!(binprm_envc)).into();
        header.args[2] = (read::<u64>(binprm + offset!(binprm_interp)) != path).into();

        push_namespaced_tid(record, context.arg(0));
        push_string(record, exec::PATH.into(), path, 0);
        if record.relative != 0 {
            push_cwd(record, CWD.into());
        }
        push_file(record, RESULT.into(), read(binprm + offset!(binprm_file)));
        let memory = BtfPtr::current().follow(offset!(task_mm)).address();
        let start: u64 = read(memory + offset!(mm_arg_start));
        let len = read::<u64>(memory + offset!(mm_arg_end)) - start;
        copy(record, tag(exec::ARGV.into(), item::DATA), start, len, MAX_DATA as u64);
        for descriptor in 0..3 {
            push_descriptor(record, u32::from(exec::STDIO) + descriptor, descriptor);
        }
    });
    0
}

/// The diagnostics. It is loaded only for `-v`, since formatting is most of its size.
#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn log_exec(context: RawTracePointContext) -> u32 {
    let Some(watch) = watch::current() else { return 0 };
    let (pid, sandbox) = (Ids::current().pid, watch.sandbox());
    // SAFETY: the word is aligned.
    let lost = slot_of(watch).map_or(0, |slot| unsafe { slot.lost.as_ptr().read_volatile() });
    debug!(&context, target: "detonate::tracer", "process {} of sandbox {} executed a program; {} events lost so far", pid, sandbox, lost);
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn sched_process_exit(context: RawTracePointContext) -> u32 {
    let Some(watch) = watch::current() else { return 0 };
    let task: u64 = context.arg(0);
    let signal: u64 = read(task + offset!(task_signal));
    let (ids, last) = (Ids::current(), read::<u32>(signal + offset!(signal_live)) == 0);
    // As for `wait`, a process has ended only when its last thread has.
    if ids.tid == ids.pid && !last {
        return 0;
    }
    emit(watch, kind::EXIT, ids, Priority::Rare, |record| {
        let header = &mut record.header;
        header.flags = if last { flag::LAST } else { 0 };
        header.result = read::<u32>(task + offset!(task_exit_code)).into();
        header.args[0] = group_exit_code(signal).map_or(header.result as u64, u64::from);
    });
    0
}

/// The wait status of the process with the `signal_struct` at `signal`, if it is ending as a whole.
#[inline(always)]
fn group_exit_code(signal: u64) -> Option<u32> {
    let ending = read::<u32>(signal + offset!(signal_flags)) & SIGNAL_GROUP_EXIT != 0;
    ending.then(|| read(signal + offset!(signal_exit_code)))
}

#[raw_tracepoint(tracepoint = "signal_deliver")]
fn signal_deliver(context: RawTracePointContext) -> u32 {
    let number = context.arg::<u64>(0) as u32;
    if let Some(watch) = watch::current().filter(|_| number != SIGKILL) {
        emit_signal(watch, kind::SIGNAL, Ids::current(), number, context.arg(1));
    }
    0
}

/// Only under ptrace are ignored and fatal signals delivered. To show them as strace does, this
/// takes them where they are sent.
#[raw_tracepoint(tracepoint = "signal_generate")]
fn signal_generate(context: RawTracePointContext) -> u32 {
    let (number, target) = (context.arg::<u64>(0) as u32, context.arg::<u64>(2));
    let Some(watch) = watch::of_task(target).filter(|_| number != SIGKILL) else { return 0 };
    let ignored = context.arg::<u64>(4) as u32 == TRACE_SIGNAL_IGNORED;
    let is_never_delivered = match group_exit_code(read(target + offset!(task_signal))) {
        Some(status) => status == number && !ignored,
        None => ignored,
    };
    if is_never_delivered {
        emit_signal(watch, kind::SIGNAL_SENT, Ids::of(target), number, context.arg(1));
    }
    0
}

#[inline(always)]
fn emit_signal(watch: Watch, kind: u8, ids: Ids, number: u32, info: u64) {
    emit(watch, kind, ids, Priority::Common, |record| {
        record.header.result = number.into();
        if kind == kind::SIGNAL_SENT && Ids::current().tid == ids.tid && is_in_syscall() {
            record.header.flags = flag::IN_SYSCALL;
        }
        // A `kernel_siginfo`. The kernel's own signals have none, and read as zeros.
        let mut fields: [u64; 6] = read(info);
        if info == SEND_SIG_NOINFO && kind == kind::SIGNAL_SENT {
            // SAFETY: the helper has no precondition.
            let uid = unsafe { helpers::bpf_get_current_uid_gid() } << 32;
            (fields[0], fields[2]) = (number.into(), uid | u64::from(Ids::current().pid));
        }
        record.push(0, item::STRUCT, fields);
    });
}
