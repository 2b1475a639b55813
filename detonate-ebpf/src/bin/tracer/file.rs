//! Describes the file behind a descriptor: its inode, and its path or its socket's endpoints. This
//! is read from the kernel's `struct file`, so it is the file that is really open, whatever name
//! the program asked for.

use core::mem::offset_of;

use aya_ebpf::helpers::generated as helpers;
use detonate_common::config::Watch;
use detonate_common::record::{File, Item, Socket, item};

use crate::kernel::{BtfPtr, checked, offset, read};
use crate::network::{is_ip, socket_ends};
use crate::path;
use crate::record::{Record, slot_of};

const S_IFMT: u16 = 0o170000;
const S_IFIFO: u16 = 0o010000;
const S_IFREG: u16 = 0o100000;
const S_IFSOCK: u16 = 0o140000;
const NSFS_MAGIC: u32 = 0x6e73_6673;
const MAX_NAMESPACE_NAME: usize = 32;

/// The `struct file` behind a descriptor of the running task, or 0.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn file_of(descriptor: u32) -> u64 {
    let table = BtfPtr::current().follow(offset!(task_files)).follow(offset!(files_table));
    if descriptor >= table.get(offset!(table_len)) {
        return 0;
    }
    let files: u64 = read(table.address() + offset!(table_files));
    read(files + u64::from(descriptor) * 8)
}

/// The `struct sock` of a file whose inode has `mode`, or 0.
#[inline(always)]
fn sock_of(file: u64, mode: u16) -> u64 {
    if mode & S_IFMT != S_IFSOCK {
        return 0;
    }
    read(read::<u64>(file + offset!(file_private)) + offset!(socket_sock))
}

/// Remembers the entrypoint's input and output, which some servers move to other descriptors.
#[inline(always)]
pub fn remember_stdio(watch: Watch) {
    let Some(slot) = slot_of(watch) else { return };
    for (descriptor, known) in (0..).zip(&slot.stdio) {
        let inode: u64 = read(file_of(descriptor) + offset!(file_inode));
        // SAFETY: the word is aligned, and no other exec of this watch runs during its first.
        unsafe {
            if known.as_ptr().read_volatile() == 0 {
                known.as_ptr().write_volatile(read(inode + offset!(inode_number)));
            }
        }
    }
}

/// Whether a descriptor of the running task is the entrypoint's input pipe; or, for `output`, its
/// output pipe, an IP socket or a regular file.
#[inline(always)]
pub fn is_recorded_descriptor(watch: Watch, descriptor: u32, output: bool) -> bool {
    let file = file_of(descriptor);
    let inode: u64 = read(file + offset!(file_inode));
    let mode: u16 = read(inode + offset!(inode_mode));
    match mode & S_IFMT {
        S_IFIFO => slot_of(watch).is_some_and(|slot| {
            let known = if output { &slot.stdio[1] } else { &slot.stdio[0] };
            // SAFETY: the word is aligned.
            read::<u64>(inode + offset!(inode_number)) == unsafe { known.as_ptr().read_volatile() }
        }),
        S_IFSOCK => output && is_ip(read(sock_of(file, mode) + offset!(sock_family))),
        kind => output && kind == S_IFREG,
    }
}

/// Appends the file behind a descriptor of the running task, if it is open.
#[inline(always)]
pub fn push_descriptor(record: &mut Record, slot: u32, descriptor: u32) -> u32 {
    push_file(record, slot, file_of(descriptor))
}

/// Appends the `struct file` at `file`, unless that is 0.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn push_file(record: &mut Record, slot: u32, file: u64) -> u32 {
    let Some(record) = checked(record).filter(|_| file != 0) else { return 0 };
    let inode: u64 = read(file + offset!(file_inode));
    let superblock: u64 = read(inode + offset!(inode_super));
    let mode = read(inode + offset!(inode_mode));
    let Some(start) = record.reserve(size_of::<File>() + size_of::<Socket>()) else { return 0 };
    // SAFETY: `reserve` checked the bounds, and both architectures allow unaligned stores.
    let (info, ends) = unsafe { (&mut *start.cast::<File>(), start.add(size_of::<File>())) };
    info.inode = read(inode + offset!(inode_number));
    info.device = read(superblock + offset!(super_device));
    (info.mode, info.pseudo, info.deleted, info.is_socket, info.padding) = (mode, 0, 0, 0, 0);
    record.regular = (mode & S_IFMT == S_IFREG).into();

    let sock = sock_of(file, mode);
    if sock != 0 {
        info.is_socket = 1;
        // SAFETY: as above.
        socket_ends(unsafe { &mut *ends.cast::<Socket>() }, sock);
        record.commit(slot as u8, item::FILE, size_of::<File>() + size_of::<Socket>());
        return 0;
    }
    let before = record.len;
    if push_path(record, slot, file + offset!(file_path)) == path::DETACHED {
        info.pseudo = read::<u64>(superblock + offset!(super_magic)) as u32;
        if info.pseudo == NSFS_MAGIC {
            record.len = before;
            name_namespace(record, slot as u8, inode);
        }
    }
    0
}

/// Completes a namespace's item. It has no directory entry, so its kind stands for its name.
#[inline(always)]
fn name_namespace(record: &mut Record, slot: u8, inode: u64) {
    let namespace: u64 = read(inode + offset!(inode_private));
    let name: u64 =
        read(read::<u64>(namespace + offset!(namespace_operations)) + offset!(operations_name));
    let Some(start) = record.reserve(size_of::<File>() + MAX_NAMESPACE_NAME) else { return };
    // SAFETY: `reserve` checked the bounds.
    let len = unsafe {
        let to = start.add(size_of::<File>()).cast();
        helpers::bpf_probe_read_kernel_str(to, MAX_NAMESPACE_NAME as u32, name as *const _)
    };
    record.commit(slot, item::FILE, size_of::<File>() + len.max(0) as usize);
}

/// Appends the running task's working directory.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn push_cwd(record: &mut Record, slot: u32) -> u32 {
    let Some(record) = checked(record) else { return 0 };
    let Some(start) = record.reserve(size_of::<File>()) else { return 0 };
    for word in 0..size_of::<File>() / 8 {
        // SAFETY: `reserve` checked the bounds, and both architectures allow unaligned stores. A
        // plain assignment would become a call to `memset`.
        unsafe { start.cast::<u64>().add(word).write_volatile(0) };
    }
    // A global function takes no typed pointer, so this one is read as a number.
    let fs: u64 = read(BtfPtr::current().address() + offset!(task_fs));
    push_path(record, slot, fs + offset!(fs_pwd))
}

/// Completes the item whose [`File`] is written with the `struct path` at `path`, and tells how the
/// walk ended.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn push_path(record: &mut Record, slot: u32, path: u64) -> u32 {
    let Some(record) = checked(record) else { return path::TOO_LONG };
    let [mount, dentry]: [u64; 2] = read(path);
    // An unlinked entry leaves the hash table. The root of a file system was never in it.
    if read::<u64>(dentry + offset!(dentry_hashed)) == 0
        && let Some(info) = record.reserve(size_of::<File>())
    {
        let deleted = read::<u64>(dentry + offset!(dentry_parent)) != dentry;
        // SAFETY: `reserve` checked the bounds, and a byte is always aligned.
        unsafe { info.add(offset_of!(File, deleted)).write(deleted.into()) };
    }
    let start = record.len + size_of::<Item>();
    let end = path::write(record, [mount, dentry], start + size_of::<File>());
    let cut = if end == path::AT_ROOT || end == path::DETACHED { 0 } else { item::CUT };
    record.commit(slot as u8, item::FILE | cut, record.walk.position - start);
    end
}
