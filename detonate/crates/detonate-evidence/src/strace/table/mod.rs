//! Describes every syscall in one *row*: its classes, and how each argument is captured and
//! printed.
//!
//! To decode another syscall, or to record it in sandboxes, add or move its row. The kernel
//! programs follow plans made from these rows, so they need no change.

mod file;
mod network;
mod process;
mod raw;

use std::fmt;
use std::sync::LazyLock;

use detonate_common::plan::NUMBERS;
use rustc_hash::FxHashMap;
#[cfg(target_arch = "aarch64")]
use syscalls::{aarch64 as native, arm as compat};
#[cfg(target_arch = "x86_64")]
use syscalls::{x86 as compat, x86_64 as native};

use super::print::arg::{Arg, HEX};

/// The sets that a syscall belongs to: strace's classes, then ours.
pub mod class {
    /// `%file`: it takes a path.
    pub const FILE: u32 = 1;
    /// `%desc`: it takes or makes a descriptor.
    pub const DESC: u32 = 1 << 1;
    /// `%process`.
    pub const PROCESS: u32 = 1 << 2;
    /// `%network`.
    pub const NETWORK: u32 = 1 << 3;
    /// `%signal`.
    pub const SIGNAL: u32 = 1 << 4;
    /// `%ipc`.
    pub const IPC: u32 = 1 << 5;
    /// `%memory`.
    pub const MEMORY: u32 = 1 << 6;
    /// `%creds`.
    pub const CREDS: u32 = 1 << 7;
    /// `%clock`.
    pub const CLOCK: u32 = 1 << 8;
    /// `%pure`: it takes nothing and cannot fail.
    pub const PURE: u32 = 1 << 9;
    /// `%stat`.
    pub const STAT: u32 = 1 << 10;
    /// `%lstat`.
    pub const LSTAT: u32 = 1 << 11;
    /// `%fstat`.
    pub const FSTAT: u32 = 1 << 12;
    /// `%statfs`.
    pub const STATFS: u32 = 1 << 13;
    /// `%fstatfs`.
    pub const FSTATFS: u32 = 1 << 14;
    /// The rest of `%%statfs`.
    pub const USTAT: u32 = 1 << 15;

    /// Recorded in a sandbox.
    pub const EVIDENCE: u32 = 1 << 16;
    /// The same, and a flood of other syscalls cannot crowd it out of the ring.
    pub const RARE: u32 = 1 << 17;
    /// Recorded in a sandbox if it reads descriptor 0.
    pub const INPUT: u32 = 1 << 18;
    /// Recorded in a sandbox if it writes descriptor 1, an IP socket or a regular file.
    pub const OUTPUT: u32 = 1 << 19;
    /// Its success is seen by the scheduler, as a fork or an exec.
    pub const SCHEDULER: u32 = 1 << 20;
    /// It never returns.
    pub const FINAL: u32 = 1 << 21;
}

/// What a syscall returns when it succeeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    /// A number.
    Number,
    /// A new descriptor.
    Fd,
    /// An address.
    Address,
    /// Permissions.
    Mode,
    /// A process, as the thread's own PID namespace numbers it.
    Pid,
    /// What its command says.
    Fcntl,
}

/// The description of a syscall.
pub struct Row {
    /// Its name.
    pub name: &'static str,
    /// Any of [`class`].
    pub class: u32,
    /// Its arguments.
    pub args: &'static [Arg],
    /// Its result.
    pub returns: Returns,
}

/// Defines `ROWS` from groups of `[classes] { name(ARGS) -> Returns; }`. A number in place of the
/// arguments prints that many in hexadecimal.
macro_rules! rows {
    ($([$class:expr] { $($name:ident $args:tt $(-> $returns:ident)?;)* })*) => {
        pub(super) const ROWS: &[super::Row] = &[$($(super::Row {
            name: stringify!($name),
            class: $class,
            args: rows!(@args $args),
            returns: rows!(@returns $($returns)?),
        },)*)*];
    };
    (@args ($count:literal)) => { super::RAW.split_at($count).0 };
    (@args ($($arg:expr),*)) => { &[$($arg),*] };
    (@returns) => { super::Returns::Number };
    (@returns $returns:ident) => { super::Returns::$returns };
}

use rows;

const RAW: &[Arg] = &[HEX; 6];
static UNKNOWN: Row = Row { name: "", class: 0, args: RAW, returns: Returns::Number };

/// A syscall of one ABI.
#[derive(Clone, Copy)]
pub struct Syscall {
    /// Its number.
    pub number: u32,
    /// Whether the ABI is the 32-bit one.
    pub compat: bool,
    /// Its name, if this version knows the number.
    pub name: Option<&'static str>,
    /// Its description.
    pub row: &'static Row,
}

/// The native ABI's syscalls by number, then the 32-bit ABI's.
static SYSCALLS: LazyLock<Vec<Syscall>> = LazyLock::new(|| {
    let groups = [file::ROWS, network::ROWS, process::ROWS, raw::ROWS];
    let rows: FxHashMap<_, _> = groups.into_iter().flatten().map(|row| (row.name, row)).collect();
    let describe = |index: usize| {
        let (number, compat) = (index % NUMBERS, index >= NUMBERS);
        let name = if compat { compat_name(number) } else { native_name(number) };
        let row =
            name.and_then(|name| rows.get(if compat { native_equivalent(name) } else { name }));
        Syscall { number: number as u32, compat, name, row: row.copied().unwrap_or(&UNKNOWN) }
    };
    (0..2 * NUMBERS).map(describe).collect()
});

fn native_name(number: usize) -> Option<&'static str> {
    let name = native::Sysno::new(number)?.name();
    Some(if name == "fstatat" { "newfstatat" } else { name })
}

fn compat_name(number: usize) -> Option<&'static str> {
    compat::Sysno::new(number).map(|known| known.name().trim_start_matches("r#"))
}

/// The native syscall whose row also describes the 32-bit syscall `name`.
fn native_equivalent(name: &str) -> &str {
    match name {
        // These take a structure, or split a number over two registers.
        "mmap" | "select" | "pread64" | "pwrite64" | "fallocate" | "fanotify_mark" => "",
        "fstatat64" => "newfstatat",
        "stat64" | "lstat64" | "fstat64" | "fcntl64" | "sendfile64" => &name[..name.len() - 2],
        _ => name.strip_suffix("32").or_else(|| name.strip_suffix("_time64")).unwrap_or(name),
    }
}

impl Syscall {
    /// The syscall with `number` in an ABI.
    pub fn numbered(number: u32, compat: bool) -> Self {
        match number as usize {
            index @ ..NUMBERS => SYSCALLS[index + usize::from(compat) * NUMBERS],
            _ => Self { number, compat, name: None, row: &UNKNOWN },
        }
    }

    /// The native syscall called `name`.
    pub fn named(name: &str) -> Option<Self> {
        Self::all()[..NUMBERS].iter().find(|syscall| syscall.name == Some(name)).copied()
    }

    /// One for each of the kernel programs' plans, in their order.
    pub fn all() -> &'static [Self] {
        &SYSCALLS
    }

    /// Its index in [`Syscall::all`].
    pub fn index(self) -> usize {
        match self.number as usize {
            number @ ..NUMBERS => number + usize::from(self.compat) * NUMBERS,
            _ => detonate_common::plan::OUT_OF_RANGE,
        }
    }

    /// Whether it is in any of `classes`.
    pub fn is(self, classes: u32) -> bool {
        self.row.class & classes != 0
    }
}

impl fmt::Display for Syscall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name {
            Some(name) => f.write_str(name),
            None => write!(f, "syscall_{:#x}", self.number),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_native_syscall_has_one_row() {
        let groups = [file::ROWS, network::ROWS, process::ROWS, raw::ROWS];
        for name in (0..NUMBERS).filter_map(native_name).filter(|name| !name.contains("time64")) {
            let rows = groups.into_iter().flatten().filter(|row| row.name == name).count();
            assert_eq!(rows, 1, "{name}");
        }
    }
}
