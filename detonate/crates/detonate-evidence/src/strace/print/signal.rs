//! Prints signals, and the `siginfo` that comes with them. Which fields of that are meaningful
//! depends on the signal and on its `si_code`.

use detonate_common::plan::when;
use libc::{SIGBUS, SIGCHLD, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
use linux_raw_sys::general::{CLD_EXITED, SI_KERNEL, SI_QUEUE, SI_TIMER};

use super::arg::{Arguments, Capture, kinds, plain, pointer_to};
use super::{Renumber, Text};
use crate::strace::captured::Item;
use crate::strace::names::process as names;
use crate::strace::table::Syscall;

/// Set in the audit code of a 64-bit architecture.
const AUDIT_64_BIT: u32 = 1 << 31;
/// The names of the 32-bit and the native architecture.
const ARCHITECTURES: [&str; 2] =
    if cfg!(target_arch = "aarch64") { ["ARM", "AARCH64"] } else { ["I386", "X86_64"] };

kinds! {
    SIGNAL_NUMBER = plain(|line, at| _ = line.out.signal(line.call.args[at] as u32));
    INFO_IN = pointer_to(Capture::Struct(when::EXIT, 48), info);
    INFO_OUT = pointer_to(Capture::Struct(when::SUCCESS, 48), info);
}

fn info(line: &mut Arguments, info: Item) {
    match info.at(0) {
        0 => line.out.put("{}"),
        number => line.out.signal_info(number, info, line.renumber),
    };
}

impl Text {
    pub(super) fn signal(&mut self, number: u32) -> &mut Self {
        match (names::SIGNALS.of(number.into()), number) {
            (Some(name), _) => self.put(name),
            (_, 33..=64) => self.put("SIGRT_").number(number - 32),
            _ => self.number(number as i32),
        }
    }

    pub(super) fn signal_info(&mut self, number: u32, info: Item, renumber: Renumber) -> &mut Self {
        // What the kernel sends on its own account has no `siginfo` until it is delivered.
        let code = if info.at::<u32>(0) == 0 { SI_KERNEL as i32 } else { info.at(8) };
        let codes = match number as i32 {
            _ if code <= 0 || code == SI_KERNEL as i32 => &names::SIGNAL_SOURCES,
            SIGCHLD => &names::CHILD_CODES,
            SIGSEGV => &names::SEGV_CODES,
            SIGBUS => &names::BUS_CODES,
            SIGILL => &names::ILL_CODES,
            SIGFPE => &names::FPE_CODES,
            SIGTRAP => &names::TRAP_CODES,
            SIGSYS => &names::SYS_CODES,
            _ => &names::SIGNAL_SOURCES,
        };
        self.put("{si_signo=").signal(number).put(", si_code=").choice(codes, code as u64);
        match (number as i32, code) {
            (_, SI_TIMER) => {
                self.put(", si_timerid=").hex(info.at::<u32>(16).into());
                self.put(", si_overrun=").number(info.at::<i32>(20)).signal_value(info)
            }
            (_, SI_QUEUE) => self.sender(info, renumber).signal_value(info),
            (_, ..=0) => self.sender(info, renumber),
            (SIGCHLD, _) => self.sender(info, renumber).child_status(code, info),
            (SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTRAP, _) => {
                self.put(", si_addr=").pointer(info.at(16))
            }
            (SIGSYS, _) => {
                let native = info.at::<u32>(28) & AUDIT_64_BIT != 0;
                self.put(", si_call_addr=").pointer(info.at(16));
                self.put(", si_syscall=__NR_").display(Syscall::numbered(info.at(24), !native));
                self.put(", si_arch=AUDIT_ARCH_").put(ARCHITECTURES[usize::from(native)])
            }
            _ => self,
        }
        .put("}")
    }

    fn sender(&mut self, info: Item, renumber: Renumber) -> &mut Self {
        self.put(", si_pid=").number(renumber(info.at(16))).put(", si_uid=").id(info.at(20))
    }

    fn signal_value(&mut self, info: Item) -> &mut Self {
        self.put(", si_int=").number(info.at::<i32>(24)).put(", si_ptr=").pointer(info.at(24))
    }

    fn child_status(&mut self, code: i32, info: Item) -> &mut Self {
        self.put(", si_status=");
        match code as u32 {
            CLD_EXITED => self.number(info.at::<i32>(24)),
            _ => self.signal(info.at(24)),
        };
        for (name, ticks) in [(", si_utime=", info.at::<u64>(32)), (", si_stime=", info.at(40))] {
            self.put(name).number(ticks);
            if ticks != 0 {
                self.display(format_args!(" /* {}.{:02} s */", ticks / 100, ticks % 100));
            }
        }
        self
    }
}
