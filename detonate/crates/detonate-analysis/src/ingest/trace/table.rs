//! Where each syscall keeps its operands, and which action it is.
//!
//! To have another syscall judged, add it here. The tracer must record it too, which takes a row in the
//! strace table of `detonate-evidence`.

use crate::Action;

/// The arguments that name a file.
#[derive(Clone, Copy, Debug)]
pub(super) struct PathArgs {
    /// The descriptor that a relative path starts from, if not the working directory.
    pub folder: Option<usize>,
    /// The path. Without one, the descriptor is the file itself.
    pub path: Option<usize>,
}

const fn plain(path: usize) -> PathArgs {
    PathArgs { folder: None, path: Some(path) }
}

const fn at(folder: usize) -> PathArgs {
    PathArgs { folder: Some(folder), path: Some(folder + 1) }
}

const OPENED: PathArgs = PathArgs { folder: Some(0), path: None };

/// What a syscall's arguments mean. Each number is an argument's index.
#[derive(Clone, Copy, Debug)]
pub(super) enum Layout {
    /// The file, and the flags. `creat` has none.
    Open(PathArgs, Option<usize>),
    File(Action, PathArgs),
    /// The old name and the new.
    Move(Action, PathArgs, PathArgs),
    /// The new link. Its target is the first argument.
    Symlink(PathArgs),
    /// The program, and its arguments.
    Exec(PathArgs, usize),
    Clone,
    Chdir(PathArgs),
    Signal,
    System,
    Socket,
    Connect,
    Bind,
    Listen,
    Accept,
    SocketOption,
    /// The descriptor that is written, and the argument that may hold an address.
    Output(usize, Option<usize>),
    Input,
    Duplicate,
    Close,
    MemoryFile,
    Ring,
    Other,
}

pub(super) fn layout(syscall: &str) -> Layout {
    use Action::{Attributes, Create, Delete, Link, Probe, Rename, Write};
    match syscall {
        "openat" | "openat2" => Layout::Open(at(0), Some(2)),
        "open" => Layout::Open(plain(0), Some(1)),
        "creat" => Layout::Open(plain(0), None),
        "stat" | "lstat" | "stat64" | "lstat64" | "access" | "readlink" | "statfs" => {
            Layout::File(Probe, plain(0))
        }
        "statx" | "newfstatat" | "fstatat64" | "faccessat" | "faccessat2" | "readlinkat" => {
            Layout::File(Probe, at(0))
        }
        "truncate" | "truncate64" => Layout::File(Write, plain(0)),
        "ftruncate" | "ftruncate64" | "fallocate" => Layout::File(Write, OPENED),
        "mkdir" | "mknod" => Layout::File(Create, plain(0)),
        "mkdirat" | "mknodat" => Layout::File(Create, at(0)),
        "unlink" | "rmdir" => Layout::File(Delete, plain(0)),
        "unlinkat" => Layout::File(Delete, at(0)),
        "chmod" | "chown" | "lchown" | "chown32" | "lchown32" | "utime" | "utimes" | "setxattr"
        | "lsetxattr" | "removexattr" | "lremovexattr" => Layout::File(Attributes, plain(0)),
        "fchmodat" | "fchmodat2" | "fchownat" | "utimensat" | "futimesat" | "setxattrat"
        | "removexattrat" | "file_setattr" => Layout::File(Attributes, at(0)),
        "fchmod" | "fchown" | "fchown32" | "fsetxattr" | "fremovexattr" => {
            Layout::File(Attributes, OPENED)
        }
        "rename" => Layout::Move(Rename, plain(0), plain(1)),
        "renameat" | "renameat2" => Layout::Move(Rename, at(0), at(2)),
        "link" => Layout::Move(Link, plain(0), plain(1)),
        "linkat" => Layout::Move(Link, at(0), at(2)),
        "symlink" => Layout::Symlink(plain(1)),
        "symlinkat" => Layout::Symlink(at(1)),
        "chdir" => Layout::Chdir(plain(0)),
        "fchdir" => Layout::Chdir(OPENED),
        "memfd_create" => Layout::MemoryFile,

        "execve" => Layout::Exec(plain(0), 1),
        "execveat" => Layout::Exec(at(0), 2),
        "clone" | "clone3" | "fork" | "vfork" => Layout::Clone,
        "kill" | "tkill" | "tgkill" | "pidfd_send_signal" => Layout::Signal,

        "socket" => Layout::Socket,
        "connect" => Layout::Connect,
        "bind" => Layout::Bind,
        "listen" => Layout::Listen,
        "accept" | "accept4" => Layout::Accept,
        "getsockopt" => Layout::SocketOption,
        "sendto" | "send" => Layout::Output(0, Some(4)),
        "sendmsg" | "sendmmsg" => Layout::Output(0, Some(1)),
        "write" | "writev" | "pwrite64" | "pwritev" | "pwritev2" | "sendfile" | "sendfile64" => {
            Layout::Output(0, None)
        }
        "splice" | "copy_file_range" => Layout::Output(2, None),
        "read" | "readv" | "preadv2" | "recvfrom" | "recvmsg" => Layout::Input,
        "dup" | "dup2" | "dup3" | "fcntl" => Layout::Duplicate,
        "close" => Layout::Close,

        "io_uring_setup" => Layout::Ring,
        "mount" | "umount" | "umount2" | "fsopen" | "fsconfig" | "fsmount" | "fspick"
        | "move_mount" | "open_tree" | "open_tree_attr" | "mount_setattr" | "pivot_root"
        | "chroot" | "unshare" | "setns" | "ptrace" | "process_vm_readv" | "process_vm_writev"
        | "pidfd_getfd" | "bpf" | "perf_event_open" | "init_module" | "finit_module"
        | "delete_module" | "kexec_load" | "kexec_file_load" | "open_by_handle_at" | "reboot"
        | "swapon" | "swapoff" | "iopl" | "ioperm" | "keyctl" | "add_key" | "request_key"
        | "userfaultfd" | "setuid" | "setgid" | "setreuid" | "setregid" | "setresuid"
        | "setresgid" | "setgroups" | "capset" | "sethostname" | "settimeofday"
        | "clock_settime" => Layout::System,
        _ => Layout::Other,
    }
}
