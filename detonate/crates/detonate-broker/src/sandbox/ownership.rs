//! When root is the caller, makes mounted files the server's own. The server is never root, so
//! without this it could not use a private folder that root mounts.
//!
//! An ID-mapped mount does this without changing the disk. Where the file system has none, a folder
//! that detonate made is given away with `chown`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt as _;
use std::process::Stdio;
use std::sync::{Mutex, PoisonError};

use nix::sched::{CloneFlags, unshare};
use rustix::fs::{AtFlags, Dir, Gid, Mode, OFlags, ResolveFlags, Uid};

use super::Account;
use super::init::Role;
use super::mounts::DetachedMount;

/// Deeper files stay as they are.
const MAX_DEPTH: u32 = 128;

/// Shows the files of the tree's owner as the server's, and the other way round. Nothing on the
/// disk changes. Some file systems cannot do this, overlayfs and NFS among them.
pub(super) fn map_to_server(tree: &DetachedMount, server: &Account) -> io::Result<()> {
    static NAMESPACES: Mutex<BTreeMap<(u32, u32), OwnedFd>> = Mutex::new(BTreeMap::new());
    let status = rustix::fs::fstat(tree)?;
    let owner = (status.st_uid, status.st_gid);
    if owner.0 == server.uid {
        return Err(io::Error::other("they are the server's already"));
    }
    let mut namespaces = NAMESPACES.lock().unwrap_or_else(PoisonError::into_inner);
    let namespace = namespaces.remove(&owner).map_or_else(|| swap_namespace(owner, server), Ok)?;
    tree.map_ids(OwnedFd::as_fd(namespaces.entry(owner).or_insert(namespace)))
}

/// A user namespace in which that owner and the server change places. One can only be created
/// with a process in it.
fn swap_namespace((uid, gid): (u32, u32), server: &Account) -> io::Result<OwnedFd> {
    let mut command = Role::Idle.command();
    // SAFETY: the closure makes one syscall, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(unshare(CloneFlags::CLONE_NEWUSER)?)) };
    let mut child = command.stdin(Stdio::piped()).spawn()?;
    let folder = format!("/proc/{}", child.id());
    let namespace = std::fs::write(format!("{folder}/uid_map"), swap_map(uid, server.uid))
        .and_then(|()| std::fs::write(format!("{folder}/gid_map"), swap_map(gid, server.gid)))
        .and_then(|()| File::open(format!("{folder}/ns/user")));
    child.kill()?;
    child.wait()?;
    Ok(namespace?.into())
}

/// An ID map in which only these two change places.
fn swap_map(one: u32, other: u32) -> String {
    let (low, high) = (one.min(other), one.max(other));
    let mut rows = vec![(0, 0, low), (low, high, 1), (high + 1, high + 1, u32::MAX - high - 1)];
    if low != high {
        rows.extend([(low + 1, low + 1, high - low - 1), (high, low, 1)]);
    }
    rows.retain(|&(_, _, count)| count > 0);
    rows.iter().map(|(from, to, count)| format!("{from} {to} {count}\n")).collect()
}

/// Gives a folder of ours, with all in it, to the server. An earlier server may still be changing
/// it, so no link is followed and no mount entered.
pub(super) fn chown_to_server(folder: impl AsFd, server: &Account) -> io::Result<()> {
    chown_below(folder.as_fd().try_clone_to_owned()?, server, MAX_DEPTH)
}

fn chown_below(folder: OwnedFd, server: &Account, depth: u32) -> io::Result<()> {
    let (uid, gid) = (Some(Uid::from_raw(server.uid)), Some(Gid::from_raw(server.gid)));
    for entry in Dir::read_from(&folder)? {
        let name = entry?.file_name().to_owned();
        if name.as_c_str() == c".." {
            continue;
        }
        match rustix::fs::chownat(&folder, &name, uid, gid, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(()) | Err(rustix::io::Errno::NOENT) => {}
            Err(errno) => return Err(errno.into()),
        }
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let confined = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        if name.as_c_str() != c"."
            && depth > 0
            && let Ok(inner) = rustix::fs::openat2(&folder, &name, flags, Mode::empty(), confined)
        {
            chown_below(inner, server, depth - 1)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::swap_map;

    #[test]
    fn a_map_covers_every_id_once() {
        assert_eq!(swap_map(0, 2), "0 2 1\n3 3 4294967292\n1 1 1\n2 0 1\n");
        assert_eq!(swap_map(6, 5), "0 0 5\n5 6 1\n7 7 4294967288\n6 5 1\n");
        assert_eq!(swap_map(5, 5), "0 0 5\n5 5 1\n6 6 4294967289\n");
    }
}
