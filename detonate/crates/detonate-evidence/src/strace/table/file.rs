//! The table's rows for syscalls on paths, descriptors, mounts and mapped memory.

use super::class::*;
use super::rows;
use crate::strace::names::file as names;
use crate::strace::print::arg::*;
use crate::strace::print::file::*;
use crate::strace::print::message::{VECTORS_IN, VECTORS_OUT};
use crate::strace::print::mount::*;
use crate::strace::print::status::*;

const AT: Arg = flags(&names::AT);

rows! {
    [FILE | DESC | EVIDENCE] {
        open(PATH, OPEN_FLAGS, CREATE_MODE) -> Fd;
        openat(DIR, PATH, OPEN_FLAGS, CREATE_MODE) -> Fd;
        openat2(DIR, PATH, OPEN_HOW, SIZE) -> Fd;
        creat(PATH, MODE) -> Fd;
        faccessat(DIR, PATH, flags(&names::ACCESS));
        faccessat2(DIR, PATH, flags(&names::ACCESS), flags(&names::ACCESS_AT));
        readlinkat(DIR, PATH, DATA_OUT, SIZE);
        mkdirat(DIR, PATH, MODE);
        mknodat(DIR, PATH, FILE_MODE, DEVICE);
        unlinkat(DIR, PATH, AT);
        renameat(DIR, PATH, DIR, PATH);
        renameat2(DIR, PATH, DIR, PATH, flags(&names::RENAME));
        linkat(DIR, PATH, DIR, PATH, AT);
        symlinkat(NAME, DIR, PATH);
        fchmodat(DIR, PATH, MODE);
        fchmodat2(DIR, PATH, MODE, AT);
        fchownat(DIR, PATH, ID, ID, AT);
        futimesat(DIR, PATH, MICRO_TIMES);
        utimensat(DIR, PATH, NANO_TIMES, AT);
        name_to_handle_at(DIR, PATH, HANDLE_OUT, INT_OUT, AT);
        inotify_add_watch(FD, PATH, flags(&names::INOTIFY));
        fanotify_mark(FD, HEX, HEX, DIR, PATH);
        setxattrat(DIR, PATH, AT, TEXT, POINTER, SIZE);
        removexattrat(DIR, PATH, AT, TEXT);
        file_setattr(DIR, PATH, POINTER, SIZE, AT);
    }
    [FILE | EVIDENCE] {
        access(PATH, flags(&names::ACCESS));
        readlink(PATH, DATA_OUT, SIZE);
        chdir(NEW_BASE);
        mkdir(PATH, MODE);
        mknod(PATH, FILE_MODE, DEVICE);
        rmdir(PATH);
        unlink(PATH);
        rename(PATH, PATH);
        link(PATH, PATH);
        symlink(NAME, PATH);
        truncate(PATH, SIZE);
        truncate64(PATH, HEX, HEX);
        chmod(PATH, MODE);
        chown(PATH, ID, ID);
        lchown(PATH, ID, ID);
        utime(PATH, WHOLE_TIMES);
        utimes(PATH, MICRO_TIMES);
        setxattr(PATH, TEXT, DATA_IN, SIZE, flags(&names::XATTR));
        lsetxattr(PATH, TEXT, DATA_IN, SIZE, flags(&names::XATTR));
        removexattr(PATH, TEXT);
        lremovexattr(PATH, TEXT);
    }
    [FILE] {
        getcwd(PATH_OUT, SIZE);
        getxattr(PATH, TEXT, DATA_OUT, SIZE);
        lgetxattr(PATH, TEXT, DATA_OUT, SIZE);
        listxattr(PATH, DATA_OUT, SIZE);
        llistxattr(PATH, DATA_OUT, SIZE);
    }
    [FILE | DESC] {
        getxattrat(DIR, PATH, AT, TEXT, POINTER, SIZE);
        listxattrat(DIR, PATH, AT, DATA_OUT, SIZE);
        file_getattr(DIR, PATH, POINTER, SIZE, AT);
    }
    [FILE | STAT | EVIDENCE] { stat(PATH, STATUS); }
    [FILE | LSTAT | EVIDENCE] { lstat(PATH, STATUS); }
    [DESC | FSTAT] { fstat(FD, STATUS); }
    [FILE | DESC | FSTAT | EVIDENCE] {
        newfstatat(DIR, PATH, STATUS, AT);
        statx(DIR, PATH, STATX_FLAGS, flags(&names::STATX_MASK), STATX);
    }
    [FILE | STATFS] { statfs(PATH, FILE_SYSTEM); statfs64(PATH, SIZE, POINTER); }
    [DESC | FSTATFS] { fstatfs(FD, FILE_SYSTEM); }

    [DESC | INPUT] {
        read(FD, DATA_OUT, SIZE);
        readv(FD, VECTORS_OUT, SIZE);
        preadv2(FD, VECTORS_OUT, SIZE, LONG, UNUSED, flags(&names::READ_WRITE));
    }
    [DESC | OUTPUT] {
        write(FD, DATA_IN, SIZE);
        writev(FD, VECTORS_IN, SIZE);
        pwrite64(FD, DATA_IN, SIZE, LONG);
        pwritev(FD, VECTORS_IN, SIZE, LONG);
        copy_file_range(FD, OFFSET, TARGET_FD, OFFSET, SIZE, UINT);
        pwritev2(FD, VECTORS_IN, SIZE, LONG, UNUSED, flags(&names::READ_WRITE));
        splice(FD, OFFSET, TARGET_FD, OFFSET, SIZE, flags(&names::SPLICE));
    }
    [DESC | NETWORK | OUTPUT] { sendfile(FD, FD, OFFSET, SIZE); }
    [DESC | EVIDENCE] {
        fchdir(FD);
        fchmod(FD, MODE);
        fchown(FD, ID, ID);
        ftruncate(FD, SIZE);
        fallocate(FD, flags(&names::FALLOCATE), LONG, LONG);
        fsetxattr(FD, TEXT, DATA_IN, SIZE, flags(&names::XATTR));
        fremovexattr(FD, TEXT);
        dup2(FD, CLOSED_FD) -> Fd;
        dup3(FD, CLOSED_FD, flags(&names::OPEN)) -> Fd;
    }
    [DESC | RARE] {
        open_by_handle_at(FD, HANDLE, OPEN_FLAGS) -> Fd;
        memfd_create(NAME, flags(&names::MEMFD)) -> Fd;
    }
    [DESC] {
        close(CLOSED_FD);
        dup(FD) -> Fd;
        pipe(FD_PAIR);
        pipe2(FD_PAIR, flags(&names::OPEN));
        pread64(FD, DATA_OUT, SIZE, LONG);
        preadv(FD, VECTORS_OUT, SIZE, LONG);
        lseek(FD, LONG, choice(&names::WHENCE));
        fcntl(FD, choice(&names::FCNTL), FCNTL_ARGUMENT) -> Fcntl;
        flock(FD, flags(&names::FLOCK));
        fsync(FD);
        fdatasync(FD);
        syncfs(FD);
        getdents(FD, POINTER, UINT);
        getdents64(FD, POINTER, UINT);
        fgetxattr(FD, TEXT, DATA_OUT, SIZE);
        flistxattr(FD, DATA_OUT, SIZE);
        ioctl(FD, HEX, HEX);
        eventfd2(UINT, flags(&names::EVENTFD)) -> Fd;
        epoll_create1(flags(&names::EPOLL)) -> Fd;
        inotify_init1(flags(&names::INOTIFY_INIT)) -> Fd;
        inotify_rm_watch(FD, INT);
    }
    [0] {
        close_range(UINT, UINT, flags(&names::CLOSE_RANGE));
        umask(MODE) -> Mode;
    }

    [FILE | RARE] {
        mount(NAME, PATH, MOUNT_TYPE, MOUNT_FLAGS, MOUNT_DATA);
        umount(PATH);
        umount2(PATH, flags(&names::UNMOUNT));
        pivot_root(NEW_BASE, NAME);
        chroot(NEW_BASE);
        swapon(PATH, HEX);
        swapoff(PATH);
        acct(PATH);
        uselib(PATH);
        quotactl(HEX, PATH, HEX, POINTER);
    }
    [DESC | RARE] {
        fsopen(TEXT, flags(&names::FSOPEN)) -> Fd;
        fsmount(FD, flags(&names::FSMOUNT), flags(&names::MOUNT_ATTRIBUTES)) -> Fd;
    }
    [FILE | DESC | RARE] {
        fsconfig(FD, choice(&names::FSCONFIG), NAME, NAME, INT);
        fspick(DIR, PATH, flags(&names::FSPICK)) -> Fd;
        open_tree(DIR, PATH, flags(&names::OPEN_TREE)) -> Fd;
        open_tree_attr(DIR, PATH, flags(&names::OPEN_TREE), MOUNT_ATTRIBUTES, SIZE) -> Fd;
        move_mount(DIR, PATH, DIR, PATH, flags(&names::MOVE_MOUNT));
        mount_setattr(DIR, PATH, AT, MOUNT_ATTRIBUTES, SIZE);
    }

    [DESC | MEMORY] {
        mmap(POINTER, SIZE, flags(&names::PROTECTION), flags(&names::MAP), FD, HEX) -> Address;
        mmap2(POINTER, SIZE, flags(&names::PROTECTION), flags(&names::MAP), FD, HEX) -> Address;
    }
    [MEMORY] {
        brk(POINTER) -> Address;
        munmap(POINTER, SIZE);
        mprotect(POINTER, SIZE, flags(&names::PROTECTION));
    }
}
