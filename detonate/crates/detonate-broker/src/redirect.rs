//! Turns a sandbox's network namespace into a *sinkhole*, in which every address leads to the
//! gateway. This is the one step of the gateway's that needs root.
//!
//! A local default route makes the kernel deliver every packet to the namespace itself, and an
//! `sk_lookup` program hands it to the gateway's sockets, whatever its port. Addresses are not
//! rewritten, so the tracer and the gateway both see the destination that the server asked for.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{BorrowedFd, OwnedFd};

use aya::maps::SockMap;
use aya::programs::SkLookup;
use aya::{Ebpf, VerifierLogLevel};
use nix::sched::{CloneFlags, setns};
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, Type};

use crate::netlink::Netlink;
use detonate_evidence::error::{Context, Error, Remedy, Result};
use detonate_tracer::scoped_thread;

/// The sandbox's own addresses, from the ranges reserved for benchmarks. glibc's `AI_ADDRCONFIG`
/// resolves nothing on a host that has only loopback addresses. The kernel program knows them too.
const OWN_V4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const OWN_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, 1);
/// The sockets are bound to the DNS port, since a reply over UDP must come from it.
pub const DNS_PORT: u16 = 53;
/// The kernel's default for `net.core.somaxconn`, which caps it.
const BACKLOG: i32 = 4096;
/// Datagrams that do not fit while the gateway is busy are lost, and leave a gap.
const UDP_BUFFER_BYTES: usize = 4 << 20;

/// Keeps a namespace's traffic going to the gateway until it is dropped.
#[derive(Debug)]
pub struct Redirect {
    _program: Ebpf,
}

/// Makes every address in the network namespace `netns` lead to the returned sockets, which are for
/// the gateway. Loopback addresses are left alone, but for DNS and the TCP ports in
/// `loopback_ports`. Needs root.
pub fn attach(netns: BorrowedFd<'_>, loopback_ports: &[u16]) -> Result<(Vec<OwnedFd>, Redirect)> {
    let (catch_all, loopback) = in_network(netns, || open_sockets(loopback_ports))?;
    let program = attach_program(netns, &catch_all)
        .map_err(|cause| Error::new(format!("cannot redirect the sandbox's traffic: {cause}")))
        .remedy("--network none, which needs no sk_lookup program")?;
    let sockets = catch_all.into_iter().chain(loopback).map(OwnedFd::from).collect();
    Ok((sockets, Redirect { _program: program }))
}

/// Listens on `port` of the loopback in `netns`, and leaves the rest of that network as it is.
pub(crate) fn listen(netns: BorrowedFd<'_>, port: u16) -> Result<OwnedFd> {
    in_network(netns, || {
        let socket = listen_tcp((Ipv4Addr::LOCALHOST, port).into());
        socket.map(OwnedFd::from).context("cannot listen in the sandbox")
    })
}

/// Does `work` in the network namespace `netns`, to which any socket that it makes then belongs.
pub(crate) fn in_network<T: Send>(
    netns: BorrowedFd<'_>,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    // The thread ends inside the namespace, so no other work can run there by mistake.
    scoped_thread::run(|| {
        setns(netns, CloneFlags::CLONE_NEWNET).context("cannot enter the sandbox's network")?;
        work()
    })
}

/// Returns the sockets for all traffic, in the order of the program's map, and those on loopback.
fn open_sockets(loopback_ports: &[u16]) -> Result<(Vec<Socket>, Vec<Socket>)> {
    let netlink = Netlink::open().context("cannot configure the sandbox's network")?;
    netlink.set_loopback_up().context("cannot bring up the sandbox's loopback")?;
    let open = |own: IpAddr, any: IpAddr, local: IpAddr| -> io::Result<_> {
        netlink.add_address(own)?;
        netlink.add_local_default_route(own)?;
        let any = SocketAddr::new(any, DNS_PORT);
        let ports = loopback_ports.iter().filter(|&&port| port != DNS_PORT);
        let loopback = ports.map(|&port| listen_tcp(SocketAddr::new(local, port)));
        Ok((vec![listen_tcp(any)?, bind_udp(any)?], loopback.collect::<io::Result<Vec<_>>>()?))
    };
    let (mut catch_all, mut loopback) =
        open(OWN_V4.into(), Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::LOCALHOST.into())
            .context("cannot route the sandbox's traffic to the gateway")?;

    // Docker turns IPv6 off. If it stays off, or the kernel has none, such connections just fail.
    _ = std::fs::write("/proc/sys/net/ipv6/conf/lo/disable_ipv6", "0");
    match open(OWN_V6.into(), Ipv6Addr::UNSPECIFIED.into(), Ipv6Addr::LOCALHOST.into()) {
        Ok((all, local)) => {
            catch_all.extend(all);
            loopback.extend(local);
        }
        Err(cause) => log::debug!("the sinkhole has no IPv6: {cause}"),
    }
    Ok((catch_all, loopback))
}

fn bind(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
        // Lets a reply come from an address that only the route makes local.
        socket.set_freebind_v6(true)?;
    }
    // The kernel then says when bytes arrived, which is during the syscall that sent them.
    setsockopt(&socket, sockopt::ReceiveTimestampns, &true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

fn listen_tcp(address: SocketAddr) -> io::Result<Socket> {
    let socket = bind(address, Type::STREAM)?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

fn bind_udp(address: SocketAddr) -> io::Result<Socket> {
    let socket = bind(address, Type::DGRAM)?;
    match address {
        SocketAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4OrigDstAddr, &true)?,
        SocketAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6OrigDstAddr, &true)?,
    }
    setsockopt(&socket, sockopt::RcvBufForce, &UDP_BUFFER_BYTES)?;
    Ok(socket)
}

fn attach_program(
    netns: BorrowedFd<'_>,
    sockets: &[Socket],
) -> Result<Ebpf, Box<dyn std::error::Error>> {
    // A verifier's log would show kernel addresses to the unprivileged caller.
    let mut object = detonate_tracer::loading::loader()
        .verifier_log_level(VerifierLogLevel::DISABLE)
        .load(detonate_tracer::loading::REDIRECT)?;
    let mut map = SockMap::try_from(object.map_mut("SOCKETS").ok_or("the object has no map")?)?;
    for (index, socket) in (0..).zip(sockets) {
        map.set(index, socket, 0)?;
    }
    let program = object.program_mut("redirect").ok_or("the object has no program")?;
    let program: &mut SkLookup = program.try_into()?;
    program.load()?;
    program.attach(netns)?;
    Ok(object)
}
