//! The records that the kernel programs send through the ring: a [`Header`], then any number of
//! items.
//!
//! An *item* is one thing that was copied, such as a path or a socket address: an [`Item`] and its
//! bytes, with no padding. Its *slot* says what it describes: an argument, the result or the
//! working directory. What could not be read has no item.

use bytemuck::{Pod, Zeroable};

/// The start of every record.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// One of [`kind`].
    pub kind: u8,
    /// Any of [`flag`].
    pub flags: u8,
    /// Unused.
    pub padding: [u8; 6],
    /// The syscall's number.
    pub number: u32,
    /// The number of the thread's sandbox.
    pub sandbox: u32,
    /// The thread.
    pub tid: u32,
    /// Its process.
    pub pid: u32,
    /// When the syscall began, by `CLOCK_MONOTONIC`.
    pub entered: u64,
    /// When the record was made.
    pub time: u64,
    /// The syscall's arguments, unless the kind says otherwise.
    pub args: [u64; 6],
    /// The syscall's result, unless the kind says otherwise.
    pub result: i64,
}

/// What a record tells.
pub mod kind {
    /// A syscall returned, or began and will not return.
    pub const SYSCALL: u8 = 0;
    /// What the entry steps copied. It belongs to the thread's next syscall record.
    pub const ENTRY: u8 = 1;
    /// A fork or clone succeeded. The result is the child.
    pub const FORK: u8 = 2;
    /// An exec succeeded. The arguments are the thread's former ID, the size of the environment,
    /// and whether an interpreter runs the file. The items are those of [`exec`](super::exec).
    pub const EXEC: u8 = 3;
    /// A thread ended. The result is its wait status, and the first argument its process's.
    pub const EXIT: u8 = 4;
    /// A signal is delivered. The result is its number, and the item its `siginfo`.
    pub const SIGNAL: u8 = 5;
    /// The same for a signal that is ignored or fatal, which the kernel settles as it is sent.
    pub const SIGNAL_SENT: u8 = 6;
    /// The thread is about to connect or send. The item is a [`Socket`](super::Socket).
    pub const DESTINATION: u8 = 7;
    /// A TCP handshake ended. The result is 1 if it succeeded, the first argument is the socket's
    /// inode, and the item is a [`Socket`](super::Socket).
    pub const CONNECTION: u8 = 8;
}

/// Facts about a record.
pub mod flag {
    /// The syscall used the 32-bit ABI.
    pub const COMPAT: u8 = 1;
    /// The syscall never returns to the thread: it is an exit, or the thread was killed in it.
    pub const NO_RETURN: u8 = 2;
    /// The new task is a thread of the same process.
    pub const THREAD: u8 = 4;
    /// No thread of the process is left.
    pub const LAST: u8 = 8;
    /// An [`ENTRY`](super::kind::ENTRY) record was written for this syscall.
    pub const HAS_ENTRY: u8 = 16;
    /// The thread caused this signal itself, in a syscall whose record is still to come.
    pub const IN_SYSCALL: u8 = 32;
}

/// The slot of items that describe the result. Slots 0 to 5 are the arguments'.
pub const RESULT: u8 = 6;
/// The slot of the working directory.
pub const CWD: u8 = 7;

/// The slot, in a fork or exec record, of the thread's [`NamespacedTid`], if it is in a PID
/// namespace below the tracer's.
pub const NAMESPACED_TID: u8 = 8;

/// A thread as its own PID namespace knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct NamespacedTid {
    /// The namespace's inode.
    pub namespace: u32,
    /// The thread's ID there.
    pub tid: u32,
}

/// The slots of an exec record, beside [`RESULT`] (the image) and [`CWD`].
pub mod exec {
    /// The kernel's copy of the path.
    pub const PATH: u8 = 0;
    /// The new image's arguments, each ending in a NUL.
    pub const ARGV: u8 = 1;
    /// Descriptor 0. Descriptors 1 and 2 follow.
    pub const STDIO: u8 = 2;
}

/// The start of an item.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Item {
    /// What it describes.
    pub slot: u8,
    /// One of [`item`], perhaps with [`item::CUT`].
    pub kind: u8,
    /// How many bytes follow.
    pub len: u16,
}

/// What an item holds.
pub mod item {
    /// A string without its NUL, or data.
    pub const DATA: u8 = 0;
    /// A structure.
    pub const STRUCT: u8 = 1;
    /// A [`File`](super::File), then a [`Socket`](super::Socket) or the components of its path,
    /// last first, each ending in a NUL.
    pub const FILE: u8 = 2;
    /// An `iovec`. Its data is the next item.
    pub const VECTOR: u8 = 3;
    /// A `msghdr` or `mmsghdr`. Its address, vectors and control data follow.
    pub const MESSAGE: u8 = 4;
    /// A message's address.
    pub const ADDRESS: u8 = 5;
    /// A message's control data.
    pub const CONTROL: u8 = 6;
    /// A `u64`: an array's length, or a string's address if it could not be read.
    pub const NUMBER: u8 = 7;
    /// The end of an array of strings.
    pub const END: u8 = 8;
    /// Set if there was more than fits.
    pub const CUT: u8 = 0x80;
}

/// The longest string: `PATH_MAX`.
pub const MAX_STRING: usize = 4096;
/// The most bytes of one buffer, or of an exec's arguments.
pub const MAX_DATA: usize = 16384;
/// The most elements of an array of vectors or messages.
pub const MAX_ELEMENTS: usize = 32;

/// The identity of an open file.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct File {
    /// The inode's number.
    pub inode: u64,
    /// The device, in the kernel's own encoding: 12 bits of major, 20 of minor.
    pub device: u32,
    /// The file system's magic number if the file is in no directory, as a pipe is; else 0.
    pub pseudo: u32,
    /// The type and permissions.
    pub mode: u16,
    /// Whether the file has been unlinked.
    pub deleted: u8,
    /// Whether a [`Socket`] follows instead of a path.
    pub is_socket: u8,
    /// Unused.
    pub padding: u32,
}

/// The endpoints of a socket. Ports and addresses are in network order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Socket {
    /// `AF_INET`, for example. The rest is meaningful only for the two IP families.
    pub family: u16,
    /// `IPPROTO_TCP`, for example.
    pub protocol: u16,
    /// The local port.
    pub local_port: [u8; 2],
    /// The peer's port.
    pub remote_port: [u8; 2],
    /// The local address. IPv4 takes the first word.
    pub local: [u32; 4],
    /// The peer's address.
    pub remote: [u32; 4],
}
