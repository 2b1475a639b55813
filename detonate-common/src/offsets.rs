//! The fields of kernel structures that the kernel programs read.
//!
//! Their offsets differ between kernels, and Rust has no CO-RE relocations, so the tracer looks
//! each one up in the running kernel's BTF.

use bytemuck::{Pod, Zeroable};

macro_rules! offsets {
    ($($name:ident: $path:literal,)*) => {
        /// The byte offset of each field in its structure.
        #[derive(Clone, Copy, Debug, Pod, Zeroable)]
        #[repr(C)]
        pub struct Offsets {
            $(#[doc = concat!("`", $path, "`")] pub $name: u32,)*
        }

        impl Offsets {
            /// Asks `find` for each `structure.field`. One that ends in `?` exists only in some
            /// configurations, and is not read in the others.
            pub fn resolve<E>(mut find: impl FnMut(&str) -> Result<u32, E>) -> Result<Self, E> {
                Ok(Self { $($name: find($path)?,)* })
            }
        }
    };
}

offsets! {
    task_pid: "task_struct.pid",
    task_tgid: "task_struct.tgid",
    task_thread_pid: "task_struct.thread_pid",
    task_leader: "task_struct.group_leader",
    task_exit_code: "task_struct.exit_code",
    task_pending: "task_struct.pending.signal",
    task_signal: "task_struct.signal",
    task_files: "task_struct.files",
    task_fs: "task_struct.fs",
    task_mm: "task_struct.mm",
    task_cgroups: "task_struct.cgroups",
    css_set_cgroup: "css_set.dfl_cgrp",
    cgroup_parent: "cgroup.self.parent",
    cgroup_node: "cgroup.kn",
    node_id: "kernfs_node.id",
    pid_level: "pid.level",
    pid_numbers: "pid.numbers",
    pid_namespace_inode: "pid_namespace.ns.inum",
    signal_live: "signal_struct.live",
    signal_flags: "signal_struct.flags",
    signal_exit_code: "signal_struct.group_exit_code",
    mm_arg_start: "mm_struct.arg_start",
    mm_arg_end: "mm_struct.arg_end",
    binprm_file: "linux_binprm.file",
    binprm_filename: "linux_binprm.filename",
    binprm_interp: "linux_binprm.interp",
    binprm_envc: "linux_binprm.envc",
    files_table: "files_struct.fdt",
    table_len: "fdtable.max_fds",
    table_files: "fdtable.fd",
    fs_root: "fs_struct.root",
    fs_pwd: "fs_struct.pwd",
    file_path: "file.f_path",
    file_inode: "file.f_inode",
    file_private: "file.private_data",
    inode_mode: "inode.i_mode",
    inode_number: "inode.i_ino",
    inode_private: "inode.i_private",
    namespace_operations: "ns_common.ops",
    operations_name: "proc_ns_operations.name",
    inode_super: "inode.i_sb",
    super_device: "super_block.s_dev",
    super_magic: "super_block.s_magic",
    dentry_parent: "dentry.d_parent",
    dentry_name: "dentry.d_name.name",
    dentry_name_len: "dentry.d_name.len",
    dentry_hashed: "dentry.d_hash.pprev",
    vfsmount_root: "vfsmount.mnt_root",
    mount_vfsmount: "mount.mnt",
    mount_parent: "mount.mnt_parent",
    mount_point: "mount.mnt_mountpoint",
    socket_sock: "socket.sk",
    socket_file: "socket.file",
    sock_socket: "sock.sk_socket",
    sock_protocol: "sock.sk_protocol",
    sock_family: "sock_common.skc_family",
    sock_local: "sock_common.skc_rcv_saddr",
    sock_remote: "sock_common.skc_daddr",
    sock_local6: "sock_common.skc_v6_rcv_saddr?",
    sock_remote6: "sock_common.skc_v6_daddr?",
    sock_local_port: "inet_sock.inet_sport",
    sock_remote_port: "sock_common.skc_dport",
}
