//! Lets the caller connect to a server that listens in its sandbox. No port is opened on the host.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd as _, OwnedFd};

use socket2::{Domain, Socket, Type};

use super::process::Process;
use crate::redirect::in_network;
use detonate_evidence::error::{Context as _, Result};

/// The state of a listening socket in the kernel's table.
const LISTEN: &str = "0A";
/// The most listeners that are told of.
const MAX_LISTENERS: usize = 64;

/// The TCP addresses on which the server listens, in the network namespace of `init`.
pub(super) fn listeners(init: &Process) -> Vec<SocketAddr> {
    let tables = ["net/tcp", "net/tcp6"].map(|name| init.read(name).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).filter_map(listener).take(MAX_LISTENERS).collect()
}

/// The address in one `row` of the table. A socket of root's is the gateway's.
fn listener(row: &str) -> Option<SocketAddr> {
    let columns: Vec<&str> = row.split_whitespace().collect();
    let [_, local, _, LISTEN, _, _, _, owner, ..] = columns[..] else { return None };
    let (address, port) = local.split_once(':').filter(|_| owner != "0")?;
    // Each four bytes are printed as a number in this machine's byte order.
    let word =
        |at: usize| Some(u32::from_str_radix(address.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let address: IpAddr = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(bytes) => Ipv4Addr::from(bytes).into(),
        Err(_) => Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).into(),
    };
    Some(SocketAddr::new(address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

/// A new TCP socket in the network namespace `netns`.
pub(super) fn socket(netns: &File, is_ipv6: bool) -> Result<OwnedFd> {
    in_network(netns.as_fd(), || {
        let domain = if is_ipv6 { Domain::IPV6 } else { Domain::IPV4 };
        let socket = Socket::new(domain, Type::STREAM.nonblocking(), None);
        socket.map(OwnedFd::from).context("cannot make a socket in the sandbox")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_listening_sockets_count() {
        let row = |local: &str, state: &str, owner: u32| {
            let row = format!(" 0: {local} 00000000:0000 {state} 0:0 00:0 0 {owner} 0 7 1");
            listener(&row).map(|address| address.to_string())
        };
        assert_eq!(row("0100007F:1F40", "0A", 1000).unwrap(), "127.0.0.1:8000");
        assert_eq!(row("00000000000000000000000001000000:0050", "0A", 1).unwrap(), "[::1]:80");
        assert_eq!([row("0100007F:1F40", "01", 1000), row("00000000:0035", "0A", 0)], [None, None]);
    }
}
