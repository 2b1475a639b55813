//! Finds out which user started detonate. Under sudo that is not root: once the broker is running,
//! the caller becomes that user, so its files are theirs and it can open only what they can.

use std::ffi::CString;
use std::path::Path;

use nix::unistd::{Gid, Uid, User};

use crate::sandbox::Account;
use detonate_evidence::error::{Context as _, Result};

/// Whether this process got its privilege from the set-uid bit.
pub(super) fn is_set_uid() -> bool {
    Uid::current() != Uid::effective()
}

/// The ordinary user who started this root process through sudo.
pub fn sudo_user() -> Option<Uid> {
    let uid = std::env::var("SUDO_UID").ok()?.parse().ok().map(Uid::from_raw)?;
    (Uid::effective().is_root() && !uid.is_root()).then_some(uid)
}

/// The user on whose behalf this process runs.
pub(super) fn account() -> Account {
    let Some(uid) = sudo_user() else { return Account::of_this_process() };
    let user = User::from_uid(uid).ok().flatten();
    let given = std::env::var("SUDO_GID").ok().and_then(|gid| gid.parse().ok());
    let gid = given.or(user.as_ref().map(|user| user.gid.as_raw())).unwrap_or(uid.as_raw());
    let name = user.and_then(|user| CString::new(user.name).ok());
    let groups = name.and_then(|name| nix::unistd::getgrouplist(&name, Gid::from_raw(gid)).ok());
    Account {
        uid: uid.as_raw(),
        gid,
        groups: groups.into_iter().flatten().map(Gid::as_raw).collect(),
    }
}

/// Under sudo, becomes the calling user for good. Call it before any thread starts.
pub fn drop_to_caller() -> Result<()> {
    let Some(uid) = sudo_user() else { return Ok(()) };
    account().switch_to().context(format!("cannot become the user {uid}"))?;
    if let Ok(Some(user)) = User::from_uid(uid) {
        let name = user.name.as_ref();
        // With `sudo -E` or `sudo HOME=…`, the home is already the one that the user wants.
        let roots = User::from_uid(Uid::from_raw(0)).ok().flatten().map(|root| root.dir);
        let home = std::env::home_dir().filter(|home| Some(home) != roots.as_ref());
        let home = home.unwrap_or(user.dir);
        for (variable, value) in [("HOME", home.as_os_str()), ("USER", name), ("LOGNAME", name)] {
            // SAFETY: no other thread has started, so none reads the environment.
            unsafe { std::env::set_var(variable, value) };
        }
    }
    Ok(())
}

/// The command that runs detonate as root with `args`. sudo's `PATH` has only system folders.
pub fn sudo_command(args: &str) -> String {
    let on_path = |program: &Path| {
        let folders = ["/usr/local/bin", "/usr/bin"];
        folders.iter().any(|folder| program == Path::new(folder).join("detonate"))
    };
    let program = std::env::current_exe().ok().filter(|program| !on_path(program));
    let program = program.as_deref().and_then(|path| shlex::try_quote(path.to_str()?).ok());
    format!("sudo {} {args}", program.as_deref().unwrap_or("detonate"))
}
