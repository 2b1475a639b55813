//! The only code that runs as root: the broker, a process that makes sandboxes and loads the probe.
//!
//! It opens no path for its caller and parses nothing of a server's. It hands back descriptors,
//! and removes all that it made as soon as its caller's socket closes, however the caller ended.
//!
//! | Side | Modules |
//! |---|---|
//! | The caller's | `caller` drops privilege, `client` is the interface, `link` carries it |
//! | The broker's | `daemon` is the process, `seats` counts them, `service` takes requests, `keeper` holds one sandbox |
//! | Both | `protocol`, and `grant`, which is what `detonate setup` installs |

mod caller;
mod client;
mod daemon;
pub mod grant;
mod keeper;
mod link;
mod protocol;
mod seats;
mod service;
mod supply;

use std::process::ExitCode;

pub use caller::drop_to_caller;
pub use caller::{as_root, sudo_user};
pub use client::{Broker, Control, Sandbox};

use crate::sandbox::init::Role;

/// The argument that starts the broker.
const BROKER: &str = "--internal-broker";

/// Runs this process in an internal role if it was started as one.
pub fn internal_role() -> Option<ExitCode> {
    let argument = std::env::args_os().nth(1).unwrap_or_default();
    let argument = argument.to_str().unwrap_or_default();
    let played = if argument == BROKER {
        daemon::run()
    } else if caller::is_set_uid() {
        eprintln!("error: this copy of detonate only serves `detonate setup`'s grant");
        return Some(ExitCode::from(detonate_evidence::error::Status::Usage as u8));
    } else {
        Role::from_argument(argument)?.play()
    };
    Some(if played.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
