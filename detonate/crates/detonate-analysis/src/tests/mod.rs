//! Evidence that is written by hand, for orders of events that a real run cannot be made to give.

mod arguments;
mod builder;
mod calls;
mod changes;
mod flows;
mod import;
mod live;
mod rules;
mod scans;
mod secrets;
mod syscalls;
