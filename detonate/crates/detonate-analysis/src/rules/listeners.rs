//! `open-listener` and `foreign-origin`: the server can be reached by others than its client.

use super::Context;
use crate::fact::{ForeignOrigin, Syscall};
use crate::finding::{Act, Detection};
use crate::{Address, Severity};

pub(super) fn open_listener(syscall: &Syscall<'_>, _: &mut Context<'_>) -> Option<Detection> {
    let Some(Address::Ip(local)) = syscall.on.address else { return None };
    let is_open = syscall.syscall == "listen" && local.ip().is_unspecified();
    is_open.then(|| Detection::new(&*local.to_string(), Act::ListenOnAll).at(syscall))
}

pub(super) fn foreign_origin(served: &ForeignOrigin<'_>) -> Detection {
    let is_readable = served.is_readable;
    Detection::new(served.path, Act::ServeForeignOrigin { is_readable })
        .severity(if is_readable { Severity::Medium } else { Severity::Low })
        .citing([served.at.clone()])
}
