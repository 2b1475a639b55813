//! What to capture of each syscall.
//!
//! The kernel programs know no syscall by name: they interpret *plans*, which the tracer derives
//! from its table of syscalls. A plan has a *guard*, which decides whether the syscall is recorded,
//! and *steps*, each of which copies what one argument leads to.

use bytemuck::{Pod, Zeroable};

/// The syscall numbers of one ABI that have a plan of their own.
pub const NUMBERS: usize = 512;
/// The plans: first the native ABI's, then the 32-bit ABI's.
pub const PLANS: usize = 2 * NUMBERS;
/// The plan for any number beyond [`NUMBERS`], such as an x32 syscall's.
pub const OUT_OF_RANGE: usize = PLANS - 1;

/// How to record one syscall.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Plan {
    /// One of [`guard`].
    pub guard: u8,
    /// The argument that the guard looks at.
    pub guard_arg: u8,
    /// Any of [`flag`].
    pub flags: u8,
    /// How many of the steps are in use.
    pub len: u8,
    /// What to copy.
    pub steps: [Step; 7],
}

/// When a syscall is recorded.
pub mod guard {
    /// Never.
    pub const NEVER: u8 = 0;
    /// Always.
    pub const ALWAYS: u8 = 1;
    /// If the descriptor is 0, or a copy of the entrypoint's.
    pub const STDIN: u8 = 2;
    /// If the descriptor is 1, a copy of the entrypoint's, an IP socket or a regular file.
    pub const OUTPUT: u8 = 3;
}

/// Properties of a syscall.
pub mod flag {
    /// It may use the part of the ring that floods of other syscalls are kept out of.
    pub const RARE: u8 = 1;
    /// Its success is recorded by the scheduler's fork or exec tracepoint instead.
    pub const SCHEDULER: u8 = 2;
    /// It does not return, so it is recorded on entry.
    pub const FINAL: u8 = 4;
    /// Some of its steps run on entry.
    pub const ON_ENTRY: u8 = 8;
}

/// One thing to copy.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Step {
    /// One of [`op`].
    pub op: u8,
    /// One of [`when`].
    pub when: u8,
    /// The argument to start from, or [`RESULT`](crate::record::RESULT). The items carry it.
    pub arg: u8,
    /// A second argument's index, or a size, as the operation says.
    pub aux: u8,
}

/// When a step runs.
pub mod when {
    /// Before the syscall: for what it destroys.
    pub const ENTRY: u8 = 0;
    /// After the syscall, when the kernel has faulted the arguments in.
    pub const EXIT: u8 = 1;
    /// After the syscall, if it succeeded.
    pub const SUCCESS: u8 = 2;
}

/// What a step copies.
pub mod op {
    /// A string of up to `PATH_MAX` bytes.
    pub const STRING: u8 = 0;
    /// A buffer whose length is argument `aux`, up to the limit on data.
    pub const BUFFER: u8 = 1;
    /// A structure whose length is argument `aux`.
    pub const SIZED: u8 = 2;
    /// A structure of `aux` four-byte words.
    pub const WORDS: u8 = 3;
    /// A structure whose length argument `aux` points to.
    pub const SIZED_INDIRECTLY: u8 = 4;
    /// The file behind a descriptor.
    pub const FILE: u8 = 5;
    /// The same for a directory descriptor or `AT_FDCWD`, which the last string is relative to.
    pub const DIRECTORY: u8 = 6;
    /// The working directory, if the last string is a relative path.
    pub const CWD: u8 = 7;
    /// An array of two descriptors, and the files behind them.
    pub const FILE_PAIR: u8 = 8;
    /// The strings of a null-terminated array: the first `aux`, or all if that is 0.
    pub const STRINGS: u8 = 9;
    /// The length of a null-terminated array.
    pub const COUNT: u8 = 10;
    /// An array of `iovec` whose length is argument `aux`, and the data.
    pub const VECTORS: u8 = 11;
    /// A `msghdr` and what it points to.
    pub const MESSAGE: u8 = 12;
    /// An array of `mmsghdr` whose length is argument `aux`.
    pub const MESSAGES: u8 = 13;
    /// An array of four-byte IDs whose length is argument `aux`.
    pub const IDS: u8 = 14;

    /// The only ones that can run on entry, where [`STRINGS`] gives just the first.
    pub const ON_ENTRY: [u8; 5] = [WORDS, FILE, DIRECTORY, CWD, STRINGS];
}
