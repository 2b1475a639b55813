//! Prints `iovec` arrays, and the messages of `sendmsg` and its relatives. Such an argument is
//! captured as several items, which are printed in the order in which they were copied.

use std::iter::Peekable;

use detonate_common::plan::when;
use detonate_common::record::item;

use super::arg::{Arguments, Capture, custom, kinds};
use super::socket::credentials;
use crate::strace::captured::Item;
use crate::strace::names::network as names;

/// The length of data that is being sent, all of which is valid.
const ALL: u64 = u64::MAX;
/// The size of a `cmsghdr`.
const CONTROL_HEADER: usize = 16;

kinds! {
    VECTORS_IN = custom(Capture::Vectors(when::EXIT), |line, at| plain_vectors(line, at, ALL));
    VECTORS_OUT = custom(Capture::Vectors(when::SUCCESS), |line, at| {
        plain_vectors(line, at, returned(line));
    });
    MESSAGE_IN = custom(Capture::Message(when::EXIT), |line, at| one_message(line, at, ALL));
    MESSAGE_OUT = custom(Capture::Message(when::SUCCESS), |line, at| {
        one_message(line, at, returned(line));
    });
    MESSAGES_IN = custom(Capture::Messages(when::EXIT), |line, at| many_messages(line, at, true));
    MESSAGES_OUT = custom(Capture::Messages(when::SUCCESS), |line, at| many_messages(line, at, false));
}

/// The items of one argument, in the order in which the kernel programs wrote them.
struct Parts<I: Iterator>(Peekable<I>);

impl<'a, I: Iterator<Item = Item<'a>>> Parts<I> {
    fn take(&mut self, kind: u8) -> Option<Item<'a>> {
        self.0.next_if(|item| item.kind == kind)
    }

    /// `[{iov_base="…", iov_len=3}, …]`, whose first `valid` bytes hold data.
    fn vectors(&mut self, line: &mut Arguments, address: u64, count: u64, mut valid: u64) {
        let mut printed = 0;
        while let Some(vector) = self.take(item::VECTOR) {
            let ([base, len], data) = (vector.at::<[u64; 2]>(0), self.take(item::DATA));
            if printed >= line.style.limit.max(1) {
                continue;
            }
            line.out.put(if printed == 0 { "[{iov_base=" } else { ", {iov_base=" });
            let filled = len.min(valid);
            match data {
                Some(data) => {
                    let bytes = &data.bytes[..data.bytes.len().min(filled as usize)];
                    line.data(Item { bytes, cut: (bytes.len() as u64) < filled, ..data });
                }
                None => _ = line.out.pointer(base),
            }
            line.out.put(", iov_len=").number(len).put("}");
            (valid, printed) = (valid - filled, printed + 1);
        }
        match printed as u64 {
            0 if count == 0 && address != 0 => line.out.put("[]"),
            0 => line.out.pointer(address),
            printed => line.out.put(if printed < count { ", ...]" } else { "]" }),
        };
    }

    /// A `msghdr`, whose `msg_namelen` was `capacity` before the syscall.
    fn message(&mut self, line: &mut Arguments, header: Item, valid: u64, capacity: Option<u32>) {
        let [name, _, vectors, count, control, control_len] = header.at::<[u64; 6]>(0);
        line.out.put("{msg_name=");
        match self.take(item::ADDRESS).filter(|address| address.bytes.len() >= 2) {
            Some(address) => line.out.address(address),
            None => line.out.pointer(name),
        };
        line.out.put(", msg_namelen=");
        if let Some(capacity) = capacity.filter(|&capacity| capacity != header.at::<u32>(8)) {
            line.out.number(capacity).put(" => ");
        }
        line.out.number(header.at::<u32>(8)).put(", msg_iov=");
        let controls = self.take(item::CONTROL);
        self.vectors(line, vectors, count, valid);
        line.out.put(", msg_iovlen=").number(count);
        if control_len != 0 {
            line.out.put(", msg_control=");
            match controls.filter(|controls| controls.bytes.len() >= CONTROL_HEADER) {
                Some(controls) => control_messages(line, controls),
                None => _ = line.out.pointer(control),
            }
        }
        line.out.put(", msg_controllen=").number(control_len);
        line.out.put(", msg_flags=").flags(&names::MESSAGE, header.at::<u32>(48).into()).put("}");
    }
}

fn returned(line: &Arguments) -> u64 {
    line.call.result.unwrap_or(0).max(0) as u64
}

fn plain_vectors(line: &mut Arguments, at: usize, valid: u64) {
    let (address, count) = (line.value(at), line.value(at + 1));
    Parts(line.call.after.of(at).peekable()).vectors(line, address, count, valid);
}

fn one_message(line: &mut Arguments, at: usize, valid: u64) {
    let mut parts = Parts(line.call.after.of(at).peekable());
    let capacity = line.call.before.of(at).next().map(|header| header.at::<u32>(8));
    match (parts.take(item::MESSAGE), capacity) {
        (Some(header), _) => parts.message(line, header, valid, capacity),
        (None, Some(capacity)) => _ = line.out.put("{msg_namelen=").number(capacity).put("}"),
        (None, None) => _ = line.out.pointer(line.call.args[at]),
    }
}

fn many_messages(line: &mut Arguments, at: usize, sending: bool) {
    let mut parts = Parts(line.call.after.of(at).peekable());
    let done = returned(line);
    let count = if sending { line.value(at + 1) & 0xffff_ffff } else { done };
    let mut printed = 0;
    while let Some(header) = parts.take(item::MESSAGE).filter(|_| printed < count) {
        let len = header.at::<u32>(56);
        line.out.put(if printed == 0 { "[{msg_hdr=" } else { ", {msg_hdr=" });
        parts.message(line, header, if sending { ALL } else { len.into() }, None);
        if printed < done {
            line.out.put(", msg_len=").number(len);
        }
        line.out.put("}");
        printed += 1;
    }
    match printed {
        0 => line.out.pointer(line.call.args[at]),
        _ => line.out.put(if printed < count { ", ...]" } else { "]" }),
    };
}

fn control_messages(line: &mut Arguments, all: Item) {
    let mut rest = all.bytes;
    while rest.len() >= CONTROL_HEADER {
        line.out.put(if rest.len() == all.bytes.len() { "[" } else { ", " });
        let header = Item { bytes: rest, ..all };
        let (len, level, kind) = (header.at::<u64>(0), header.at::<u32>(8), header.at::<u32>(12));
        let end = (len as usize).clamp(CONTROL_HEADER, rest.len());
        let data = Item { bytes: &rest[CONTROL_HEADER..end], ..all };
        line.out.put("{cmsg_len=").number(len);
        line.out.put(", cmsg_level=").choice(&names::LEVELS, level.into()).put(", cmsg_type=");
        match (level as i32, kind as i32) {
            (libc::SOL_SOCKET, libc::SCM_RIGHTS) => {
                line.out.put("SCM_RIGHTS, cmsg_data=[");
                for index in 0..data.bytes.len() / 4 {
                    line.out.comma(index).number(data.at::<i32>(index * 4));
                }
                line.out.put("]");
            }
            (libc::SOL_SOCKET, libc::SCM_CREDENTIALS) => {
                line.out.put("SCM_CREDENTIALS, cmsg_data=");
                credentials(line, data);
            }
            (libc::SOL_SOCKET, _) => _ = line.out.choice(&names::CONTROL, kind.into()),
            _ => _ = line.out.hex(kind.into()),
        }
        line.out.put("}");
        rest = rest.get(end.next_multiple_of(8)..).unwrap_or_default();
    }
    line.out.put(if all.cut { ", ...]" } else { "]" });
}
