//! A syscall as the kernel programs captured it: its registers, and an *item* for each thing that
//! they copied, such as a path or a socket address. Any bytes are safe to decode: what is malformed
//! is absent.

use std::net::{IpAddr, SocketAddr};

use bytemuck::{AnyBitPattern, pod_read_unaligned};
use detonate_common::record::{self, Socket, item};

use super::table::Syscall;

/// The kernel returns an error as a negative number down to this.
const MAX_ERRNO: i64 = 4095;

/// One syscall, with the memory and files that its arguments led to.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// Which one it is.
    pub syscall: Syscall,
    /// The registers.
    pub args: [u64; 6],
    /// What it returned, unless it never did.
    pub result: Option<i64>,
    /// The nanoseconds that it took.
    pub duration: u64,
    /// What was copied on entry.
    pub before: Items<'a>,
    /// What was copied on exit.
    pub after: Items<'a>,
}

impl<'a> Call<'a> {
    /// Its error or restart code.
    pub fn errno(&self) -> Option<i32> {
        self.result.filter(|result| (-MAX_ERRNO..0).contains(result)).map(|result| -result as i32)
    }

    /// Whether it returned without an error.
    pub fn succeeded(&self) -> bool {
        self.result.is_some() && self.errno().is_none()
    }

    /// The first item of `slot`, from exit or else from entry.
    pub fn item(&self, slot: usize) -> Option<Item<'a>> {
        self.after.of(slot).next().or_else(|| self.before.of(slot).next())
    }

    /// The file behind the descriptor in `slot`.
    pub fn file(&self, slot: usize) -> Option<File<'a>> {
        self.item(slot)?.file()
    }
}

/// The items that follow a record's header.
#[derive(Clone, Copy, Default)]
pub struct Items<'a>(pub &'a [u8]);

impl<'a> Items<'a> {
    /// Those that describe `slot`.
    pub fn of(self, slot: usize) -> impl Iterator<Item = Item<'a>> + Clone {
        self.filter(move |item| usize::from(item.slot) == slot)
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    fn next(&mut self) -> Option<Item<'a>> {
        let (head, rest) = split::<record::Item>(self.0)?;
        let (bytes, rest) = rest.split_at_checked(head.len.into())?;
        self.0 = rest;
        let (kind, cut) = (head.kind & !item::CUT, head.kind & item::CUT != 0);
        Some(Item { slot: head.slot, kind, cut, bytes })
    }
}

/// One thing that was copied.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    /// The argument that it describes.
    pub slot: u8,
    /// One of [`item`].
    pub kind: u8,
    /// Whether there was more.
    pub cut: bool,
    /// The copy.
    pub bytes: &'a [u8],
}

impl<'a> Item<'a> {
    /// Appends it as the kernel programs would have.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let kind = self.kind | if self.cut { item::CUT } else { 0 };
        let head = record::Item { slot: self.slot, kind, len: self.bytes.len() as u16 };
        out.extend_from_slice(bytemuck::bytes_of(&head));
        out.extend_from_slice(self.bytes);
    }

    /// The field at `offset`, or zero if the copy is too short.
    pub fn at<T: AnyBitPattern>(&self, offset: usize) -> T {
        self.bytes.get(offset..).and_then(split).map_or_else(T::zeroed, |(value, _)| value)
    }

    /// The file that it describes, if it does.
    pub fn file(&self) -> Option<File<'a>> {
        let (info, rest) = split(self.bytes).filter(|_| self.kind == item::FILE)?;
        Some(File { info, rest, cut: self.cut })
    }
}

/// A `T` from the start of `bytes`, and the rest.
pub fn split<T: AnyBitPattern>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (head, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((pod_read_unaligned(head), rest))
}

/// A file that the kernel had open.
#[derive(Clone, Copy)]
pub struct File<'a> {
    /// Its identity.
    pub info: record::File,
    /// Whether the start of its path is missing.
    pub cut: bool,
    rest: &'a [u8],
}

impl<'a> File<'a> {
    /// The names in its path, from the root down.
    pub fn components(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.rest.rsplit(|&byte| byte == 0).skip(1)
    }

    /// Its path, with invalid UTF-8 replaced.
    pub fn path(&self) -> String {
        let names: Vec<_> = self.components().map(String::from_utf8_lossy).collect();
        format!("{}/{}", if self.cut { "..." } else { "" }, names.join("/"))
    }

    /// Its device, as `stat` gives it.
    pub fn device(&self) -> u64 {
        libc::makedev(self.info.device >> 20, self.info.device & 0xf_ffff)
    }

    /// Its ends, if it is a socket.
    pub fn socket(&self) -> Option<Socket> {
        split(self.rest).filter(|_| self.info.is_socket != 0).map(|(socket, _)| socket)
    }

    /// Its ends, if it is an IP socket.
    pub fn ip_socket(&self) -> Option<Socket> {
        self.socket().filter(|ends| matches!(ends.family.into(), libc::AF_INET | libc::AF_INET6))
    }
}

/// The local and the remote address of an IP socket.
pub fn addresses(socket: &Socket) -> [SocketAddr; 2] {
    [(socket.local, socket.local_port), (socket.remote, socket.remote_port)].map(|(words, port)| {
        let address = match socket.family.into() {
            libc::AF_INET => IpAddr::from(words[0].to_ne_bytes()),
            _ => IpAddr::from(bytemuck::cast::<_, [u8; 16]>(words)),
        };
        SocketAddr::new(address, u16::from_be_bytes(port))
    })
}
