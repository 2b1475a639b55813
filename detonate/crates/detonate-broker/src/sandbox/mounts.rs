//! Wraps the descriptor-based mount API (`fsopen`, `open_tree`, `move_mount`, `mount_setattr`). No
//! path is looked up twice, so none can be swapped between a check and its use. A *restricted*
//! mount is `nosuid` and `nodev`.

use std::io;
use std::os::fd::{AsFd, AsRawFd as _, BorrowedFd, OwnedFd};

use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create,
    fsconfig_set_string, fsmount, fsopen, move_mount, open_tree,
};

/// No set-uid program and no device works on a mount with these.
const NOSUID_NODEV: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);

/// A mount that is not attached anywhere yet.
#[derive(Debug)]
pub(super) struct DetachedMount(OwnedFd);

impl DetachedMount {
    /// A new file system.
    pub(super) fn new(kind: &str, options: &[(&str, &str)]) -> io::Result<Self> {
        let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
        for &(key, value) in [("source", kind)].iter().chain(options) {
            fsconfig_set_string(&context, key, value)?;
        }
        fsconfig_create(&context)?;
        Ok(Self(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, NOSUID_NODEV)?))
    }

    /// A copy of `source` and of the mounts below it. Leaving those out would uncover what they
    /// hide. Nothing that is mounted on the copy reaches the original.
    pub(super) fn copy(source: impl AsFd) -> io::Result<Self> {
        let tree = Self::clone_of(source, OpenTreeFlags::AT_RECURSIVE)?;
        tree.change(|attr| attr.propagation = libc::MS_PRIVATE)?;
        Ok(tree)
    }

    /// A [`DetachedMount::copy`] on which no set-uid program and no device works.
    pub(super) fn restricted_copy(source: impl AsFd, writable: bool) -> io::Result<Self> {
        let tree = Self::copy(source)?;
        let read_only = if writable { 0 } else { libc::MOUNT_ATTR_RDONLY };
        tree.change(|attr| attr.attr_set = u64::from(NOSUID_NODEV.bits()) | read_only)?;
        Ok(tree)
    }

    /// A writable view of the read-only mount `source`.
    pub(super) fn writable_view(source: impl AsFd) -> io::Result<Self> {
        let tree = Self::clone_of(source, OpenTreeFlags::empty())?;
        tree.change(|attr| attr.attr_clr = libc::MOUNT_ATTR_RDONLY)?;
        Ok(tree)
    }

    fn clone_of(source: impl AsFd, flags: OpenTreeFlags) -> io::Result<Self> {
        let always = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_EMPTY_PATH;
        Ok(Self(open_tree(source, "", always | flags)?))
    }

    /// Shows the owners of files through the user namespace `map`.
    pub(super) fn map_ids(&self, map: BorrowedFd<'_>) -> io::Result<()> {
        self.change(|attr| {
            attr.attr_set = libc::MOUNT_ATTR_IDMAP;
            attr.userns_fd = map.as_raw_fd() as u64;
        })
    }

    /// Mounts the tree on `target`. It then leads to the attached mount.
    pub(super) fn attach(&self, target: impl AsFd) -> io::Result<()> {
        let flags =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        Ok(move_mount(&self.0, "", target, "", flags)?)
    }

    fn change(&self, fill: impl FnOnce(&mut libc::mount_attr)) -> io::Result<()> {
        change(self.as_fd(), libc::AT_RECURSIVE, fill)
    }
}

/// Makes set-uid programs and devices useless on the attached `mount`, but not on those below it.
pub(super) fn restrict(mount: impl AsFd) -> io::Result<()> {
    change(mount.as_fd(), 0, |attr| attr.attr_set = NOSUID_NODEV.bits().into())
}

fn change(
    mount: BorrowedFd<'_>,
    flags: libc::c_int,
    fill: impl FnOnce(&mut libc::mount_attr),
) -> io::Result<()> {
    let mut attr = libc::mount_attr { attr_set: 0, attr_clr: 0, propagation: 0, userns_fd: 0 };
    fill(&mut attr);
    let (fd, flags) = (mount.as_raw_fd(), libc::AT_EMPTY_PATH | flags);
    // SAFETY: the path is a C string, and `attr` has the given size. Both outlive the call.
    let result = unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &attr, size_of_val(&attr))
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

impl AsFd for DetachedMount {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
