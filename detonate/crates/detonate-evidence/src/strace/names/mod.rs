//! The names of flags and constants, such as `O_CLOEXEC`. Each set is in the order in which strace
//! prints it, so that our text matches.

pub mod file;
pub mod network;
pub mod process;

/// A set of flags, or of alternatives.
pub struct Names {
    /// What to call a value that has no name: `O_` gives `O_???`.
    pub prefix: &'static str,
    /// Each value and its name.
    pub entries: &'static [(u64, &'static str)],
}

impl Names {
    /// The name of exactly `value`.
    pub fn of(&self, value: u64) -> Option<&'static str> {
        self.entries.iter().find(|(known, _)| *known == value).map(|(_, name)| *name)
    }
}

/// Defines [`Names`]. A bare name takes its value from the kernel's headers.
macro_rules! names {
    ($($set:ident $prefix:literal: $($name:ident $(= $value:expr)?),+;)*) => {$(
        pub const $set: $crate::strace::names::Names = $crate::strace::names::Names {
            prefix: $prefix,
            entries: &[$((names!(@value $name $($value)?), stringify!($name))),+],
        };
    )*};
    (@value $name:ident) => { kernel::$name as u64 };
    (@value $name:ident $value:expr) => { $value };
}

use names;
