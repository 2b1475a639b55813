//! Where each syscall keeps its operands. To understand another syscall, add a row.

use crate::Action;

/// The arguments that name a file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    /// The descriptor that a relative path starts from, if not the working directory.
    pub folder: Option<usize>,
    /// The path. Without one, the descriptor is the file itself.
    pub path: Option<usize>,
}

const fn plain(path: usize) -> Place {
    Place { folder: None, path: Some(path) }
}

const fn at(folder: usize) -> Place {
    Place { folder: Some(folder), path: Some(folder + 1) }
}

const OPENED: Place = Place { folder: Some(0), path: None };

/// What a syscall's arguments mean. Each number is an argument's index.
#[derive(Clone, Copy, Debug)]
pub(super) enum Shape {
    /// The file, and the flags. `creat` has none.
    Open(Place, Option<usize>),
    File(Action, Place),
    /// The old name and the new.
    Move(Action, Place, Place),
    /// The new link. Its target is the first argument.
    Symlink(Place),
    /// The program, and its arguments.
    Exec(Place, usize),
    Clone,
    Chdir(Place),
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

pub(super) fn shape(syscall: &str) -> Shape {
    use Action::{Attributes, Create, Delete, Link, Probe, Rename, Write};
    match syscall {
        "openat" | "openat2" => Shape::Open(at(0), Some(2)),
        "open" => Shape::Open(plain(0), Some(1)),
        "creat" => Shape::Open(plain(0), None),
        "stat" | "lstat" | "stat64" | "lstat64" | "access" | "readlink" | "statfs" => {
            Shape::File(Probe, plain(0))
        }
        "statx" | "newfstatat" | "fstatat64" | "faccessat" | "faccessat2" | "readlinkat" => {
            Shape::File(Probe, at(0))
        }
        "truncate" | "truncate64" => Shape::File(Write, plain(0)),
        "ftruncate" | "ftruncate64" | "fallocate" => Shape::File(Write, OPENED),
        "mkdir" | "mknod" => Shape::File(Create, plain(0)),
        "mkdirat" | "mknodat" => Shape::File(Create, at(0)),
        "unlink" | "rmdir" => Shape::File(Delete, plain(0)),
        "unlinkat" => Shape::File(Delete, at(0)),
        "chmod" | "chown" | "lchown" | "chown32" | "lchown32" | "utime" | "utimes" | "setxattr"
        | "lsetxattr" | "removexattr" | "lremovexattr" => Shape::File(Attributes, plain(0)),
        "fchmodat" | "fchmodat2" | "fchownat" | "utimensat" | "futimesat" | "setxattrat"
        | "removexattrat" | "file_setattr" => Shape::File(Attributes, at(0)),
        "fchmod" | "fchown" | "fchown32" | "fsetxattr" | "fremovexattr" => {
            Shape::File(Attributes, OPENED)
        }
        "rename" => Shape::Move(Rename, plain(0), plain(1)),
        "renameat" | "renameat2" => Shape::Move(Rename, at(0), at(2)),
        "link" => Shape::Move(Link, plain(0), plain(1)),
        "linkat" => Shape::Move(Link, at(0), at(2)),
        "symlink" => Shape::Symlink(plain(1)),
        "symlinkat" => Shape::Symlink(at(1)),
        "chdir" => Shape::Chdir(plain(0)),
        "fchdir" => Shape::Chdir(OPENED),
        "memfd_create" => Shape::MemoryFile,

        "execve" => Shape::Exec(plain(0), 1),
        "execveat" => Shape::Exec(at(0), 2),
        "clone" | "clone3" | "fork" | "vfork" => Shape::Clone,
        "kill" | "tkill" | "tgkill" | "pidfd_send_signal" => Shape::Signal,

        "socket" => Shape::Socket,
        "connect" => Shape::Connect,
        "bind" => Shape::Bind,
        "listen" => Shape::Listen,
        "accept" | "accept4" => Shape::Accept,
        "getsockopt" => Shape::SocketOption,
        "sendto" | "send" => Shape::Output(0, Some(4)),
        "sendmsg" | "sendmmsg" => Shape::Output(0, Some(1)),
        "write" | "writev" | "pwrite64" | "pwritev" | "pwritev2" | "sendfile" | "sendfile64" => {
            Shape::Output(0, None)
        }
        "splice" | "copy_file_range" => Shape::Output(2, None),
        "read" | "readv" | "preadv2" | "recvfrom" | "recvmsg" => Shape::Input,
        "dup" | "dup2" | "dup3" | "fcntl" => Shape::Duplicate,
        "close" => Shape::Close,

        "io_uring_setup" => Shape::Ring,
        "mount" | "umount" | "umount2" | "fsopen" | "fsconfig" | "fsmount" | "fspick"
        | "move_mount" | "open_tree" | "open_tree_attr" | "mount_setattr" | "pivot_root"
        | "chroot" | "unshare" | "setns" | "ptrace" | "process_vm_readv" | "process_vm_writev"
        | "pidfd_getfd" | "bpf" | "perf_event_open" | "init_module" | "finit_module"
        | "delete_module" | "kexec_load" | "kexec_file_load" | "open_by_handle_at" | "reboot"
        | "swapon" | "swapoff" | "iopl" | "ioperm" | "keyctl" | "add_key" | "request_key"
        | "userfaultfd" | "setuid" | "setgid" | "setreuid" | "setregid" | "setresuid"
        | "setresgid" | "setgroups" | "capset" | "sethostname" | "settimeofday"
        | "clock_settime" => Shape::System,
        _ => Shape::Other,
    }
}
