//! Evidence that is written by hand, for orders of events that a real run cannot be made to give.

mod arguments;
mod calls;
mod import;
mod live;
mod scene;
mod syscalls;
