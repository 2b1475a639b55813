//! The *broker*, the root process that builds sandboxes and loads the kernel programs, and the
//! handles through which its *caller*, the unprivileged detonate that started it, asks for those.
//!
//! The broker opens no path for its caller and parses nothing of a server's. It hands back
//! descriptors, and removes all that it made as soon as its caller's socket closes, however the
//! caller ended. Its root comes from a caller that starts as root, or from the *grant* that
//! `detonate setup` installs.
//!
//! | Side | Modules |
//! |---|---|
//! | The caller's | `caller` drops privilege, `handle` is the interface, `connection` carries it |
//! | The broker's | `startup` and `quota` admit a caller, `service`, `factory` and `worker` serve it |
//! | Both | `protocol`, `grant`, `same_build` |

mod caller;
mod connection;
mod factory;
pub mod grant;
mod handle;
mod protocol;
mod quota;
mod same_build;
mod service;
mod startup;
mod worker;

use std::process::ExitCode;

pub use caller::{drop_to_caller, sudo_command, sudo_user};
pub use handle::{Broker, Control, Sandbox};

use crate::sandbox::init::Role;

/// The argument that starts the broker.
const BROKER_ARGUMENT: &str = "--internal-broker";

/// Runs this process as the broker or as a sandbox's init, if it was started as one.
pub fn internal_role() -> Option<ExitCode> {
    let argument = std::env::args_os().nth(1).unwrap_or_default();
    let argument = argument.to_str().unwrap_or_default();
    let result = if argument == BROKER_ARGUMENT {
        startup::run()
    } else if caller::is_set_uid() {
        eprintln!("error: this copy of detonate only serves `detonate setup`'s grant");
        return Some(ExitCode::from(detonate_evidence::error::Status::Usage as u8));
    } else {
        Role::from_argument(argument)?.run()
    };
    Some(if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
