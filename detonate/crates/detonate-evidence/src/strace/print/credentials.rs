//! Prints the arguments of syscalls on users, groups and capabilities, and those of `seccomp` and
//! `prctl`.

use detonate_common::plan::when;
use linux_raw_sys::general::_LINUX_CAPABILITY_VERSION_1;
use linux_raw_sys::prctl::*;

use super::arg::{Arguments, Capture, custom, kinds, pointer_to};
use crate::strace::captured::Item;
use crate::strace::names::process as names;

kinds! {
    ID_OUT = pointer_to(Capture::Struct(when::SUCCESS, 4), |line, id| {
        line.out.put("[").id(id.at(0)).put("]");
    });
    GROUPS_IN = pointer_to(Capture::Ids(when::EXIT), groups);
    GROUPS_OUT = custom(Capture::Ids(when::SUCCESS), |line, at| match line.value(0) as u32 {
        0 => _ = line.out.pointer(line.call.args[at]),
        _ => line.follow(at, groups),
    });
    CAPABILITY_HEADER = pointer_to(Capture::Struct(when::ENTRY, 8), |line, header| {
        line.out.put("{version=").choice(&names::CAPABILITY_VERSIONS, header.at::<u32>(0).into());
        line.out.put(", pid=");
        line.pid(header.at(4));
        line.out.put("}");
    });
    CAPABILITIES_IN = pointer_to(Capture::Struct(when::EXIT, 24), capabilities);
    CAPABILITIES_OUT = pointer_to(Capture::Struct(when::SUCCESS, 24), capabilities);
    FILTER = custom(Capture::Struct(when::EXIT, 16), |line, at| match line.value(0) as u32 {
        libc::SECCOMP_SET_MODE_FILTER => line.follow(at, |line, program| {
            line.out.put("{len=").number(program.at::<u16>(0));
            line.out.put(", filter=").pointer(program.at(8)).put("}");
        }),
        _ => _ = line.out.pointer(line.call.args[at]),
    });
    /// All that follows the option.
    PRCTL_ARGUMENTS = custom(Capture::String(when::EXIT), prctl);
}

fn groups(line: &mut Arguments, ids: Item) {
    let count = ids.bytes.len() / 4;
    line.out.put("[");
    for index in 0..count.min(line.style.limit) {
        line.out.comma(index).id(ids.at(index * 4));
    }
    line.out.put(if ids.cut || count > line.style.limit { ", ...]" } else { "]" });
}

fn capabilities(line: &mut Arguments, sets: Item) {
    let version = line.call.item(0).map(|header| header.at::<u32>(0));
    for (index, name) in ["{effective=", ", permitted=", ", inheritable="].into_iter().enumerate() {
        let [low, high] = [0, 12].map(|half| u64::from(sets.at::<u32>(half + index * 4)));
        let set = if version == Some(_LINUX_CAPABILITY_VERSION_1) { low } else { low | high << 32 };
        line.out.put(name).put(if set == 0 { "0" } else { "" });
        for (position, bit) in (0..64).filter(|bit| set >> bit & 1 != 0).enumerate() {
            line.out.put(if position == 0 { "1<<" } else { "|1<<" });
            line.out.choice(&names::CAPABILITIES, bit);
        }
    }
    line.out.put("}");
}

fn prctl(line: &mut Arguments, at: usize) {
    let [option, value, third, fourth, fifth, _] = line.call.args;
    let out = &mut *line.out;
    match option as u32 {
        PR_GET_DUMPABLE | PR_GET_KEEPCAPS | PR_GET_SECCOMP | PR_GET_SECUREBITS
        | PR_GET_TIMERSLACK => {}
        PR_SET_NAME | PR_GET_NAME => line.follow(at, |line, name| {
            line.out.quoted(name.bytes, 15, false);
        }),
        PR_SET_PDEATHSIG => _ = out.signal(value as u32),
        PR_SET_DUMPABLE => _ = out.choice(&names::DUMPABLE, value),
        PR_CAPBSET_READ | PR_CAPBSET_DROP => _ = out.choice(&names::CAPABILITIES, value),
        PR_SET_SECCOMP => _ = out.choice(&names::SECCOMP_MODES, value).put(", ").pointer(third),
        PR_SET_KEEPCAPS | PR_SET_CHILD_SUBREAPER | PR_SET_TIMERSLACK => _ = out.number(value),
        _ => {
            for (index, value) in [value, third, fourth, fifth].into_iter().enumerate() {
                match option as u32 {
                    PR_SET_NO_NEW_PRIVS | PR_SET_THP_DISABLE if index == 0 => out.number(value),
                    _ => out.comma(index).hex(value),
                };
            }
        }
    }
}
