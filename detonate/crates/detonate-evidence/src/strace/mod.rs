//! The raw trace format: strace's text, plus notes for what it has no syntax for.

pub mod captured;
mod names;
pub mod note;
pub mod parse;
pub mod print;
pub mod table;
