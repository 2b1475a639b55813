//! The trace format: strace's text, plus *notes* for what that has no syntax for.
//!
//! [`table`] describes each syscall. [`print`](mod@print) turns a [`captured`] syscall into a line,
//! and [`parse`] reads lines back, whether we or a real strace wrote them.

pub mod captured;
mod names;
pub mod note;
pub mod parse;
pub mod print;
pub mod table;
