//! Puts a spec's entries into a sandbox, from outside and before any of the server's code runs.
//!
//! The work is done by one thread that enters the sandbox's mount namespace, so no mount ever
//! appears on the host. It looks paths up as the server's user, and acts as root only on the
//! sandbox's own root file system. A planted file outside the scratch folders is *staged*: written
//! to a hidden tmpfs, and mounted from there on its path.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write as _};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::{Gid, Uid, setfsgid, setfsuid};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags, fstat, inotify};
use rustix::mount::UnmountFlags;

use super::mounts::{self, DetachedMount};
use super::wire_spec::{Entry, WireSpec};
use super::{Account, ETC, FileIdentity, INIT_DIR, ownership};
use detonate_evidence::error::{Context as _, Error, Remedy as _, Result};
use detonate_tracer::scoped_thread;

/// A bound on a guest path, which also bounds the recursion that makes its parents.
const MAX_PATH_BYTES: usize = 1024;

/// Podman mounts a writable folder on each of these, with no limit on its size, and the host's secrets in `/run`.
const ENGINES_FOLDERS: [&str; 3] = ["/run", "/tmp", "/var/tmp"];

/// What the broker keeps of a populated sandbox.
#[derive(Debug, Default)]
pub(super) struct Populated {
    pub(super) canaries: Vec<FileIdentity>,
    /// Watches the canaries, if there are any.
    pub(super) inotify: Option<OwnedFd>,
    /// The writable folders in memory, each with its path.
    pub(super) scratch: Vec<(PathBuf, OwnedFd)>,
}

/// `sources` are the descriptors that the mounts of `spec` refer to.
pub(super) fn populate(
    namespace: BorrowedFd<'_>,
    spec: &WireSpec,
    sources: &[OwnedFd],
    caller: &Account,
) -> Result<Populated> {
    // A mount can only be copied from the namespace that holds it.
    let mut trees = BTreeMap::new();
    for (guest, entry) in &spec.entries {
        if let Entry::Mount { source, writable, ours } = *entry {
            let source = sources.get(source).ok_or_else(|| Error::new("a mount has no source"))?;
            let tree = copy_source(source, writable, ours, caller);
            trees.insert(guest, tree.context(format!("cannot mount {}", guest.display()))?);
        }
    }
    scoped_thread::run(|| {
        let mut inside =
            MountNamespace::enter(namespace, caller.for_server(), spec.limits.scratch_bytes)
                .context("cannot enter the sandbox")?;
        for (guest, entry) in &spec.entries {
            let placed = match entry {
                Entry::Scratch => inside.scratch(guest),
                Entry::Mount { .. } => inside.mount(guest, &trees[guest]),
                Entry::File { base64, mode, canary } => inside.plant(guest, base64, *mode, *canary),
                Entry::Folder => inside.mount_point(guest, true).map(drop),
                Entry::Symlink(target) => inside
                    .create(guest, |folder, name| Ok(rustix::fs::symlinkat(target, folder, name)?)),
            };
            placed
                .context(format!("cannot make {} in the sandbox", guest.display()))
                .remedy("choose a path outside the system's folders and other read-only mounts")?;
        }
        Ok(inside.populated)
    })
}

fn copy_source(
    source: &OwnedFd,
    writable: bool,
    ours: bool,
    caller: &Account,
) -> io::Result<DetachedMount> {
    let status = fstat(source)?;
    if !matches!(
        FileType::from_raw_mode(status.st_mode),
        FileType::Directory | FileType::RegularFile
    ) {
        return Err(io::Error::other("it is neither a file nor a folder"));
    }
    let tree = DetachedMount::restricted_copy(source, writable)?;
    let server = caller.for_server();
    if caller.is_root()
        && let Err(error) = ownership::map_to_server(&tree, &server)
    {
        log::debug!("a mount's owners are not mapped: {error}");
        if ours {
            ownership::chown_to_server(source, &server)?;
        }
    }
    Ok(tree)
}

/// The inside of a sandbox, as the current thread sees it.
struct MountNamespace {
    root: OwnedFd,
    writable_root: DetachedMount,
    /// Holds the planted files that are mounted in place.
    staging: DetachedMount,
    /// How many files are in it. Each is named by its number.
    staged: u32,
    server: Account,
    scratch_bytes: u64,
    /// The devices of the writable folders in memory.
    scratch_devices: Vec<u64>,
    populated: Populated,
}

impl MountNamespace {
    fn enter(namespace: BorrowedFd<'_>, server: Account, scratch_bytes: u64) -> io::Result<Self> {
        unshare(CloneFlags::CLONE_FS)?;
        setns(namespace, CloneFlags::CLONE_NEWNS)?;
        rustix::process::umask(Mode::empty());
        let root = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        // An image can hold a device node, and the server's user can reach this root from outside.
        mounts::restrict(&root)?;
        while mount_id(look_up(&root, Path::new(ETC))?)? != mount_id(&root)? {
            rustix::mount::unmount(ETC, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?;
        }
        for folder in ENGINES_FOLDERS {
            while rustix::mount::unmount(folder, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)
                .is_ok()
            {}
        }
        let staging = DetachedMount::new("tmpfs", &[("mode", "700")])?;
        staging.attach(look_up(&root, Path::new(INIT_DIR))?)?;
        let writable_root = DetachedMount::writable_view(&root)?;

        let groups: Vec<_> =
            server.groups.iter().map(|&id| rustix::fs::Gid::from_raw(id)).collect();
        rustix::thread::set_thread_groups(&groups)?;
        set_fs_ids(server.uid, server.gid);
        let (scratch_devices, populated) = Default::default();
        Ok(Self {
            root,
            writable_root,
            staging,
            staged: 0,
            server,
            scratch_bytes,
            scratch_devices,
            populated,
        })
    }

    fn as_root<T>(&self, work: impl FnOnce() -> T) -> T {
        set_fs_ids(0, 0);
        let result = work();
        set_fs_ids(self.server.uid, self.server.gid);
        result
    }

    fn scratch(&mut self, guest: &Path) -> io::Result<()> {
        let shared = guest == Path::new("/tmp") || guest == Path::new("/dev/shm");
        let tree = DetachedMount::new(
            "tmpfs",
            &[
                ("size", &self.scratch_bytes.max(1).to_string()),
                ("mode", if shared { "1777" } else { "755" }),
                ("uid", &self.server.uid.to_string()),
                ("gid", &self.server.gid.to_string()),
            ],
        )?;
        self.scratch_devices.push(fstat(&tree)?.st_dev);
        self.populated.scratch.push((guest.to_owned(), tree.as_fd().try_clone_to_owned()?));
        self.mount(guest, &tree)
    }

    fn mount(&self, guest: &Path, tree: &DetachedMount) -> io::Result<()> {
        let is_folder = FileType::from_raw_mode(fstat(tree)?.st_mode) == FileType::Directory;
        tree.attach(self.mount_point(guest, is_folder)?)
    }

    /// `guest`, made empty if it is missing.
    fn mount_point(&self, guest: &Path, is_folder: bool) -> io::Result<OwnedFd> {
        match look_up(&self.root, guest) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            found => return found,
        }
        self.create(guest, |folder, name| match is_folder {
            true => Ok(rustix::fs::mkdirat(folder, name, Mode::from_raw_mode(0o755))?),
            false => new_file(folder, name, 0o644).map(drop),
        })?;
        look_up(&self.root, guest)
    }

    /// Calls `make` with the folder of `guest`, in a view that can be written, and its name.
    fn create(
        &self,
        guest: &Path,
        make: impl FnOnce(BorrowedFd<'_>, &OsStr) -> io::Result<()>,
    ) -> io::Result<()> {
        let (parent, name) = split(guest)?;
        let folder = self.mount_point(parent, true)?;
        if mount_id(&folder)? != mount_id(&self.root)? {
            return make(folder.as_fd(), name);
        }
        self.as_root(|| make(look_up(&self.writable_root, parent)?.as_fd(), name))
    }

    /// A planted file always lives in a tmpfs, where `stat` and the kernel agree on its identity.
    fn plant(&mut self, guest: &Path, base64: &str, mode: u32, canary: bool) -> io::Result<()> {
        let bytes = data_encoding::BASE64.decode(base64.as_bytes()).map_err(io::Error::other)?;
        let (parent, name) = split(guest)?;
        let folder = self.mount_point(parent, true)?;
        let Self { server, populated, .. } = self;
        let mut write = |folder: BorrowedFd<'_>, name: &OsStr| {
            let mut file = new_file(folder, name, mode & 0o777)?;
            std::os::unix::fs::fchown(&file, Some(server.uid), Some(server.gid))?;
            file.write_all(&bytes)?;
            if canary {
                populated.watch_canary(guest, &file, folder, name)?;
            }
            io::Result::Ok(file)
        };
        if self.scratch_devices.contains(&fstat(&folder)?.st_dev) {
            return write(folder.as_fd(), name).map(drop);
        }
        self.staged += 1;
        set_fs_ids(0, 0);
        let file = write(self.staging.as_fd(), self.staged.to_string().as_ref());
        set_fs_ids(self.server.uid, self.server.gid);
        self.mount(guest, &DetachedMount::restricted_copy(file?, false)?)
    }
}

impl Populated {
    fn watch_canary(
        &mut self,
        guest: &Path,
        file: &File,
        folder: BorrowedFd<'_>,
        name: &OsStr,
    ) -> io::Result<()> {
        let inotify = match &self.inotify {
            Some(inotify) => inotify,
            None => self.inotify.insert(inotify::init(
                inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK,
            )?),
        };
        // inotify takes no descriptor, only a path.
        rustix::process::fchdir(folder)?;
        let events = inotify::WatchFlags::OPEN | inotify::WatchFlags::DONT_FOLLOW;
        let watch = inotify::add_watch(inotify, name, events)?;
        let status = fstat(file)?;
        self.canaries.push(FileIdentity {
            guest: PathBuf::from(guest),
            dev: status.st_dev,
            ino: status.st_ino,
            watch,
        });
        Ok(())
    }
}

/// Changes this thread's rights on files. It keeps its other capabilities.
fn set_fs_ids(uid: u32, gid: u32) {
    setfsgid(Gid::from_raw(gid));
    setfsuid(Uid::from_raw(uid));
}

fn look_up(root: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    loop {
        match rustix::fs::openat2(
            &root,
            path,
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
            confined,
        ) {
            // A rename or a mount anywhere on the host raced with a `..` in a symlink.
            Err(rustix::io::Errno::AGAIN) => {}
            result => return Ok(result?),
        }
    }
}

fn new_file(folder: BorrowedFd<'_>, name: &OsStr, mode: u32) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags, Mode::from_raw_mode(mode))?.into())
}

fn split(guest: &Path) -> io::Result<(&Path, &OsStr)> {
    let parts = guest.parent().zip(guest.file_name());
    let is_valid = guest.is_absolute() && guest.as_os_str().len() < MAX_PATH_BYTES;
    parts.filter(|_| is_valid).ok_or_else(|| io::ErrorKind::InvalidFilename.into())
}

fn mount_id(file: impl AsFd) -> io::Result<u64> {
    Ok(rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id)
}
