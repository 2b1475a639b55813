//! The route-netlink requests that configure a sandbox's loopback interface, so that no `ip`
//! program has to run as root. Each method's comment gives the command that it stands for.

use std::io::{self, Read};
use std::net::IpAddr;

use socket2::{Domain, Protocol, Socket, Type};

/// Loopback is the first interface of every network namespace.
const LOOPBACK: u32 = 1;

/// A connection to the network namespace that the thread was in when it was opened.
pub(crate) struct Netlink(Socket);

impl Netlink {
    pub(crate) fn open() -> io::Result<Self> {
        let route = Some(Protocol::from(libc::NETLINK_ROUTE));
        Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, route).map(Self)
    }

    /// `ip link set lo up`
    pub(crate) fn set_loopback_up(&self) -> io::Result<()> {
        let up = libc::IFF_UP as u32;
        let ifinfomsg = [0, LOOPBACK, up, up].map(u32::to_ne_bytes);
        self.request(libc::RTM_SETLINK, 0, ifinfomsg.as_flattened(), &[])
    }

    /// `ip address add ADDRESS dev lo nodad`
    pub(crate) fn add_address(&self, address: IpAddr) -> io::Result<()> {
        let (family, octets) = family_and_octets(address);
        let head = [family, 8 * octets.len() as u8, libc::IFA_F_NODAD as u8, 0];
        let ifaddrmsg = [head, LOOPBACK.to_ne_bytes()];
        let attributes = [(libc::IFA_LOCAL, &octets[..]), (libc::IFA_ADDRESS, &octets[..])];
        self.request(libc::RTM_NEWADDR, libc::NLM_F_CREATE, ifaddrmsg.as_flattened(), &attributes)
    }

    /// `ip route add local default dev lo table local src SOURCE`
    pub(crate) fn add_local_default_route(&self, source: IpAddr) -> io::Result<()> {
        let (family, octets) = family_and_octets(source);
        let kind = [libc::RT_TABLE_LOCAL, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST, libc::RTN_LOCAL];
        let rtmsg = [[family, 0, 0, 0], kind, [0; 4]];
        let interface = LOOPBACK.to_ne_bytes();
        let attributes = [(libc::RTA_OIF, &interface[..]), (libc::RTA_PREFSRC, &octets[..])];
        self.request(libc::RTM_NEWROUTE, libc::NLM_F_CREATE, rtmsg.as_flattened(), &attributes)
    }

    /// Sends one request and waits for its acknowledgement. Every part is a multiple of four bytes
    /// long, so nothing needs padding.
    fn request(
        &self,
        kind: u16,
        flags: i32,
        header: &[u8],
        attributes: &[(u16, &[u8])],
    ) -> io::Result<()> {
        const HEADER: usize = size_of::<libc::nlmsghdr>();
        let mut message = vec![0; HEADER];
        message.extend_from_slice(header);
        for (kind, value) in attributes {
            message.extend([4 + value.len() as u16, *kind].map(u16::to_ne_bytes).as_flattened());
            message.extend_from_slice(value);
        }
        let length = message.len() as u32;
        let flags = (flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
        message[..4].copy_from_slice(&length.to_ne_bytes());
        message[4..8].copy_from_slice([kind, flags].map(u16::to_ne_bytes).as_flattened());
        self.0.send(&message)?;

        // The acknowledgement is an `nlmsgerr`, which starts with the negated errno.
        let mut reply = [0; HEADER + 4];
        (&self.0).read_exact(&mut reply)?;
        let [.., a, b, c, d] = reply;
        match i32::from_ne_bytes([a, b, c, d]) {
            0 => Ok(()),
            error => Err(io::Error::from_raw_os_error(-error)),
        }
    }
}

fn family_and_octets(address: IpAddr) -> (u8, Vec<u8>) {
    match address {
        IpAddr::V4(address) => (libc::AF_INET as u8, address.octets().into()),
        IpAddr::V6(address) => (libc::AF_INET6 as u8, address.octets().into()),
    }
}
