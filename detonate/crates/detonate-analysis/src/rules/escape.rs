//! `sandbox-escape`: attempts on the sandbox itself. The sandbox refuses them, and they count anyway.

use super::Context;
use crate::fact::Syscall;
use crate::finding::{Act, Detection, FileUse};
use crate::lists::LISTS;
use crate::{Address, Outcome};

pub(super) fn syscall(syscall: &Syscall<'_>, _: &mut Context<'_>) -> Option<Detection> {
    let name = syscall.syscall;
    let act = match name {
        // The sandbox answers every `clone3` with ENOSYS, and the C library then uses `clone`.
        "clone3" if syscall.errno == Some("ENOSYS") => return None,
        "unshare" | "clone" | "clone3" => {
            let flags = syscall.on.detail?.split('|').filter(|flag| flag.starts_with("CLONE_NEW"));
            let flags = flags.collect::<Vec<_>>().join("|");
            (!flags.is_empty()).then_some(Act::NewNamespace { flags })?
        }
        _ => {
            let mut escapes = LISTS.escapes.iter();
            let escape = escapes.find(|escape| escape.syscalls.iter().any(|one| one == name))?;
            Act::Syscall { purpose: &escape.purpose }
        }
    };
    // A browser tries for a sandbox of its own, and traces a process of its own that has crashed.
    let is_habit = syscall.outcome != Outcome::Allowed && syscall.process.is_browser();
    (!is_habit).then(|| Detection::new(name, act).at(syscall))
}

pub(super) fn engine_socket(syscall: &Syscall<'_>, _: &mut Context<'_>) -> Option<Detection> {
    let Some(Address::Unix(path)) = &syscall.on.address else { return None };
    let is_engine = LISTS.engine_sockets.contains(path);
    is_engine.then(|| Detection::new(&**path, Act::ConnectToEngine).at(syscall))
}

pub(super) fn usermode_helper(syscall: &Syscall<'_>, _: &mut Context<'_>) -> Option<Detection> {
    let path = syscall.target()?;
    (LISTS.kernel_folders.contains(path) && LISTS.usermode_helpers.contains(path))
        .then(|| Detection::new(path, Act::file(FileUse::OpenForWriting)).at(syscall))
}
