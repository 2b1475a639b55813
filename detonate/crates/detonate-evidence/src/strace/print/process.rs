//! Prints the arguments of syscalls that start, limit and await processes, such as `execve`,
//! `clone`, `prlimit64` and `wait4`.

use detonate_common::plan::when;
use detonate_common::record::item;
use linux_raw_sys::general::{
    CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_INTO_CGROUP, CLONE_PARENT_SETTID, CLONE_PIDFD,
    CLONE_SETTLS,
};

use super::arg::{Arguments, Capture, custom, kinds, plain, pointer_to};
use crate::strace::captured::Item;
use crate::strace::names::process as names;

const CHILD_TID: u32 = CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID;

kinds! {
    ARGUMENTS = custom(Capture::Strings, arguments);
    ENVIRONMENT = custom(Capture::Count, |line, at| {
        line.out.pointer(line.call.args[at]);
        if let Some(count) = line.call.item(at).filter(|_| line.value(at) != 0) {
            let count = count.at::<u64>(0);
            line.out.put(" /* ").number(count).put(if count == 1 { " var */" } else { " vars */" });
        }
    });
    /// All the arguments of `clone`, which strace names and reorders.
    CLONE = plain(|line, _| clone(line));
    CLONE_ARGUMENTS = pointer_to(Capture::Sized, clone_arguments);
    WAIT_STATUS = custom(Capture::Struct(when::SUCCESS, 4), wait_status);
    USAGE = pointer_to(Capture::Struct(when::SUCCESS, 32), |line, usage| {
        for (index, name) in ["{ru_utime", ", ru_stime"].into_iter().enumerate() {
            let [seconds, micros] = usage.at::<[i64; 2]>(index * 16);
            line.out.put(name).put("={tv_sec=").number(seconds);
            line.out.put(", tv_usec=").number(micros).put("}");
        }
        line.out.put(", ...}");
    });
    LIMIT_IN = pointer_to(Capture::Struct(when::EXIT, 16), limit);
    LIMIT_OUT = pointer_to(Capture::Struct(when::SUCCESS, 16), limit);
}

fn arguments(line: &mut Arguments, at: usize) {
    let mut strings = line.call.after.of(at).enumerate().peekable();
    if strings.peek().is_none() {
        line.out.pointer(line.call.args[at]);
        return;
    }
    line.out.put("[");
    for (index, string) in strings {
        if string.kind == item::END {
            line.out.put("]");
            return;
        }
        if index >= line.style.limit {
            break;
        }
        line.out.comma(index);
        match string.kind {
            item::DATA => line.data(string),
            _ => _ = line.out.hex(string.at(0)),
        }
    }
    line.out.put(if line.style.limit == 0 { "...]" } else { ", ...]" });
}

fn clone(line: &mut Arguments) {
    let [flags, stack, parent_tid, mut child_tid, mut tls, _] = line.call.args;
    if line.call.syscall.compat || cfg!(target_arch = "aarch64") {
        (child_tid, tls) = (tls, child_tid);
    }
    let (signal, flags) = (flags as u32 & 0xff, flags as u32 & !0xff);
    let out = line.out.put("child_stack=").pointer(stack).put(", flags=");
    match (flags, signal) {
        (_, 0) => out.flags(&names::CLONE, flags.into()),
        (0, _) => out.signal(signal),
        _ => out.flags(&names::CLONE, flags.into()).put("|").signal(signal),
    };
    match line.call.result.filter(|_| line.call.succeeded()) {
        Some(child) if flags & CLONE_PARENT_SETTID != 0 => {
            out.put(", parent_tid=[").number(child).put("]");
        }
        _ if flags & (CLONE_PARENT_SETTID | CLONE_PIDFD) != 0 => {
            out.put(", parent_tid=").pointer(parent_tid);
        }
        _ => {}
    }
    if flags & CLONE_SETTLS != 0 {
        out.put(", tls=").pointer(tls);
    }
    if flags & CHILD_TID != 0 {
        out.put(", child_tidptr=").pointer(child_tid);
    }
}

fn clone_arguments(line: &mut Arguments, fields: Item) {
    let [flags, pidfd, child_tid, parent_tid, signal, stack, size, tls] = fields.at::<[u64; 8]>(0);
    let has = |flag: u32| flags & u64::from(flag) != 0;
    let out = line.out.put("{flags=").flags(&names::CLONE, flags);
    let pointers = [
        (CLONE_PIDFD, ", pidfd=", pidfd),
        (CHILD_TID, ", child_tid=", child_tid),
        (CLONE_PARENT_SETTID, ", parent_tid=", parent_tid),
    ];
    for (_, name, address) in pointers.into_iter().filter(|(flag, ..)| has(*flag)) {
        out.put(name).pointer(address);
    }
    out.put(", exit_signal=").signal(signal as u32);
    out.put(", stack=").pointer(stack).put(", stack_size=").hex(size);
    if has(CLONE_SETTLS) {
        out.put(", tls=").pointer(tls);
    }
    if flags & CLONE_INTO_CGROUP != 0 {
        out.put(", cgroup=").number(fields.at::<u64>(80));
    }
    out.put("}");
    if let Some(child) = line.call.result.filter(|&child| child > 0 && has(CLONE_PARENT_SETTID)) {
        out.put(" => {parent_tid=[").number(child).put("]}");
    }
}

fn wait_status(line: &mut Arguments, at: usize) {
    let Some(status) = line.call.item(at).filter(|_| line.call.result != Some(0)) else {
        line.out.pointer(line.call.args[at]);
        return;
    };
    let status = status.at::<u32>(0);
    let (out, code) = (line.out.put("[{"), status >> 8 & 0xff);
    match status & 0x7f {
        _ if status == 0xffff => out.put("WIFCONTINUED(s)"),
        0 => out.put("WIFEXITED(s) && WEXITSTATUS(s) == ").number(code),
        0x7f => out.put("WIFSTOPPED(s) && WSTOPSIG(s) == ").signal(code),
        signal => {
            out.put("WIFSIGNALED(s) && WTERMSIG(s) == ").signal(signal);
            out.put(if status & 0x80 == 0 { "" } else { " && WCOREDUMP(s)" })
        }
    };
    out.put("}]");
}

fn limit(line: &mut Arguments, limit: Item) {
    for (index, name) in ["{rlim_cur=", ", rlim_max="].into_iter().enumerate() {
        let out = line.out.put(name);
        match limit.at::<u64>(index * 8) {
            u64::MAX => out.put("RLIM64_INFINITY"),
            value if value > 1024 && value % 1024 == 0 => out.number(value / 1024).put("*1024"),
            value => out.number(value),
        };
    }
    line.out.put("}");
}
