//! Reads a run's files, whole or as they grow, and turns each line into facts.
//!
//! The messages are read first, since they say which calls were in flight. A trace is then read up
//! to its last *marker*, a note which promises that all evidence up to its time is written. Each
//! record of the gateway's waits until the trace shows the syscall that sent it. So no result depends
//! on when the files were read.

mod import;
mod intents;
mod messages;
mod source;
mod tail;
mod trace;
mod traffic;
mod user_files;

pub(crate) use self::import::Import;
pub(crate) use self::intents::Intents;
pub(crate) use self::messages::MessageReader;
pub use self::source::Source;
pub(crate) use self::source::missing;
pub(crate) use self::tail::Tail;
pub(crate) use self::trace::TraceFiles;
pub(crate) use self::traffic::{
    Backlog, Hosts, Join, Joined, for_later_call, observation, unread_gap,
};
pub(crate) use self::user_files::user_files;
