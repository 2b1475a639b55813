//! Prints the arguments of syscalls on sockets: their types, addresses and options.

use std::net::{Ipv4Addr, Ipv6Addr};

use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, SOL_IP, SOL_IPV6, SOL_SOCKET, SOL_TCP};

use super::Text;
use super::arg::{Arguments, Capture, custom, kinds, plain, pointer_to};
use crate::strace::captured::Item;
use crate::strace::names::network as names;

kinds! {
    SOCKET_TYPE = plain(|line, at| {
        let value = line.value(at) & 0xffff_ffff;
        line.out.choice(&names::TYPES, value & 0xf).more_flags(&names::TYPE_FLAGS, value & !0xf);
    });
    PROTOCOL = plain(|line, at| {
        let protocol = line.value(at) & 0xffff_ffff;
        match line.value(0) as i32 {
            AF_INET | AF_INET6 => line.out.choice(&names::IP_PROTOCOLS, protocol),
            AF_NETLINK => line.out.choice(&names::NETLINK_PROTOCOLS, protocol),
            _ => line.out.number(protocol),
        };
    });
    ADDRESS_IN = custom(Capture::Sized, |line, at| address(line, at, line.call.item(at)));
    ADDRESS_OUT = custom(Capture::SizedOut, |line, at| address(line, at, filled(line, at)));
    /// The length of the argument before, which the kernel updates.
    LENGTH = custom(Capture::Changed(4), length);
    OPTION = plain(option);
    OPTION_IN = pointer_to(Capture::Sized, option_value);
    OPTION_OUT = custom(Capture::SizedOut, |line, at| match filled(line, at) {
        Some(value) => option_value(line, value),
        None => _ = line.out.pointer(line.call.args[at]),
    });
}

/// What the kernel wrote to argument `at`. It reports the whole length even if less fitted.
fn filled<'a>(line: &Arguments<'a>, at: usize) -> Option<Item<'a>> {
    let mut item = line.call.item(at)?;
    if let Some(capacity) = line.call.before.of(at + 1).next() {
        item.bytes = &item.bytes[..item.bytes.len().min(capacity.at::<u32>(0) as usize)];
    }
    Some(item)
}

fn address(line: &mut Arguments, at: usize, address: Option<Item>) {
    match address.filter(|address| address.bytes.len() >= 2) {
        Some(address) => line.out.address(address),
        None => line.out.pointer(line.call.args[at]),
    };
}

fn length(line: &mut Arguments, at: usize) {
    let [before, after] = [line.call.before, line.call.after]
        .map(|items| items.of(at).next().map(|length| length.at::<i32>(0)));
    match (before.or(after), after) {
        (Some(before), Some(after)) if before != after => {
            line.out.put("[").number(before).put(" => ").number(after).put("]")
        }
        (Some(length), _) => line.out.put("[").number(length).put("]"),
        (None, _) => line.out.pointer(line.call.args[at]),
    };
}

fn option(line: &mut Arguments, at: usize) {
    let option = line.value(at) & 0xffff_ffff;
    match line.value(at - 1) as i32 {
        SOL_SOCKET => line.out.choice(&names::SOCKET_OPTIONS, option),
        SOL_IP => line.out.choice(&names::IP_OPTIONS, option),
        SOL_IPV6 => line.out.choice(&names::IPV6_OPTIONS, option),
        SOL_TCP => line.out.choice(&names::TCP_OPTIONS, option),
        _ => line.out.number(option),
    };
}

fn option_value(line: &mut Arguments, value: Item) {
    let number = value.at::<i32>(0);
    let error = syscalls::Errno::new(number).name();
    match (line.value(1) as i32, line.value(2) as i32, value.bytes.len(), error) {
        (SOL_SOCKET, libc::SO_ERROR, 4, Some(error)) => line.out.put("[").put(error).put("]"),
        (SOL_SOCKET, libc::SO_LINGER, 8, _) => {
            line.out.put("{l_onoff=").number(number);
            line.out.put(", l_linger=").number(value.at::<i32>(4)).put("}")
        }
        (SOL_SOCKET, libc::SO_PEERCRED, 12, _) => {
            credentials(line, value);
            &mut line.out
        }
        (.., 4, _) => line.out.put("[").number(number).put("]"),
        _ => line.out.quoted(value.bytes, line.style.limit, value.cut),
    };
}

/// A `struct ucred`.
pub(super) fn credentials(line: &mut Arguments, value: Item) {
    line.out.put("{pid=");
    line.pid(value.at(0));
    line.out.put(", uid=").id(value.at(4)).put(", gid=").id(value.at(8)).put("}");
}

impl Text {
    /// A `struct sockaddr`.
    pub(super) fn address(&mut self, address: Item) -> &mut Self {
        let family = address.at::<u16>(0);
        let (port, rest) =
            (u16::from_be(address.at(2)), address.bytes.get(2..).unwrap_or_default());
        self.put("{sa_family=").choice(&names::FAMILIES, family.into());
        match (family.into(), address.bytes.len()) {
            (_, ..=2) => self,
            (AF_UNIX, _) if rest[0] == 0 => self.put(", sun_path=@").quoted(&rest[1..], 107, false),
            (AF_UNIX, _) => {
                let path = rest.split(|&byte| byte == 0).next().unwrap_or_default();
                self.put(", sun_path=").quoted(path, 108, false)
            }
            (AF_INET, 16..) => {
                self.put(", sin_port=htons(").number(port).put("), sin_addr=inet_addr(\"");
                self.display(Ipv4Addr::from(address.at::<[u8; 4]>(4))).put("\")")
            }
            (AF_INET6, len @ 24..) => {
                self.put(", sin6_port=htons(").number(port).put("), sin6_flowinfo=htonl(");
                self.number(u32::from_be(address.at(4))).put("), inet_pton(AF_INET6, \"");
                self.display(Ipv6Addr::from(address.at::<[u8; 16]>(8))).put("\", &sin6_addr)");
                if len > 24 {
                    self.put(", sin6_scope_id=").number(address.at::<u32>(24))
                } else {
                    self
                }
            }
            (AF_NETLINK, 12..) => {
                self.put(", nl_pid=").number(address.at::<i32>(4)).put(", nl_groups=");
                match address.at::<u32>(8) {
                    0 => self.put("00000000"),
                    groups => self.display(format_args!("{groups:#08x}")),
                }
            }
            _ => self.put(", sa_data=").quoted(rest, rest.len(), address.cut),
        }
        .put("}")
    }
}
